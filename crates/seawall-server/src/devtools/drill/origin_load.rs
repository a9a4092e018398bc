//! Counts the queries that reach the origin, and their peak concurrency.

use std::sync::Arc;

use parking_lot::Mutex;

/// The number of application instances in a run with Redis.
pub const MAX_INSTANCES: usize = 2;

/// A query is in flight while it is queued or running.
#[derive(Clone, Copy, Default)]
pub struct OriginLoad {
    pub query_count: u64,
    /// The maximum number of queries in flight, over all instances together.
    pub peak_concurrency: usize,
    /// The maximum number of queries in flight from one instance.
    pub peak_instance_concurrency: usize,
}

#[derive(Default)]
pub struct LoadCounter {
    state: Mutex<CounterState>,
}

#[derive(Default)]
struct CounterState {
    load: OriginLoad,
    in_flight_by_instance: [usize; MAX_INSTANCES],
}

impl LoadCounter {
    /// Counts a query as in flight until the guard is dropped.
    pub fn start_query(self: &Arc<Self>, instance_index: usize) -> QueryGuard {
        let CounterState { load, in_flight_by_instance } = &mut *self.state.lock();
        in_flight_by_instance[instance_index] += 1;
        load.query_count += 1;
        load.peak_concurrency = load.peak_concurrency.max(in_flight_by_instance.iter().sum());
        load.peak_instance_concurrency =
            load.peak_instance_concurrency.max(in_flight_by_instance[instance_index]);
        QueryGuard { counter: self.clone(), instance_index }
    }

    /// Returns the load since the previous call, and resets it.
    pub fn take_load(&self) -> OriginLoad {
        std::mem::take(&mut self.state.lock().load)
    }
}

pub struct QueryGuard {
    counter: Arc<LoadCounter>,
    instance_index: usize,
}

impl Drop for QueryGuard {
    fn drop(&mut self) {
        self.counter.state.lock().in_flight_by_instance[self.instance_index] -= 1;
    }
}
