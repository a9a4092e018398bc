//! Cache avalanche: all reads miss at the same time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use seawall::{Error, Seawall, Source};
use testkit::{Deployment, MockOrigin, Peer, RedisServer, Topology, wait_until};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::fixtures::*;

const CALLER_COUNT: usize = 200;

/// Spawns tasks that read random keys below `key_count` until the set is dropped. Also returns the
/// counter of completed reads.
fn spawn_readers(cache: &TestCache, key_count: u64) -> (JoinSet<()>, Arc<AtomicUsize>) {
    let mut callers = JoinSet::new();
    let read_count = Arc::new(AtomicUsize::new(0));
    for seed in 0..CALLER_COUNT as u64 {
        let cache = cache.clone();
        let read_count = read_count.clone();
        let mut rng = fastrand::Rng::with_seed(seed);
        callers.spawn(async move {
            loop {
                let result = cache.get(&rng.u64(..key_count)).await;
                assert!(
                    matches!(result, Ok(Some(_)) | Err(Error::Overloaded { .. })),
                    "{result:?}"
                );
                read_count.fetch_add(1, Relaxed);
                sleep(millis(1)).await;
            }
        });
    }
    (callers, read_count)
}

#[tokio::test(flavor = "multi_thread")]
async fn origin_concurrency_is_bounded_while_redis_is_suspended_killed_or_flushed() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let cache = build_cache(&connect_with_short_staleness(redis.url()).await, &origin);
    origin.set_latency(millis(5));
    let (mut callers, _) = spawn_readers(&cache, 5000);
    type RedisAction = fn(&RedisServer);
    let faults: [(RedisAction, RedisAction); 3] = [
        (RedisServer::suspend, RedisServer::resume),
        (RedisServer::kill, RedisServer::restart),
        (|redis| redis.execute(&["FLUSHALL"]), |_| ()),
    ];
    for (inject_fault, recover) in faults {
        wait_until_redis_used(&cache, 0).await;
        inject_fault(&redis);
        sleep(millis(1200)).await;
        origin.wait_for_calls(origin.call_count() + 200).await;
        recover(&redis);
    }
    assert!(callers.try_join_next().is_none(), "a caller received an unexpected result");
    assert_eq!(origin.peak_concurrency(), 16);
}

#[tokio::test(flavor = "multi_thread")]
async fn origin_concurrency_is_bounded_when_ten_thousand_keys_expire_together() {
    run_with_and_without_redis(async |seawall| {
        let origin = MockOrigin::default();
        let cache = create_cache_builder(&seawall, &origin).ttl(millis(1000)).build().unwrap();
        cache.get_many(&list_keys(0..10_000)).await.unwrap();
        sleep(millis(1000)).await;
        origin.set_latency(millis(5));
        let (mut callers, _) = spawn_readers(&cache, 10_000);
        origin.wait_for_calls(13_000).await;
        assert!(callers.try_join_next().is_none(), "a caller received an unexpected result");
        assert_eq!(origin.peak_concurrency(), 16);
    })
    .await;
}

/// The clock is paused after the breaker opens, so a wait on any timer would advance it.
#[tokio::test]
async fn only_reads_before_the_breaker_opens_wait_for_the_redis_timeout() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let seawall =
        Seawall::redis(redis.url()).max_staleness(millis(60_000)).connect().await.unwrap();
    let cache = build_cache(&seawall, &origin);
    wait_until_redis_used(&cache, 0).await;
    redis.suspend();
    let started_at = tokio::time::Instant::now();
    cache.get_many(&list_keys(1..=10)).await.unwrap();
    assert!(started_at.elapsed() >= millis(250));

    tokio::time::pause();
    let started_at = tokio::time::Instant::now();
    for key in 11..1000 {
        assert_eq!(get_fresh(&cache, key).await.1, Source::Origin);
    }
    assert_eq!(started_at.elapsed(), millis(0));
    tokio::time::resume();
    redis.resume();
    wait_until_redis_used(&cache, 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_redis_does_not_accumulate_tasks_or_commands() {
    let redis = Deployment::start(Topology::Standalone);
    let origin = MockOrigin::default();
    let cache = create_cache_builder(&connect_with_short_staleness(redis.url(0)).await, &origin)
        .max_entries(100)
        .build()
        .unwrap();
    wait_until_redis_used(&cache, 0).await;
    redis.proxy().delay_packets(Peer::Instance(0), 0, millis(200));
    let (callers, read_count) = spawn_readers(&cache, u64::MAX);
    wait_until("20,000 reads have completed", async || {
        // Each caller has at most three tasks: its own, its load and its loader. The instance has a
        // few background tasks.
        assert!(
            count_tasks() <= 3 * CALLER_COUNT + 50 && cache.stats().entries <= 100,
            "{} tasks",
            count_tasks()
        );
        read_count.load(Relaxed) > 20_000
    })
    .await;
    drop(callers);
    redis.proxy().clear_faults();
    wait_until_redis_used(&cache, 0).await;
    // Every command that was queued on the slow connection has reached Redis by now.
    let miss_count = redis.node(0).get_info_field::<u64>("keyspace_misses").unwrap();
    assert!(miss_count < 2000, "Redis received {miss_count} reads of missing keys");
}
