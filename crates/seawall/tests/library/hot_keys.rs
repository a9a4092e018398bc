//! Hot key detection and refresh.

use std::time::Instant;

use futures_util::future::join_all;
use seawall::{Seawall, Source};
use testkit::{Deployment, MockOrigin, RedisServer, Topology, wait_until};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::fixtures::*;

/// Spawns a task that reads `key` at the rate `per_second` until the set is dropped.
fn spawn_reader(cache: &TestCache, key: u64, per_second: u32) -> JoinSet<()> {
    let cache = cache.clone();
    let mut readers = JoinSet::new();
    readers.spawn(async move {
        let mut ticks = interval(millis(1000) / per_second);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Burst);
        loop {
            ticks.tick().await;
            cache.get(&key).await.ok();
        }
    });
    readers
}

async fn wait_for_hot_keys(cache: &TestCache, keys: &[u64]) {
    let matches_keys = async || cache.hot().iter().map(|hot| &hot.key).eq(keys);
    wait_until("the hot key list has the expected keys", matches_keys).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn hot_keys_are_summed_across_instances_shared_with_idle_instances_and_expire() {
    let redis = Deployment::start(Topology::Cluster);
    let origin = MockOrigin::default();
    let caches = join_all((0..4).map(async |index| {
        build_cache(&connect_with_long_timeout(redis.url(index)).await, &origin)
    }))
    .await;
    // Key 7 exceeds the threshold only in the sum over three instances.
    let distributed_readers: Vec<_> =
        caches[..3].iter().map(|cache| spawn_reader(cache, 7, 70)).collect();
    let _fast_reader = spawn_reader(&caches[0], 8, 2000);
    let _slow_reader = spawn_reader(&caches[1], 9, 20);
    for cache in &caches {
        wait_for_hot_keys(cache, &[8, 7]).await;
    }
    let is_rate_accurate =
        async || caches[3].hot().get(1).is_some_and(|hot| hot.per_second.abs_diff(210) < 30);
    wait_until("the estimated rate is close to 210 reads per second", is_rate_accurate).await;
    wait_until("the idle instance has prefetched both keys", async || {
        caches[3].stats().entries == 2
    })
    .await;
    assert_eq!(get_fresh(&caches[3], 8).await.1, Source::Local);
    drop(distributed_readers);
    for cache in &caches {
        wait_for_hot_keys(cache, &[8]).await;
    }
}

#[tokio::test]
async fn hot_key_is_refreshed_by_one_instance_before_it_expires() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let caches =
        build_cache_pair(&redis, &origin, |builder| builder.ttl(millis(2000)).refresh_ahead(1.0))
            .await;
    origin.set_latency(millis(100));
    get_fresh(&caches[0], 7).await;
    let count_commands = || redis.get_info_field::<f64>("total_commands_processed").unwrap();
    let started_at = Instant::now();
    let _readers = caches.each_ref().map(|cache| spawn_reader(cache, 7, 5000));
    let initial_command_count = count_commands();
    sleep(millis(5000)).await;
    assert_eq!(caches.each_ref().map(|cache| cache.stats().misses + cache.stats().joined), [1, 0]);
    assert!((3..=7).contains(&origin.call_count()), "{} loads", origin.call_count());
    let commands_per_second =
        (count_commands() - initial_command_count) / 2.0 / started_at.elapsed().as_secs_f64();
    assert!(commands_per_second < 50.0, "{commands_per_second} commands per second per instance");
}

#[tokio::test]
async fn hot_key_is_reloaded_after_an_invalidation_without_a_read() {
    run_with_and_without_redis(async |seawall| {
        let origin = MockOrigin::default();
        let cache = build_cache(&seawall, &origin);
        let readers = spawn_reader(&cache, 7, 1000);
        wait_for_hot_keys(&cache, &[7]).await;
        drop(readers);
        origin.write_row(7, 2);
        cache.invalidate(&7).await.unwrap();
        wait_until("the key is reloaded", async || {
            cache.stats().entries == 1 && origin.call_count() == 2
        })
        .await;
        assert_eq!(get_fresh(&cache, 7).await, (2, Source::Local));
    })
    .await;
}

#[tokio::test]
async fn uncacheable_hot_key_is_reloaded_a_bounded_number_of_times() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [cache, _] = build_cache_pair(&redis, &origin, |builder| builder.max_value(1)).await;
    origin.write_row(7, 1234);
    let readers = spawn_reader(&cache, 7, 500);
    wait_for_hot_keys(&cache, &[7]).await;
    drop(readers);
    let call_count = origin.call_count();
    wait_for_hot_keys(&cache, &[]).await;
    assert!(
        origin.call_count() - call_count <= 8,
        "{} more loads",
        origin.call_count() - call_count
    );
}

#[tokio::test]
async fn new_instance_has_the_hot_keys_when_it_is_ready() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [busy, idle] = build_cache_pair(&redis, &origin, |builder| builder).await;
    let _readers = spawn_reader(&busy, 7, 1000);
    wait_for_hot_keys(&idle, &[7]).await;
    let new = build_cache(&connect_with_long_timeout(redis.url()).await, &origin);
    new.ready().await;
    assert_eq!((get_fresh(&new, 7).await.1, origin.call_count()), (Source::Local, 1));
}

#[tokio::test]
async fn million_keys_read_once_leave_no_background_work() {
    let cache = Seawall::local()
        .cache::<u64, u64>("row")
        .max_entries(1000)
        .ttl(millis(200))
        .batch_loader(async |keys: Vec<u64>| std::io::Result::Ok(keys.into_iter().zip(0..)))
        .build()
        .unwrap();
    for keys in list_keys(0..1_000_000).chunks(10_000) {
        cache.get_many(keys).await.unwrap();
    }
    sleep(millis(1200)).await;
    let stats = cache.stats();
    assert_eq!(
        (stats.loads, stats.refreshes, cache.hot().len(), count_tasks()),
        (1_000_000, 0, 0, 1)
    );
}
