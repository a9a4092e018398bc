//! Building the filter and keeping it up to date.

use seawall::{Seawall, Source};
use testkit::{RedisServer, wait_until};
use tokio::time::sleep;

use super::fixtures::*;
use crate::fixtures::*;

#[tokio::test]
async fn one_instance_scans_for_all_and_a_filtered_key_causes_no_io() {
    let redis = RedisServer::start();
    let products = FilteredTable::new();
    let instances = connect_two_instances(&redis).await;
    let (cache_a, cache_b) = tokio::join!(
        products.build_ready_cache(&instances[0]),
        products.build_ready_cache(&instances[1])
    );
    let late_cache =
        products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await;
    let get_count = redis.get_command_count("get");
    for (cache, id) in [&cache_a, &cache_b, &late_cache].into_iter().cycle().zip(1000..4000) {
        assert!(is_filtered(cache, id).await);
    }
    assert_eq!(
        (products.scans.call_count(), products.loads.call_count(), redis.get_command_count("get")),
        (1, 0, get_count)
    );
    assert_eq!(late_cache.stats().filtered, 1000);
    assert!(late_cache.get_many(&list_keys(0..1000)).await.unwrap().iter().all(Option::is_some));
}

#[tokio::test]
async fn invalidated_insert_is_visible_locally_at_once_and_then_on_every_instance() {
    let redis = RedisServer::start();
    let products = FilteredTable::new();
    let cache_a = products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await;
    let cache_b = products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await;
    let local_cache = products.build_ready_cache(&Seawall::local()).await;
    for id in 2000..2020 {
        assert!(is_filtered(&cache_b, id).await && is_filtered(&local_cache, id).await);
        products.insert(id);
        for cache in [&cache_a, &local_cache] {
            cache.invalidate(&id).await.unwrap();
            get_fresh(cache, id).await;
        }
        wait_for_value(&cache_b, id, 1).await;
    }
    // Invalidating keys that are already in the filter does not append to the log.
    wait_for_value(&cache_a, 2019, 1).await;
    let log_length = redis.query::<u64>(&["STRLEN", LOG_KEY]);
    cache_a.invalidate_many(&list_keys(0..1000)).await.unwrap();
    assert!(
        redis.query::<u64>(&["STRLEN", LOG_KEY]) == log_length && products.scans.call_count() == 2
    );
}

#[tokio::test]
async fn verification_finds_and_shares_a_row_missing_from_the_filter_during_a_flood() {
    let redis = RedisServer::start();
    let products = FilteredTable::new();
    let unverified =
        products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await;
    let verifying = products
        .create_cache_builder(
            &connect_with_long_timeout(redis.url()).await,
            products.build_filter().verify_per_second(100),
        )
        .build()
        .unwrap();
    verifying.ready().await;
    products.insert(2000);
    products.insert(2001);
    get_fresh(&verifying, 2000).await;

    let started_at = std::time::Instant::now();
    for id in 10_000..30_000 {
        assert!(verifying.get(&id).await.unwrap().is_none());
    }
    assert!(
        products.loads.call_count() as f64 <= 102.0 + 100.0 * started_at.elapsed().as_secs_f64()
    );
    assert!(
        verifying.get(&2001).await.unwrap().is_some()
            || verifying.get(&2001).await.unwrap().is_some()
    );
    wait_for_value(&unverified, 2000, 1).await;
    wait_for_value(&unverified, 2001, 1).await;
}

