//! The leader of a feed. Two leaders at once, as after a process pause, are harmless: invalidation
//! is idempotent, and each leader reports only its own progress.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::offsets::{Committable, OffsetTracker};
use super::state::CoordinatorInner;
use super::store::{Checkpoint, LeaderLease};
use crate::error::Error;
use crate::time::Timestamp;

/// The lease of a feed's leader. Dropping it releases the lease.
///
/// Open the feed at [`Self::committed_offset`] and call [`Self::begin`]. Then invalidate each change
/// in order, after its commit is visible, and record progress in between. An invalidation that Redis
/// does not acknowledge is retried, and suspends the commit of progress.
pub struct Leadership {
    state: Arc<LeaderState>,
    _renewal: AbortOnDropHandle<()>,
}

struct LeaderState {
    feed: Arc<CoordinatorInner>,
    tracker: Mutex<OffsetTracker>,
    /// The checkpoint that the next renewal stores.
    checkpoint: Mutex<Option<Checkpoint>>,
    committed_offset: watch::Sender<Option<String>>,
    changed: Notify,
    lost: CancellationToken,
}

impl Leadership {
    pub(super) async fn acquire(feed: Arc<CoordinatorInner>) -> Self {
        let (lease, checkpoint) = loop {
            let Some(store) = &feed.store else {
                break (None, feed.local_checkpoint.lock().clone());
            };
            if let Ok(Some((lease, checkpoint))) = store.try_acquire_lease().await {
                break (Some(lease), checkpoint);
            }
            sleep(feed.config.heartbeat_interval()).await;
        };
        let state = Arc::new(LeaderState {
            feed,
            tracker: Mutex::default(),
            committed_offset: watch::Sender::new(checkpoint.clone().map(|stored| stored.offset)),
            checkpoint: Mutex::new(checkpoint),
            changed: Notify::new(),
            lost: CancellationToken::new(),
        });
        let renewal = tokio::spawn(state.clone().run_renewal_loop(lease));
        Self { state, _renewal: AbortOnDropHandle::new(renewal) }
    }

    /// Watches the committed offset. The source may discard the changes before this offset.
    pub fn committed_offset(&self) -> watch::Receiver<Option<String>> {
        self.state.committed_offset.subscribe()
    }

    /// The interval at which to call [`Self::record_watermark`].
    pub fn poll_interval(&self) -> Duration {
        self.state.feed.config.heartbeat_interval()
    }

    /// Call this when the feed is open. It clears the caches whose rules the previous leader lacked.
    /// If the feed could not resume, pass its start as `reset_offset`, which clears every cache.
    pub async fn begin(&self, reset_offset: Option<String>) {
        let LeaderState { feed, checkpoint, changed, .. } = &*self.state;
        let is_reset = reset_offset.is_some();
        let reset = reset_offset.map(|offset| Checkpoint::new(offset, Vec::new()));
        let start = reset.or_else(|| checkpoint.lock().clone());
        checkpoint.lock().clone_from(&start);
        changed.notify_one();
        for (cache_index, subscription) in feed.subscriptions.iter().enumerate() {
            if !start.iter().flat_map(|start| &start.cache_ids).any(|id| *id == subscription.id) {
                if !is_reset {
                    let cache = subscription.id.split(':').next();
                    tracing::info!(cache, "clearing the cache, because its feed rules are new");
                }
                self.clear_cache(cache_index).await;
            }
        }
        start.into_iter().for_each(|start| self.record_offset(start.offset));
    }

    /// Invalidates keys, given in text form. Text that is not a key of the cache is skipped.
    pub async fn invalidate_keys(&self, cache_index: usize, keys: Vec<String>) {
        let target = &self.state.feed.subscriptions[cache_index].target;
        self.record_result(target.invalidate_keys(keys).await);
    }

    /// Invalidates tags. A cache without tags is cleared.
    pub async fn invalidate_tags(&self, cache_index: usize, tags: Vec<String>) {
        let target = &self.state.feed.subscriptions[cache_index].target;
        self.record_result(target.invalidate_tags(tags).await);
    }

    /// Clears a cache.
    pub async fn clear_cache(&self, cache_index: usize) {
        self.record_result(self.state.feed.subscriptions[cache_index].target.clear().await);
    }

    fn record_result(&self, result: Result<(), Error>) {
        if let Err(Error::Redis(_)) = result {
            self.state.tracker.lock().suspend_commits(Timestamp::now());
        }
    }

    /// Records that every change up to `offset` has been invalidated.
    pub fn record_offset(&self, offset: String) {
        self.state.tracker.lock().record_offset(offset);
    }

    /// Records that every write that had committed by `watermark` has been invalidated.
    pub fn record_watermark(&self, watermark: Instant) {
        let watermark = Timestamp::now().saturating_sub(watermark.elapsed());
        self.state.tracker.lock().record_watermark(watermark);
        self.state.changed.notify_one();
    }

    /// Returns when another instance may be the leader. The caller must then stop reading the feed.
    pub async fn wait_until_lost(&self) {
        self.state.lost.cancelled().await;
    }
}

impl LeaderState {
    async fn run_renewal_loop(self: Arc<Self>, mut lease: Option<LeaderLease>) {
        let _lost = self.lost.drop_guard_ref();
        let feed = &self.feed;
        let cache_ids: Vec<_> = feed.subscriptions.iter().map(|cache| cache.id.clone()).collect();
        loop {
            let Committable { offset, watermark } = self.take_committable(&mut lease);
            if let Some(offset) = offset {
                *self.checkpoint.lock() = Some(Checkpoint::new(offset, cache_ids.clone()));
            }
            watermark.inspect(|&watermark| feed.advance_watermarks(watermark, &cache_ids));
            let checkpoint = self.checkpoint.lock().clone();
            if let Some(lease) = &mut lease {
                match lease.renew(checkpoint.as_ref(), watermark, &cache_ids).await {
                    Ok(true) => self.record_commit(checkpoint),
                    Err(_) if !lease.is_expired() => {}
                    Ok(false) | Err(_) => return,
                }
            } else {
                feed.local_checkpoint.lock().clone_from(&checkpoint);
                self.record_commit(checkpoint);
            }
            timeout(feed.config.heartbeat_interval(), self.changed.notified()).await.ok();
        }
    }

    fn take_committable(&self, lease: &mut Option<LeaderLease>) -> Committable {
        // A shard that is unavailable, or has a new primary, may have lost invalidations.
        if lease.as_mut().is_some_and(LeaderLease::has_primary_changed) {
            self.tracker.lock().suspend_commits(Timestamp::now());
        }
        let suspended_at = self.tracker.lock().suspended_at();
        if let Some(failed_at) = suspended_at
            && !self.feed.subscriptions.iter().any(|cache| cache.target.has_pending(failed_at))
            && lease.as_ref().is_none_or(LeaderLease::are_all_shards_available)
        {
            self.tracker.lock().resume_commits(failed_at);
        }
        let delay = if lease.is_some() { self.feed.config.max_staleness } else { Duration::ZERO };
        self.tracker.lock().take_committable(delay, Timestamp::now())
    }

    fn record_commit(&self, checkpoint: Option<Checkpoint>) {
        let offset = checkpoint.map(|checkpoint| checkpoint.offset);
        self.committed_offset.send_if_modified(|old| std::mem::replace(old, offset) != *old);
    }
}
