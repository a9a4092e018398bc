//! A standalone Redis that is down, unresponsive or out of memory.

use futures_util::FutureExt;
use seawall::{Error, Seawall, Source, WhenRedisIsDown};
use testkit::{Deployment, MockOrigin, Peer, RedisServer, Topology, wait_until};
use tokio::time::{sleep, timeout};

use crate::fixtures::*;

#[tokio::test]
async fn instance_starts_while_redis_is_down_and_connects_later() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    redis.kill();
    let cache = build_cache(&Seawall::connect(redis.url()).await.unwrap(), &origin);
    assert_eq!(get_fresh(&cache, 7).await, (1, Source::Origin));
    assert_eq!(get_fresh(&cache, 7).await, (1, Source::Local));
    redis.restart();
    let is_stored = async || get_fresh(&cache, 7).await.0 == 1 && redis.query(&["EXISTS", "row:7"]);
    wait_until("the key is in Redis", is_stored).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn local_entries_become_stale_during_packet_loss() {
    let redis = Deployment::start(Topology::Standalone);
    let origin = MockOrigin::default();
    let [cache_a, cache_b] = [
        connect_with_short_staleness(redis.url(0)).await,
        connect_with_short_staleness(redis.url(1)).await,
    ]
    .map(|seawall| build_cache(&seawall, &origin));
    for key in [7, 8] {
        wait_until_redis_used(&cache_b, key).await;
    }
    redis.proxy().drop_packets(Peer::Instance(1), 0);
    origin.write_row(7, 2);
    cache_a.invalidate(&7).await.unwrap();
    sleep(millis(1000)).await;
    assert_eq!(get_fresh(&cache_b, 7).await, (2, Source::Origin));

    origin.set_failing(true);
    assert!(cache_b.get(&8).await.unwrap().unwrap().is_stale());
    redis.proxy().clear_faults();
    wait_for_value(&cache_b, 8, 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn failed_invalidation_is_reported_applied_locally_and_retried() {
    for uses_clear in [false, true] {
        let redis = Deployment::start(Topology::Standalone);
        let origin = MockOrigin::default();
        let [cache_a, cache_b] = [
            connect_with_short_staleness(redis.url(0)).await,
            connect_with_short_staleness(redis.url(1)).await,
        ]
        .map(|seawall| build_cache(&seawall, &origin));
        wait_until_redis_used(&cache_a, 7).await;
        get_fresh(&cache_b, 7).await;
        redis.proxy().drop_packets(Peer::Instance(0), 0);
        // After this delay the instance has closed the connection, so the proxy buffers no command.
        sleep(millis(1500)).await;
        origin.write_row(7, 2);
        let result = if uses_clear { cache_a.clear().await } else { cache_a.invalidate(&7).await };
        assert!(matches!(result, Err(Error::Redis(_))));
        assert_eq!([get_fresh(&cache_a, 7).await.0, get_fresh(&cache_b, 7).await.0], [2, 1]);
        redis.proxy().clear_faults();
        let has_propagated = async || {
            assert_eq!(get_fresh(&cache_a, 7).await.0, 2);
            get_fresh(&cache_b, 7).await.0 == 2
        };
        wait_until("the second instance reads the new value", has_propagated).await;
    }
}

#[tokio::test]
async fn refuse_mode_does_not_call_the_origin_while_redis_is_down() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let cache = create_cache_builder(&connect_with_short_staleness(redis.url()).await, &origin)
        .when_redis_is_down(WhenRedisIsDown::Refuse)
        .build()
        .unwrap();
    get_fresh(&cache, 7).await;
    redis.kill();
    assert!(matches!(cache.get(&8).await, Err(Error::Redis(_))));
    let found = cache.get(&7).await.unwrap().unwrap();
    assert_eq!((*found, found.is_stale(), origin.call_count()), (1, true, 1));
}

#[tokio::test]
async fn redis_out_of_memory_still_serves_reads_and_invalidations() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [cache_a, cache_b] = build_cache_pair(&redis, &origin, |builder| builder).await;
    get_fresh(&cache_a, 7).await;
    redis.execute(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(get_fresh(&cache_b, 7).await, (1, Source::Redis));
    origin.write_row(7, 2);
    cache_a.invalidate(&7).await.unwrap();
    wait_for_pushes(&cache_b).await;
    assert_eq!(get_fresh(&cache_b, 7).await, (2, Source::Origin));
    assert_eq!((get_fresh(&cache_b, 7).await.1, cache_b.stats().bypasses), (Source::Local, 1));
}

#[tokio::test]
async fn values_restored_from_an_old_snapshot_are_not_fresh() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let writer = build_cache(&connect_with_long_timeout(redis.url()).await, &origin);
    for key in [7, 8, 9] {
        get_fresh(&writer, key).await;
    }
    redis.execute(&["SAVE"]);
    origin.write_row(7, 2);
    redis.execute(&["DEL", "row:7"]);
    writer.invalidate(&8).await.unwrap();
    redis.restart();
    assert_eq!(
        get_fresh(&build_cache(&connect_with_long_timeout(redis.url()).await, &origin), 7).await,
        (2, Source::Origin)
    );

    // A restored value may be served instead of an error, unless this instance invalidated it.
    wait_until_redis_used(&writer, 1).await;
    origin.set_failing(true);
    assert!(writer.get(&9).await.unwrap().unwrap().is_stale());
    assert!(writer.get(&8).await.is_err());
}

