//! The in-memory form of an entry.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::expiry::Expiry;
use super::validity::ValidityToken;
use crate::time::{AtomicTimestamp, CompactDuration, Timestamp};

/// Where a result came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The local tier of this process.
    Local,
    /// Redis, possibly after a wait for another instance's load.
    Redis,
    /// A load on this instance, which this read started or joined.
    Origin,
    /// The [filter](crate::Filter), which does not contain the key.
    Filter,
    /// The cache's fallback, because the load failed.
    Fallback,
}

/// An entry with a reference count of its own, and how a read got it. Every result is one pointer
/// to this, since a wider result is returned through memory, which doubles the time of a hit.
pub(crate) struct EntryRef<V> {
    pub entry: Entry<V>,
    pub source: Source,
    pub is_stale: bool,
    /// Keeps the reference counts of two values on different cache lines.
    _padding: [usize; 4],
}

impl<V> EntryRef<V> {
    pub fn new(entry: Entry<V>, source: Source, is_stale: bool) -> std::sync::Arc<Self> {
        std::sync::Arc::new(Self { entry, source, is_stale, _padding: [0; 4] })
    }
}

/// A shared pointer without a weak count.
pub(crate) struct Entry<V>(triomphe::Arc<EntryData<V>>);

/// With its reference count and a small value it takes 64 bytes, which mimalloc aligns to a cache line.
#[repr(C)]
struct EntryData<V> {
    refresh_at: AtomicTimestamp,
    loaded_at: Timestamp,
    revalidate_at: Timestamp,
    token: ValidityToken,
    fresh_for: CompactDuration,
    /// The size, shifted above the flags that follow.
    state: AtomicU32,
    value: Option<V>,
}

/// Hits in the shards, counted up to `POPULAR_HIT_COUNT`.
const HIT_COUNT_MASK: u32 = 0b11;
/// Set when the entry leaves the local tier, for the thread caches that still refer to it.
const RETIRED: u32 = 0b100;
const ALLOWS_STALE: u32 = 0b1000;
/// Sizes saturate at 256 MiB, the highest `max_value`.
const SIZE_SHIFT: u32 = 4;

/// Hits after which an entry may enter a thread cache. The eviction policy counts no higher.
const POPULAR_HIT_COUNT: u32 = 2;

impl<V> Entry<V> {
    /// A `value` of `None` makes a negative entry.
    pub fn new(value: Option<V>, size: usize, expiry: Expiry, token: ValidityToken) -> Self {
        let size = size.min((u32::MAX >> SIZE_SHIFT) as usize) as u32;
        let flags = if expiry.allows_stale { ALLOWS_STALE } else { 0 };
        Self(triomphe::Arc::new(EntryData {
            refresh_at: AtomicTimestamp::new(expiry.refresh_at),
            loaded_at: expiry.loaded_at,
            revalidate_at: expiry.revalidate_at,
            token,
            fresh_for: CompactDuration::between(expiry.loaded_at, expiry.fresh_until),
            state: AtomicU32::new(size << SIZE_SHIFT | flags),
            value,
        }))
    }

    #[inline]
    pub fn value(&self) -> Option<&V> {
        self.0.value.as_ref()
    }

    pub fn loaded_at(&self) -> Timestamp {
        self.0.loaded_at
    }

    pub fn token(&self) -> &ValidityToken {
        &self.0.token
    }

    /// Identifies the entry and its clones.
    pub fn address(&self) -> usize {
        triomphe::Arc::as_ptr(&self.0).addr()
    }

    /// The bytes of the entry, its encoded key and value, and its tags.
    pub fn size(&self) -> u64 {
        size_of::<EntryData<V>>() as u64 + u64::from(self.state() >> SIZE_SHIFT)
    }

    #[inline]
    pub fn fresh_until(&self) -> Timestamp {
        self.0.loaded_at + self.0.fresh_for
    }

    pub fn allows_stale(&self) -> bool {
        self.state() & ALLOWS_STALE != 0
    }

    /// Whether the entry may be served stale at `now`, for `window` after it expires.
    pub fn is_within_stale_window(&self, window: Duration, now: Timestamp) -> bool {
        self.allows_stale() && !window.is_zero() && now < self.fresh_until() + window
    }

    /// Until when this instance would have learned of an invalidation.
    #[inline]
    pub fn valid_until(&self) -> Timestamp {
        self.0.revalidate_at.min(self.0.token.valid_until())
    }

    /// Whether a read can return this entry with no other work.
    #[inline]
    pub fn is_fresh_hit(&self, now: Timestamp) -> bool {
        now < self.0.refresh_at.get().min(self.fresh_until()).min(self.valid_until())
            && !self.is_retired()
    }

    pub fn is_refresh_due(&self, now: Timestamp) -> bool {
        self.0.refresh_at.get() <= now
    }

    /// Assigns a refresh to one caller, and the next one to no caller before `retry_at`.
    /// With `is_early`, the refresh need not be due.
    pub fn try_claim_refresh(&self, is_early: bool, now: Timestamp, retry_at: Timestamp) -> bool {
        self.0.refresh_at.replace_if(|due| due <= now || is_early && retry_at < due, retry_at)
    }

    /// Counts a hit, and returns whether the entry is popular. Call it under the shard's lock.
    pub fn record_hit(&self) -> bool {
        if !self.is_popular() {
            self.0.state.fetch_add(1, Ordering::SeqCst);
        }
        self.is_popular()
    }

    pub fn was_read(&self) -> bool {
        self.state() & HIT_COUNT_MASK > 0
    }

    pub fn is_popular(&self) -> bool {
        self.state() & HIT_COUNT_MASK >= POPULAR_HIT_COUNT
    }

    pub fn retire(&self) {
        self.0.state.fetch_or(RETIRED, Ordering::SeqCst);
    }

    #[inline]
    pub fn is_retired(&self) -> bool {
        self.state() & RETIRED != 0
    }

    #[inline]
    fn state(&self) -> u32 {
        self.0.state.load(Ordering::SeqCst)
    }
}

impl<V> Clone for Entry<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_entry_takes_one_cache_line() {
        assert_eq!(size_of::<usize>() + size_of::<EntryData<u64>>(), 64);
    }

    #[test]
    fn hits_and_retirement_change_no_other_state() {
        let now = Timestamp::now();
        let cases = [(0, 0, true), (77, 77, false), (usize::MAX, (256 << 20) - 1, true)];
        for (size, expected_size, allows_stale) in cases {
            let expiry = Expiry { allows_stale, ..Expiry::unlimited(now) };
            let entry = Entry::new(Some(1), size, expiry, ValidityToken::new(Timestamp::MAX));
            assert!(!entry.was_read() && !entry.record_hit() && entry.was_read());
            assert!((0..20).all(|_| entry.record_hit() && entry.is_fresh_hit(now)));
            entry.retire();
            assert!(!entry.is_fresh_hit(now) && entry.is_popular());
            assert_eq!(entry.allows_stale(), allows_stale);
            assert_eq!(entry.size(), size_of::<EntryData<i32>>() as u64 + expected_size);
        }
    }
}