#[tokio::test]
async fn row_inserted_during_the_scan_is_in_the_filter() {
    let redis = RedisServer::start();
    let products = FilteredTable::new();
    let block_guard = products.scans.block_loads(2);
    let instances = [
        connect_with_long_timeout(redis.url()).await,
        connect_with_long_timeout(redis.url()).await,
        Seawall::local(),
    ];
    let [cache_a, cache_b, local_cache] = instances.map(|seawall| {
        products.create_cache_builder(&seawall, products.build_filter()).build().unwrap()
    });
    products.scans.wait_for_calls(2).await;
    products.insert(2000);
    cache_a.invalidate(&2000).await.unwrap();
    local_cache.invalidate(&2000).await.unwrap();
    drop(block_guard);
    for cache in [
        &cache_b,
        &local_cache,
        &products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await,
    ] {
        wait_until_filter_active(cache).await;
        get_fresh(cache, 2000).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rebuilds_during_reads_and_inserts_cause_no_error_or_false_negative() {
    run_with_and_without_redis(async |seawall| {
        let products = FilteredTable::new();
        products.scans.set_latency(millis(100));
        let cache = products.build_ready_cache(&seawall).await;
        let initial_bytes = cache.stats().filter_bytes;
        let mut rng = fastrand::Rng::with_seed(1);
        // Only the growth of the key set triggers these rebuilds.
        for id in (1000..).take_while(|_| products.scans.call_count() < 4) {
            products.insert(id);
            cache.invalidate(&id).await.unwrap();
            get_fresh(&cache, rng.u64(..=id)).await;
            if id % 4 == 0 {
                sleep(millis(1)).await;
            }
        }
        let ids: Vec<_> = products.ids.lock().iter().copied().collect();
        assert!(cache.get_many(&ids).await.unwrap().iter().all(Option::is_some));
        assert!(cache.stats().filter_bytes > initial_bytes * 3 / 2);
    })
    .await;
}

#[tokio::test]
async fn rebuild_removes_deleted_keys() {
    run_with_and_without_redis(async |seawall| {
        let products = FilteredTable::new();
        let cache = products
            .create_cache_builder(&seawall, products.build_filter().rebuild_every(millis(1000)))
            .absent_ttl(millis(0))
            .build()
            .unwrap();
        cache.ready().await;
        products.ids.lock().remove(&7);
        assert!(!is_filtered(&cache, 7).await);
        wait_until("a rebuild removes the deleted key", async || is_filtered(&cache, 7).await)
            .await;
    })
    .await;
}

#[tokio::test]
async fn clear_makes_a_bulk_import_visible() {
    let redis = RedisServer::start();
    let products = FilteredTable::new();
    let cache_a = products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await;
    let cache_b = products.build_ready_cache(&connect_with_long_timeout(redis.url()).await).await;
    let local_cache = products.build_ready_cache(&Seawall::local()).await;
    (2000..2010).for_each(|id| products.insert(id));
    let block_guard = products.scans.block_loads(2);
    for cache in [&cache_a, &local_cache] {
        cache.clear().await.unwrap();
        get_fresh(cache, 2000).await;
    }
    wait_for_value(&cache_b, 2001, 1).await;
    drop(block_guard);
    for (cache, id) in [&cache_a, &cache_b, &local_cache].into_iter().zip(2002..) {
        wait_until_filter_active(cache).await;
        get_fresh(cache, id).await;
    }
}

#[tokio::test]
async fn updates_during_a_scan_and_repeated_clears_do_not_cause_repeated_scans() {
    run_with_and_without_redis(async |seawall| {
        let products = FilteredTable::new();
        let block_guard = products.scans.block_loads(1);
        let cache =
            products.create_cache_builder(&seawall, products.build_filter()).build().unwrap();
        products.scans.wait_for_calls(1).await;
        for _ in 0..3 {
            cache.invalidate_many(&list_keys(0..1000)).await.unwrap();
        }
        drop(block_guard);
        cache.ready().await;
        sleep(millis(2000)).await;
        assert_eq!(products.scans.call_count(), 1);

        let started_at = std::time::Instant::now();
        for _ in 0..50 {
            cache.clear().await.unwrap();
            sleep(millis(10)).await;
        }
        assert!(products.scans.call_count() as u64 <= 2 + started_at.elapsed().as_secs());
    })
    .await;
}

#[tokio::test]
async fn import_without_invalidation_is_served_completely() {
    run_with_and_without_redis(async |seawall| {
        let products = FilteredTable::new();
        let cache = products
            .create_cache_builder(&seawall, products.build_filter().verify_per_second(100))
            .build()
            .unwrap();
        cache.ready().await;
        (2000..2900).for_each(|id| products.insert(id));
        for id in 2000..2900 {
            get_fresh(&cache, id).await;
        }
    })
    .await;
}

#[tokio::test]
async fn filter_is_inactive_if_all_keys_are_invalid_and_warm_up_bypasses_the_filter() {
    let products = FilteredTable::new();
    let restricted = products
        .create_cache_builder(&Seawall::local(), products.build_filter())
        .key(seawall::KeyRule::integer().min(2000))
        .build()
        .unwrap();
    restricted.ready().await;
    let cache = products.build_ready_cache(&Seawall::local()).await;
    products.insert(2000);
    get_fresh(&restricted, 2000).await;
    cache.warm([2000]).await.unwrap();
    assert_eq!(get_fresh(&cache, 2000).await.1, Source::Local);
}
