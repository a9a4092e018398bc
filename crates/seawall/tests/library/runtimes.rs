//! Caches under Tokio's paused clock, and caches that outlive the runtime that built them.

use std::time::Duration;

use seawall::{Keys, Seawall, Source};
use testkit::{MockOrigin, RedisServer, wait_until};
use tokio::runtime::Runtime;
use tokio::time::{advance, pause};

use crate::fixtures::*;

#[tokio::test]
async fn entry_expires_when_paused_time_advances() {
    let origin = MockOrigin::default();
    let builder = create_cache_builder(&Seawall::local(), &origin);
    let cache =
        builder.ttl(Duration::from_hours(1)).jitter(0.0).refresh_ahead(1.0).build().unwrap();
    assert_eq!(get_fresh(&cache, 1).await, (1, Source::Origin));
    origin.write_row(1, 2);
    pause();
    advance(Duration::from_mins(59)).await;
    // Repeated hits put the entry in the thread cache.
    for _ in 0..5 {
        assert_eq!(get_fresh(&cache, 1).await, (1, Source::Local));
    }
    assert!(cache.get(&1).await.unwrap().unwrap().age() >= Duration::from_mins(59));
    advance(Duration::from_mins(2)).await;
    assert_eq!(get_fresh(&cache, 1).await, (2, Source::Origin));
}

#[test]
fn background_tasks_restart_on_a_runtime_that_only_gets_hits() {
    let origin = MockOrigin::default();
    let cache = Runtime::new().unwrap().block_on(async {
        let cache = build_cache(&Seawall::local(), &origin);
        get_fresh(&cache, 1).await;
        cache
    });
    Runtime::new().unwrap().block_on(wait_until("the key is hot", async || {
        for _ in 0..1000 {
            assert_eq!(get_fresh(&cache, 1).await, (1, Source::Local));
        }
        cache.hot().iter().any(|hot| hot.key == 1)
    }));
}

#[test]
fn warm_up_that_never_ran_runs_on_the_next_runtime() {
    let origin = MockOrigin::default();
    let keys = Keys::list(async || Ok::<_, std::io::Error>(vec![1]));
    let idle_runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let builder = create_cache_builder(&Seawall::local(), &origin).warm(keys);
    let cache = idle_runtime.block_on(async { builder.build().unwrap() });
    drop(idle_runtime);
    Runtime::new().unwrap().block_on(async {
        tokio::time::timeout(millis(10_000), cache.ready()).await.unwrap();
        assert_eq!(get_fresh(&cache, 1).await, (1, Source::Local));
    });
}

#[test]
fn instance_reconnects_to_redis_on_the_next_runtime() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let cache = Runtime::new().unwrap().block_on(async {
        let cache = build_cache(&connect_with_long_timeout(redis.url()).await, &origin);
        wait_until_redis_used(&cache, 1).await;
        cache
    });
    Runtime::new().unwrap().block_on(async {
        assert_eq!(get_fresh(&cache, 1).await, (1, Source::Redis));
        origin.write_row(1, 2);
        redis.execute(&["DEL", "row:1"]);
        wait_for_value(&cache, 1, 2).await;
        cache.invalidate(&1).await.unwrap();
    });
}

#[test]
fn clear_works_as_the_first_call_on_the_next_runtime() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let cache = Runtime::new().unwrap().block_on(async {
        let cache = build_cache(&connect_with_long_timeout(redis.url()).await, &origin);
        wait_until_redis_used(&cache, 1).await;
        cache
    });
    origin.write_row(1, 2);
    Runtime::new().unwrap().block_on(async {
        cache.clear().await.unwrap();
        assert_eq!(get_fresh(&cache, 1).await, (2, Source::Origin));
    });
}

#[tokio::test]
async fn ready_returns_if_the_runtime_of_the_tasks_shuts_down_during_the_wait() {
    let idle_runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let cache = {
        let _context = idle_runtime.enter();
        build_cache(&Seawall::local(), &MockOrigin::default())
    };
    let mut ready = std::pin::pin!(cache.ready());
    assert!(futures_util::FutureExt::now_or_never(&mut ready).is_none());
    idle_runtime.shutdown_background();
    tokio::time::timeout(millis(10_000), ready).await.unwrap();
}
