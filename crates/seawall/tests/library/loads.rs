//! Request coalescing and leases: one load for each key, and every waiter receives a result.

use std::io;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::join_all;
use seawall::{Error, Seawall, Source};
use testkit::{MockOrigin, RedisServer, wait_until};

use crate::fixtures::*;

/// Waits until another instance has read the lease and is polling it.
async fn wait_for_lease_poll(redis: &RedisServer, initial_get_count: u64) {
    wait_until("the waiter polls the lease", async || {
        redis.get_command_count("get") >= initial_get_count + 2
    })
    .await;
}

#[tokio::test]
async fn cancelling_the_first_of_100_callers_leaves_one_load_for_the_other_99() {
    run_with_and_without_redis(async |seawall| {
        let origin = MockOrigin::default();
        let cache = build_cache(&seawall, &origin);
        let block_guard = origin.block_loads(1);
        let first = spawn_get(&cache, 7);
        origin.wait_for_calls(1).await;
        let others: Vec<_> = (0..99).map(|_| spawn_get(&cache, 7)).collect();
        first.abort();
        assert!(first.await.unwrap_err().is_cancelled());
        drop(block_guard);
        for other in others {
            assert_eq!(other.await.unwrap().unwrap(), Some(1));
        }
        assert_eq!(origin.call_count(), 1);
    })
    .await;
}

#[tokio::test]
async fn unpolled_caller_does_not_block_other_callers() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let cache = build_cache(&Seawall::connect(redis.url()).await.unwrap(), &origin);
    get_fresh(&cache, 1).await;
    let mut stalled = Box::pin(cache.get(&7));
    assert!((&mut stalled).now_or_never().is_none());
    assert_eq!(get_fresh(&cache, 7).await.0, 1);
}

#[tokio::test]
async fn all_waiters_receive_the_error_of_one_failed_load() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [cache_a, cache_b] = build_cache_pair(&redis, &origin, |builder| builder).await;
    let block_guard = origin.block_loads(1);
    let holder_reads: Vec<_> = (0..50).map(|_| spawn_get(&cache_a, 7)).collect();
    origin.wait_for_calls(1).await;
    let get_count = redis.get_command_count("get");
    let waiter_reads: Vec<_> = (0..50).map(|_| spawn_get(&cache_b, 7)).collect();
    wait_for_lease_poll(&redis, get_count).await;
    origin.set_failing(true);
    drop(block_guard);
    for caller in holder_reads {
        let error = caller.await.unwrap().unwrap_err();
        assert_eq!(
            error.loader_error::<io::Error>().unwrap().to_string(),
            "injected origin failure"
        );
    }
    for caller in waiter_reads {
        assert!(matches!(caller.await.unwrap(), Err(Error::Loader(_))));
    }
    assert_eq!(origin.call_count(), 1);
    origin.set_failing(false);
    assert_eq!(get_fresh(&cache_b, 7).await, (1, Source::Origin));
}

#[tokio::test]
async fn blocked_load_times_out_and_later_reads_succeed() {
    run_with_and_without_redis(async |seawall| {
        let origin = MockOrigin::default();
        let origin_limits = seawall.origin("db").timeout(millis(300)).build().unwrap();
        let cache = create_cache_builder(&seawall, &origin).origin(&origin_limits).build().unwrap();
        let _blocked_loads = origin.block_loads(1);
        for caller in join_all((0..10).map(|_| cache.get(&7))).await {
            assert!(matches!(caller, Err(Error::Timeout { origin }) if &*origin == "db"));
        }
        assert_eq!(get_fresh(&cache, 7).await, (1, Source::Origin));
    })
    .await;
}

#[tokio::test]
async fn lease_is_released_after_an_error_a_panic_or_an_oversized_value() {
    let redis = RedisServer::start();
    let cache = connect_with_long_timeout(redis.url())
        .await
        .cache::<u8, String>("text")
        .max_value(100)
        .build()
        .unwrap();
    let load_text = |text: &str| std::future::ready(io::Result::Ok(Some(text.to_owned())));

    let failed = cache.get_with(&0, async |_| Err(io::Error::other("injected failure"))).await;
    assert!(matches!(failed, Err(Error::Loader(_))));
    let panicked =
        cache.get_with(&1, async |_| -> io::Result<_> { panic!("injected panic") }).await;
    assert!(panicked.unwrap_err().to_string().contains("injected panic"));
    let large = cache.get_with(&2, move |_| load_text(&"x".repeat(200))).await;
    assert_eq!(large.unwrap().unwrap().len(), 200);

    for key in 0..3 {
        let lease: Vec<u8> = redis.query(&["GETRANGE", &format!("text:{key}"), "48", "55"]);
        assert_eq!(lease, [0; 8]);
        let next = cache.get_with(&key, move |_| load_text("small")).await;
        assert_eq!(*next.unwrap().unwrap(), "small");
    }
}

#[tokio::test]
async fn lease_is_renewed_during_a_slow_load() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [cache_a, cache_b] = build_cache_pair(&redis, &origin, |builder| builder).await;
    origin.set_latency(millis(2600));
    let first = spawn_get(&cache_a, 7);
    origin.wait_for_calls(1).await;
    assert_eq!(get_fresh(&cache_b, 7).await, (1, Source::Redis));
    assert_eq!((first.await.unwrap().unwrap(), origin.call_count()), (Some(1), 1));
}

