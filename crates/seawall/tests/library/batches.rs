//! Batch loaders and `get_many`.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Error, Seawall};
use testkit::{MockOrigin, RedisServer};

use crate::fixtures::*;

/// An even key has the value `key * 10`, and an odd key does not exist. Each batch is one call of
/// `origin`.
fn build_even_key_cache(seawall: &Seawall, origin: &MockOrigin) -> TestCache {
    let origin = origin.clone();
    let cache = seawall.cache("even").batch_loader(move |keys: Vec<u64>| {
        let call = origin.load(0);
        async move {
            call.await?;
            let pairs = keys.into_iter().filter(|key| key % 2 == 0).map(|key| (key, key * 10));
            io::Result::Ok(pairs.collect::<HashMap<_, _>>())
        }
    });
    cache.build().unwrap()
}

#[tokio::test]
async fn get_many_preserves_order_duplicates_and_missing_keys_in_one_call() {
    run_with_and_without_redis(async |seawall| {
        let origin = MockOrigin::default();
        let cache = build_even_key_cache(&seawall, &origin);
        cache.get(&4).await.unwrap();
        let found = cache.get_many(&[8, 3, 4, 8, 2]).await.unwrap();
        let values: Vec<_> = found.iter().map(|found| found.as_deref().copied()).collect();
        assert_eq!(values, [Some(80), None, Some(40), Some(80), Some(20)]);
        assert_eq!((origin.call_count(), cache.stats().loads), (2, 4));
    })
    .await;
}

#[tokio::test]
async fn concurrent_misses_share_origin_calls() {
    run_with_and_without_redis(async |seawall| {
        let origin = MockOrigin::default();
        let cache = build_even_key_cache(&seawall, &origin);
        origin.set_latency(millis(100));
        let callers = join_all((0..2000).map(|key| spawn_get(&cache, key * 2))).await;
        let values = callers.into_iter().map(|caller| caller.unwrap().unwrap().unwrap());
        assert!(values.eq((0..2000).map(|key| key * 20)));
        assert!((8..100).contains(&origin.call_count()), "{} calls", origin.call_count());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn single_miss_does_not_linger() {
    let started_at = tokio::time::Instant::now();
    assert_eq!(
        get_fresh(&build_even_key_cache(&Seawall::local(), &MockOrigin::default()), 2).await.0,
        20
    );
    assert_eq!(started_at.elapsed(), millis(0));
}

#[tokio::test(start_paused = true)]
async fn steady_misses_are_batched_and_linger_stops_for_a_sequential_caller() {
    let origin = MockOrigin::default();
    let cache = build_even_key_cache(&Seawall::local(), &origin);
    let mut keys = (0..).step_by(2);
    // The first calls are slow, so that the next keys queue. Later calls would not overlap without
    // linger.
    origin.set_latency(millis(3));
    let mut callers = Vec::new();
    for key in keys.by_ref().take(200) {
        callers.push(spawn_get(&cache, key));
        tokio::time::advance(Duration::from_micros(600)).await;
        origin.set_latency(millis(if key < 6 { 3 } else { 0 }));
    }
    assert!(join_all(callers).await.into_iter().all(|caller| caller.unwrap().unwrap().is_some()));
    assert!(origin.call_count() < 100, "{} calls", origin.call_count());

    let started_at = tokio::time::Instant::now();
    for key in keys.take(200) {
        assert_eq!(get_fresh(&cache, key).await.0, key * 10);
    }
    assert!(started_at.elapsed() < millis(100), "{:?}", started_at.elapsed());
}

#[tokio::test]
async fn instances_reading_the_same_keys_in_opposite_order_load_each_key_once() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [cache_a, cache_b] =
        connect_two_instances(&redis).await.map(|seawall| build_even_key_cache(&seawall, &origin));
    origin.set_latency(millis(20));
    let keys: Vec<u64> = (0..600).collect();
    let (ascending, descending) =
        tokio::join!(cache_a.get_many(&keys), cache_b.get_many(keys.iter().rev()));
    assert_eq!(
        [ascending, descending].map(|found| found.unwrap().iter().flatten().count()),
        [300, 300]
    );
    assert_eq!(cache_a.stats().loads + cache_b.stats().loads, 600);
}

#[tokio::test]
async fn get_many_does_not_overload_a_slow_origin() {
    let origin = MockOrigin::default();
    let cache = build_cache(&Seawall::local(), &origin);
    origin.set_latency(millis(300));
    // The read is spawned to prove that its future is `Send`.
    let read = tokio::spawn(async move { cache.get_many(&list_keys(0..96)).await });
    assert_eq!(read.await.unwrap().unwrap().iter().flatten().count(), 96);
    assert_eq!(origin.peak_concurrency(), 16);
}

#[tokio::test]
async fn duplicate_values_for_a_key_fail_only_that_key() {
    let cache = Seawall::local()
        .cache::<u8, u8>("twice")
        .batch_loader(async |_| io::Result::Ok([(1, 1), (2, 2), (2, 3)]))
        .build()
        .unwrap();
    let (one, two) = tokio::join!(cache.get(&1), cache.get(&2));
    assert_eq!(*one.unwrap().unwrap(), 1);
    assert!(matches!(two, Err(Error::Loader(_))));
}

#[tokio::test]
async fn caller_is_not_shed_for_sharing_a_batch_with_a_refresh() {
    let seawall = Seawall::local();
    let origin_limits = seawall.origin("db").rate_limit(5, 1).build().unwrap();
    let cache = seawall
        .cache::<u8, u8>("same")
        .origin(&origin_limits)
        .refresh_ahead(1e-9)
        .batch_loader(async |keys: Vec<u8>| io::Result::Ok(keys.into_iter().zip(0..)))
        .build()
        .unwrap();
    cache.get(&0).await.unwrap();
    // Either load may send the batch, and the rate limit has no token for a second call.
    for (first, second) in [(0, 1), (2, 1)] {
        let (first, second) = tokio::join!(cache.get(&first), cache.get(&second));
        assert!(first.is_ok() && second.is_ok());
    }
    assert_eq!(cache.stats().refreshes, 2);
}

#[tokio::test]
async fn one_key_of_a_batch_can_fail_with_its_own_error() {
    let cache = Seawall::local().cache("half").try_batch_loader(async |keys: Vec<u64>| {
        let halve_key = |key: u64| key.is_multiple_of(2).then_some(key / 2).ok_or(std::fmt::Error);
        io::Result::Ok(keys.into_iter().map(move |key| (key, halve_key(key))))
    });
    let cache: TestCache = cache.build().unwrap();
    let (even, odd) = tokio::join!(cache.get(&4), cache.get(&5));
    assert_eq!((*even.unwrap().unwrap(), cache.stats().origin_calls), (2, 1));
    assert!(odd.unwrap_err().loader_error::<std::fmt::Error>().is_some());
}
