//! Warm-up: loading keys before they are requested.

use std::io;

use seawall::{Error, KeyRule, Keys, Seawall, Source};
use testkit::{MockOrigin, RedisServer, wait_until};

use crate::fixtures::*;

#[tokio::test]
async fn concurrent_warm_ups_load_each_key_once_and_complete_before_ready() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let keys = Keys::list(async || io::Result::Ok(list_keys(0..600)));
    for cache in build_cache_pair(&redis, &origin, |builder| builder.warm(keys.clone())).await {
        cache.ready().await;
        assert_eq!(origin.call_count(), 600);
        // A key whose read raced with an invalidation message is stored only in Redis.
        let found = cache.get_many(&list_keys(0..600)).await.unwrap();
        assert_eq!(
            (found.iter().flatten().count(), cache.stats().misses, origin.call_count()),
            (600, 0, 600)
        );
        assert!(cache.stats().local_hits > 300);
    }
}

#[tokio::test]
async fn scheduled_warm_up_reloads_missing_keys_and_survives_a_failure() {
    let origin = MockOrigin::default();
    let key_source = MockOrigin::default();
    key_source.set_failing(true);
    let source = key_source.clone();
    let keys =
        Keys::list(move || futures_util::TryFutureExt::map_ok(source.load(0), |_| vec![1, 2]));
    let cache = create_cache_builder(&Seawall::local(), &origin)
        .warm(keys)
        .warm_every(millis(1000))
        .build()
        .unwrap();
    cache.ready().await;
    assert_eq!(origin.call_count(), 0);
    key_source.set_failing(false);
    wait_until("the warm-up has loaded both keys", async || cache.stats().entries == 2).await;
    cache.invalidate(&1).await.unwrap();
    wait_until("the next warm-up has reloaded key 1", async || cache.stats().entries == 2).await;
    assert_eq!(origin.call_count(), 3);
}

#[tokio::test]
async fn warm_up_leaves_permits_for_callers_and_respects_invalidations() {
    run_with_and_without_redis(async |seawall| {
        let origin = MockOrigin::default();
        let cache = build_cache(&seawall, &origin);
        let block_guard = origin.block_loads(8);
        let warm_up = tokio::spawn({
            let cache = cache.clone();
            async move { cache.warm(0..100).await }
        });
        origin.wait_for_calls(8).await;
        assert_eq!((get_fresh(&cache, 500).await.1, origin.call_count()), (Source::Origin, 9));
        let keys = list_keys(0..100);
        keys.iter().for_each(|&key| origin.write_row(key, 2));
        cache.invalidate_many(&keys).await.unwrap();
        drop(block_guard);
        warm_up.await.unwrap().unwrap();
        assert!(cache.get_many(&keys).await.unwrap().iter().all(|row| row.as_deref() == Some(&2)));
    })
    .await;
}

#[tokio::test]
async fn warm_up_waits_for_the_rate_limit_and_reports_load_errors() {
    let seawall = Seawall::local();
    let origin = MockOrigin::default();
    let origin_limits = seawall.origin("db").rate_limit(200, 20).build().unwrap();
    let cache = create_cache_builder(&seawall, &origin)
        .origin(&origin_limits)
        .key(KeyRule::integer().min(1))
        .fallback(|_| 0)
        .build()
        .unwrap();
    assert!(matches!(cache.warm(0..=100).await, Err(Error::InvalidKey(_))));
    assert_eq!(cache.stats().entries, 100);
    origin.set_failing(true);
    assert!(matches!(cache.warm([200]).await, Err(Error::Loader(_))));
}
