//! The simulated database of the catalog scenarios.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::origin_load::LoadCounter;

/// Row ids are `1..=ROW_COUNT`.
pub const ROW_COUNT: u64 = 1000;

/// The database queues the queries above this limit.
pub const MAX_CONCURRENT_QUERIES: usize = 32;

/// The query timeout of the cache-aside variant. It equals Seawall's default origin timeout.
pub const QUERY_TIMEOUT: Duration = Duration::from_secs(3);

/// An in-memory table in which each row is a version number, starting at 1. Queries have a fixed
/// latency, so that the results depend little on the machine.
pub struct SimulatedDatabase {
    load_counter: Arc<LoadCounter>,
    query_latency: Mutex<Duration>,
    versions: Mutex<Vec<u64>>,
    query_permits: Semaphore,
}

impl SimulatedDatabase {
    pub fn new() -> Self {
        Self {
            load_counter: Arc::default(),
            query_latency: Mutex::default(),
            versions: Mutex::new(vec![1; ROW_COUNT as usize]),
            query_permits: Semaphore::new(MAX_CONCURRENT_QUERIES),
        }
    }

    pub fn load_counter(&self) -> &LoadCounter {
        &self.load_counter
    }

    pub fn set_query_latency(&self, latency: Duration) {
        *self.query_latency.lock() = latency;
    }

    pub async fn select_version(&self, instance_index: usize, id: u64) -> Option<u64> {
        self.run_query(instance_index, |versions| versions.get(id as usize - 1).copied()).await
    }

    pub async fn select_ids(&self, instance_index: usize) -> Vec<u64> {
        self.run_query(instance_index, |versions| (1..=versions.len() as u64).collect()).await
    }

    /// Commits a write to row `id`, and returns the new version.
    pub fn increment_version(&self, id: u64) -> u64 {
        let version = &mut self.versions.lock()[id as usize - 1];
        *version += 1;
        *version
    }

    /// As in a real database, the query reads a snapshot from the time at which it starts to run.
    async fn run_query<T>(&self, instance_index: usize, read_rows: impl FnOnce(&[u64]) -> T) -> T {
        let _query_guard = self.load_counter.start_query(instance_index);
        let _permit = self.query_permits.acquire().await;
        let result = read_rows(&self.versions.lock());
        let latency = *self.query_latency.lock();
        tokio::time::sleep(latency).await;
        result
    }
}
