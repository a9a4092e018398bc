//! A concurrency limit with a bounded priority queue.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::oneshot;

const MAX_QUEUED_CALLS: usize = 1024;
/// This many keys of a batch loader count as one queued call.
const KEYS_PER_CALL: usize = 16;

/// Determines which cache's loads are shed first when the origin is busy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    /// Served first.
    #[default]
    Normal,
    /// Served after normal loads, and rejected when the queue is half full.
    Low,
}

/// In order of service. Each priority may fill half as much of the queue as the previous one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LoadPriority {
    Normal,
    Low,
    Background,
}

impl From<Priority> for LoadPriority {
    fn from(priority: Priority) -> Self {
        if priority == Priority::Low { Self::Low } else { Self::Normal }
    }
}

pub(super) struct Bulkhead {
    permit_count: usize,
    /// The total weight of all queue slots, in keys of a batch loader.
    total_weight: AtomicUsize,
    state: Mutex<BulkheadState>,
}

struct BulkheadState {
    free_count: usize,
    waiters: [VecDeque<oneshot::Sender<()>>; 3],
}

/// Held for the complete duration of a load, which bounds the number of tasks and leases.
pub(crate) struct QueueSlot {
    bulkhead: Arc<Bulkhead>,
    weight: usize,
}

pub(super) struct Permit(Arc<Bulkhead>);

/// Releases a permit that was granted just as its waiter was cancelled.
struct Waiter<'a>(&'a Bulkhead, oneshot::Receiver<()>);

impl Bulkhead {
    pub fn new(permit_count: usize) -> Arc<Self> {
        let state = BulkheadState { free_count: permit_count, waiters: Default::default() };
        Arc::new(Self { permit_count, total_weight: AtomicUsize::new(0), state: state.into() })
    }

    pub fn try_enqueue(
        self: &Arc<Self>,
        priority: LoadPriority,
        is_batch: bool,
    ) -> Option<QueueSlot> {
        let weight = if is_batch { 1 } else { KEYS_PER_CALL };
        let limit = (self.permit_count + (MAX_QUEUED_CALLS >> priority as usize)) * KEYS_PER_CALL;
        let add_weight = |total| Some(total + weight).filter(|&total| total <= limit);
        self.total_weight.try_update(Relaxed, Relaxed, add_weight).ok()?;
        Some(QueueSlot { bulkhead: self.clone(), weight })
    }

    pub async fn acquire_permit(self: &Arc<Self>, priority: LoadPriority) -> Permit {
        let mut waiter = {
            let mut state = self.state.lock();
            if state.free_count > 0 {
                state.free_count -= 1;
                return Permit(self.clone());
            }
            let (sender, receiver) = oneshot::channel();
            let waiters = &mut state.waiters[priority as usize];
            while waiters.pop_front_if(|waiter| waiter.is_closed()).is_some() {}
            waiters.push_back(sender);
            Waiter(self, receiver)
        };
        (&mut waiter.1).await.expect("a live waiter is dequeued only to grant it a permit");
        Permit(self.clone())
    }

    fn release_permit(&self) {
        let mut state = self.state.lock();
        while let Some(waiter) = state.waiters.iter_mut().find_map(VecDeque::pop_front) {
            if waiter.send(()).is_ok() {
                return;
            }
        }
        state.free_count += 1;
    }

    /// The numbers of running calls and of waiting loads.
    pub fn usage(&self) -> (usize, usize) {
        let state = self.state.lock();
        let waiters = state.waiters.iter().flatten().filter(|waiter| !waiter.is_closed());
        (self.permit_count - state.free_count, waiters.count())
    }
}

impl Drop for QueueSlot {
    fn drop(&mut self) {
        self.bulkhead.total_weight.fetch_sub(self.weight, Relaxed);
    }
}

impl Permit {
    pub fn belongs_to(&self, bulkhead: &Arc<Bulkhead>) -> bool {
        Arc::ptr_eq(&self.0, bulkhead)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.release_permit();
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.1.close();
        if self.1.try_recv().is_ok() {
            self.0.release_permit();
        }
    }
}

#[test]
fn normal_priority_is_served_first_and_a_cancelled_waiter_loses_no_permit() {
    use futures_util::FutureExt;
    let bulkhead = Bulkhead::new(1);
    let running = bulkhead.acquire_permit(LoadPriority::Normal).now_or_never().unwrap();
    let priorities = [LoadPriority::Background, LoadPriority::Low, LoadPriority::Normal];
    let mut waiters = priorities.map(|priority| bulkhead.acquire_permit(priority).boxed());
    assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
    drop(running);
    assert!(waiters[..2].iter_mut().all(|waiter| waiter.now_or_never().is_none()));
    let [background, low, normal] = waiters;
    assert!(normal.now_or_never().is_some());
    drop(low);
    assert!(background.now_or_never().is_some());
}

#[test]
fn queue_rejects_background_loads_first_and_normal_loads_last() {
    let bulkhead = Bulkhead::new(16);
    let mut slots = Vec::new();
    let priorities = [LoadPriority::Background, LoadPriority::Low, LoadPriority::Normal];
    for (priority, expected_count) in priorities.into_iter().zip([256, 512, 1024]) {
        slots.extend(std::iter::from_fn(|| bulkhead.try_enqueue(priority, false)));
        assert_eq!(slots.len(), 16 + expected_count);
    }
}