#[tokio::test]
async fn fill_rejected_for_lack_of_memory_leaves_no_lease() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let cache = build_cache(&connect_with_long_timeout(redis.url()).await, &origin);
    let block_guard = origin.block_loads(1);
    let read = spawn_get(&cache, 7);
    origin.wait_for_calls(1).await;
    assert!(redis.query::<bool>(&["EXISTS", "row:7"]), "the load has no lease");
    redis.execute(&["CONFIG", "SET", "maxmemory", "1"]);
    drop(block_guard);
    assert_eq!(read.await.unwrap().unwrap(), Some(1));
    assert!(!redis.query::<bool>(&["EXISTS", "row:7"]));
}

#[tokio::test]
async fn fill_rejected_by_an_acl_leaves_no_lease() {
    let redis = RedisServer::start();
    redis.execute(&["ACL", "SETUSER", "default", "-getex"]);
    let cache = build_cache(&connect_with_long_timeout(redis.url()).await, &MockOrigin::default());
    assert_eq!(get_fresh(&cache, 7).await.0, 1);
    assert_eq!(cache.stats().bypasses, 0, "the load acquired no lease");
    assert!(!redis.query::<bool>(&["EXISTS", "row:7"]));
}

#[tokio::test]
async fn load_started_without_redis_leaves_no_untracked_entry_after_reconnect() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    redis.kill();
    let cache = build_cache(&connect_with_long_timeout(redis.url()).await, &origin);
    let block_guard = origin.block_loads(1);
    let read = spawn_get(&cache, 7);
    origin.wait_for_calls(1).await;
    redis.restart();
    wait_until_redis_used(&cache, 1).await;
    drop(block_guard);
    read.await.unwrap().unwrap();
    assert_eq!(get_fresh(&cache, 7).await.1, Source::Origin);
}

#[tokio::test]
async fn failing_refresh_backs_off_without_redis() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let cache = create_cache_builder(&connect_with_short_staleness(redis.url()).await, &origin)
        .serve_stale(seawall::FOREVER)
        .build()
        .unwrap();
    get_fresh(&cache, 7).await;
    origin.set_failing(true);
    redis.kill();
    wait_until("the entry is stale", async || cache.get(&7).await.unwrap().unwrap().is_stale())
        .await;
    for _ in 0..100 {
        cache.get(&7).await.unwrap();
        sleep(millis(1)).await;
    }
    assert!((2..=4).contains(&origin.call_count()), "{} loads", origin.call_count());
}

#[tokio::test]
async fn drain_waits_for_failed_invalidations() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let seawall = connect_with_short_staleness(redis.url()).await;
    let cache = build_cache(&seawall, &origin);
    get_fresh(&cache, 7).await;
    assert!(redis.query::<bool>(&["EXISTS", "row:7"]));
    redis.execute(&["SAVE"]);
    redis.kill();
    assert!(cache.invalidate(&7).await.is_err());
    drop(cache);
    assert!(matches!(seawall.drain(millis(200)).await, Err(Error::Redis(_))));
    redis.restart();
    seawall.drain(millis(30_000)).await.unwrap();
    assert!(!redis.query::<bool>(&["EXISTS", "row:7"]));
}

#[tokio::test]
async fn cancelled_reads_still_open_the_redis_breaker() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    // `max_staleness` exceeds the test's duration, so only the breaker can make reads bypass Redis.
    let seawall =
        Seawall::redis(redis.url()).max_staleness(millis(60_000)).connect().await.unwrap();
    let cache = build_cache(&seawall, &origin);
    wait_until_redis_used(&cache, 7).await;
    // After a read with no concurrent read, the next caller sends its command directly.
    get_fresh(&cache, 8).await;
    redis.suspend();
    for key in 100..140 {
        if let Ok(found) = timeout(millis(100), get_fresh(&cache, key)).await {
            return assert_eq!(found, (1, Source::Origin));
        }
    }
    panic!("the breaker did not open: every read waited for Redis");
}

#[tokio::test]
async fn caller_stalled_past_the_timeout_does_not_count_as_a_redis_failure() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let seawall = Seawall::redis(redis.url()).timeout(millis(1000)).connect().await.unwrap();
    let [cache, other] = [seawall, connect_with_long_timeout(redis.url()).await]
        .map(|seawall| build_cache(&seawall, &origin));
    for key in [7, 8, 9] {
        wait_until_redis_used(&other, key).await;
    }
    for key in [7, 8] {
        get_fresh(&cache, key).await;
    }
    let mut read = std::pin::pin!(get_fresh(&cache, 9));
    assert!((&mut read).now_or_never().is_none());
    redis.execute(&["CLIENT", "PAUSE", "1200"]);
    // The runtime has one thread, so the command has not been sent yet.
    std::thread::sleep(millis(1100));
    assert_eq!(read.await, (1, Source::Redis));
}
