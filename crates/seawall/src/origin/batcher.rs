//! Combines concurrent misses into one loader call, without a dispatcher task.
//!
//! Each load queues its key and waits for a permit, and the first load that gets one sends the
//! queued keys. Batches therefore grow when the origin is busy.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI8, AtomicU64};
use std::time::Duration;

use foldhash::{HashMap, HashMapExt, HashSet};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::bulkhead::LoadPriority;
use super::executor::{CallOptions, Loaded, Origin, QUEUE_TIMEOUT};
use super::loader_context::CallSlot;
use crate::error::{BoxError, Error};
use crate::key::Key;
use crate::time::Timestamp;

pub(crate) const MAX_BATCH_SIZE: usize = 256;
/// How long a batch group waits for its last key.
const GROUP_TIMEOUT: Duration = Duration::from_millis(20);
const LINGER: Duration = Duration::from_millis(1);
/// A batch of this size does not linger.
const MIN_BATCH_SIZE: usize = 16;
/// A key that arrives earlier in a linger may be from a caller of the previous batch.
const LATE_KEY_DELAY: Duration = Duration::from_micros(500);
/// A linger that gains a late key earns this many lingers that gain none.
const CREDIT_PER_LATE_KEY: i8 = 2;
const MAX_LINGER_CREDIT: i8 = 32;

/// The keys of one `get_many`. Each read holds a clone until its key is queued or needs no load,
/// and the batch is sent when all clones are dropped.
#[derive(Clone)]
pub(crate) struct BatchGroup(Arc<DropGuard>);

impl Default for BatchGroup {
    fn default() -> Self {
        Self(Arc::new(CancellationToken::new().drop_guard()))
    }
}

type Rows<K, V> = Vec<(K, Result<V, Error>)>;
type BatchFn<K, V> =
    dyn Fn(Vec<K>) -> BoxFuture<'static, Result<Rows<K, V>, BoxError>> + Send + Sync;

struct QueuedLoad<K, V> {
    key: K,
    load_id: u64,
    priority: LoadPriority,
    enqueued_at: Timestamp,
    reply: oneshot::Sender<Result<Loaded<Option<V>>, Error>>,
}

pub(crate) struct Batcher<K, V> {
    loader: Arc<BatchFn<K, V>>,
    /// By sequence number, which is the order of arrival.
    queue: Mutex<BTreeMap<u64, QueuedLoad<K, V>>>,
    next_sequence: AtomicU64,
    /// Each running batch holds a clone.
    running: Arc<()>,
    linger_credit: AtomicI8,
}

impl<K: Key, V: Send + 'static> Batcher<K, V> {
    pub(super) fn new(loader: Arc<BatchFn<K, V>>) -> Self {
        let (queue, next_sequence, running, linger_credit) = Default::default();
        Self { loader, queue, next_sequence, running, linger_credit }
    }

    pub(super) async fn load(
        &self,
        origin: &Origin,
        key: K,
        load_id: u64,
        options: CallOptions<'_>,
        group: Option<BatchGroup>,
    ) -> Result<Loaded<Option<V>>, Error> {
        let (reply, mut receiver) = oneshot::channel();
        let sequence = self.next_sequence.fetch_add(1, Relaxed);
        let enqueued_at = Timestamp::now();
        let deadline = enqueued_at + QUEUE_TIMEOUT;
        let load = QueuedLoad { key, load_id, priority: options.priority, enqueued_at, reply };
        self.queue.lock().insert(sequence, load);
        let group_queued = group.map(|group| group.0.token().clone());
        let acquire_slot = async {
            match group_queued {
                Some(token) => _ = Box::pin(timeout(GROUP_TIMEOUT, token.cancelled())).await,
                None => self.linger(sequence).await,
            }
            // A load needs no permit if another load has taken its key.
            self.queue.lock().get(&sequence)?;
            Some(Box::pin(origin.acquire_slot(options, deadline)).await)
        };
        let result = tokio::select! {
            biased;
            result = &mut receiver => result,
            Some(slot) = acquire_slot => {
                match self.take_batch(sequence, slot.is_ok()) {
                    Some(batch) => Box::pin(self.send_batch(origin, slot?, options, batch, deadline)).await,
                    None => drop(slot),
                }
                receiver.await
            }
        };
        result.unwrap_or_else(|_| Err(Error::loader("the runtime that ran the batch shut down")))
    }

    /// Adaptive linger. Waiting saves calls when misses arrive independently, but only delays a few
    /// callers that miss in a loop. So a small batch waits only while another batch is running, or
    /// while recent waits gained keys.
    async fn linger(&self, sequence: u64) {
        tokio::task::yield_now().await;
        let is_small = (1..MIN_BATCH_SIZE).contains(&self.queue.lock().len());
        let is_busy = Arc::strong_count(&self.running) > 1;
        if is_small && (is_busy || self.linger_credit.load(Relaxed) > 0) {
            sleep(LINGER).await;
            let queue = self.queue.lock();
            let Some(own) = queue.get(&sequence) else { return };
            let last = queue.values().next_back().unwrap_or(own);
            let has_late_key = last.enqueued_at - own.enqueued_at >= LATE_KEY_DELAY;
            let change = if has_late_key { CREDIT_PER_LATE_KEY } else { -1 };
            let apply_change = |credit: i8| (credit + change).clamp(0, MAX_LINGER_CREDIT);
            self.linger_credit.update(Relaxed, Relaxed, apply_change);
        }
    }

    /// Removes the load `sequence`, if still queued, and with `include_others` the other loads. One
    /// lock covers both steps, or two loads of a group could each take a part of the group.
    fn take_batch(&self, sequence: u64, include_others: bool) -> Option<Vec<QueuedLoad<K, V>>> {
        let mut queue = self.queue.lock();
        let mut batch = vec![queue.remove(&sequence)?];
        // A key can be queued twice after an invalidation, and one row cannot serve both loads.
        let mut load_ids = HashSet::from_iter([batch[0].load_id]);
        let others = queue.extract_if(.., |_, load| load_ids.insert(load.load_id));
        let limit = if include_others { MAX_BATCH_SIZE - 1 } else { 0 };
        batch.extend(others.take(limit).map(|(_, load)| load));
        Some(batch)
    }

    async fn send_batch(
        &self,
        origin: &Origin,
        slot: CallSlot,
        mut options: CallOptions<'_>,
        batch: Vec<QueuedLoad<K, V>>,
        deadline: Timestamp,
    ) {
        let _running = self.running.clone();
        let (keys, load_ids) = batch.iter().map(|load| (load.key.clone(), load.load_id)).unzip();
        options.priority = batch.iter().map(|load| load.priority).fold(options.priority, Ord::min);
        let loader = self.loader.clone();
        let future = async move { loader(keys).await };
        let loaded = origin.call_loader(slot, options, load_ids, deadline, future).await;
        let mut loaded = loaded.map(|loaded| (index_rows(loaded.value), loaded.started_at));
        for QueuedLoad { key, reply, .. } in batch {
            let result = loaded.as_mut().map_err(|error| error.clone()).and_then(|(rows, at)| {
                Ok(Loaded { value: rows.remove(&key).transpose()?, started_at: *at })
            });
            reply.send(result).ok();
        }
    }
}

fn index_rows<K: Key, V>(rows: Rows<K, V>) -> HashMap<K, Result<V, Error>> {
    let duplicate_error = || Err(Error::loader("the batch loader returned two values for one key"));
    let mut values = HashMap::with_capacity(rows.len());
    for (key, value) in rows {
        values.entry(key).and_modify(|previous| *previous = duplicate_error()).or_insert(value);
    }
    values
}
