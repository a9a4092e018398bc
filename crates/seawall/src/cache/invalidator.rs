//! Invalidates keys, tags and the whole cache, for callers, change feeds and messages from Redis.
//!
//! The order is: add to the filter, cancel running calls, remove locally, delete in Redis, and remove
//! locally again, since a read can restore the old value until Redis has deleted it.

use std::sync::Arc;

use futures_util::future::{BoxFuture, OptionFuture, ready};
use futures_util::{FutureExt, StreamExt, stream};
use xxhash_rust::xxh3::xxh3_64;

use super::read::CacheInner;
use crate::error::Error;
use crate::key::Key;
use crate::redis::InvalidationListener;
use crate::remote::Invalidation;
use crate::store::{CacheKey, TagTracker, WatermarkGuard};
use crate::time::Timestamp;

/// For one call.
const MAX_CONCURRENT_INVALIDATIONS: usize = 256;

enum InvalidationScope<'a, K> {
    Key(&'a CacheKey<K>),
    /// The Redis key of the tag.
    Tag(&'a str),
    All,
}

pub(super) struct Invalidator<K: Key, V: Send + Sync> {
    cache: Arc<CacheInner<K, V>>,
}

impl<K: Key, V: Send + Sync + 'static> Invalidator<K, V> {
    pub fn new(cache: Arc<CacheInner<K, V>>) -> Arc<Self> {
        let invalidator = Arc::new(Self { cache });
        if let Some(remote) = invalidator.cache.store.remote() {
            remote.set_listener(Arc::<Self>::downgrade(&invalidator));
        }
        invalidator
    }

    pub fn cache(&self) -> &Arc<CacheInner<K, V>> {
        &self.cache
    }

    /// `rules` is the text that decides which changes the feed applies to this cache.
    pub fn subscribe_to_feed(self: &Arc<Self>, rules: &str) -> FeedSubscription {
        let CacheInner { keys, filter, store, loads, .. } = &*self.cache;
        let key_rule = keys.rule().fingerprint_input();
        let lag_micros = loads.origin().replica_lag().as_micros();
        let input = format!("{key_rule} {} {lag_micros} {rules}", filter.is_some());
        let id = format!("{}:{:x}", self.cache.name(), xxh3_64(input.as_bytes()));
        FeedSubscription { id, target: self.clone(), watermark: WatermarkGuard::new(store.clone()) }
    }

    /// Invalidates every valid key, and returns the first error.
    pub async fn invalidate_keys(&self, keys: Vec<K>) -> Result<(), Error> {
        let resolved = keys.into_iter().map(|key| self.cache.keys.resolve(key));
        let (keys, validation) = partition_results(resolved);
        self.cache.counters.invalidations.add(keys.len());
        // Before the local entries are removed, since a read that finds none checks the filter.
        let filter = self.cache.filter.as_ref();
        let hashes: Vec<_> = filter.iter().flat_map(|_| keys.iter().map(|key| key.hash)).collect();
        filter.inspect(|filter| filter.add_keys(&hashes));
        let deleted = self.invalidate_scopes(keys.iter().map(InvalidationScope::Key).collect());
        let published = OptionFuture::from(filter.map(|filter| filter.publish_keys(&hashes)));
        let (deleted, published) = tokio::join!(deleted, published);
        deleted?;
        published.transpose()?;
        validation
    }

    /// Invalidates every valid tag, and returns the first error.
    pub async fn invalidate_tags(&self, tags: &[impl AsRef<str>]) -> Result<(), Error> {
        let resolved = tags.iter().map(|tag| self.cache.keys.resolve_tag(tag.as_ref()));
        let (tags, validation) = partition_results(resolved);
        self.cache.counters.invalidations.add(tags.len());
        let scopes = tags.iter().map(|tag| InvalidationScope::Tag(tag)).collect();
        self.invalidate_scopes(scopes).await.and(validation)
    }

    pub async fn clear(&self) -> Result<(), Error> {
        let filter = self.cache.filter.as_ref().inspect(|filter| filter.reset());
        let published = OptionFuture::from(filter.map(|filter| filter.publish_reset()));
        let (cleared, published) =
            tokio::join!(self.invalidate_scopes(vec![InvalidationScope::All]), published);
        published.transpose()?;
        cleared
    }

    /// Invalidates all `scopes` locally before it waits for Redis.
    fn invalidate_scopes<'a>(
        &'a self,
        scopes: Vec<InvalidationScope<'a, K>>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        let begin = |scope| InvalidationGuard::begin(self, scope);
        let guards: Vec<_> = scopes.into_iter().map(begin).collect();
        let sends = stream::iter(guards).map(InvalidationGuard::send);
        let results = sends.buffer_unordered(MAX_CONCURRENT_INVALIDATIONS);
        results.fold(Ok(()), |first_error, result| ready(first_error.and(result))).boxed()
    }

    fn invalidate_local(&self, scope: &InvalidationScope<K>) {
        let CacheInner { store, loads, .. } = &*self.cache;
        match scope {
            InvalidationScope::Key(key) => {
                store.record_invalidation(key.hash);
                loads.cancel_loads(Some(&key.key));
                store.invalidate_local(&key.key);
            }
            InvalidationScope::Tag(tag) => {
                store.record_invalidation(xxh3_64(tag.as_bytes()));
                store.tags().inspect(|tags| tags.revoke_tag(tag));
            }
            InvalidationScope::All => self.on_cleared(),
        }
    }
}

