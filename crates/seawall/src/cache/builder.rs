//! Collects the settings of a cache, and connects its components.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::TryFutureExt;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::api::{Cache, CacheHandle};
use super::invalidator::Invalidator;
use super::metrics::CacheMetrics;
use super::read::{CacheInner, FallbackFn};
use super::tasks::BackgroundTasks;
use crate::codec::Codec;
use crate::config::{CacheConfig, WhenRedisIsDown};
use crate::context::Context;
use crate::error::{BoxError, Error, ensure};
use crate::filter::{Filter, KeyFilter};
use crate::hot::HotKeys;
use crate::key::{Key, KeyRule, Keys};
use crate::load::{LoadCoordinator, LoadExecutor, StoreIfFn};
use crate::local::Capacity;
use crate::origin::{Loader, Origin, Priority};
use crate::remote::{InvalidationRetrier, RemoteTier, TagStore};
use crate::stats::CacheCounters;
use crate::store::{KeyResolver, TagTracker, TagsFn, TieredStore};

/// The names of an instance's caches. Two caches of one name would share their entries in Redis,
/// but not their local invalidations.
#[derive(Default)]
pub(crate) struct CacheNames(Mutex<HashMap<String, Weak<()>>>);

impl CacheNames {
    /// Reserves `name` while the result lives.
    fn reserve_name(&self, name: &str) -> Result<Arc<()>, Error> {
        let mut names = self.0.lock();
        if names.len() == names.capacity() {
            names.retain(|_, reservation| reservation.strong_count() > 0);
        }
        let is_free = names.get(name).is_none_or(|reservation| reservation.strong_count() == 0);
        ensure(is_free, "name", "is used by another cache; build a cache once and clone it")?;
        let reservation = Arc::new(());
        names.insert(name.into(), Arc::downgrade(&reservation));
        Ok(reservation)
    }
}

/// Configures a [`Cache`]. Made by [`Seawall::cache`](crate::Seawall::cache).
#[must_use]
pub struct CacheBuilder<K, V> {
    context: Context,
    names: Arc<CacheNames>,
    retrier: Option<Arc<InvalidationRetrier>>,
    config: CacheConfig,
    codec: Box<dyn Codec<V>>,
    rule: KeyRule,
    origin: Option<Origin>,
    loader: Option<Loader<K, V>>,
    fallback: Option<FallbackFn<K, V>>,
    store_if: Option<StoreIfFn<V>>,
    tags: Option<TagsFn<K>>,
    filter: Option<Filter<K>>,
    warm: Option<Keys<K>>,
}

