//! TTLs, refresh-ahead, stale values and fallbacks.

use std::collections::HashSet;

use seawall::{Error, FOREVER, Source};
use testkit::{MockOrigin, RedisServer, wait_until};
use tokio::time::sleep;

use crate::fixtures::*;

#[tokio::test]
async fn local_entry_expires_with_its_redis_entry() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [cache_a, cache_b] = build_cache_pair(&redis, &origin, |builder| {
        builder.ttl(millis(2000)).jitter(0.0).refresh_ahead(1.0)
    })
    .await;
    get_fresh(&cache_a, 7).await;
    origin.write_row(7, 2);
    sleep(millis(1200)).await;
    let found = cache_b.get(&7).await.unwrap().unwrap();
    assert_eq!((*found, found.source()), (1, Source::Redis));
    assert!(found.age() >= millis(1150));
    sleep(millis(850)).await;
    assert_eq!(get_fresh(&cache_b, 7).await, (2, Source::Origin));
}

#[tokio::test]
async fn jitter_spreads_expiry_and_forever_disables_expiry() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let seawall = connect_with_long_timeout(redis.url()).await;
    let cache = create_cache_builder(&seawall, &origin).stale_if_error(millis(0)).build().unwrap();
    cache.get_many(&list_keys(0..100)).await.unwrap();
    let ttls: HashSet<i64> =
        (0..100).map(|key| redis.query(&["TTL", &format!("row:{key}")])).collect();
    assert!(ttls.len() > 15 && ttls.iter().all(|ttl| (260..=300).contains(ttl)), "{ttls:?}");

    drop(cache);
    get_fresh(&create_cache_builder(&seawall, &origin).serve_stale(FOREVER).build().unwrap(), 100)
        .await;
    assert_eq!(redis.query::<i64>(&["TTL", "row:100"]), -1);
}

#[tokio::test]
async fn local_ttl_expiry_reads_from_redis_again() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [cache, _] =
        build_cache_pair(&redis, &origin, |builder| builder.local_ttl(millis(100))).await;
    get_fresh(&cache, 7).await;
    sleep(millis(110)).await;
    assert_eq!(get_fresh(&cache, 7).await, (1, Source::Redis));
}

#[tokio::test]
async fn refresh_ahead_reloads_once_across_instances_without_blocking_reads() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let caches = build_cache_pair(&redis, &origin, |builder| builder.refresh_ahead(0.001)).await;
    get_fresh(&caches[0], 7).await;
    origin.write_row(7, 2);
    let block_guard = origin.block_loads(1);
    sleep(millis(300)).await;
    for cache in caches.iter().cycle().take(200) {
        assert_eq!(get_fresh(cache, 7).await.0, 1);
        sleep(millis(1)).await;
    }
    origin.wait_for_calls(2).await;
    assert_eq!(origin.call_count(), 2);
    drop(block_guard);
    for cache in &caches {
        wait_for_value(cache, 7, 2).await;
        assert!(cache.stats().misses <= 1);
    }
}

#[tokio::test]
async fn serve_stale_returns_immediately_and_refreshes_in_the_background() {
    run_with_and_without_redis(async |seawall| {
        let origin = MockOrigin::default();
        let cache = create_cache_builder(&seawall, &origin)
            .ttl(millis(300))
            .serve_stale(FOREVER)
            .build()
            .unwrap();
        get_fresh(&cache, 7).await;
        origin.write_row(7, 2);
        sleep(millis(300)).await;
        let block_guard = origin.block_loads(1);
        for _ in 0..50 {
            let found = cache.get(&7).await.unwrap().unwrap();
            assert_eq!((*found, found.is_stale()), (1, true));
        }
        origin.wait_for_calls(2).await;
        drop(block_guard);
        wait_for_value(&cache, 7, 2).await;
        assert_eq!(cache.stats().misses, 1);
    })
    .await;
}

