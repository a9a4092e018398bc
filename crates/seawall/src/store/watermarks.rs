//! A cache with change feeds is fresh for only `max_staleness` after their oldest watermark.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::redis::generate_token;
use crate::time::{AtomicTimestamp, Timestamp};

pub(crate) struct FeedWatermarks {
    /// `Timestamp::MAX` for a cache that never had a feed. Dropping the last feed leaves this
    /// unchanged, so the cache stalls until another feed subscribes.
    stalls_at: AtomicTimestamp,
    max_staleness: Duration,
    by_subscription: Mutex<HashMap<u64, Timestamp>>,
}

impl FeedWatermarks {
    pub(super) fn new(max_staleness: Duration) -> Self {
        let stalls_at = AtomicTimestamp::new(Timestamp::MAX);
        Self { stalls_at, max_staleness, by_subscription: Mutex::default() }
    }

    #[inline]
    pub fn stalls_at(&self) -> &AtomicTimestamp {
        &self.stalls_at
    }

    /// When a write that no feed has invalidated may be `max_staleness` newer than an entry.
    pub fn entry_stalls_at(&self, loaded_at: Timestamp) -> Timestamp {
        self.stalls_at.get().max(loaded_at + self.max_staleness)
    }

    fn update(&self, change: impl FnOnce(&mut HashMap<u64, Timestamp>)) {
        let mut watermarks = self.by_subscription.lock();
        change(&mut watermarks);
        if let Some(&oldest) = watermarks.values().min() {
            self.stalls_at.set(oldest + self.max_staleness);
        }
    }
}

/// One feed's watermark, which is removed on drop.
pub(crate) struct WatermarkGuard {
    store: Arc<dyn AsRef<FeedWatermarks> + Send + Sync>,
    id: u64,
}

impl WatermarkGuard {
    pub fn new(store: Arc<dyn AsRef<FeedWatermarks> + Send + Sync>) -> Self {
        let guard = Self { store, id: generate_token() };
        guard.advance(Timestamp::MIN);
        guard
    }

    /// The feed has invalidated every write before `watermark`.
    pub fn advance(&self, watermark: Timestamp) {
        (*self.store).as_ref().update(|watermarks| {
            let current = watermarks.entry(self.id).or_insert(watermark);
            *current = watermark.max(*current);
        });
    }
}

impl Drop for WatermarkGuard {
    fn drop(&mut self) {
        (*self.store).as_ref().update(|watermarks| _ = watermarks.remove(&self.id));
    }
}
