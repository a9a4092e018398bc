//! One cache's recent invalidations, each with its [`AckStatus`]. No I/O.
//!
//! While an invalidation is pending, it is retried, and this instance does not read its key from Redis.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::redis::{AckStatus, ShardEpochs};
use crate::time::Timestamp;

/// More records collapse into one `clear`.
const MAX_RECORDS: usize = 100_000;

const PRUNE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub(super) enum InvalidationStatus {
    None,
    /// Acknowledged by the primary, but perhaps not replicated yet.
    Recent,
    Pending,
}

struct ClearRecord {
    started_at: Timestamp,
    /// The primary epochs that acknowledged it.
    epochs: Vec<u64>,
}

impl ClearRecord {
    fn is_pending_in(&self, primary_epoch: u64) -> bool {
        !self.epochs.contains(&primary_epoch)
    }

    fn is_complete(&self, epochs: &ShardEpochs) -> bool {
        epochs.by_shard.iter().all(|epoch| epoch.is_some_and(|epoch| !self.is_pending_in(epoch)))
    }
}

#[derive(Default)]
struct Records {
    keys: HashMap<Box<str>, AckStatus>,
    clear: Option<ClearRecord>,
    /// The epochs in which the last scan of `keys` found nothing pending, and the time of that scan.
    last_clean_scan: Option<(ShardEpochs, Timestamp)>,
}

#[derive(Default)]
pub(super) struct RetryBatch {
    pub keys: Vec<(Box<str>, Timestamp)>,
    /// When the `clear` started, and the indexes of the shards where it is pending.
    pub clear: Option<(Timestamp, Vec<usize>)>,
}

#[derive(Default)]
pub(super) struct InvalidationLog {
    cache: String,
    replica_lag: Mutex<Duration>,
    has_records: AtomicBool,
    records: Mutex<Records>,
}

impl InvalidationLog {
    pub fn new(cache: &str) -> Self {
        Self { cache: cache.into(), ..Self::default() }
    }

    pub fn cache(&self) -> &str {
        &self.cache
    }

    pub fn replica_lag(&self) -> Duration {
        *self.replica_lag.lock()
    }

    pub fn set_replica_lag(&self, replica_lag: Duration) {
        *self.replica_lag.lock() = replica_lag;
    }

    pub fn has_records(&self) -> bool {
        self.has_records.load(Ordering::SeqCst)
    }

    pub fn get_status(&self, key: &str, primary_epoch: u64) -> InvalidationStatus {
        if !self.has_records() {
            return InvalidationStatus::None;
        }
        let Records { keys, clear, .. } = &*self.records.lock();
        let is_key_pending = keys.get(key).map(|status| status.is_pending_in(primary_epoch));
        let is_clear_pending = clear.as_ref().map(|clear| clear.is_pending_in(primary_epoch));
        match is_key_pending.max(is_clear_pending) {
            None => InvalidationStatus::None,
            Some(false) => InvalidationStatus::Recent,
            Some(true) => InvalidationStatus::Pending,
        }
    }

    /// Keeps the record that started later, since only that one is sure to follow both writes.
    pub fn record_key(&self, key: &str, status: AckStatus, get_epochs: impl Fn() -> ShardEpochs) {
        let mut records = self.records.lock();
        self.has_records.store(true, Ordering::SeqCst);
        if records.keys.get(key).is_none_or(|old| old.started_at <= status.started_at) {
            records.keys.insert(key.into(), status);
        }
        let is_pending = |epoch| status.is_pending_in(epoch);
        records.last_clean_scan.take_if(|scan| scan.0.find_epoch(key).is_none_or(is_pending));
        if records.keys.len() > MAX_RECORDS {
            records.collapse_to_clear(&get_epochs(), Timestamp::now());
        }
    }

    pub fn record_clear(&self, started_at: Timestamp, epochs: Vec<u64>) {
        let mut records = self.records.lock();
        self.has_records.store(true, Ordering::SeqCst);
        match &mut records.clear {
            Some(clear) if clear.started_at == started_at => clear.epochs.extend(epochs),
            // The later record may come from a collapse, which sent no `clear`.
            Some(clear) if clear.started_at > started_at => {
                clear.epochs.retain(|e| epochs.contains(e))
            }
            clear => *clear = Some(ClearRecord { started_at, epochs }),
        }
    }

    pub fn count_pending(&self, epochs: &ShardEpochs) -> usize {
        let Records { keys, clear, .. } = &*self.records.lock();
        let pending_keys = keys.iter().filter(|(key, status)| match epochs.find_epoch(key) {
            Some(epoch) => status.is_pending_in(epoch),
            None => status.acknowledged.is_none(),
        });
        pending_keys.count() + clear.iter().filter(|clear| !clear.is_complete(epochs)).count()
    }

