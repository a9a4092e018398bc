//! One shard of the local tier. Negative entries have a small store of their own, so that a flood
//! of them cannot evict values.

use std::borrow::Borrow;
use std::hash::Hash;

use foldhash::fast::RandomState;
use quick_cache::{Lifecycle, OptionsBuilder, Weighter, unsync};

use super::admission::AdmissionFilter;
use crate::entry::Entry;
use crate::key::Key;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Capacity {
    Bytes(u64),
    Entries(u64),
}

impl Capacity {
    pub(super) fn estimate_entry_count(self, weight: u64) -> u64 {
        if matches!(self, Self::Bytes(_)) { weight / 1024 } else { weight }
    }
}

/// From the first negative entry on, their store gets the capacity divided by this.
const NEGATIVE_STORE_DIVISOR: u64 = 16;

/// The store's overhead for each entry.
const STORE_BYTES: usize = 64;

fn estimate_size<K, V>(entry: &Entry<V>) -> u64 {
    (size_of::<K>() + STORE_BYTES) as u64 + entry.size()
}

impl<K, V> Weighter<K, Entry<V>> for Capacity {
    fn weight(&self, _: &K, entry: &Entry<V>) -> u64 {
        match self {
            Self::Bytes(_) => estimate_size::<K, V>(entry),
            Self::Entries(_) => 1,
        }
    }
}

/// They are dropped outside the shard's lock.
pub(super) type EvictedEntries<V> = Vec<Entry<V>>;

#[derive(Clone)]
struct EvictionListener;

impl<K, V> Lifecycle<K, Entry<V>> for EvictionListener {
    type RequestState = EvictedEntries<V>;

    fn on_evict(&self, evicted: &mut EvictedEntries<V>, _: K, entry: Entry<V>) {
        evicted.push(entry);
    }
}

type Store<K, V> = unsync::Cache<K, Entry<V>, Capacity, RandomState, EvictionListener>;

/// The rest is for new entries. On real traces, quick_cache's default of 3% for those is worse
/// than LRU, since the second read of a key often comes slightly later than that allows.
const HOT_RATIO: f64 = 0.8;

fn build_store<K: Key, V>(unit: Capacity, weight: u64) -> Store<K, V> {
    let options = OptionsBuilder::new()
        .weight_capacity(weight)
        .estimated_items_capacity(unit.estimate_entry_count(weight).max(1) as usize)
        .hot_allocation(HOT_RATIO)
        .build()
        .expect("both capacities are given");
    Store::with_options(options, unit, Default::default(), EvictionListener)
}

pub(super) struct Shard<K, V> {
    values: Store<K, V>,
    negatives: Option<Box<Store<K, V>>>,
    unit: Capacity,
    size: u64,
    /// The weight inserted since this shard last ended an epoch.
    inserted_weight: u64,
    admission: AdmissionFilter,
}

impl<K: Key, V> Shard<K, V> {
    /// It holds up to `weight`, in `unit`.
    pub fn new(unit: Capacity, weight: u64) -> Self {
        let (values, admission) = (build_store(unit, weight), AdmissionFilter::default());
        Self { values, negatives: None, unit, size: 0, inserted_weight: 0, admission }
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&Entry<V>>
    where
        K: Borrow<Q>,
    {
        self.values.get(key).or_else(|| self.negatives.as_ref()?.get(key))
    }

    pub fn peek(&self, key: &K) -> Option<&Entry<V>> {
        self.values.peek(key).or_else(|| self.negatives.as_ref()?.peek(key))
    }

    pub fn insert(&mut self, key: K, entry: Entry<V>) -> EvictedEntries<V> {
        let mut evicted = Vec::new();
        self.inserted_weight += self.unit.weight(&key, &entry);
        self.size += estimate_size::<K, V>(&entry);
        if entry.value().is_none() && self.negatives.is_none() {
            let total = self.values.capacity();
            let min_weight = 2 * self.unit.weight(&key, &entry);
            let negative_weight =
                total.div_ceil(NEGATIVE_STORE_DIVISOR).max(min_weight).min(total / 2);
            self.shrink(total - negative_weight, &mut evicted);
            self.negatives = Some(Box::new(build_store(self.unit, negative_weight)));
        }
        let (target, other) = match self.negatives.as_deref_mut() {
            Some(negatives) if entry.value().is_none() => (negatives, Some(&mut self.values)),
            negatives => (&mut self.values, negatives),
        };
        evicted.extend(other.and_then(|other| other.remove(&key)).map(|(_, entry)| entry));
        let is_replacement = target.contains_key(&key);
        target.insert_with_lifecycle(key, entry, &mut evicted);
        for entry in evicted.iter().filter(|entry| !is_replacement && entry.value().is_some()) {
            self.admission.record_eviction(entry.was_read(), self.values.len());
        }
        evicted.iter().for_each(|entry| self.retire(entry));
        evicted
    }

    /// The store does not report the entries that `set_capacity` evicts, so this finds them.
    fn shrink(&mut self, weight: u64, evicted: &mut EvictedEntries<V>) {
        let candidates = self.values.iter().take_while(|_| self.values.weight() > weight);
        let mut candidates: Vec<_> =
            candidates.map(|(key, entry)| (key.clone(), entry.clone())).collect();
        self.values.set_capacity(weight);
        candidates.retain(|(key, _)| !self.values.contains_key(key));
        evicted.extend(candidates.into_iter().map(|(_, entry)| entry));
    }

    pub fn remove(&mut self, key: &K, get_hash: impl FnOnce() -> u64) -> Option<Entry<V>> {
        let (_, entry) =
            self.values.remove(key).or_else(|| self.negatives.as_mut()?.remove(key))?;
        self.retire(&entry);
        self.admission.allow_next(get_hash());
        Some(entry)
    }

    /// Entries are retired before the shard is unlocked. Otherwise a removal
    /// could find no entry and return while a thread cache still served the entry.
    fn retire(&mut self, entry: &Entry<V>) {
        self.size -= estimate_size::<K, V>(entry);
        entry.retire();
    }

    /// The admission filter applies only to new keys of a shard that is nearly full.
    pub fn should_admit(&mut self, key: &K, get_hash: impl FnOnce() -> u64) -> bool {
        !self.admission.is_enabled()
            || self.values.weight() <= self.values.capacity() / 8 * 7
            || self.peek(key).is_some()
            || self.admission.should_admit(get_hash())
    }

    /// Returns `true` once for each `epoch_weight` that was inserted.
    pub fn try_end_epoch(&mut self, epoch_weight: u64) -> bool {
        self.inserted_weight >= epoch_weight && std::mem::take(&mut self.inserted_weight) > 0
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn len(&self) -> usize {
        self.values.len() + self.negatives.as_ref().map_or(0, |negatives| negatives.len())
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Entry<V>> {
        let negatives = self.negatives.iter_mut().flat_map(|negatives| negatives.drain());
        self.values.drain().chain(negatives).map(|(_, entry)| entry)
    }
}
