//! The filter fails open: during a fault it allows every key.

use seawall::{Seawall, Source};
use testkit::{Deployment, Peer, RedisServer, Topology};
use tokio::time::sleep;

use super::fixtures::*;
use crate::fixtures::*;

#[tokio::test]
async fn all_keys_pass_until_the_filter_is_built_and_a_failed_scan_is_retried() {
    run_with_and_without_redis(async |seawall| {
        let products = FilteredTable::new();
        products.scans.set_failing(true);
        let cache = products.build_ready_cache(&seawall).await;
        assert_eq!(cache.lookup(&5000).await.unwrap().source(), Source::Origin);
        products.scans.set_failing(false);
        wait_until_filter_active(&cache).await;
    })
    .await;
}

#[tokio::test]
async fn existing_rows_are_served_after_the_filter_is_deleted_or_corrupted() {
    let corrupting_commands: [&[&str]; 6] = [
        &["DEL", LOG_KEY],
        &["SET", LOG_KEY, "x"],
        &["APPEND", LOG_KEY, "x"],
        &["DEL", SNAPSHOT_KEY],
        &["SETRANGE", SNAPSHOT_KEY, "0", &"\0".repeat(5000)],
        &["FLUSHALL"],
    ];
    for command in corrupting_commands {
        let redis = RedisServer::start();
        let products = FilteredTable::new();
        let old = products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await;
        redis.execute(command);
        products.insert(2000);
        old.invalidate(&2000).await.unwrap();
        let new = products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await;
        for cache in [&old, &new] {
            wait_until_filter_active(cache).await;
            assert!(cache.get_many(&[0, 999, 2000]).await.unwrap().iter().all(Option::is_some));
        }
        assert_eq!(products.scans.call_count(), 2);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn packet_loss_disables_the_filter_and_pending_keys_are_added_after_recovery() {
    let redis = Deployment::start(Topology::Standalone);
    let products = FilteredTable::new();
    let cache_a =
        products.build_ready_cache(&connect_with_short_staleness(redis.url(0)).await).await;
    let cache_b =
        products.build_ready_cache(&connect_with_short_staleness(redis.url(1)).await).await;
    wait_until_filter_active(&cache_b).await;
    redis.proxy().drop_packets(Peer::Instance(1), 0);
    products.insert(2000);
    cache_a.invalidate(&2000).await.unwrap();
    sleep(millis(1500)).await;
    get_fresh(&cache_b, 2000).await;

    products.insert(2001);
    assert!(cache_b.invalidate(&2001).await.is_err());
    redis.proxy().clear_faults();
    wait_for_value(&cache_a, 2001, 1).await;
    wait_until_filter_active(&cache_b).await;
    assert_eq!(products.scans.call_count(), 1);
}

#[tokio::test]
async fn filter_restored_by_a_redis_restart_is_not_used() {
    let redis = RedisServer::start();
    let products = FilteredTable::new();
    let writer = products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await;
    redis.execute(&["SAVE"]);
    products.insert(2000);
    writer.invalidate(&2000).await.unwrap();
    drop(writer);
    redis.restart();
    let cache = products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await;
    wait_until_filter_active(&cache).await;
    get_fresh(&cache, 2000).await;
}

#[tokio::test]
async fn log_rolled_back_under_the_same_replication_id_is_not_used() {
    let redis = RedisServer::start();
    let products = FilteredTable::new();
    let cache = products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await;
    let writer = products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await;
    redis.execute(&["COPY", LOG_KEY, "earlier"]);
    products.insert(2000);
    writer.invalidate(&2000).await.unwrap();
    wait_for_value(&cache, 2000, 1).await;
    redis.execute(&["RENAME", "earlier", LOG_KEY]);
    products.scans.wait_for_calls(2).await;
    let new = products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await;
    wait_until_filter_active(&new).await;
    get_fresh(&new, 2000).await;
}

#[tokio::test]
async fn flood_does_not_prevent_a_rebuild() {
    let products = FilteredTable::new();
    let cache = products.build_ready_cache(&Seawall::local()).await;
    products.loads.set_latency(millis(20));
    let mut flood = tokio::task::JoinSet::new();
    for cache in vec![cache.clone(); 200] {
        flood.spawn(async move {
            loop {
                cache.get(&fastrand::u64(1000..)).await.ok();
                sleep(millis(1)).await;
            }
        });
    }
    cache.clear().await.unwrap();
    wait_until_filter_active(&cache).await;
    assert!(products.scans.call_count() >= 2, "the filter was not rebuilt");
}

#[tokio::test]
async fn instance_becomes_ready_when_redis_has_no_memory_for_the_filter() {
    let redis = RedisServer::start_with_config("maxmemory 1");
    let products = FilteredTable::new();
    let cache = tokio::time::timeout(
        millis(5000),
        products.build_ready_cache(&connect_with_long_timeout(redis.url()).await),
    )
    .await;
    get_fresh(&cache.expect("the cache did not become ready"), 7).await;
}

#[tokio::test]
async fn drain_waits_for_pending_filter_keys_of_a_dropped_cache() {
    let redis = RedisServer::start();
    let products = FilteredTable::new();
    let seawall = connect_with_long_timeout(redis.url()).await;
    let cache = products.build_ready_cache(&seawall).await;
    products.insert(2000);
    redis.execute(&["ACL", "SETUSER", "default", "-eval"]);
    assert!(cache.invalidate(&2000).await.is_err());
    drop(cache);
    redis.execute(&["ACL", "SETUSER", "default", "+eval"]);
    seawall.drain(millis(30_000)).await.unwrap();
    get_fresh(
        &products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await,
        2000,
    )
    .await;
}

#[tokio::test]
async fn flush_or_different_fingerprint_disables_the_filter_immediately() {
    let redis = RedisServer::start();
    let products = FilteredTable::new();
    let cache = products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await;
    let _blocked_scans = products.scans.block_loads(usize::MAX);
    let other = products
        .create_cache_builder(
            &connect_with_long_timeout(redis.url()).await,
            products.build_filter().fingerprint("other"),
        )
        .build()
        .unwrap();
    other.ready().await;
    assert!(is_filtered(&cache, 5000).await && !is_filtered(&other, 5000).await);
    redis.execute(&["FLUSHALL"]);
    wait_for_pushes(&cache).await;
    assert!(!is_filtered(&cache, 5001).await);
}
