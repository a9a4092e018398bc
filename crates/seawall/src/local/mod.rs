//! The local tier: shards that decide what to evict, behind thread caches that serve most hits.

mod admission;
mod shard;
mod thread_cache;

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use foldhash::fast::RandomState;
use parking_lot::Mutex;
pub(crate) use shard::Capacity;
use shard::Shard;
use thread_cache::{SLOT_BYTES, ThreadCaches};

use crate::entry::{Entry, EntryRef, Source};
use crate::key::{FrequencySummary, Key};
use crate::spawner::Spawner;
use crate::time::{AtomicTimestamp, Timestamp};

/// Thread caches hide hits from the eviction policy, whose counts decay only as entries are
/// inserted. So an epoch ends this many times in each turnover of the tier, and a thread reports
/// its first hit of a key in each epoch.
const EPOCHS_PER_TURNOVER: u64 = 16;

/// What [`LocalTier::clear`] removed.
pub(crate) struct ClearedShards<K, V>(Vec<Shard<K, V>>);

impl<K: Key, V> ClearedShards<K, V> {
    pub fn entry_count(&self) -> usize {
        self.0.iter().map(Shard::len).sum()
    }
}

#[repr(align(128))]
struct PaddedShard<K, V>(Mutex<Shard<K, V>>);

pub(crate) struct LocalTier<K: Key, V: Send + Sync> {
    thread_caches: ThreadCaches<K, V>,
    epoch: AtomicU32,
    epoch_weight: u64,
    shards: Box<[PaddedShard<K, V>]>,
    hasher: RandomState,
    capacity: Capacity,
    shard_weight: u64,
    samples: FrequencySummary<K>,
    spawner: Arc<Spawner>,
}

impl<K: Key, V: Send + Sync> LocalTier<K, V> {
    /// An entry must fit in one shard, so `max_value` limits the number of shards.
    pub fn new(capacity: Capacity, max_value: u64, spawner: Arc<Spawner>) -> Self {
        let (weight, thread_budget, min_shard_weight) = match capacity {
            Capacity::Bytes(bytes) => (bytes - bytes / 8, bytes / 8, (2 * max_value).max(1 << 20)),
            Capacity::Entries(count) => (count, count.min(1 << 16) * 2 * SLOT_BYTES as u64, 4096),
        };
        let core_count = std::thread::available_parallelism().map_or(1, |count| count.get() as u64);
        // A shard's readers wait while its table grows, so a large tier has more shards.
        let max_shards =
            (4 * core_count).max((capacity.estimate_entry_count(weight) >> 15).min(256));
        let shard_count = 1 << (weight / min_shard_weight).clamp(1, max_shards).ilog2();
        let shard_weight = weight / shard_count;
        let build_shard = |_| PaddedShard(Mutex::new(Shard::new(capacity, shard_weight)));
        Self {
            thread_caches: ThreadCaches::new(thread_budget as usize),
            epoch: AtomicU32::new(0),
            epoch_weight: (shard_weight / EPOCHS_PER_TURNOVER).max(1),
            shards: (0..shard_count).map(build_shard).collect(),
            hasher: RandomState::default(),
            capacity,
            shard_weight,
            samples: FrequencySummary::new(),
            spawner,
        }
    }

    /// A sample of all reads, hits and misses.
    pub fn samples(&self) -> &FrequencySummary<K> {
        &self.samples
    }

