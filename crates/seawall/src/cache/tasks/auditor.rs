//! Finds writes that were not followed by an invalidation.
//!
//! A cached value that differs from the origin's may have an invalidation in transit. So it counts
//! as a mismatch only if the same value is still fresh after any invalidation would have arrived.

use std::sync::Arc;

use foldhash::HashSet;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::cache::invalidator::Invalidator;
use crate::cache::read::CacheInner;
use crate::key::Key;
use crate::resilience::LogThrottle;
use crate::store::{CacheKey, ReadHints};
use crate::time::Timestamp;

/// Dropping it cancels the running audits.
pub(super) struct Auditor<K: Key, V: Send + Sync> {
    invalidator: Arc<Invalidator<K, V>>,
    /// Each task returns the hash of its key.
    running: JoinSet<u64>,
    running_hashes: HashSet<u64>,
    log_throttle: Arc<LogThrottle>,
}

impl<K: Key, V: Send + Sync + 'static> Auditor<K, V> {
    pub fn new(invalidator: Arc<Invalidator<K, V>>) -> Self {
        let (running, running_hashes, log_throttle) = Default::default();
        Self { invalidator, running, running_hashes, log_throttle }
    }

    /// Starts half a second's audits, among the keys that were sampled in the last period.
    pub fn audit_sampled_keys(&mut self) {
        let CacheInner { keys: resolver, store, .. } = &**self.invalidator.cache();
        let count = (store.config().audit_per_second as usize + fastrand::usize(..2)) / 2;
        if count == 0 {
            return;
        }
        while let Some(finished) = self.running.try_join_next() {
            finished.iter().for_each(|hash| _ = self.running_hashes.remove(hash));
        }
        let (now, mut keys) = (Timestamp::now(), store.samples().keys());
        fastrand::shuffle(&mut keys);
        let keys = keys.into_iter().filter_map(|key| resolver.resolve(key).ok());
        let hits = keys.filter(|key| store.read_local(key, now).get_fresh(now).is_some());
        for key in hits.filter(|key| self.running_hashes.insert(key.hash)).take(count) {
            let (invalidator, log_throttle) = (self.invalidator.clone(), self.log_throttle.clone());
            self.running.spawn(async move {
let cache = invalidator.cache();
                if find_mismatch(cache, &key).await.is_some() {
                    cache.counters.mismatches.add(1);
                    if log_throttle.try_acquire() {
                        let (cache, key) = (cache.name(), cache.keys.get_text(&key));
                        tracing::warn!(target: "seawall::cache::audit", event = "mismatch", cache, key,
                            "a cached value differs from the origin's, so a write was not invalidated");
                    }
                    invalidator.invalidate_keys(vec![key.key]).await.ok();
                }
                key.hash
            });
        }
    }
}

/// `None` if the values match, or if the audit is inconclusive.
async fn find_mismatch<K: Key, V: Send + Sync + 'static>(
    cache: &CacheInner<K, V>,
    key: &CacheKey<K>,
) -> Option<()> {
    let CacheInner { store, loads, counters, .. } = cache;
    let encode = |value: Option<&V>| {
        let mut bytes = Vec::new();
        value.map(|value| store.codec().encode(value, &mut bytes).map(|()| bytes)).transpose().ok()
    };
    let is_equivalent = |first: &Option<Vec<u8>>, second: &Option<Vec<u8>>| {
        first == second || matches!((first, second), (Some(a), Some(b)) if store.codec().same(a, b))
    };
    let started_at = Timestamp::now();
    let cached = encode(store.read_local(key, started_at).get_fresh(started_at)?.value())?;
    let actual = encode(loads.load_uncached(key).await.ok()?.as_ref())?;
    counters.audits.add(1);
    // A value that differs in each load cannot be audited.
    if is_equivalent(&cached, &actual)
        || !is_equivalent(&actual, &encode(loads.load_uncached(key).await.ok()?.as_ref())?)
    {
        return None;
    }
    sleep(store.max_staleness() + loads.origin().replica_lag()).await;
    let read = store.read(key, ReadHints::default()).await;
    let entry = read.get_fresh(Timestamp::now()).filter(|entry| entry.loaded_at() < started_at)?;
    // Another instance may have reloaded the key before the audit started, with its message in transit.
    is_equivalent(&encode(entry.value())?, &cached).then_some(())
}
