//! The public handle of a cache.

use std::borrow::Borrow;
use std::hash::Hash;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, try_join_all};
use tokio::sync::Semaphore;

use super::invalidator::{FeedSubscription, Invalidator};
use super::metrics::{CacheMetrics, collect_stats};
use super::read::{CacheInner, ReadResult};
use super::result::{Answer, Found};
use super::tasks::BackgroundTasks;
use super::tasks::warmer::warm_keys;
use crate::error::{BoxError, Error};
use crate::hot::HotKey;
use crate::key::Key;
use crate::load::LoadOptions;
use crate::origin::{LoadFn, MAX_BATCH_SIZE};
use crate::spawner::Spawner;
use crate::stats::Stats;
use crate::store::TieredStore;

/// A read-through cache from `K` to `V`. Made by [`Seawall::cache`](crate::Seawall::cache).
///
/// Clones are cheap and share all state. Every method is cancellation-safe: a load continues for
/// its other callers, and an invalidation that has started completes in the background.
pub struct Cache<K: Key, V: Send + Sync> {
    /// Also in `handle`. A hit reads it from here, with one pointer fewer to follow.
    store: Arc<TieredStore<K, V>>,
    handle: Arc<CacheHandle<K, V>>,
}

/// What lives as long as any clone of a [`Cache`].
pub(super) struct CacheHandle<K: Key, V: Send + Sync> {
    pub inner: Arc<CacheInner<K, V>>,
    pub invalidator: Arc<Invalidator<K, V>>,
    pub tasks: BackgroundTasks,
    pub spawner: Arc<Spawner>,
    pub _metrics: Arc<CacheMetrics<K, V>>,
    /// Of the cache's name.
    pub _reservation: Arc<()>,
}

