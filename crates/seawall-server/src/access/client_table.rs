//! Per-client state with a bounded number of entries.

use std::convert::Infallible;
use std::hash::Hash;
use std::sync::Arc;

/// Eviction is scan-resistant, so a stream of new addresses does not evict an active client.
pub struct ClientTable<K, V>(quick_cache::sync::Cache<K, Arc<V>>);

impl<K: Clone + Eq + Hash, V: Default> ClientTable<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self(quick_cache::sync::Cache::new(capacity))
    }

    pub fn get_or_insert_default(&self, key: &K) -> Arc<V> {
        let Ok(value) = self.0.get_or_insert_with(key, || Ok::<_, Infallible>(Arc::default()));
        value
    }

    #[cfg(test)]
    pub fn entry_count(&self) -> usize {
        self.0.len()
    }
}
