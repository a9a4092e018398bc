//! Fixtures and assertions that the tests share.

use std::time::Duration;

use seawall::{Cache, CacheBuilder, Error, Seawall, Source};
use testkit::{MockOrigin, RedisServer, wait_until};
use tokio::task::JoinHandle;

pub type TestCache = Cache<u64, u64>;

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn list_keys(range: impl Iterator<Item = u64>) -> Vec<u64> {
    range.collect()
}

/// Returns the number of tasks that are alive on the current runtime.
pub fn count_tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

/// Connects with a Redis timeout of 10 s, so that a busy test machine is not treated as an outage.
pub async fn connect_with_long_timeout(url: String) -> Seawall {
    Seawall::redis(url).timeout(millis(10_000)).connect().await.unwrap()
}

pub async fn connect_two_instances(redis: &RedisServer) -> [Seawall; 2] {
    [connect_with_long_timeout(redis.url()).await, connect_with_long_timeout(redis.url()).await]
}

/// Connects with a `max_staleness` of 1 s, so that an unresponsive Redis is detected quickly.
pub async fn connect_with_short_staleness(url: String) -> Seawall {
    Seawall::redis(url).max_staleness(millis(1000)).connect().await.unwrap()
}

pub fn create_cache_builder(seawall: &Seawall, origin: &MockOrigin) -> CacheBuilder<u64, u64> {
    let origin = origin.clone();
    seawall.cache("row").loader(move |key| origin.load(key))
}

pub fn build_cache(seawall: &Seawall, origin: &MockOrigin) -> TestCache {
    create_cache_builder(seawall, origin).build().unwrap()
}

/// Builds the same cache on two instances that share `origin`.
pub async fn build_cache_pair(
    redis: &RedisServer,
    origin: &MockOrigin,
    configure: impl Fn(CacheBuilder<u64, u64>) -> CacheBuilder<u64, u64>,
) -> [TestCache; 2] {
    let instances = connect_two_instances(redis).await;
    instances.map(|seawall| configure(create_cache_builder(&seawall, origin)).build().unwrap())
}

/// Runs `test` on an instance without Redis, and then on an instance with Redis.
pub async fn run_with_and_without_redis(test: impl AsyncFn(Seawall)) {
    test(Seawall::local()).await;
    let redis = RedisServer::start();
    test(connect_with_long_timeout(redis.url()).await).await;
}

/// Reads `key`, asserts that the value exists and is not stale, and returns it with its source.
pub async fn get_fresh(cache: &TestCache, key: u64) -> (u64, Source) {
    let found = cache.get(&key).await.unwrap().expect("the key was not found");
    assert!(!found.is_stale(), "key {key} is stale");
    (*found, found.source())
}

pub fn spawn_get(cache: &TestCache, key: u64) -> JoinHandle<Result<Option<u64>, Error>> {
    let cache = cache.clone();
    tokio::spawn(async move { Ok(cache.get(&key).await?.map(|found| *found)) })
}

/// Waits until the instance has received every invalidation message that a standalone Redis has
/// sent to it. One round trip is enough, because replies and push messages share a connection.
pub async fn wait_for_pushes(cache: &TestCache) {
    cache.invalidate(&u64::MAX).await.unwrap();
}

/// Waits until a read of `key` returns `value` as fresh, and returns the elapsed time.
pub async fn wait_for_value(cache: &TestCache, key: u64, value: u64) -> Duration {
    wait_until(&format!("key {key} has the value {value}"), async || {
        matches!(cache.get(&key).await, Ok(Some(found)) if *found == value && !found.is_stale())
    })
    .await
}

/// Waits until the instance loads `key` under a lease, which stores the entry in both tiers.
pub async fn wait_until_redis_used(cache: &TestCache, key: u64) {
    wait_until("a load uses Redis", async || {
        let bypass_count = cache.stats().bypasses;
        cache.refresh(&key).await.is_ok() && cache.stats().bypasses == bypass_count
    })
    .await;
}
