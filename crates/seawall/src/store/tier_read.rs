//! What the tiers hold for a key, and whether a read may return it. No I/O and no clock.

use std::sync::Arc;
use std::time::Duration;

use crate::entry::{Entry, EntryRef, Source};
use crate::redis::RedisResult;
use crate::remote::RemoteEntry;
use crate::time::Timestamp;

/// Retry delay after a failed refresh.
const REFRESH_BACKOFF: Duration = Duration::from_secs(1);

/// The start times of the reads that may use a shared result. A later read must read again.
#[derive(Clone, Copy)]
pub(crate) struct ValidityWindow {
    /// The result was read after this time, so it is valid for every earlier read.
    pub started_at: Timestamp,
    pub valid_until: Timestamp,
}

impl ValidityWindow {
    pub fn ending_at(started_at: Timestamp) -> Self {
        Self { started_at, valid_until: started_at }
    }

    /// Invalidating a tag marks no running call, so this also checks the tags of `entry`.
    pub fn contains<V>(self, requested_at: Timestamp, entry: Option<&Entry<V>>) -> bool {
        let tags_valid_until =
            entry.map_or(Timestamp::MAX, |entry| entry.token().tags_valid_until());
        requested_at <= self.valid_until.min(tags_valid_until).max(self.started_at)
    }
}

pub(crate) enum Freshness<V> {
    /// Fresh, or stale with its refresh assigned to another caller.
    Hit(Arc<EntryRef<V>>),
    /// Fresh or stale, and this caller must start the refresh.
    RefreshDue(Arc<EntryRef<V>>),
    Miss,
}

pub(crate) struct TierRead<V> {
    /// Fresh or not.
    pub entry: Option<Entry<V>>,
    pub source: Source,
    /// The entry's expiry, or earlier while a change feed is stalled.
    pub fresh_until: Timestamp,
    /// Whether this instance would have learned of an invalidation of the entry.
    pub is_verified: bool,
    pub window: ValidityWindow,
    /// `None` if Redis was not read.
    pub remote: Option<RedisResult<Arc<RemoteEntry>>>,
}

impl<V> Clone for TierRead<V> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), remote: self.remote.clone(), ..*self }
    }
}

impl<V> TierRead<V> {
    pub fn get_fresh(&self, now: Timestamp) -> Option<&Entry<V>> {
        self.entry.as_ref().filter(|_| self.is_verified && now < self.fresh_until)
    }

    /// Whether the miss was assumed. If the load cannot start or gets no lease, read again.
    pub fn is_speculative(&self) -> bool {
        matches!(&self.remote, Some(Ok(entry)) if entry.is_speculative())
    }

    pub fn has_remote_error(&self) -> bool {
        matches!(self.remote, Some(Err(_)))
    }

    /// The entry, if it is fresh or expired less than `stale_window` ago.
    pub fn to_result(&self, stale_window: Duration, now: Timestamp) -> Option<Arc<EntryRef<V>>> {
        let entry = self.entry.as_ref()?;
        let is_stale = self.get_fresh(now).is_none();
        (!is_stale || entry.is_within_stale_window(stale_window, now))
            .then(|| EntryRef::new(entry.clone(), self.source, is_stale))
    }

    /// Applies refresh-ahead, and stale-while-revalidate for `stale_window`.
    pub fn classify(&self, stale_window: Duration, now: Timestamp) -> Freshness<V> {
        let may_be_stale = self.is_verified || self.has_remote_error();
        let stale_window = if may_be_stale { stale_window } else { Duration::ZERO };
        let Some(result) = self.to_result(stale_window, now) else { return Freshness::Miss };
        let is_early = !self.is_verified || result.is_stale && now < result.entry.fresh_until();
        if result.entry.try_claim_refresh(is_early, now, now + REFRESH_BACKOFF) {
            Freshness::RefreshDue(result)
        } else {
            Freshness::Hit(result)
        }
    }
}
