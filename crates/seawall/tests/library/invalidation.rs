//! An invalidation takes precedence over every concurrent load, refresh and read.

use futures_util::FutureExt;
use seawall::{Error, Seawall, Source};
use testkit::{Deployment, MockOrigin, RedisServer, Topology, wait_until};
use tokio::time::sleep;

use crate::fixtures::*;

#[derive(Clone, Copy, Debug)]
enum InvalidationMethod {
    SameInstance,
    OtherInstance,
    RedisDel,
    Clear,
}

const INVALIDATION_METHODS: [InvalidationMethod; 4] = [
    InvalidationMethod::SameInstance,
    InvalidationMethod::OtherInstance,
    InvalidationMethod::RedisDel,
    InvalidationMethod::Clear,
];

async fn invalidate_key(
    method: InvalidationMethod,
    redis: &RedisServer,
    [cache_a, cache_b]: &[TestCache; 2],
    key: u64,
) {
    match method {
        InvalidationMethod::SameInstance => cache_a.invalidate(&key).await.unwrap(),
        InvalidationMethod::OtherInstance => cache_b.invalidate(&key).await.unwrap(),
        InvalidationMethod::RedisDel => redis.execute(&["DEL", &format!("row:{key}")]),
        InvalidationMethod::Clear => cache_b.clear().await.unwrap(),
    }
    wait_for_pushes(cache_a).await;
    wait_for_pushes(cache_b).await;
}

#[tokio::test]
async fn invalidation_removes_the_local_entry_on_every_instance() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let caches = build_cache_pair(&redis, &origin, |builder| builder).await;
    for (version, method) in (2..).zip(INVALIDATION_METHODS) {
        for cache in caches.iter().cycle().take(20) {
            assert_eq!(get_fresh(cache, 7).await.0, version - 1);
        }
        origin.write_row(7, version);
        invalidate_key(method, &redis, &caches, 7).await;
        assert_eq!(get_fresh(&caches[0], 7).await, (version, Source::Origin), "{method:?}");
        assert_eq!(get_fresh(&caches[1], 7).await, (version, Source::Redis), "{method:?}");
    }
}

#[tokio::test]
async fn fill_after_an_invalidation_is_rejected() {
    for (method, reads_during_load) in
        INVALIDATION_METHODS.into_iter().flat_map(|method| [(method, false), (method, true)])
    {
        let redis = RedisServer::start();
        let origin = MockOrigin::default();
        let caches = build_cache_pair(&redis, &origin, |builder| builder).await;
        let block_guard = origin.block_loads(1);
        let early_read = spawn_get(&caches[0], 7);
        origin.wait_for_calls(1).await;
        origin.write_row(7, 2);
        invalidate_key(method, &redis, &caches, 7).await;
        if reads_during_load {
            assert_eq!(get_fresh(&caches[0], 7).await.0, 2, "{method:?}");
        }
        drop(block_guard);
        assert_eq!(early_read.await.unwrap().unwrap(), Some(1));
        for cache in &caches {
            assert_eq!(get_fresh(cache, 7).await.0, 2, "{method:?}");
        }
        assert_eq!(origin.call_count(), 2);
    }
}

#[tokio::test]
async fn refresh_fill_after_an_invalidation_is_rejected() {
    for method in INVALIDATION_METHODS {
        let redis = RedisServer::start();
        let origin = MockOrigin::default();
        let caches =
            build_cache_pair(&redis, &origin, |builder| builder.refresh_ahead(0.0001)).await;
        get_fresh(&caches[0], 7).await;
        let block_guard = origin.block_loads(1);
        wait_until("a refresh has started", async || {
            get_fresh(&caches[0], 7).await.0 == 1 && origin.call_count() == 2
        })
        .await;
        origin.write_row(7, 2);
        invalidate_key(method, &redis, &caches, 7).await;
        let eval_count = redis.get_command_count("eval");
        drop(block_guard);
        wait_until("the refresh has attempted its fill", async || {
            redis.get_command_count("eval") > eval_count
        })
        .await;
        for cache in &caches {
            assert_eq!(get_fresh(cache, 7).await.0, 2, "{method:?}");
        }
    }
}