impl<K: Key, V: Send + Sync + 'static> Cache<K, V> {
    pub(super) fn new(handle: CacheHandle<K, V>) -> Self {
        Self { store: handle.inner.store.clone(), handle: Arc::new(handle) }
    }

    /// Returns the value of `key`, or `None` if the origin has no such key. The value comes from
    /// the local tier, from Redis, or from the one load that the whole fleet runs.
    ///
    /// # Errors
    /// If `key` is invalid, or if the load fails and there is neither a stale value nor a fallback.
    #[inline]
    pub fn get<Q>(&self, key: &Q) -> impl Future<Output = Result<Option<Found<V>>, Error>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.get_local_or_read(key, Answer::found)
    }

    /// As [`Cache::get`], but "not found" has a source too.
    #[inline]
    pub fn lookup<Q>(&self, key: &Q) -> impl Future<Output = Result<Answer<V>, Error>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.get_local_or_read(key, |result| result)
    }

    /// As [`Cache::get`], with a loader for this call. `loader` runs only if this call starts the
    /// load or the refresh, and every caller that joins gets its result.
    pub async fn get_with<Q, F, E>(
        &self,
        key: &Q,
        loader: impl FnOnce(K) -> F + Send + 'static,
    ) -> Result<Option<Found<V>>, Error>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        if let Some(hit) = self.store.get_fresh_local(key) {
            return Ok(Answer::new(hit).found());
        }
        let options = LoadOptions { loader: Some(LoadFn::single(loader)), ..Default::default() };
        Ok(self.read(key.to_owned(), options).await?.found())
    }

    /// As [`Cache::get`], with one result for each key, in order. A batch loader gets up to 256
    /// misses in a call. Each key has its own deadline, and the first error ends the call.
    pub fn get_many<'k, Q>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> impl Future<Output = Result<Vec<Option<Found<V>>>, Error>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized + 'k,
    {
        let keys: Vec<&Q> = keys.into_iter().collect();
        async move {
            let mut results = Vec::with_capacity(keys.len());
            let mut misses = Vec::new();
            for key in keys {
                let hit = self.store.get_fresh_local(key);
                if hit.is_none() {
                    misses.push((results.len(), key.to_owned()));
                }
                results.push(hit.and_then(|hit| Answer::new(hit).found()));
            }
            let loads = &self.handle.inner.loads;
            for batch in misses.chunks(MAX_BATCH_SIZE) {
                let limit = Semaphore::new(loads.origin().max_concurrency());
                let group = loads.build_group_options(batch.len(), &limit);
                let mut reads = Vec::with_capacity(batch.len());
                for ((_, key), options) in batch.iter().zip(group) {
                    reads.push(self.read(key.clone(), options));
                }
                for ((index, _), result) in batch.iter().zip(try_join_all(reads).await?) {
                    results[*index] = result.found();
                }
            }
            Ok(results)
        }
    }

    /// Call this after a write to `key` has committed. When it returns, no read on this instance
    /// gets an older value. Other instances follow within milliseconds.
    ///
    /// # Errors
    /// [`Error::InvalidKey`], or [`Error::Redis`] if other instances may not have received the
    /// invalidation. This instance then retries for as long as it runs.
    pub async fn invalidate<Q: ToOwned<Owned = K> + ?Sized>(&self, key: &Q) -> Result<(), Error> {
        self.handle.invalidator.invalidate_keys(vec![key.to_owned()]).await
    }

    /// As [`Cache::invalidate`], for many keys. A key that fails does not stop the others.
    pub fn invalidate_many<'k, Q: ToOwned<Owned = K> + ?Sized + 'k>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> impl Future<Output = Result<(), Error>> {
        self.handle.invalidator.invalidate_keys(keys.into_iter().map(Q::to_owned).collect())
    }

    /// As [`Cache::invalidate`], in constant time, for every key that has this [tag](crate::CacheBuilder::tags).
    pub async fn invalidate_tag(&self, tag: &str) -> Result<(), Error> {
        self.handle.invalidator.invalidate_tags(&[tag]).await
    }

    /// Invalidates `key`, then reads it, unless the invalidation fails. There is no `set`, because
    /// the values of two writers could arrive in the wrong order.
    pub async fn refresh<Q: ToOwned<Owned = K> + ?Sized>(
        &self,
        key: &Q,
    ) -> Result<Option<Found<V>>, Error> {
        self.invalidate(key).await?;
        Ok(self.read(key.to_owned(), LoadOptions::default()).await?.found())
    }

    /// As [`Cache::invalidate`], for every key. The cost in Redis does not depend on the number of keys.
    pub async fn clear(&self) -> Result<(), Error> {
        self.handle.invalidator.clear().await
    }

    /// Loads the `keys` that are not fresh, in batches and at low priority.
    ///
    /// # Errors
    /// The first error of any key. A key that fails does not stop the others.
    pub fn warm(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> impl Future<Output = Result<(), Error>> {
        warm_keys(&self.handle.inner, keys.into_iter().collect())
    }

    /// Up to 100 keys that the fleet reads at least 100 times a second, by rate, as of about a second ago.
    pub fn hot(&self) -> Vec<HotKey<K>> {
        self.handle.inner.hot_keys.list()
    }

    /// Waits for the first attempt, successful or not, to load the filter, the fleet's hot keys
    /// and the warm-up keys. Reads need not wait for this.
    pub async fn ready(&self) {
        self.handle.spawner.resume_during(self.handle.tasks.wait_until_ready()).await;
    }

    /// Validates `key` against the cache's [`KeyRule`](crate::KeyRule).
    ///
    /// # Errors
    /// [`Error::InvalidKey`], with the reason.
    pub fn check_key<Q: ToOwned<Owned = K> + ?Sized>(&self, key: &Q) -> Result<(), Error> {
        self.handle.inner.keys.resolve(key.to_owned()).map(drop)
    }

    /// The statistics of this instance.
    pub fn stats(&self) -> Stats {
        collect_stats(&self.handle.inner)
    }

    /// The name of the cache.
    pub fn name(&self) -> &str {
        self.handle.inner.name()
    }

    pub(crate) fn subscribe_to_feed(&self, rules: &str) -> FeedSubscription {
        self.handle.invalidator.subscribe_to_feed(rules)
    }

    /// Not an `async fn`, whose body cannot be marked for inlining, and so returns through memory.
    #[inline]
    fn get_local_or_read<Q, T>(
        &self,
        key: &Q,
        convert: impl Fn(Answer<V>) -> T + Unpin,
    ) -> impl Future<Output = Result<T, Error>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let mut read = None;
        InlinePollFn(
            #[inline(always)]
            move |context: &mut Context| {
                if read.is_none()
                    && let Some(hit) = self.store.get_fresh_local(key)
                {
                    return Poll::Ready(Ok(convert(Answer::new(hit))));
                }
                let read =
                    read.get_or_insert_with(|| self.read(key.to_owned(), Default::default()));
                read.as_mut().poll(context).map_ok(&convert)
            },
        )
    }

    /// Boxed, so that the future of a local hit stays small.
    #[inline(never)]
    fn read<'a>(&'a self, key: K, options: LoadOptions<'a, K, V>) -> BoxFuture<'a, ReadResult<V>> {
        self.handle.spawner.resume();
        Box::pin(self.handle.inner.read(key, options))
    }
}

impl<K: Key, V: Send + Sync> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), handle: self.handle.clone() }
    }
}

impl<K: Key, V: Send + Sync> std::fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Cache").field(&self.store.config().name).finish()
    }
}

/// As `poll_fn`, whose `poll` is not inlined, which costs a local hit a sixth of its speed.
struct InlinePollFn<F>(F);

impl<T, F: FnMut(&mut Context) -> Poll<T> + Unpin> Future for InlinePollFn<F> {
    type Output = T;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<T> {
        self.0(context)
    }
}
