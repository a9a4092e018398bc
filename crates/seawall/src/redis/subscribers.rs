//! The caches of this instance that receive invalidation messages, by name.

use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use parking_lot::RwLock;

/// A connection's reader makes the `on_*` calls, so they must not block.
pub(crate) trait InvalidationListener: Send + Sync {
    /// The entry of the cache key `key` was written, deleted or evicted.
    fn on_key_changed(&self, key: &str);

    fn on_filter_changed(&self) {}

    fn on_cleared(&self);

    /// Whether Redis has not acknowledged a write that the listener itself retries.
    fn has_pending_writes(&self) -> bool {
        false
    }
}

type ListenerSlot = Arc<OnceLock<Weak<dyn InvalidationListener>>>;

#[derive(Default)]
pub(crate) struct Subscribers(RwLock<HashMap<Arc<str>, ListenerSlot>>);

impl Subscribers {
    /// Makes heartbeats read the generation of `cache`. It replaces an earlier cache of that name.
    pub fn register(self: &Arc<Self>, cache: &str) -> Registration {
        let slot = ListenerSlot::default();
        self.0.write().insert(cache.into(), slot.clone());
        Registration { subscribers: self.clone(), cache: cache.into(), slot }
    }

    pub fn list_caches(&self) -> Vec<Arc<str>> {
        self.0.read().keys().cloned().collect()
    }

    /// Applies `call` to the listener of `cache`, if there is one, outside the lock.
    pub fn notify<T>(
        &self,
        cache: &str,
        call: impl Fn(&dyn InvalidationListener) -> T,
    ) -> Option<T> {
        let listener = self.0.read().get(cache)?.get()?.upgrade()?;
        Some(call(&*listener))
    }
}

/// Unregisters its cache when dropped.
pub(crate) struct Registration {
    subscribers: Arc<Subscribers>,
    cache: Arc<str>,
    slot: ListenerSlot,
}

impl Registration {
    pub fn set_listener(&self, listener: Weak<dyn InvalidationListener>) {
        self.slot.get_or_init(|| listener);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut slots = self.subscribers.0.write();
        if slots.get(&self.cache).is_some_and(|slot| Arc::ptr_eq(slot, &self.slot)) {
            slots.remove(&self.cache);
        }
    }
}
