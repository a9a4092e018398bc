//! Origin limits: concurrency, queueing, priority, the circuit breaker and the rate limit.

use std::io;
use std::time::Instant;

use futures_util::future::join_all;
use seawall::{Breaker, Declined, Error, Priority, Seawall};
use testkit::{MockOrigin, RedisServer, wait_until};
use tokio::time::sleep;

use crate::fixtures::*;

#[tokio::test]
async fn caches_on_one_origin_share_its_concurrency_limit_and_queue() {
    let seawall = Seawall::local();
    let origin = MockOrigin::default();
    let origin_limits =
        seawall.origin("db").max_concurrency(4).timeout(millis(30_000)).build().unwrap();
    let caches = ["a", "b"].map(|name| {
        let origin = origin.clone();
        seawall
            .cache(name)
            .origin(&origin_limits)
            .loader(move |key| origin.load(key))
            .build()
            .unwrap()
    });
    let block_guard = origin.block_loads(4);
    let callers: Vec<_> = (0..3000).map(|key| spawn_get(&caches[key as usize % 2], key)).collect();
    let count_rejected = || caches.iter().map(|cache| cache.stats().errors).sum::<u64>();
    tokio::task::yield_now().await;
    wait_until("the calls that exceed the queue are rejected", async || {
        count_rejected() >= 3000 - 1024 - 4
    })
    .await;
    wait_until("the queued calls time out", async || count_rejected() == 3000 - 4).await;
    drop(block_guard);
    let results: Vec<_> = join_all(callers).await.into_iter().map(Result::unwrap).collect();
    assert!(results[4..].iter().all(|result| matches!(result, Err(Error::Overloaded { .. }))));
    assert_eq!((origin.call_count(), origin.peak_concurrency()), (4, 4));
}

#[tokio::test]
async fn load_that_exceeds_its_timeout_still_holds_its_permit() {
    let seawall = Seawall::local();
    let origin = MockOrigin::default();
    let origin_limits =
        seawall.origin("db").max_concurrency(1).timeout(millis(400)).build().unwrap();
    let cache = create_cache_builder(&seawall, &origin).origin(&origin_limits).build().unwrap();
    let _blocked_loads = origin.block_loads(1);
    assert!(matches!(cache.get(&1).await, Err(Error::Timeout { .. })));
    assert!(matches!(cache.get(&2).await, Err(Error::Overloaded { .. })));
    wait_for_value(&cache, 2, 1).await;
    assert_eq!(origin.peak_concurrency(), 1);
}

#[tokio::test]
async fn low_priority_loads_queue_behind_normal_loads() {
    let seawall = Seawall::local();
    let origin = MockOrigin::default();
    let origin_limits =
        seawall.origin("db").max_concurrency(1).timeout(millis(30_000)).build().unwrap();
    let normal = create_cache_builder(&seawall, &origin).origin(&origin_limits).build().unwrap();
    let low = seawall
        .cache("low")
        .origin(&origin_limits)
        .priority(Priority::Low)
        .loader(async |_| io::Result::Ok(Some(1)))
        .build()
        .unwrap();

    let first_guard = origin.block_loads(1);
    spawn_get(&normal, 1);
    origin.wait_for_calls(1).await;
    let low_priority_read = spawn_get(&low, 1);
    sleep(millis(10)).await;
    let second_guard = origin.block_loads(1);
    let normal_read = spawn_get(&normal, 2);
    sleep(millis(10)).await;
    drop(first_guard);
    assert!(matches!(low_priority_read.await.unwrap(), Err(Error::Overloaded { .. })));
    drop(second_guard);
    assert_eq!(normal_read.await.unwrap().unwrap(), Some(1));
}

#[tokio::test]
async fn breaker_opens_allows_a_few_probes_and_closes() {
    let seawall = Seawall::local();
    let origin = MockOrigin::default();
    let breaker = Breaker { open_for: millis(500), ..Breaker::ORIGIN };
    let origin_limits = seawall.origin("db").breaker(breaker).build().unwrap();
    let cache = create_cache_builder(&seawall, &origin).origin(&origin_limits).build().unwrap();
    origin.set_failing(true);
    for key in 0..20 {
        assert!(matches!(cache.get(&key).await, Err(Error::Loader(_))));
    }
    let Err(Error::BreakerOpen { retry_after, .. }) = cache.get(&0).await else {
        panic!("the breaker is not open")
    };
    origin.set_failing(false);
    sleep(retry_after).await;

    let block_guard = origin.block_loads(3);
    let callers: Vec<_> = (0..100).map(|key| spawn_get(&cache, key)).collect();
    wait_until("all calls except the probes are rejected", async || {
        cache.stats().errors == 21 + 97
    })
    .await;
    assert_eq!(origin.call_count(), 20 + 3);
    drop(block_guard);
    join_all(callers).await;
    assert_eq!(cache.get_many(&list_keys(0..100)).await.unwrap().len(), 100);
}

#[tokio::test]
async fn declined_loads_do_not_open_the_breaker() {
    let cache = Seawall::local()
        .cache::<u8, u8>("forbidden")
        .loader(async |_| Err(Declined(io::Error::other("403").into())))
        .build()
        .unwrap();
    for key in 0..100 {
        assert!(cache.get(&key).await.unwrap_err().loader_error::<io::Error>().is_some());
    }
}

#[tokio::test]
async fn rate_limit_is_shared_across_instances_and_applies_without_redis() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let caches = [
        connect_with_short_staleness(redis.url()).await,
        connect_with_short_staleness(redis.url()).await,
    ]
    .map(|seawall| {
        let origin_limits = seawall.origin("db").rate_limit(50, 10).build().unwrap();
        create_cache_builder(&seawall, &origin).origin(&origin_limits).build().unwrap()
    });
    for first_key in [0, 1_000_000] {
        let initial_call_count = origin.call_count();
        let started_at = Instant::now();
        join_all((0..16).map(async |caller| {
            let keys = (first_key + caller..).step_by(16);
            for key in keys.take_while(|_| started_at.elapsed() < millis(1500)) {
                caches[caller as usize % 2].get(&key).await.unwrap();
            }
        }))
        .await;
        let call_count = origin.call_count() - initial_call_count;
        let allowed_count = 10.0 + 50.0 * started_at.elapsed().as_secs_f64();
        assert!(
            (allowed_count / 2.0..=allowed_count + 2.0).contains(&(call_count as f64)),
            "{call_count} of {allowed_count}"
        );
        redis.kill();
    }
}

#[tokio::test]
async fn origins_with_the_same_name_share_their_limits() {
    let seawall = Seawall::local();
    let origin = MockOrigin::default();
    let caches = ["a", "b"].map(|name| {
        let origin_limits = seawall.origin("db").max_concurrency(2).build().unwrap();
        let origin = origin.clone();
        seawall
            .cache::<u64, u64>(name)
            .origin(&origin_limits)
            .loader(move |key| origin.load(key))
            .build()
            .unwrap()
    });
    origin.set_latency(millis(20));
    join_all(caches.iter().map(|cache| cache.get_many(&[1, 2, 3, 4]))).await;
    assert_eq!((origin.call_count(), origin.peak_concurrency()), (8, 2));
    assert!(matches!(seawall.origin("db").build(), Err(Error::Config { setting: "name", .. })));
}
