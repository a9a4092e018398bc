//! The audit, which compares cache hits with the origin.

use std::collections::HashMap;
use std::io;

use seawall::Seawall;
use testkit::{Deployment, MockOrigin, Peer, RedisServer, Topology, wait_until};

use crate::fixtures::*;

async fn build_audited_cache(url: String, origin: &MockOrigin) -> TestCache {
    let builder = Seawall::redis(url).max_staleness(millis(2000)).timeout(millis(10_000));
    create_cache_builder(&builder.connect().await.unwrap(), origin)
        .audit_per_second(100)
        .build()
        .unwrap()
}

/// Reads key 1 until `count` audits have run. A key has at most one audit in progress.
async fn wait_for_audits(cache: &TestCache, count: u64) {
    wait_until("the key is audited", async || {
        cache.get(&1).await.unwrap();
        cache.stats().audits >= count
    })
    .await;
}

#[tokio::test]
async fn write_without_invalidation_is_counted_once_and_repaired_on_every_instance() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let cache = build_audited_cache(redis.url(), &origin).await;
    let other = build_cache(&connect_with_long_timeout(redis.url()).await, &origin);
    origin.write_row(3, None);
    for cache in [&cache, &other] {
        cache.get_many(&[1, 2, 3]).await.unwrap();
    }
    origin.write_row(2, 7);
    origin.write_row(3, 8);
    wait_until("keys 2 and 3 are repaired", async || {
        let found = cache.get_many(&[1, 2, 3]).await.unwrap();
        found.iter().map(|found| found.as_deref().copied()).eq([1, 7, 8].map(Some))
    })
    .await;
    wait_for_value(&other, 2, 7).await;
    assert_eq!(cache.stats().mismatches, 2);
}

#[tokio::test]
async fn write_with_a_delayed_invalidation_is_not_a_mismatch() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let cache = build_audited_cache(redis.url(), &origin).await;
    get_fresh(&cache, 1).await;
    origin.write_row(1, 2);
    wait_for_audits(&cache, 1).await;
    cache.invalidate(&1).await.unwrap();
    wait_for_audits(&cache, 2).await;
    assert_eq!(cache.stats().mismatches, 0);
}

#[tokio::test]
async fn write_reloaded_by_another_instance_before_the_push_arrives_is_not_a_mismatch() {
    let redis = Deployment::start(Topology::Standalone);
    let origin = MockOrigin::default();
    let other = build_cache(&connect_with_long_timeout(redis.url(1)).await, &origin);
    let cache = build_audited_cache(redis.url(0), &origin).await;
    get_fresh(&cache, 1).await;
    redis.proxy().drop_packets(Peer::Instance(0), 0);
    origin.write_row(1, 2);
    other.invalidate(&1).await.unwrap();
    get_fresh(&other, 1).await;
    wait_for_audits(&cache, 1).await;
    redis.proxy().clear_faults();
    wait_for_audits(&cache, 2).await;
    assert_eq!(cache.stats().mismatches, 0);
}

#[tokio::test(start_paused = true)]
async fn reordered_and_nondeterministic_values_are_not_mismatches() {
    let cache = Seawall::local()
        .cache("map")
        .audit_per_second(100)
        .loader(async |key: u64| {
            let value = if key == 0 { 0 } else { fastrand::u64(..) };
            io::Result::Ok(Some((0..3).map(|index| (index, value)).collect::<HashMap<_, _>>()))
        })
        .build()
        .unwrap();
    while cache.stats().audits < 200 {
        cache.get_many(&[0, 1]).await.unwrap();
        tokio::time::sleep(millis(100)).await;
    }
    assert_eq!(cache.stats().mismatches, 0);
}
