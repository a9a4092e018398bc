//! Floods of nonexistent keys on a cache without a filter.

use std::io;

use futures_util::future::join_all;
use seawall::{CacheBuilder, Seawall, Source};
use testkit::{MockOrigin, RedisServer, wait_until};

use crate::fixtures::*;

/// Only the keys below 1,000 exist.
fn create_sparse_cache_builder(seawall: &Seawall) -> CacheBuilder<u64, u64> {
    seawall.cache("row").batch_loader(async |keys: Vec<u64>| {
        io::Result::Ok(keys.into_iter().filter(|&key| key < 1000).map(|key| (key, 1)))
    })
}

#[tokio::test]
async fn flood_evicts_no_value_from_the_local_tier() {
    let cache = create_sparse_cache_builder(&Seawall::local()).max_entries(1000).build().unwrap();
    let existing_keys = list_keys(0..900);
    cache.get_many(&existing_keys).await.unwrap();
    // Each missing key is read twice, which would admit a regular entry to the main store.
    for keys in list_keys(1000..30_000).chunks(50) {
        cache.get_many(keys).await.unwrap();
        cache.get_many(keys).await.unwrap();
    }
    let found = cache.get_many(&existing_keys).await.unwrap();
    assert!(found.iter().flatten().filter(|found| found.source() == Source::Local).count() == 900);
    assert!(cache.stats().entries <= 1000);
}

#[tokio::test]
async fn full_local_tier_evicts_values_for_negative_entries_only_once() {
    let cache = create_sparse_cache_builder(&Seawall::local()).max_entries(160).build().unwrap();
    cache.get_many(&list_keys(0..160)).await.unwrap();
    cache.get_many(&list_keys(1000..2000)).await.unwrap();
    assert_eq!(cache.stats().entries, 160);
    cache.invalidate_many(&list_keys(0..2000)).await.unwrap();
    assert_eq!((cache.stats().entries, cache.stats().bytes), (0, 0));
}

#[tokio::test]
async fn flood_evicts_no_value_from_a_small_redis() {
    let redis = RedisServer::start();
    let cache =
        create_sparse_cache_builder(&connect_with_long_timeout(redis.url()).await).build().unwrap();
    cache.get_many(&list_keys(0..1000)).await.unwrap();
    // Storing every negative entry would take 20 MB. Some headroom is still needed, because newer
    // Redis versions allocate a 20 KB buffer for each push message until it is sent.
    redis.enable_lru_eviction(8_000_000);
    cache.get_many(&list_keys(1000..101_000)).await.unwrap();
    assert_eq!(redis.get_info_field("evicted_keys"), Some(0));

    // A missing key that is requested repeatedly is still cached.
    for _ in 0..2 {
        cache.get(&500_000).await.unwrap();
    }
    assert_eq!(cache.lookup(&500_000).await.unwrap().source(), Source::Local);
}

#[tokio::test]
async fn shed_keys_do_not_fill_the_tracking_table() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let cache = build_cache(&connect_with_long_timeout(redis.url()).await, &origin);
    let _blocked_loads = origin.block_loads(16);
    let callers: Vec<_> = (0..3000).map(|key| spawn_get(&cache, key)).collect();
    join_all(callers).await;
    assert!(cache.stats().shed > 2900);
    assert_eq!(redis.get_info_field("tracking_clients"), Some(1));
    let is_untracked = async || redis.get_info_field::<u64>("tracking_total_keys").unwrap() < 50;
    wait_until("Redis stops tracking the shed keys", is_untracked).await;
}

#[tokio::test]
async fn idle_cache_does_not_fill_the_tracking_table() {
    let redis = RedisServer::start();
    let _cache = build_cache(&connect_with_long_timeout(redis.url()).await, &MockOrigin::default());
    wait_until("the hot key list has been read 10 times", async || {
        redis.get_command_count("zrange") >= 10
    })
    .await;
    assert_eq!(redis.get_info_field("tracking_clients"), Some(1));
    let tracked_count: u64 = redis.get_info_field("tracking_total_keys").unwrap();
    assert!(tracked_count <= 8, "{tracked_count} keys are tracked");
}