/// The successful items, and the first error.
fn partition_results<T>(
    results: impl Iterator<Item = Result<T, Error>>,
) -> (Vec<T>, Result<(), Error>) {
    let mut first_error = None;
    let items = results
        .filter_map(|result| result.map_err(|error| _ = first_error.get_or_insert(error)).ok());
    (items.collect(), first_error.map_or(Ok(()), Err))
}

impl<K: Key, V: Send + Sync + 'static> InvalidationListener for Invalidator<K, V> {
    fn on_key_changed(&self, key: &str) {
        let CacheInner { keys, store, loads, hot_keys, .. } = &*self.cache;
        let Some(key) = K::parse(key) else { return };
        if store.remote().is_some_and(|remote| remote.reads_replicas())
            && let Ok(key) = keys.resolve(key.clone())
        {
            store.record_invalidation(key.hash);
        }
        loads.mark_dirty(&key);
        store.invalidate_local(&key);
        hot_keys.notify_invalidated(&key);
    }

    fn on_filter_changed(&self) {
        self.cache.filter.iter().for_each(|filter| filter.notify_changed());
    }

    fn on_cleared(&self) {
        self.cache.filter.iter().for_each(|filter| filter.revalidate());
        self.cache.store.record_clear();
        self.cache.loads.cancel_loads(None);
        self.cache.store.clear_local();
    }

    fn has_pending_writes(&self) -> bool {
        self.cache.filter.as_ref().is_some_and(|filter| filter.has_pending(Timestamp::MAX))
    }
}

/// Invalidates locally again when dropped: after Redis has replied, or when the caller is cancelled.
struct InvalidationGuard<'a, K: Key, V: Send + Sync + 'static> {
    invalidator: &'a Invalidator<K, V>,
    scope: InvalidationScope<'a, K>,
    remote: Option<Invalidation<'a>>,
}

impl<'a, K: Key, V: Send + Sync + 'static> InvalidationGuard<'a, K, V> {
    fn begin(invalidator: &'a Invalidator<K, V>, scope: InvalidationScope<'a, K>) -> Self {
        let store = &invalidator.cache.store;
        let entries = store.remote().map(|tier| &**tier);
        let (tier, redis_key) = match scope {
            InvalidationScope::Key(key) => (entries, Some(&*key.redis_key)),
            InvalidationScope::Tag(tag) => (store.tags().and_then(TagTracker::tier), Some(tag)),
            InvalidationScope::All => (entries, None),
        };
        let remote = tier.map(|tier| {
            invalidator.invalidate_local(&scope);
            tier.begin_invalidation(redis_key)
        });
        Self { invalidator, scope, remote }
    }

    async fn send(mut self) -> Result<(), Error> {
        let Some(invalidation) = self.remote.take() else { return Ok(()) };
        Ok(invalidation.send().await?)
    }
}

impl<K: Key, V: Send + Sync + 'static> Drop for InvalidationGuard<'_, K, V> {
    fn drop(&mut self) {
        // An unsent invalidation becomes pending first, so that new reads bypass Redis.
        drop(self.remote.take());
        self.invalidator.invalidate_local(&self.scope);
        if let InvalidationScope::Key(key) = self.scope {
            self.invalidator.cache.hot_keys.notify_invalidated(&key.key);
        }
    }
}

/// A cache as its change feed uses it, whatever the cache's key and value types.
pub(crate) trait InvalidationTarget: Send + Sync {
    /// Skips any text that is not a key of this cache.
    fn invalidate_keys(&self, keys: Vec<String>) -> BoxFuture<'_, Result<(), Error>>;

    /// Clears a cache that has no tags.
    fn invalidate_tags(&self, tags: Vec<String>) -> BoxFuture<'_, Result<(), Error>>;

    fn clear(&self) -> BoxFuture<'_, Result<(), Error>>;

    /// Whether Redis has not acknowledged an invalidation, or a filter write that started by `failed_at`.
    fn has_pending(&self, failed_at: Timestamp) -> bool;
}

impl<K: Key, V: Send + Sync + 'static> InvalidationTarget for Invalidator<K, V> {
    fn invalidate_keys(&self, keys: Vec<String>) -> BoxFuture<'_, Result<(), Error>> {
        self.invalidate_keys(keys.iter().filter_map(|text| K::parse(text)).collect()).boxed()
    }

    fn invalidate_tags(&self, tags: Vec<String>) -> BoxFuture<'_, Result<(), Error>> {
        if self.cache.store.tags().is_none() {
            return self.clear().boxed();
        }
        async move { self.invalidate_tags(&tags).await }.boxed()
    }

    fn clear(&self) -> BoxFuture<'_, Result<(), Error>> {
        self.clear().boxed()
    }

    fn has_pending(&self, failed_at: Timestamp) -> bool {
        self.cache.store.count_pending_invalidations() > 0
            || self.cache.filter.as_ref().is_some_and(|filter| filter.has_pending(failed_at))
    }
}

/// While it lives, the cache is fresh for only `max_staleness` after this feed's watermark.
pub(crate) struct FeedSubscription {
    /// The cache's name, and a hash of all that decides how it is invalidated. It is stored in Redis.
    pub id: String,
    pub target: Arc<dyn InvalidationTarget>,
    pub watermark: WatermarkGuard,
}
