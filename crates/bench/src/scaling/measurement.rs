//! Helpers that the scaling cases share.

use std::time::{Duration, Instant};

use seawall::{Cache, Key, Seawall};
use testkit::RedisServer;

/// Pairs of a label and a cost.
pub type Costs = Vec<(&'static str, f64)>;

pub async fn connect_instance(redis: &RedisServer) -> Seawall {
    Seawall::connect(redis.url()).await.unwrap()
}

/// Awaits `work`, and returns its duration in microseconds divided by `unit_count`.
pub async fn measure_micros(unit_count: u64, work: impl Future<Output = ()>) -> f64 {
    let started_at = Instant::now();
    work.await;
    started_at.elapsed().as_secs_f64() * 1e6 / unit_count as f64
}

/// Blocks until no cache has a local entry. Tokio's timer would be too coarse.
pub fn wait_until_empty<K: Key, V: Send + Sync + 'static>(caches: &[Cache<K, V>]) {
    let started_at = Instant::now();
    while caches.iter().any(|cache| cache.stats().entries > 0) {
        assert!(
            started_at.elapsed() < Duration::from_secs(30),
            "timed out waiting for invalidations"
        );
        std::thread::sleep(Duration::from_micros(20));
    }
}