    /// Lists what is pending on trusted shards, and drops acknowledged records older than `retention`.
    pub fn take_retry_batch(
        &self,
        epochs: &ShardEpochs,
        retention: Duration,
        now: Timestamp,
    ) -> RetryBatch {
        let mut batch = RetryBatch::default();
        let Records { keys, clear, last_clean_scan } = &mut *self.records.lock();
        batch.clear = clear.as_ref().map(|clear| {
            let is_pending = |&index: &usize| {
                epochs.by_shard[index].is_some_and(|epoch| clear.is_pending_in(epoch))
            };
            (clear.started_at, (0..epochs.by_shard.len()).filter(is_pending).collect())
        });
        clear.take_if(|clear| clear.started_at + retention < now && clear.is_complete(epochs));
        let is_clean = last_clean_scan.as_ref().is_some_and(|(old, scanned_at)| {
            let is_same = Arc::ptr_eq(&old.table, &epochs.table) && old.by_shard == epochs.by_shard;
            is_same && now < *scanned_at + PRUNE_INTERVAL
        });
        if !is_clean {
            keys.retain(|key, status| {
                let Some(epoch) = epochs.find_epoch(key) else { return true };
                if status.is_pending_in(epoch) {
                    batch.keys.push((key.clone(), status.started_at));
                }
                !status.is_durable(epoch, now.saturating_sub(retention))
            });
            keys.shrink_to(2 * keys.len());
            *last_clean_scan = batch.keys.is_empty().then(|| (epochs.clone(), now));
        }
        self.has_records.store(clear.is_some() || !keys.is_empty(), Ordering::SeqCst);
        batch
    }
}

impl Records {
    /// Replaces all records with a `clear` that counts as acknowledged wherever nothing is pending.
    fn collapse_to_clear(&mut self, current: &ShardEpochs, now: Timestamp) {
        let mut epochs: Vec<u64> = current.by_shard.iter().flatten().copied().collect();
        epochs.retain(|epoch| self.clear.as_ref().is_none_or(|clear| clear.epochs.contains(epoch)));
        for (key, status) in self.keys.drain() {
            let key_epoch = current.find_epoch(&key);
            epochs.retain(|&epoch| Some(epoch) != key_epoch || !status.is_pending_in(epoch));
        }
        self.clear = Some(ClearRecord { started_at: now, epochs });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_epochs(epoch: Option<u64>) -> ShardEpochs {
        ShardEpochs { table: Arc::default(), by_shard: vec![epoch] }
    }

    fn record_key(log: &InvalidationLog, key: &str, second: i64, epoch: Option<u64>) {
        let started_at = Timestamp::from_secs(second);
        let status = AckStatus { started_at, acknowledged: epoch.zip(Some(started_at)) };
        log.record_key(key, status, || build_epochs(None));
    }

    fn take_batch(log: &InvalidationLog, epoch: Option<u64>, second: i64) -> RetryBatch {
        let now = Timestamp::from_secs(second);
        log.take_retry_batch(&build_epochs(epoch), Duration::from_mins(1), now)
    }

    #[test]
    fn earlier_success_does_not_cover_a_later_failure() {
        let log = InvalidationLog::default();
        record_key(&log, "a", 2, None);
        record_key(&log, "a", 1, Some(7));
        assert_eq!(log.get_status("a", 7), InvalidationStatus::Pending);
        record_key(&log, "a", 2, Some(7));
        assert_eq!(log.get_status("a", 7), InvalidationStatus::Recent);
    }

    #[test]
    fn record_outlives_an_outage_and_is_retried_in_the_next_epoch() {
        let log = InvalidationLog::default();
        record_key(&log, "a", 0, Some(7));
        assert!(take_batch(&log, Some(7), 1).keys.is_empty());
        assert!(take_batch(&log, None, 1000).keys.is_empty());
        assert_eq!(take_batch(&log, Some(8), 1001).keys.len(), 1);
        record_key(&log, "a", 0, Some(8));
        take_batch(&log, Some(8), 1002);
        assert!(!log.has_records());
    }

    #[test]
    fn too_many_failures_collapse_into_a_pending_clear() {
        let log = InvalidationLog::default();
        (0..=MAX_RECORDS).for_each(|key| record_key(&log, &key.to_string(), 0, None));
        assert_eq!(log.get_status("any other key", 7), InvalidationStatus::Pending);
        let batch = take_batch(&log, Some(7), 1);
        assert_eq!((batch.keys.len(), batch.clear.unwrap().1), (0, vec![0]));
    }

    #[test]
    fn collapse_does_not_cover_a_clear_that_fails_after_it() {
        let log = InvalidationLog::default();
        record_key(&log, "a", 0, Some(7));
        log.records.lock().collapse_to_clear(&build_epochs(Some(7)), Timestamp::from_secs(2));
        assert_eq!(log.get_status("a", 7), InvalidationStatus::Recent);
        log.record_clear(Timestamp::from_secs(1), Vec::new());
        assert_eq!(log.get_status("a", 7), InvalidationStatus::Pending);
    }
}