#[tokio::test]
async fn fill_after_an_invalidation_is_rejected_without_redis() {
    for uses_clear in [false, true] {
        let origin = MockOrigin::default();
        let cache = build_cache(&Seawall::local(), &origin);
        let block_guard = origin.block_loads(1);
        let early_read = spawn_get(&cache, 7);
        origin.wait_for_calls(1).await;
        origin.write_row(7, 2);
        if uses_clear { cache.clear().await } else { cache.invalidate(&7).await }.unwrap();
        assert_eq!(get_fresh(&cache, 7).await, (2, Source::Origin));
        drop(block_guard);
        assert_eq!(early_read.await.unwrap().unwrap(), Some(1));
        assert_eq!(get_fresh(&cache, 7).await, (2, Source::Local));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn old_value_does_not_survive_a_delayed_delete() {
    let redis = Deployment::start(Topology::Standalone);
    let origin = MockOrigin::default();
    let [cache_a, cache_b] = [
        connect_with_long_timeout(redis.url(0)).await,
        connect_with_long_timeout(redis.url(1)).await,
    ]
    .map(|seawall| build_cache(&seawall, &origin));
    get_fresh(&cache_a, 7).await;
    origin.write_row(7, 2);
    // The text is a comment in the library's invalidation script.
    redis.proxy().block_data_containing("Deletes an entry");
    let mut invalidation = Box::pin(cache_a.invalidate(&7));
    assert!((&mut invalidation).now_or_never().is_none());
    let concurrent_read = spawn_get(&cache_a, 7);
    for _ in 0..20 {
        assert_eq!(get_fresh(&cache_b, 7).await.0, 1);
        sleep(millis(2)).await;
    }
    redis.proxy().clear_faults();
    invalidation.await.unwrap();
    concurrent_read.await.unwrap().unwrap();
    wait_for_pushes(&cache_b).await;
    assert_eq!([get_fresh(&cache_a, 7).await.0, get_fresh(&cache_b, 7).await.0], [2, 2]);
}

#[tokio::test]
async fn cancelled_invalidation_still_completes() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [cache_a, cache_b] = build_cache_pair(&redis, &origin, |builder| builder).await;
    let keys = list_keys(0..600);
    cache_b.get_many(&keys).await.unwrap();
    keys.iter().for_each(|&key| origin.write_row(key, 2));
    assert!(cache_a.invalidate_many(&keys).now_or_never().is_none());
    assert_eq!(get_fresh(&cache_a, 599).await.0, 2);
    for key in keys {
        wait_for_value(&cache_b, key, 2).await;
    }
}

#[tokio::test]
async fn invalidated_value_is_not_served_instead_of_an_error() {
    for method in INVALIDATION_METHODS {
        for is_load_running in [false, true] {
            let redis = RedisServer::start();
            let origin = MockOrigin::default();
            let caches = build_cache_pair(&redis, &origin, |builder| builder.ttl(millis(50))).await;
            get_fresh(&caches[0], 7).await;
            sleep(millis(50)).await;
            origin.set_failing(true);
            let block_guard = origin.block_loads(1);
            let early_read = is_load_running.then(|| spawn_get(&caches[0], 7));
            origin.wait_for_calls(1 + usize::from(is_load_running)).await;
            invalidate_key(method, &redis, &caches, 7).await;
            drop(block_guard);
            for caller in
                early_read.into_iter().chain(caches.iter().map(|cache| spawn_get(cache, 7)))
            {
                assert!(matches!(caller.await.unwrap(), Err(Error::Loader(_))), "{method:?}");
            }
        }
    }
}

#[tokio::test]
async fn clear_applies_to_later_instances_and_not_to_other_caches() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let seawall = connect_with_long_timeout(redis.url()).await;
    let cache = build_cache(&seawall, &origin);
    let other_origin = origin.clone();
    let other = seawall.cache("other").loader(move |key| other_origin.load(key)).build().unwrap();
    get_fresh(&cache, 7).await;
    get_fresh(&other, 7).await;
    cache.clear().await.unwrap();
    assert_eq!(
        get_fresh(&build_cache(&connect_with_long_timeout(redis.url()).await, &origin), 7).await.1,
        Source::Origin
    );
    assert_eq!(get_fresh(&other, 7).await.1, Source::Local);
}

#[test]
fn invalidation_removes_entries_from_the_thread_caches_of_other_threads() {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let origin = MockOrigin::default();
    let invalidated_version = AtomicU64::new(1);
    let cache = build_cache(&Seawall::local(), &origin);
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                runtime.block_on(async {
                    while let min_version @ ..500 = invalidated_version.load(SeqCst) {
                        assert!(get_fresh(&cache, 7).await.0 >= min_version);
                    }
                });
            });
        }
        for version in 2..=500 {
            origin.write_row(7, version);
            runtime.block_on(cache.invalidate(&7)).unwrap();
            invalidated_version.store(version, SeqCst);
            std::thread::sleep(millis(1));
        }
    });
    assert!(cache.stats().local_hits > 500);
}
