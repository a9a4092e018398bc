//! The filter's interface for reads and invalidations.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::{Notify, SetOnce};

use super::bloom::Bloom;
use super::config::FilterConfig;
use super::store::{FilterStore, LogPage, compute_fingerprint};
use crate::key::KeyRule;
use crate::redis::{AckStatus, RedisClient, RedisResult};
use crate::resilience::KeyRateLimiter;
use crate::time::{AtomicTimestamp, Timestamp};

/// More pending keys than this reset the filter.
const MAX_PENDING_KEYS: usize = 1_000_000;
const KEYS_PER_COMMAND: usize = 8192;
/// A higher rate per second means that an import was not invalidated or the key query is wrong.
/// Every rejection is then verified for `VERIFY_ALL_DURATION`.
const MAX_FALSE_NEGATIVE_RATE: u32 = 20;
const VERIFY_ALL_DURATION: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FilterResult {
    Pass,
    /// The filter lacks the key, but the lookup proceeds to verify the filter.
    Verify,
    Absent,
}

/// A replica that is known to be complete.
#[derive(Clone)]
pub(super) struct ActiveFilter {
    pub bloom: Arc<Bloom>,
    pub id: u64,
    pub valid_until: Timestamp,
}

#[derive(Default)]
struct FilterState {
    active: Option<ActiveFilter>,
    /// Keys added on this instance, until Redis has them durably. They enter the Bloom filter only
    /// through the log, so every key in the Bloom filter is known to all instances.
    pending_keys: foldhash::HashMap<u64, AckStatus>,
    pending_reset: Option<AckStatus>,
    /// Counts resets, so that a filter from before a reset is not activated after the reset.
    epoch: u64,
}

pub(crate) struct KeyFilter {
    config: FilterConfig,
    store: Option<FilterStore>,
    state: RwLock<FilterState>,
    verify_limiter: KeyRateLimiter,
    false_negative_limiter: KeyRateLimiter,
    verify_all_until: AtomicTimestamp,
    changed: Notify,
    ready: SetOnce<()>,
}

impl KeyFilter {
    pub fn new(
        config: FilterConfig,
        rule: &KeyRule,
        redis: Option<&RedisClient>,
        cache: &str,
        cache_fingerprint: u64,
    ) -> Self {
        let fingerprint = compute_fingerprint(cache_fingerprint, &config.fingerprint_input(rule));
        let new_limiter =
            |rate: u32| KeyRateLimiter::new(Duration::from_secs(1) / rate.max(1), 2 * rate);
        Self {
            store: redis.map(|redis| FilterStore::new(redis, cache, fingerprint)),
            state: RwLock::default(),
            verify_limiter: new_limiter(config.verify_per_second),
            false_negative_limiter: new_limiter(MAX_FALSE_NEGATIVE_RATE),
            verify_all_until: AtomicTimestamp::default(),
            changed: Notify::new(),
            ready: SetOnce::new(),
            config,
        }
    }

    pub fn check_key(&self, hash: u64) -> FilterResult {
        let state = self.state.read();
        let rejecting = state.active.as_ref().filter(|active| !active.bloom.contains(hash));
        let Some(active) = rejecting else { return FilterResult::Pass };
        let now = Timestamp::now();
        if active.valid_until <= now || state.pending_keys.contains_key(&hash) {
            FilterResult::Pass
        } else if now < self.verify_all_until.get() || self.verify_limiter.try_acquire(hash, now) {
            FilterResult::Verify
        } else {
            FilterResult::Absent
        }
    }

    /// The size of the active filter.
    pub fn size_bytes(&self) -> u64 {
        self.state.read().active.as_ref().map_or(0, |active| active.bloom.size_bytes())
    }

    /// Lets the keys pass on this instance. The rebuild loop publishes them, if no caller does.
    pub fn add_keys(&self, hashes: &[u64]) {
        let mut state = self.state.write();
        let status = AckStatus::pending(Timestamp::now());
        state.pending_keys.extend(hashes.iter().map(|&hash| (hash, status)));
        if state.pending_keys.len() > MAX_PENDING_KEYS {
            drop(state);
            self.reset();
        }
    }

    /// Adds a rejected key that exists. Returns whether this call started to verify all rejections.
    pub fn record_false_negative(&self, hash: u64) -> bool {
        if self.state.read().pending_keys.contains_key(&hash) {
            return false;
        }
        self.add_keys(&[hash]);
        let now = Timestamp::now();
        !self.false_negative_limiter.try_acquire(hash, now)
            && self.verify_all_until.advance(now + VERIFY_ALL_DURATION) < now
    }

    /// Rejects no key until the filter has been read from Redis again.
    pub fn revalidate(&self) {
        if self.store.is_some() {
            self.deactivate();
            self.notify_changed();
        }
    }

