//! A per-thread index of popular entries, with per-thread reference counts, so that threads that
//! read one key contend for neither a lock nor a count.
//!
//! The index holds weak references. The strong ones are in [`StrongRefs`], which a hit never locks
//! and any thread may. So eviction frees a value at once, even if its reader never runs again.

use std::borrow::Borrow;
use std::cell::{Cell, RefCell};
use std::hash::Hash;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use thread_local::ThreadLocal;

use crate::entry::{Entry, EntryRef, Source};
use crate::key::SampleCountdown;

/// The cost of a slot besides its key: an [`EntryRef`], and space in two half-empty hash tables.
pub(super) const SLOT_BYTES: usize = 256;

/// A thread gets this much even when other threads have used up the budget.
const MIN_THREAD_BYTES: usize = 16 * SLOT_BYTES;

/// A full thread cache is reset after this many rejected hits for each slot. That bounds the cost
/// of refilling it, and removes keys that are no longer popular.
const REJECTIONS_PER_RESET: usize = 16;

struct Slot<V> {
    entry: Weak<EntryRef<V>>,
    /// The epoch in which this thread last reported a hit to the eviction policy.
    epoch: Cell<u32>,
}

/// The part of a thread cache that other threads access.
#[repr(align(128))]
struct StrongRefs<V> {
    /// Only the owning thread writes it.
    hit_count: AtomicU64,
    by_address: Mutex<HashMap<usize, Arc<EntryRef<V>>>>,
}

#[repr(align(128))]
pub(super) struct ThreadCache<K, V> {
    countdown: SampleCountdown,
    slots: RefCell<HashMap<K, Slot<V>>>,
    strong_refs: Arc<StrongRefs<V>>,
    used_bytes: Cell<usize>,
    rejection_count: Cell<usize>,
}

impl<K: Hash + Eq, V> ThreadCache<K, V> {
    #[inline(always)]
    pub fn countdown(&self) -> &SampleCountdown {
        &self.countdown
    }

    /// `None` also for the first hit of `key` in `epoch`, which must reach the eviction policy.
    #[inline(always)]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q, epoch: u32) -> Option<Arc<EntryRef<V>>>
    where
        K: Borrow<Q>,
    {
        self.slots.borrow().get(key).filter(|slot| slot.epoch.get() == epoch)?.entry.upgrade()
    }

    #[inline]
    pub fn count_hit(&self) {
        let hit_count = &self.strong_refs.hit_count;
        hit_count.store(hit_count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }

    fn retain_entry(&self, entry: &Entry<V>) -> Weak<EntryRef<V>> {
        let mut by_address = self.strong_refs.by_address.lock();
        // `release` takes this lock after the retirement, so either this check sees the
        // retirement, or `release` sees the reference.
        if entry.is_retired() {
            return Weak::new();
        }
        let slot = by_address.entry(entry.address());
        Arc::downgrade(slot.or_insert_with(|| EntryRef::new(entry.clone(), Source::Local, false)))
    }
}

pub(super) struct ThreadCaches<K: Send, V: Send + Sync> {
    caches: ThreadLocal<ThreadCache<K, V>>,
    strong_refs: RwLock<Vec<Arc<StrongRefs<V>>>>,
    /// For all threads together. One thread may use half.
    budget_bytes: usize,
    used_bytes: AtomicUsize,
}

impl<K: Hash + Eq + Send, V: Send + Sync> ThreadCaches<K, V> {
    pub fn new(budget_bytes: usize) -> Self {
        let (caches, strong_refs, used_bytes) = Default::default();
        Self { caches, strong_refs, budget_bytes, used_bytes }
    }

    #[inline(always)]
    pub fn for_current_thread(&self) -> &ThreadCache<K, V> {
        self.caches.get().unwrap_or_else(|| self.register_thread())
    }

    #[cold]
    fn register_thread(&self) -> &ThreadCache<K, V> {
        self.caches.get_or(|| {
            let strong_refs =
                Arc::new(StrongRefs { hit_count: 0.into(), by_address: Mutex::default() });
            self.strong_refs.write().push(strong_refs.clone());
            let (countdown, slots, used_bytes, rejection_count) = Default::default();
            ThreadCache { countdown, slots, strong_refs, used_bytes, rejection_count }
        })
    }

    /// Adds `entry` to this thread's cache, if the budget allows.
    pub fn promote<Q>(&self, key: &Q, entry: &Entry<V>, epoch: u32)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let cache = self.for_current_thread();
        let mut slots = cache.slots.borrow_mut();
        if let Some(slot) = slots.get_mut(key) {
            slot.epoch.set(epoch);
            if slot.entry.upgrade().is_none_or(|old| old.entry.address() != entry.address()) {
                slot.entry = cache.retain_entry(entry);
            }
        } else if self.try_reserve_bytes(cache, SLOT_BYTES + size_of_val(key)) {
            let key = key.to_owned();
            slots.insert(key, Slot { entry: cache.retain_entry(entry), epoch: epoch.into() });
        } else if cache.rejection_count.get() < REJECTIONS_PER_RESET * slots.len() {
            cache.rejection_count.update(|count| count + 1);
        } else {
            *slots = HashMap::default();
            drop(slots);
            cache.rejection_count.set(0);
            self.used_bytes.fetch_sub(cache.used_bytes.take(), Ordering::Relaxed);
            let entries = std::mem::take(&mut *cache.strong_refs.by_address.lock());
            drop(entries);
        }
    }

    fn try_reserve_bytes(&self, cache: &ThreadCache<K, V>, bytes: usize) -> bool {
        let thread_bytes = cache.used_bytes.get() + bytes;
        let total_bytes = self.used_bytes.load(Ordering::Relaxed) + bytes;
        let is_within_budget =
            thread_bytes <= self.budget_bytes / 2 && total_bytes <= self.budget_bytes;
        let is_reserved = is_within_budget || thread_bytes <= MIN_THREAD_BYTES;
        if is_reserved {
            cache.used_bytes.set(thread_bytes);
            self.used_bytes.fetch_add(bytes, Ordering::Relaxed);
        }
        is_reserved
    }

    /// Drops every thread's reference to a retired entry.
    pub fn release(&self, entry: &Entry<V>) {
        if entry.is_popular() {
            for strong_refs in self.strong_refs.read().iter() {
                strong_refs.by_address.lock().remove(&entry.address());
            }
        }
    }

    pub fn hit_count(&self) -> u64 {
        self.strong_refs.read().iter().map(|refs| refs.hit_count.load(Ordering::Relaxed)).sum()
    }
}
