//! A cache under measurement in the `redis-hit` part, and the workload that all candidates share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all, try_join_all};
use tokio::runtime::Handle;

use crate::process::apply_scale;
use crate::shards::Shards;

pub const TASK_COUNT: u64 = 256;
const ROUND_DURATION: Duration = Duration::from_millis(400);
pub const TTL: Duration = Duration::from_hours(1);

pub fn get_key_count() -> u64 {
    apply_scale(400) * TASK_COUNT
}

pub fn get_local_capacity() -> u64 {
    get_key_count() / 100
}

/// Runs one round with the given number of tasks, and returns the number of reads.
type RoundFn = Box<dyn Fn(u64) -> BoxFuture<'static, u64> + Send>;

pub struct Candidate {
    name: &'static str,
    runtime: Handle,
    run_round: RoundFn,
}

impl Candidate {
    /// Creates a candidate that runs on the current runtime. `read` returns the id of the product.
    pub fn new<S: Send + Sync + 'static, F: Future<Output = u64> + Send + 'static>(
        name: &'static str,
        state: S,
        read: impl Fn(&'static S, u64) -> F + Copy + Send + 'static,
    ) -> Self {
        // The tasks share one key sequence. With its own keys, a task could cache all of them
        // locally and inflate the rate.
        let (state, next_key) = &*Box::leak(Box::new((state, AtomicU64::new(0))));
        let key_count = get_key_count();
        let run_round: RoundFn = Box::new(move |task_count| {
            let started_at = Instant::now();
            let run_task = move |_| async move {
                let mut read_count = 0;
                while started_at.elapsed() < ROUND_DURATION {
                    let key = next_key.fetch_add(1, Ordering::Relaxed) % key_count;
                    assert_eq!(read(state, key).await, key);
                    read_count += 1;
                }
                read_count
            };
            Box::pin(async move {
                try_join_all((0..task_count).map(run_task).map(tokio::spawn))
                    .await
                    .unwrap()
                    .iter()
                    .sum()
            })
        });
        Self { name, runtime: Handle::current(), run_round }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Returns thousands of reads per second.
    pub async fn measure_rate(&self, task_count: u64, redis: &Shards) -> f64 {
        let initial_hits = redis.sum_info_field("keyspace_hits");
        let started_at = Instant::now();
        let read_count = self.runtime.spawn((self.run_round)(task_count)).await.unwrap();
        let rate = read_count as f64 / started_at.elapsed().as_secs_f64() / 1e3;
        let hits = redis.sum_info_field("keyspace_hits") - initial_hits;
        let min_hits = 0.9 * read_count as f64 - get_local_capacity() as f64;
        assert!(hits > min_hits, "{}: {hits} of {read_count} reads reached Redis", self.name);
        rate
    }
}

/// Calls `store` with every key, to write all products to Redis.
pub async fn fill_redis<F: Future>(store: impl Fn(u64) -> F) {
    for first_key in (0..get_key_count()).step_by(TASK_COUNT as usize) {
        join_all((first_key..first_key + TASK_COUNT).map(&store)).await;
    }
}