impl<K: Key, V: Send + Sync + 'static> CacheBuilder<K, V> {
    pub(crate) fn new(
        context: Context,
        names: Arc<CacheNames>,
        retrier: Option<Arc<InvalidationRetrier>>,
        name: String,
        codec: Box<dyn Codec<V>>,
    ) -> Self {
        Self {
            context,
            names,
            retrier,
            config: CacheConfig::new(name),
            codec,
            rule: KeyRule::text(),
            origin: None,
            loader: None,
            fallback: None,
            store_if: None,
            tags: None,
            filter: None,
            warm: None,
        }
    }

    /// Loads one key. `Ok(None)` means that the origin has no such key, and is cached too.
    pub fn loader<F, E>(self, loader: impl Fn(K) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self { loader: Some(Loader::single(loader)), ..self }
    }

    /// Loads up to 256 keys in one call, instead of [`loader`](Self::loader). It returns pairs of
    /// key and value, such as a `HashMap`. The origin does not have a key that it omits.
    pub fn batch_loader<F, Rows, E>(
        self,
        loader: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Rows, E>> + Send + 'static,
        Rows: IntoIterator<Item = (K, V)> + 'static,
        E: Into<BoxError>,
    {
        let to_results =
            |rows: Rows| rows.into_iter().map(|(key, value)| (key, Ok::<_, BoxError>(value)));
        self.try_batch_loader(move |keys| loader(keys).map_ok(to_results))
    }

    /// As [`batch_loader`](Self::batch_loader), but each key can fail separately. Such a failure
    /// does not count toward the circuit breaker.
    pub fn try_batch_loader<F, Rows, E, KeyError>(
        self,
        loader: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Rows, E>> + Send + 'static,
        Rows: IntoIterator<Item = (K, Result<V, KeyError>)> + 'static,
        E: Into<BoxError>,
        KeyError: Into<BoxError>,
    {
        Self { loader: Some(Loader::batch(loader)), ..self }
    }

    /// The limits that apply to loads. By default a cache has its own origin, with default settings.
    pub fn origin(self, origin: &Origin) -> Self {
        Self { origin: Some(origin.clone()), ..self }
    }

    /// The keys that are valid. By default, any key of up to 256 characters.
    pub fn key(self, rule: KeyRule) -> Self {
        Self { rule, ..self }
    }

    /// Raise it when the value's schema changes: entries of another version are misses. 1 by default.
    pub fn version(mut self, version: u64) -> Self {
        self.config.version = version;
        self
    }

    /// Text that decides the content of a value, such as its query. As with
    /// [`version`](Self::version), a change makes existing entries misses.
    pub fn fingerprint(mut self, text: impl Into<String>) -> Self {
        self.config.fingerprint = text.into();
        self
    }

    /// The longest that a value is fresh. 5 minutes by default; it may be [`FOREVER`](crate::FOREVER).
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.config.expiry.ttl = ttl;
        self
    }

    /// Shortens each entry's TTL by a random fraction up to `jitter`, so that entries that were
    /// loaded together do not expire together. 0.1 by default.
    pub fn jitter(mut self, jitter: f64) -> Self {
        self.config.expiry.jitter = jitter;
        self
    }

    /// How long a local entry is used before Redis is read again. By default, until the key changes.
    pub fn local_ttl(mut self, local_ttl: Duration) -> Self {
        self.config.expiry.local_ttl = local_ttl;
        self
    }

    /// The TTL of a negative entry, up to `ttl`. 30 s by default.
    pub fn absent_ttl(mut self, absent_ttl: Duration) -> Self {
        self.config.expiry.absent_ttl = absent_ttl;
        self
    }

    /// A read after this fraction of an entry's TTL starts a background refresh. 0.8 by default;
    /// 1 disables refresh-ahead.
    pub fn refresh_ahead(mut self, ratio: f64) -> Self {
        self.config.expiry.refresh_ahead = ratio;
        self
    }

    /// Stale-while-revalidate: for `window` after it expires, a value is served at once, marked stale,
    /// and refreshed in the background. Zero by default; it may be [`FOREVER`](crate::FOREVER).
    pub fn serve_stale(mut self, window: Duration) -> Self {
        self.config.expiry.serve_stale = window;
        self
    }

    /// For `window` after it expires, a value replaces a failed load, marked stale. 5 minutes by default.
    pub fn stale_if_error(mut self, window: Duration) -> Self {
        self.config.expiry.stale_if_error = window;
        self
    }

    /// Replaces a failed load when there is no stale value. Its result is never stored.
    pub fn fallback(self, fallback: impl Fn(&K) -> V + Send + Sync + 'static) -> Self {
        Self { fallback: Some(Box::new(fallback)), ..self }
    }

    /// A value for which `predicate` is false is not stored, and goes only to the caller that loaded it.
    pub fn store_if(self, predicate: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        Self { store_if: Some(Box::new(predicate)), ..self }
    }

    /// Gives each key up to 16 tags, for [`Cache::invalidate_tag`]. A key must always get the same
    /// tags, so raise the version when `tags` changes.
    pub fn tags<T: IntoIterator<Item = String>>(
        self,
        tags: impl Fn(&K) -> T + Send + Sync + 'static,
    ) -> Self {
        Self { tags: Some(Box::new(move |key| tags(key).into_iter().collect())), ..self }
    }

    /// Rejects floods of absent keys without a call to Redis or the origin.
    pub fn filter(self, filter: Filter<K>) -> Self {
        Self { filter: Some(filter), ..self }
    }

    /// Loads up to 10 million `keys` at start, as [`Cache::warm`] does.
    pub fn warm(self, keys: Keys<K>) -> Self {
        Self { warm: Some(keys), ..self }
    }

    /// Repeats the warm-up after `interval`, less up to a tenth. By default the warm-up runs once.
    pub fn warm_every(mut self, interval: Duration) -> Self {
        self.config.warm_every = (interval != Duration::MAX).then_some(interval);
        self
    }

    /// Compares this many recently read keys a second with the origin, at low priority, to find
    /// writes that were not invalidated. Disabled by default.
    pub fn audit_per_second(mut self, per_second: u32) -> Self {
        self.config.audit_per_second = per_second;
        self
    }

    /// The priority of this cache's loads among the caches of its origin.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.config.priority = priority;
        self
    }

    /// Whether a miss calls the origin while Redis is down. It does by default.
    pub fn when_redis_is_down(mut self, behavior: WhenRedisIsDown) -> Self {
        self.config.when_redis_is_down = behavior;
        self
    }

    /// Limits the local tier in bytes. 64 MiB by default. An entry counts as its encoded key and
    /// value plus about 200 bytes.
    pub fn max_memory(mut self, bytes: u64) -> Self {
        self.config.capacity = Capacity::Bytes(bytes);
        self
    }

    /// Limits the local tier in entries, instead of [`max_memory`](Self::max_memory).
    pub fn max_entries(mut self, count: u64) -> Self {
        self.config.capacity = Capacity::Entries(count);
        self
    }

    /// A value with a larger encoding is served but not stored. 1 MiB by default.
    pub fn max_value(mut self, bytes: u64) -> Self {
        self.config.max_value = bytes;
        self
    }

    /// Builds the cache.
    ///
    /// # Errors
    /// [`Error::Config`] if a setting is invalid, or if another cache of this instance has the name.
    pub fn build(self) -> Result<Cache<K, V>, Error> {
        self.validate(self.retrier.is_some())?;
        let Self { context, retrier, mut config, rule, .. } = self;
        if retrier.is_none() {
            // Without Redis a local entry cannot be revalidated, so it expires instead.
            let expiry = &mut config.expiry;
            expiry.ttl = expiry.ttl.min(std::mem::replace(&mut expiry.local_ttl, Duration::MAX));
        }
        let name = config.name.clone();
        let _reservation = self.names.reserve_name(&name)?;
        let origin = self.origin.map_or_else(|| Origin::build_unregistered(&context, &name), Ok)?;
        let (lag, spawner) = (origin.replica_lag(), context.spawner);
        let fingerprint = xxh3_64_with_seed(config.fingerprint.as_bytes(), config.version);

        let remote =
            retrier.as_ref().map(|retrier| RemoteTier::new(retrier, &name, fingerprint, lag));
        let build_tag_store = || retrier.as_ref().map(|retrier| TagStore::new(retrier, &name, lag));
        let tags = self.tags.is_some().then(|| TagTracker::new(build_tag_store()));
        let (filter_config, filter_keys) = self.filter.map(|f| (f.config, f.keys)).unzip();
        let build_filter =
            |config| KeyFilter::new(config, &rule, context.redis.as_ref(), &name, fingerprint);
        let filter = filter_config.map(build_filter).map(Arc::new);
        let prefix = remote.as_ref().map(|remote| remote.key_prefix()).unwrap_or_default();
        let tag_prefix = tags.as_ref().map(|tags| tags.key_prefix().into());
        let keys = KeyResolver::new(prefix, rule, self.tags.zip(tag_prefix));
        let store =
            Arc::new(TieredStore::new(config, self.codec, remote, tags, lag, spawner.clone()));
        let counters = Arc::<CacheCounters>::default();
        let executor = LoadExecutor::new(store.clone(), origin, self.store_if, counters.clone());
        let loads = LoadCoordinator::new(executor, self.loader, store.clone(), counters.clone());
        let (fallback, hot_keys) = (self.fallback, HotKeys::new());
        let inner =
            Arc::new(CacheInner { keys, filter, store, loads, fallback, counters, hot_keys });

        let invalidator = Invalidator::new(inner.clone());
        let _metrics = Arc::new(CacheMetrics(inner.clone()));
        context.metrics.register("cache", &name, &_metrics);
        let tasks = BackgroundTasks::start(&spawner, invalidator.clone(), filter_keys, self.warm);
        let handle = CacheHandle { inner, invalidator, tasks, spawner, _metrics, _reservation };
        Ok(Cache::new(handle))
    }

    /// Validates the settings, for an instance with or without Redis, and builds nothing.
    #[doc(hidden)]
    pub fn validate(&self, has_redis: bool) -> Result<(), Error> {
        let Self { config, filter, loader, warm, .. } = self;
        config.validate(has_redis)?;
        self.rule.validate()?;
        filter.iter().try_for_each(|filter| filter.config.validate())?;
        let message =
            "cannot be combined with `filter`, since a tag invalidation adds no key to the filter";
        ensure(filter.is_none() || self.tags.is_none(), "tags", message)?;
        ensure(loader.is_some() || warm.is_none(), "warm", "needs a loader")?;
        let has_audit = config.audit_per_second > 0;
        ensure(loader.is_some() || !has_audit, "audit_per_second", "needs a loader")?;
        ensure(warm.is_some() || config.warm_every.is_none(), "warm.every", "needs keys to warm")
    }
}