#[tokio::test]
async fn failed_load_returns_a_stale_value_then_the_fallback_then_the_error() {
    run_with_and_without_redis(async |seawall| {
        let origin = MockOrigin::default();
        let cache = create_cache_builder(&seawall, &origin)
            .ttl(millis(100))
            .stale_if_error(millis(1500))
            .fallback(|key| key + 100)
            .build()
            .unwrap();
        get_fresh(&cache, 7).await;
        origin.set_failing(true);
        sleep(millis(100)).await;
        let stale = cache.get(&7).await.unwrap().unwrap();
        assert_eq!((*stale, stale.is_stale()), (1, true));
        sleep(millis(1500)).await;
        assert_eq!(get_fresh(&cache, 7).await, (107, Source::Fallback));
        origin.set_failing(false);
        assert_eq!(get_fresh(&cache, 7).await, (1, Source::Origin));

        drop(cache);
        origin.set_failing(true);
        assert!(matches!(build_cache(&seawall, &origin).get(&8).await, Err(Error::Loader(_))));
    })
    .await;
}

#[tokio::test]
async fn expired_negative_entry_is_not_served_instead_of_an_error() {
    run_with_and_without_redis(async |seawall| {
        let origin = MockOrigin::default();
        let cache = create_cache_builder(&seawall, &origin)
            .absent_ttl(millis(100))
            .serve_stale(FOREVER)
            .build()
            .unwrap();
        origin.write_row(7, None);
        assert!(cache.get(&7).await.unwrap().is_none());
        origin.set_failing(true);
        sleep(millis(100)).await;
        assert!(cache.get(&7).await.is_err());
    })
    .await;
}

#[tokio::test]
async fn value_from_a_lagging_replica_is_fresh_only_until_replica_lag_elapses() {
    async fn assert_reloads_after_lag(writer: TestCache, reader: TestCache, replica: &MockOrigin) {
        sleep(millis(600)).await;
        writer.invalidate(&7).await.unwrap();
        drop(writer);
        assert_eq!(get_fresh(&reader, 7).await, (1, Source::Origin));
        replica.write_row(7, 2);
        wait_for_value(&reader, 7, 2).await;
        let call_count = replica.call_count();
        sleep(millis(700)).await;
        assert_eq!(
            (get_fresh(&reader, 7).await, replica.call_count()),
            ((2, Source::Local), call_count)
        );
    }
    let build_lagging_cache = |seawall: seawall::Seawall, replica: &MockOrigin| {
        let origin_limits = seawall.origin("replica").replica_lag(millis(500)).build().unwrap();
        create_cache_builder(&seawall, replica).origin(&origin_limits).build().unwrap()
    };
    let replica = MockOrigin::default();
    let local_cache = build_lagging_cache(seawall::Seawall::local(), &replica);
    assert_reloads_after_lag(local_cache.clone(), local_cache, &replica).await;

    let redis = RedisServer::start();
    let replica = MockOrigin::default();
    let [cache_a, cache_b] =
        connect_two_instances(&redis).await.map(|seawall| build_lagging_cache(seawall, &replica));
    get_fresh(&cache_b, 1).await;
    assert_reloads_after_lag(cache_a, cache_b.clone(), &replica).await;

    cache_b.clear().await.unwrap();
    get_fresh(&cache_b, 8).await;
    replica.write_row(8, 2);
    wait_until("a value loaded within the replica lag of a clear is reloaded", async || {
        get_fresh(&cache_b, 8).await.0 == 2
    })
    .await;
}

#[tokio::test]
async fn stale_value_or_fallback_is_not_cached_as_fresh_by_an_outer_cache() {
    let seawall = seawall::Seawall::local();
    let origin = MockOrigin::default();
    let inner = create_cache_builder(&seawall, &origin)
        .ttl(millis(10))
        .serve_stale(FOREVER)
        .fallback(|_| 999)
        .build()
        .unwrap();
    get_fresh(&inner, 1).await;
    let outer = seawall
        .cache::<u64, u64>("outer")
        .loader(move |key| {
            let inner = inner.clone();
            async move { Ok::<_, Error>(inner.get(&key).await?.map(|found| *found)) }
        })
        .build()
        .unwrap();
    origin.set_failing(true);
    sleep(millis(10)).await;
    assert!(outer.get(&1).await.is_err() && outer.get(&2).await.is_err());
}
