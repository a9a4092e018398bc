//! Hot keys. When a frequently read key expires or is invalidated, all its readers wait. So each
//! instance samples its reads, Redis sums the rates, and the top keys are loaded ahead of reads.

mod store;

use std::sync::Arc;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use store::MAX_HOT_KEYS;
pub(crate) use store::{HotKeyStore, PERIOD};
use tokio::sync::Notify;

use crate::key::Key;

/// The reads per second at which a key becomes hot. A key stays hot down to half of this rate.
const HOT_RATE: u64 = 100;

/// A key on the [hot list](crate::Cache::hot).
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct HotKey<K> {
    /// The key, in its canonical form.
    pub key: K,
    /// The key's reads per second on all instances, estimated from a sample.
    pub per_second: u64,
}

pub(crate) struct HotKeys<K> {
    rates: ArcSwap<HashMap<K, u64>>,
    invalidated: Notify,
}

/// The `MAX_HOT_KEYS` highest rates, in descending order.
pub(crate) fn top_by_rate<T>(rates: impl IntoIterator<Item = (T, u64)>) -> Vec<(T, u64)> {
    let mut rates: Vec<_> = rates.into_iter().collect();
    rates.sort_by_key(|(_, rate)| std::cmp::Reverse(*rate));
    rates.truncate(MAX_HOT_KEYS);
    rates
}

impl<K: Key> HotKeys<K> {
    pub fn new() -> Self {
        Self { rates: ArcSwap::default(), invalidated: Notify::new() }
    }

    pub fn update(&self, mut rates: HashMap<K, u64>) {
        rates.retain(|key, rate| *rate >= if self.contains(key) { HOT_RATE / 2 } else { HOT_RATE });
        self.rates.store(Arc::new(top_by_rate(rates).into_iter().collect()));
    }

    pub fn contains(&self, key: &K) -> bool {
        self.rates.load().contains_key(key)
    }

    /// Wakes [`Self::wait_for_invalidation`] if `key`, which lost its local entry, is hot.
    pub fn notify_invalidated(&self, key: &K) {
        if self.contains(key) {
            self.invalidated.notify_one();
        }
    }

    pub async fn wait_for_invalidation(&self) {
        self.invalidated.notified().await;
    }

    pub fn list(&self) -> Vec<HotKey<K>> {
        let rates = top_by_rate(HashMap::clone(&self.rates.load()));
        rates.into_iter().map(|(key, per_second)| HotKey { key, per_second }).collect()
    }
}