    /// Adds keys to the shared filter, and to any filter that is being built.
    pub async fn publish_keys(&self, hashes: &[u64]) -> RedisResult<()> {
        let Some(store) = &self.store else { return Ok(()) };
        for hashes in hashes.chunks(KEYS_PER_COMMAND) {
            let active = self.state.read().active.clone();
            let mut new = hashes.to_vec();
            new.retain(|&hash| active.as_ref().is_none_or(|active| !active.bloom.contains(hash)));
            let sent_at = Timestamp::now();
            let epoch = store.add_keys(hashes, active.map_or(0, |active| active.id), &new).await?;
            let pending_keys = &mut self.state.write().pending_keys;
            let now = Timestamp::now();
            let acknowledge = |status: &mut AckStatus| status.acknowledge(sent_at, epoch, now);
            hashes.iter().for_each(|&hash| _ = pending_keys.entry(hash).and_modify(acknowledge));
        }
        Ok(())
    }

    /// Lets every key pass until a filter is built from a scan that starts after this call.
    pub fn reset(&self) {
        let mut state = self.state.write();
        let pending_reset = Some(AckStatus::pending(Timestamp::now()));
        *state = FilterState { pending_reset, epoch: state.epoch + 1, ..FilterState::default() };
        self.notify_changed();
    }

    pub async fn publish_reset(&self) -> RedisResult<()> {
        let Some(store) = &self.store else { return Ok(()) };
        let sent_at = Timestamp::now();
        let epoch = store.delete_filter().await?;
        if let Some(status) = &mut self.state.write().pending_reset {
            status.acknowledge(sent_at, epoch, Timestamp::now());
        }
        Ok(())
    }

    /// Whether Redis has not acknowledged a write that started at or before `started_by`.
    pub fn has_pending(&self, started_by: Timestamp) -> bool {
        let state = self.state.read();
        let mut writes = state.pending_keys.values().chain(&state.pending_reset);
        self.store.is_some()
            && writes.any(|status| status.acknowledged.is_none() && status.started_at <= started_by)
    }

    /// Republishes the writes that the current primary has not acknowledged, and drops durable ones.
    pub(super) async fn retry_pending(&self, page: &LogPage) -> RedisResult<()> {
        let is_pending = |status: &AckStatus| status.is_pending_in(page.primary_epoch);
        let is_durable =
            |status: &AckStatus| status.is_durable(page.primary_epoch, page.durable_before);
        let (has_reset, hashes): (_, Vec<_>) = {
            let FilterState { pending_keys, pending_reset, .. } = &mut *self.state.write();
            pending_keys.retain(|_, status| !is_durable(status));
            pending_keys.shrink_to(2 * pending_keys.len());
            pending_reset.take_if(|status| is_durable(status));
            let keys = pending_keys.iter().filter(|(_, status)| is_pending(status));
            (pending_reset.iter().any(is_pending), keys.map(|(&hash, _)| hash).collect())
        };
        if has_reset {
            self.publish_reset().await?;
        }
        self.publish_keys(&hashes).await
    }

    /// Retries until Redis has acknowledged every write.
    pub async fn drain(&self) {
        while let Some(store) = self.store().filter(|_| self.has_pending(Timestamp::MAX)) {
            if let Ok(page) = store.read_log(0).await {
                self.retry_pending(&page).await.ok();
            }
            tokio::time::sleep(store.poll_interval() / 2).await;
        }
    }

    /// Wakes the rebuild loop.
    pub fn notify_changed(&self) {
        self.changed.notify_one();
    }

    pub(super) async fn wait_for_change(&self, timeout: Duration) {
        tokio::time::timeout(timeout, self.changed.notified()).await.ok();
    }

    /// Waits until the first attempt to load or build the filter has ended.
    pub async fn wait_until_ready(&self) {
        self.ready.wait().await;
    }

    pub(super) fn mark_ready(&self) {
        self.ready.set(()).ok();
    }

    pub(super) fn config(&self) -> &FilterConfig {
        &self.config
    }

    pub(super) fn store(&self) -> Option<&FilterStore> {
        self.store.as_ref()
    }

    /// Without Redis, moves the pending keys into `bloom`. Returns the number of new keys.
    pub(super) fn merge_pending_keys(&self, bloom: &Bloom) -> u64 {
        let pending_keys = &mut self.state.write().pending_keys;
        std::mem::take(pending_keys).into_keys().filter(|&hash| bloom.insert(hash)).count() as u64
    }

    /// `None` while the shared filter may be one that this instance has reset.
    pub(super) fn epoch(&self) -> Option<u64> {
        let state = self.state.read();
        let is_unsent = state.pending_reset.is_some_and(|reset| reset.acknowledged.is_none());
        (self.store.is_none() || !is_unsent).then_some(state.epoch)
    }

    /// Starts to use `filter`, or no filter if there has been a reset since `epoch`.
    pub(super) fn activate(&self, epoch: Option<u64>, filter: ActiveFilter) {
        let mut state = self.state.write();
        state.active = (epoch == Some(state.epoch)).then_some(filter);
    }

    pub(super) fn deactivate(&self) {
        self.state.write().active = None;
    }
}