    /// The hot path: the entry of `key`, if it is fresh, needs no refresh, and `deadline` has not passed.
    #[inline(always)]
    pub fn get_fresh<Q>(&self, key: &Q, deadline: &AtomicTimestamp) -> Option<Arc<EntryRef<V>>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let now = Timestamp::now_coarse();
        let thread_cache = self.thread_caches.for_current_thread();
        if thread_cache.countdown().count_read() {
            self.sample_key(key);
        }
        if deadline.get() <= now {
            return None;
        }
        // Loaded before the shard is locked, so an entry that `clear` removes gets an old epoch.
        let epoch = self.epoch.load(Ordering::Acquire);
        let hit = match thread_cache.get(key, epoch) {
            Some(hit) if hit.entry.is_fresh_hit(now) => hit,
            _ => self.get_from_shard(key, now, epoch)?,
        };
        thread_cache.count_hit();
        Some(hit)
    }

    #[cold]
    fn sample_key<Q: ToOwned<Owned = K> + ?Sized>(&self, key: &Q) {
        // Reads that are all hits run no other code that could restart the background tasks.
        self.spawner.resume();
        let countdown = self.thread_caches.for_current_thread().countdown();
        self.samples.record(key.to_owned(), countdown.restart(Timestamp::now()));
    }

    #[inline(never)]
    fn get_from_shard<Q>(&self, key: &Q, now: Timestamp, epoch: u32) -> Option<Arc<EntryRef<V>>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let shard = self.find_shard(key).lock();
        let entry = shard.get(key).filter(|entry| entry.is_fresh_hit(now))?.clone();
        let is_popular = entry.record_hit();
        drop(shard);
        if is_popular {
            self.thread_caches.promote(key, &entry, epoch);
        }
        Some(EntryRef::new(entry, Source::Local, false))
    }

    /// Counts a hit that [`LocalTier::get_fresh`] did not serve.
    pub fn count_hit(&self) {
        self.thread_caches.for_current_thread().count_hit();
    }

    /// The entry of `key` in any state. The eviction policy does not count this read.
    pub fn peek(&self, key: &K) -> Option<Entry<V>> {
        self.find_shard(key).lock().peek(key).cloned()
    }

    /// Whether a Redis hit of `key` should be stored.
    pub fn should_admit(&self, key: &K) -> bool {
        self.find_shard(key).lock().should_admit(key, || self.hasher.hash_one(key))
    }

    pub fn insert(&self, key: K, entry: Entry<V>) {
        let lock = self.find_shard(&key);
        let mut shard = lock.lock();
        let evicted = shard.insert(key, entry);
        // Shards fill at the same rate, so the first shard ends the epochs.
        if std::ptr::eq(lock, &self.shards[0].0) && shard.try_end_epoch(self.epoch_weight) {
            self.epoch.fetch_add(1, Ordering::Relaxed);
        }
        drop(shard);
        evicted.iter().for_each(|entry| self.thread_caches.release(entry));
    }

    pub fn remove(&self, key: &K) {
        let removed = self.find_shard(key).lock().remove(key, || self.hasher.hash_one(key));
        removed.iter().for_each(|entry| self.thread_caches.release(entry));
    }

    /// Empties the tier in constant time. A new epoch makes every thread skip its thread cache.
    pub fn clear(&self) -> ClearedShards<K, V> {
        let take_shard = |shard: &PaddedShard<K, V>| {
            let mut shard = shard.0.lock();
            // Under the lock, or `remove` could find no entry and return while a thread cache served it.
            self.epoch.fetch_add(1, Ordering::SeqCst);
            std::mem::replace(&mut *shard, Shard::new(self.capacity, self.shard_weight))
        };
        ClearedShards(self.shards.iter().map(take_shard).collect())
    }

    pub fn drop_cleared_shards(&self, mut cleared: ClearedShards<K, V>) {
        for entry in cleared.0.iter_mut().flat_map(Shard::drain) {
            entry.retire();
            self.thread_caches.release(&entry);
        }
    }

    pub fn hit_count(&self) -> u64 {
        self.thread_caches.hit_count()
    }

    /// The number of entries, and their size in bytes.
    pub fn usage(&self) -> (u64, u64) {
        let shards = self.shards.iter().map(|shard| shard.0.lock());
        shards.fold((0, 0), |sum, shard| (sum.0 + shard.len() as u64, sum.1 + shard.size()))
    }

    fn find_shard<Q: Hash + ?Sized>(&self, key: &Q) -> &Mutex<Shard<K, V>> {
        &self.shards[self.hasher.hash_one(key) as usize & (self.shards.len() - 1)].0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::{Expiry, ValidityToken};

    #[test]
    fn key_removed_during_a_clear_is_not_served_by_the_thread_cache() {
        let tier = LocalTier::new(Capacity::Entries(8192), 1, Arc::default());
        let key =
            (0_u64..).find(|key| std::ptr::eq(tier.find_shard(key), &tier.shards[0].0)).unwrap();
        let token = ValidityToken::new(Timestamp::MAX);
        tier.insert(key, Entry::new(Some(1), 0, Expiry::unlimited(Timestamp::now()), token));
        let is_hit = || tier.get_fresh(&key, &AtomicTimestamp::new(Timestamp::MAX)).is_some();
        assert!((0..5).all(|_| is_hit()));
        std::thread::scope(|scope| {
            // Blocks `clear` after the first shard.
            let _second_shard = tier.shards[1].0.lock();
            scope.spawn(|| tier.clear().entry_count());
            while tier.peek(&key).is_some() {}
            tier.remove(&key);
            assert!(!is_hit());
        });
    }
}
