//! An in-memory origin whose loads a test can count, block, delay and fail.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::wait::wait_until;

/// A table that maps `u64` keys to `u64` values. Every key has the value 1 until it is written.
#[derive(Clone, Default)]
pub struct MockOrigin {
    state: Arc<Mutex<OriginState>>,
}

#[derive(Default)]
struct OriginState {
    rows: HashMap<u64, Option<u64>>,
    call_count: usize,
    running_count: usize,
    peak_concurrency: usize,
    is_failing: bool,
    latency: Duration,
    /// The number of future loads that will wait for `unblock_token`.
    loads_to_block: usize,
    unblock_token: CancellationToken,
}

/// Unblocks the loads that [`MockOrigin::block_loads`] blocked when it is dropped.
pub struct BlockGuard {
    _unblock_on_drop: DropGuard,
}

/// Counts a load as running until the load completes or is cancelled.
struct CallGuard {
    state: Arc<Mutex<OriginState>>,
}

impl CallGuard {
    fn is_origin_failing(&self) -> bool {
        self.state.lock().is_failing
    }
}

impl Drop for CallGuard {
    fn drop(&mut self) {
        self.state.lock().running_count -= 1;
    }
}

impl MockOrigin {
    /// Reads the row of `key` immediately. The returned future waits until the load is unblocked,
    /// sleeps for the configured latency, and then resolves to that row.
    ///
    /// # Errors
    ///
    /// Fails if the origin is set to fail at the time when the load completes.
    pub fn load(&self, key: u64) -> impl Future<Output = io::Result<Option<u64>>> + use<> {
        let mut state = self.state.lock();
        state.call_count += 1;
        state.running_count += 1;
        state.peak_concurrency = state.peak_concurrency.max(state.running_count);
        let unblock_token = (state.loads_to_block > 0).then(|| state.unblock_token.clone());
        state.loads_to_block = state.loads_to_block.saturating_sub(1);
        let row = state.rows.get(&key).copied().unwrap_or(Some(1));
        let latency = state.latency;
        let call = CallGuard { state: self.state.clone() };
        async move {
            if let Some(token) = unblock_token {
                token.cancelled().await;
            }
            if !latency.is_zero() {
                tokio::time::sleep(latency).await;
            }
            if call.is_origin_failing() {
                Err(io::Error::other("injected origin failure"))
            } else {
                Ok(row)
            }
        }
    }

    /// Sets the value of `key`. `None` deletes the row.
    pub fn write_row(&self, key: u64, value: impl Into<Option<u64>>) {
        self.state.lock().rows.insert(key, value.into());
    }

    /// Blocks the next `count` loads, after they have read their row, until the guard is dropped.
    pub fn block_loads(&self, count: usize) -> BlockGuard {
        let token = CancellationToken::new();
        let mut state = self.state.lock();
        state.loads_to_block = count;
        state.unblock_token = token.clone();
        BlockGuard { _unblock_on_drop: token.drop_guard() }
    }

    /// Sets whether loads fail.
    pub fn set_failing(&self, is_failing: bool) {
        self.state.lock().is_failing = is_failing;
    }

    /// Sets the duration of each load.
    pub fn set_latency(&self, latency: Duration) {
        self.state.lock().latency = latency;
    }

    /// The number of loads that have started.
    pub fn call_count(&self) -> usize {
        self.state.lock().call_count
    }

    /// The maximum number of loads that have run concurrently.
    pub fn peak_concurrency(&self) -> usize {
        self.state.lock().peak_concurrency
    }

    /// Waits until at least `count` loads have started.
    pub async fn wait_for_calls(&self, count: usize) {
        let description = format!("the origin has received {count} calls");
        wait_until(&description, async || self.call_count() >= count).await;
    }
}