#[tokio::test]
async fn waiters_for_an_oversized_value_load_concurrently() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let mut caches = Vec::new();
    for _ in 0..3 {
        caches.push(
            create_cache_builder(&connect_with_long_timeout(redis.url()).await, &origin)
                .max_value(1)
                .build()
                .unwrap(),
        );
    }
    origin.write_row(7, 1234);
    let first_guard = origin.block_loads(1);
    let mut callers = vec![spawn_get(&caches[0], 7)];
    origin.wait_for_calls(1).await;
    for waiter in &caches[1..] {
        let get_count = redis.get_command_count("get");
        callers.push(spawn_get(waiter, 7));
        wait_for_lease_poll(&redis, get_count).await;
    }
    let second_guard = origin.block_loads(2);
    drop(first_guard);
    origin.wait_for_calls(3).await;
    drop(second_guard);
    for caller in callers {
        assert_eq!(caller.await.unwrap().unwrap(), Some(1234));
    }
    assert_eq!(origin.peak_concurrency(), 2);
}

#[tokio::test]
async fn private_value_is_returned_only_to_the_caller_that_loaded_it() {
    run_with_and_without_redis(async |seawall| {
        let cache = seawall.cache::<u8, usize>("private").store_if(|_| false).build().unwrap();
        let read =
            |caller| cache.get_with(&1, move |_| async move { io::Result::Ok(Some(caller)) });
        let results = join_all((0..10).map(read)).await;
        assert!(results.into_iter().map(|result| *result.unwrap().unwrap()).eq(0..10));
        assert_eq!(cache.stats().entries, 0);
    })
    .await;
}

#[tokio::test]
async fn loader_that_reads_its_own_key_gets_a_cycle_error() {
    run_with_and_without_redis(async |seawall| {
        let shared_cache = Arc::new(OnceLock::<TestCache>::new());
        let inner = shared_cache.clone();
        // Key 2 reads key 1, which reads key 2.
        let cache = seawall.cache("row").loader(move |key: u64| {
            let cache = inner.get().unwrap().clone();
            async move { Ok::<_, Error>(cache.get(&(key * 2 % 3)).await?.map(|found| *found)) }
        });
        let cache = shared_cache.get_or_init(|| cache.build().unwrap());
        for key in [0, 2] {
            assert!(matches!(cache.get(&key).await, Err(Error::Cycle(name)) if name == "row"));
        }
    })
    .await;
}

#[tokio::test]
async fn nested_loaders_do_not_deadlock_on_permits() {
    run_with_and_without_redis(async |seawall| {
        let origin = MockOrigin::default();
        let origin_limits = seawall.origin("db").max_concurrency(2).build().unwrap();
        let brands =
            create_cache_builder(&seawall, &origin).origin(&origin_limits).build().unwrap();
        let inner = brands.clone();
        let products =
            seawall
                .cache::<u64, u64>("product")
                .origin(&origin_limits)
                .loader(move |key| {
                    let brands = inner.clone();
                    async move {
                        Ok::<_, Error>(brands.get(&(key % 5)).await?.map(|brand| *brand + key))
                    }
                })
                .build()
                .unwrap();
        // The direct brand loads queue behind the product loads that will wait for them.
        let callers: Vec<_> = (0..20).map(|key| spawn_get(&products, key)).collect();
        let direct_reads: Vec<_> = (0..5).map(|key| spawn_get(&brands, key)).collect();
        for (key, caller) in (0..).zip(callers) {
            assert_eq!(caller.await.unwrap().unwrap(), Some(key + 1));
        }
        assert!(join_all(direct_reads).await.into_iter().all(|brand| brand.unwrap().is_ok()));
        assert!(origin.peak_concurrency() <= 2 && origin.call_count() == 5);
    })
    .await;
}

/// Starts `count` reads of key 7, one per millisecond on alternating caches, and waits for all of
/// them.
async fn run_steady_reads(caches: &[TestCache; 2], count: usize) {
    let mut reads = Vec::new();
    for cache in caches.iter().cycle().take(count) {
        reads.push(spawn_get(cache, 7));
        tokio::time::sleep(millis(1)).await;
    }
    assert!(join_all(reads).await.into_iter().all(|read| read.unwrap().is_ok()));
}

#[tokio::test]
async fn two_versions_in_a_rolling_deploy_do_not_repeatedly_reload_a_hot_key() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let instances = [
        (connect_with_long_timeout(redis.url()).await, 1),
        (connect_with_long_timeout(redis.url()).await, 2),
    ];
    let caches = instances.map(|(seawall, version)| {
        create_cache_builder(&seawall, &origin).version(version).build().unwrap()
    });
    origin.set_latency(millis(50));
    run_steady_reads(&caches, 500).await;
    assert!(origin.call_count() <= 6, "{} loads", origin.call_count());
}

#[tokio::test]
async fn instance_that_missed_a_clear_does_not_take_over_leases() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    redis.execute(&["ACL", "SETUSER", "default", "-client|tracking"]);
    let caches = build_cache_pair(&redis, &origin, |builder| builder).await;
    for cache in &caches {
        get_fresh(cache, 1).await;
    }
    caches[0].clear().await.unwrap();
    origin.set_latency(millis(50));
    run_steady_reads(&caches, 200).await;
    assert!(origin.call_count() <= 1 + 2, "{} loads", origin.call_count());
}
