//! Admission to the local tier: after a long scan, a key is admitted only on its second read.

use std::io;

use futures_util::future::try_join_all;
use seawall::{Seawall, Source};
use testkit::{Deployment, MockOrigin, RedisServer, Topology, wait_until};

use crate::fixtures::*;

/// From this key upward, a key is its own value and does not reach the mock origin.
const FIRST_SCAN_KEY: u64 = 1000;
const TAGGED_KEY: u64 = 9;

fn build_small_cache(seawall: &Seawall, origin: &MockOrigin) -> TestCache {
    let origin = origin.clone();
    let cache = seawall
        .cache("row")
        .max_entries(100)
        .tags(|&key| (key == TAGGED_KEY).then(|| "tag".to_owned()))
        .batch_loader(move |keys: Vec<u64>| {
            let load_row = |key| {
                let load = (key < FIRST_SCAN_KEY).then(|| origin.load(key));
                async move {
                    let Some(load) = load else { return io::Result::Ok((key, key)) };
                    Ok((key, load.await?.unwrap()))
                }
            };
            try_join_all(keys.into_iter().map(load_row).collect::<Vec<_>>())
        });
    cache.build().unwrap()
}

/// Returns a cache that has just scanned 18,000 keys, and a second cache that has stored the keys
/// below 10 in Redis.
async fn build_caches_after_scan(urls: [String; 2], origin: &MockOrigin) -> [TestCache; 2] {
    let [scanner_url, other_url] = urls;
    let [scanner, other] =
        [connect_with_long_timeout(scanner_url).await, connect_with_long_timeout(other_url).await]
            .map(|seawall| build_small_cache(&seawall, origin));
    for key in 0..10 {
        wait_until_redis_used(&other, key).await;
    }
    scanner.get_many(&list_keys(FIRST_SCAN_KEY..FIRST_SCAN_KEY + 18_000)).await.unwrap();
    // This hit ends the run of Redis misses, so the next read does not assume that Redis is empty.
    assert_eq!(get_fresh(&scanner, 0).await, (1, Source::Redis));
    [scanner, other]
}

/// Reads `key` `N` times, asserts that each read returns `value`, and returns the sources.
async fn read_sources<const N: usize>(cache: &TestCache, key: u64, value: u64) -> [Source; N] {
    let mut sources = [Source::Fallback; N];
    for source in &mut sources {
        let found = get_fresh(cache, key).await;
        assert_eq!(found.0, value);
        *source = found.1;
    }
    sources
}

#[tokio::test(flavor = "multi_thread")]
async fn key_read_once_is_not_tracked_and_key_read_twice_is_admitted_and_invalidated() {
    let redis = Deployment::start(Topology::Cluster);
    let origin = MockOrigin::default();
    let [scanner, other] = build_caches_after_scan([redis.url(0), redis.url(1)], &origin).await;

    let keys = list_keys(100..300);
    other.get_many(&keys).await.unwrap();
    let count_tracked_keys = || -> u64 {
        redis
            .nodes()
            .iter()
            .map(|node| node.get_info_field::<u64>("tracking_total_items").unwrap())
            .sum()
    };
    let initial_tracked_count = count_tracked_keys();
    let (batch_keys, single_keys) = keys.split_at(100);
    let found = scanner.get_many(batch_keys).await.unwrap().into_iter().flatten();
    assert_eq!(found.filter(|found| found.source() == Source::Redis).count(), 100);
    for &key in single_keys {
        assert_eq!(get_fresh(&scanner, key).await, (1, Source::Redis));
    }
    assert!(
        count_tracked_keys() < initial_tracked_count + 50,
        "{initial_tracked_count} tracked keys became {}",
        count_tracked_keys()
    );

    assert_eq!(read_sources(&scanner, 7, 1).await, [Source::Redis, Source::Redis, Source::Local]);
    origin.write_row(7, 2);
    other.invalidate(&7).await.unwrap();
    wait_for_value(&scanner, 7, 2).await;
}

#[tokio::test]
async fn invalidation_and_shared_loads_work_for_admitted_and_rejected_keys() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [scanner, other] = build_caches_after_scan([redis.url(), redis.url()], &origin).await;

    assert_eq!(get_fresh(&scanner, 1).await, (1, Source::Redis));
    origin.write_row(1, 2);
    other.invalidate(&1).await.unwrap();
    assert_eq!(read_sources(&scanner, 1, 2).await, [Source::Origin, Source::Local]);

    // This scan evicts key 1 from the admission filter. The key was cached until its invalidation,
    // so one read admits it again.
    scanner.get_many(&list_keys(FIRST_SCAN_KEY..FIRST_SCAN_KEY + 200)).await.unwrap();
    origin.write_row(1, 3);
    other.refresh(&1).await.unwrap();
    wait_for_pushes(&scanner).await;
    assert_eq!(read_sources(&scanner, 1, 3).await, [Source::Redis, Source::Local]);

    origin.write_row(TAGGED_KEY, 2);
    other.invalidate_tag("tag").await.unwrap();
    wait_for_pushes(&scanner).await;
    assert_eq!(get_fresh(&scanner, TAGGED_KEY).await, (2, Source::Origin));

    let call_count = origin.call_count();
    let block_guard = origin.block_loads(1);
    let holder_read = spawn_get(&other, 20);
    origin.wait_for_calls(call_count + 1).await;
    let getex_count = redis.get_command_count("getex");
    let waiter_read = spawn_get(&scanner, 20);
    wait_until("the waiter has read the lease", async || {
        redis.get_command_count("getex") > getex_count
    })
    .await;
    drop(block_guard);
    for read in [holder_read, waiter_read] {
        assert_eq!(read.await.unwrap().unwrap(), Some(1));
    }
    assert_eq!(origin.call_count(), call_count + 1);
}

#[tokio::test]
async fn first_read_handles_foreign_data_rejected_writes_and_an_outage() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [scanner, _other] = build_caches_after_scan([redis.url(), redis.url()], &origin).await;

    redis.execute(&["HSET", "row:20", "their", "hash"]);
    assert_eq!(get_fresh(&scanner, 20).await, (1, Source::Origin));
    assert_eq!(redis.query::<String>(&["HGET", "row:20", "their"]), "hash");

    // Redis counts GETEX as a write.
    redis.execute(&["CLIENT", "PAUSE", "200", "WRITE"]);
    assert_eq!(read_sources(&scanner, 4, 1).await, [Source::Redis, Source::Redis, Source::Local]);
    redis.execute(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    assert_eq!(read_sources(&scanner, 1, 1).await, [Source::Redis, Source::Redis, Source::Local]);

    // Redis still has the old value.
    origin.write_row(3, 2);
    assert!(scanner.invalidate(&3).await.is_err());
    assert_eq!(get_fresh(&scanner, 3).await, (2, Source::Origin));

    redis.kill();
    assert_eq!(get_fresh(&scanner, 2).await, (1, Source::Origin));
}

#[tokio::test]
async fn local_tier_with_free_capacity_admits_a_key_immediately() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [scanner, _other] = build_caches_after_scan([redis.url(), redis.url()], &origin).await;
    scanner.invalidate_many(&list_keys(FIRST_SCAN_KEY..FIRST_SCAN_KEY + 18_000)).await.unwrap();
    assert_eq!(read_sources(&scanner, 1, 1).await, [Source::Redis, Source::Local]);
}
