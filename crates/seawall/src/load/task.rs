//! One load: acquire the lease or wait, capture the tag generations, call the origin, fill, and
//! store locally. The rare steps are boxed, since the future's size is much of the cost of a miss.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::SetOnce;

use super::lease_wait::{LeaseResult, LeaseStep, LeaseWaiter};
use super::outcome::{LoadOutcome, LoadRequest};
use crate::config::WhenRedisIsDown;
use crate::entry::{Entry, Expiry, Source, ValidityToken};
use crate::error::Error;
use crate::key::Key;
use crate::metrics::new_duration_histogram;
use crate::origin::{
    CallOptions, LoadFn, LoadPriority, Loaded, LoaderContext, Origin, QUEUE_TIMEOUT,
};
use crate::redis::{LEASE_DURATION, RedisError, RedisResult};
use crate::remote::{HEADER_BYTES, Lease, LeaseOutcome, RemoteEntry, RemoteTier};
use crate::resilience::KeyRateLimiter;
use crate::stats::CacheCounters;
use crate::store::{CacheKey, DecodedValue, GenerationSnapshot, TieredStore, ValidityWindow};
use crate::time::Timestamp;

/// The negative entries, about 1 MB, that an instance may store in Redis in each `absent_ttl` or in one burst.
const MAX_NEGATIVE_ENTRIES: u32 = 4000;

pub(crate) type StoreIfFn<V> = Box<dyn Fn(&V) -> bool + Send + Sync>;

/// A fill that Redis has accepted.
struct AcceptedFill {
    lease_token: u64,
    sent_at: Timestamp,
    encoded_size: usize,
    read_back: Option<Arc<RemoteEntry>>,
}

impl AcceptedFill {
    /// A local entry needs a tracked read, of at least the header, that no invalidation message
    /// has followed. `None` if the read fails, or if the header is no longer that of this fill.
    async fn read_own_header<K: Key, V>(
        &mut self,
        remote: &RemoteTier,
        request: &LoadRequest<K, V>,
    ) -> Option<Arc<RemoteEntry>> {
        // If a caller read the key during the load, the fill itself caused a message.
        if self.read_back.is_none() || request.leader.run_if_clean(|| ()).is_none() {
            request.leader.clear_dirty();
            self.read_back = Box::pin(remote.get_header(&request.key.redis_key)).await.ok();
        }
        let entry = self.read_back.take()?;
        let is_own = entry.lease_outcome(self.lease_token) == Some(LeaseOutcome::Filled);
        (is_own && entry.stored_value().is_some()).then_some(entry)
    }
}

/// Runs the loads of one cache. Every fill is fenced by a lease.
pub(crate) struct LoadExecutor<K: Key, V: Send + Sync> {
    store: Arc<TieredStore<K, V>>,
    origin: Origin,
    store_if: Option<StoreIfFn<V>>,
    counters: Arc<CacheCounters>,
    negative_limiter: KeyRateLimiter,
    lease_waits: Histogram,
    /// Distinguishes this cache's keys from those of other caches that a loader reads.
    load_id_seed: u64,
    /// The token of local entries without Redis, which nothing outside this instance can change.
    permanent_token: ValidityToken,
}

impl<K: Key, V: Send + Sync + 'static> LoadExecutor<K, V> {
    pub fn new(
        store: Arc<TieredStore<K, V>>,
        origin: Origin,
        store_if: Option<StoreIfFn<V>>,
        counters: Arc<CacheCounters>,
    ) -> Self {
        let absent_ttl = store.config().expiry.get_ttl(true).min(Duration::from_hours(24));
        let interval = absent_ttl / MAX_NEGATIVE_ENTRIES;
        Self {
            store,
            origin,
            store_if,
            counters,
            negative_limiter: KeyRateLimiter::new(interval, MAX_NEGATIVE_ENTRIES),
            lease_waits: new_duration_histogram(),
            load_id_seed: fastrand::u64(..),
            permanent_token: ValidityToken::new(Timestamp::MAX),
        }
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn lease_waits(&self) -> &Histogram {
        &self.lease_waits
    }

    /// Long enough for a dead instance's lease to expire, and then for a load.
    pub(super) fn max_wait(&self) -> Duration {
        LEASE_DURATION + QUEUE_TIMEOUT + self.origin.timeout() + Duration::from_secs(1)
    }

    pub(super) fn get_load_id(&self, key: &CacheKey<K>) -> u64 {
        key.hash ^ self.load_id_seed
    }

    pub(super) async fn run_load(
        &self,
        request: &LoadRequest<K, V>,
        step: LeaseStep,
        mut load: LoadFn<K, V>,
    ) -> LoadOutcome<V> {
        let Self { store, origin, lease_waits: histogram, .. } = self;
        let Some(remote) = store.remote() else {
            return Box::pin(self.load_without_lease(request, load)).await;
        };
        let deadline = request.started_at + self.max_wait();
        let waiter = LeaseWaiter { store, remote, origin, request, histogram, deadline };
        let error = match waiter.acquire_lease_or_wait(step, &mut load).await {
            Ok(LeaseResult::Acquired(lease)) => {
                match self.capture_generations(&request.key).await {
                    Ok(tags) => {
                        return self.load_with_lease(request, remote, lease, tags, load).await;
                    }
                    Err(error) => {
                        lease.release(LeaseOutcome::Unstorable).await;
                        Some(error)
                    }
                }
            }
            Ok(LeaseResult::Completed(outcome)) => return outcome,
            Ok(LeaseResult::Bypass) => None,
            Err(error) => Some(error),
        };
        if let Some(error) = error.filter(|error| !matches!(error, RedisError::ForeignData))
            && store.config().when_redis_is_down == WhenRedisIsDown::Refuse
        {
            return LoadOutcome::Failed(error.into());
        }
        self.counters.bypasses.add(1);
        Box::pin(self.load_without_lease(request, load)).await
    }

    async fn load_with_lease(
        &self,
        request: &LoadRequest<K, V>,
        remote: &RemoteTier,
        mut lease: Box<Lease>,
        generations: GenerationSnapshot,
        load: LoadFn<K, V>,
    ) -> LoadOutcome<V> {
        let LoadRequest { key, leader, .. } = request;
        let lag_until = lease.extend_lag(generations.lag_until());
        let renew_lease = async {
            lease.renew_until_lost().await;
            leader.forget();
            pending().await
        };
        let loaded = tokio::select! {
            biased;
            loaded = self.load_key(request, load) => loaded,
            never = renew_lease => never,
        };
        let Loaded { value, started_at } = match loaded {
            Ok(loaded) => loaded,
            Err(error) => {
                lease.release(to_lease_outcome(&error)).await;
                return LoadOutcome::Failed(error);
            }
        };
        let expiry = self.compute_expiry(value.is_none(), started_at, lag_until);
        let to_uncached = |value, valid_until| {
            let window = ValidityWindow { started_at, valid_until };
            self.build_uncached_outcome(key, value, expiry, window)
        };
        let fill = self.fill_lease(request, lease, &generations, &value, &expiry).await;
        let Some(mut fill) = fill else { return to_uncached(value, started_at) };
        let Some(entry) = fill.read_own_header(remote, request).await else {
            return to_uncached(value, fill.sent_at);
        };
        let mut dependencies = None;
        if let Some(tags) = self.store.get_tag_tracker(key) {
            let verified = Box::pin(tags.verify_tags(&key.tags, generations.tags_hash())).await;
            let Ok(Some(verified)) = verified else { return to_uncached(value, started_at) };
            dependencies = Some(verified);
        }
        let decoded = DecodedValue { value, encoded_size: fill.encoded_size, dependencies };
        let read = self.store.insert_if_current(key, leader, Ok((entry, Some(decoded))));
        let entry = read.entry.expect("the header has a stored value");
        build_shared_outcome(entry, ValidityWindow { started_at, ..read.window })
    }

    /// Stores `value` in Redis, which ends the lease. `None` if `value` is not stored.
    async fn fill_lease(
        &self,
        request: &LoadRequest<K, V>,
        mut lease: Box<Lease>,
        generations: &GenerationSnapshot,
        value: &Option<V>,
        expiry: &Expiry,
    ) -> Option<AcceptedFill> {
        let key = &request.key;
        if value.is_none() && !self.negative_limiter.try_acquire(key.hash, expiry.loaded_at) {
            lease.discard().await;
            if let Some(tags) = self.store.get_tag_tracker(key) {
                Box::pin(tags.delete_created_generations(&key.tags, generations)).await;
            }
            return None;
        }
        let Some(bytes) = self.encode_value(key, value) else {
            lease.release(LeaseOutcome::Unstorable).await;
            return None;
        };
        let (encoded_size, sent_at) = (bytes.len() - HEADER_BYTES, Timestamp::now());
        let policy = &self.store.config().expiry;
        let expires_at = policy.usable_until(expiry.fresh_until, expiry.allows_stale);
        if let Some(tags) = self.store.get_tag_tracker(key) {
            Box::pin(tags.extend_generations(&key.tags, generations, expires_at)).await;
        }
        request.leader.clear_dirty();
        let tags_hash = generations.tags_hash();
        let reply = lease.fill(bytes, value.is_none(), tags_hash, *expiry, expires_at).await;
        if let Err(error @ RedisError::Server { .. }) = &reply {
            self.store.log_warning(key, format_args!("a value cannot be stored: {error}"));
        }
        let read_back = reply.ok().filter(|reply| reply.is_written)?.read_back;
        Some(AcceptedFill { lease_token: lease.token(), sent_at, encoded_size, read_back })
    }

    async fn load_without_lease(
        &self,
        request: &LoadRequest<K, V>,
        load: LoadFn<K, V>,
    ) -> LoadOutcome<V> {
        let LoadRequest { key, leader, .. } = request;
        leader.clear_dirty();
        let (token, lifetime) = match self.store.remote() {
            Some(remote) => (remote.client().bypass_token(), self.store.max_staleness()),
            None => (self.permanent_token.clone(), Duration::MAX),
        };
        let tags = self.store.get_tag_tracker(key);
        let token = token.with_dependencies(tags.map(|tags| tags.track_locally(&key.tags)));
        let Loaded { value, started_at } = match self.load_key(request, load).await {
            Ok(loaded) => loaded,
            Err(error) => return LoadOutcome::Failed(error),
        };
        let lag = self.origin.replica_lag();
        let lag_until =
            if lag.is_zero() { started_at } else { self.store.last_invalidated_at(key) + lag };
        let mut expiry = self.compute_expiry(value.is_none(), started_at, lag_until);
        expiry.revalidate_at = started_at + lifetime;
        let store_entry = |entry, valid_until| {
            let is_current = self.store.replace_if_current(key, leader, entry);
            let valid_until = if is_current { valid_until } else { started_at };
            ValidityWindow { started_at, valid_until }
        };
        let Some(bytes) = self.encode_value(key, &value) else {
            let window = store_entry(None, expiry.revalidate_at);
            return self.build_uncached_outcome(key, value, expiry, window);
        };
        let policy = &self.store.config().expiry;
        let expiry = policy.bound_local_expiry(expiry, value.is_none(), expiry.loaded_at);
        let size = key.estimate_size() + bytes.len() - HEADER_BYTES;
        let entry = Entry::new(value, size, expiry, token);
        let window = store_entry(Some(&entry), entry.valid_until());
        build_shared_outcome(entry, window)
    }

    async fn capture_generations(&self, key: &CacheKey<K>) -> RedisResult<GenerationSnapshot> {
        let Some(tags) = self.store.get_tag_tracker(key) else {
            return Ok(GenerationSnapshot::default());
        };
        Box::pin(tags.capture_generations(&key.tags, Timestamp::now() + self.max_wait())).await
    }

    async fn load_key(
        &self,
        request: &LoadRequest<K, V>,
        load: LoadFn<K, V>,
    ) -> Result<Loaded<Option<V>>, Error> {
        let parent = request.leader.call().state().parent();
        let loaded = self.call_origin(&request.key, load, request.priority, parent).await?;
        if loaded.value.is_none() {
            self.counters.absences.add(1);
        }
        Ok(loaded)
    }

    pub(super) fn call_origin<'a>(
        &'a self,
        key: &CacheKey<K>,
        load: LoadFn<K, V>,
        priority: LoadPriority,
        parent: &'a SetOnce<Arc<LoaderContext>>,
    ) -> impl Future<Output = Result<Loaded<Option<V>>, Error>> {
        let CacheCounters { origin_calls: call_counter, loads: key_counter, .. } = &*self.counters;
        let options = CallOptions { priority, parent, call_counter, key_counter };
        load.load(&self.origin, key.key.clone(), self.get_load_id(key), options)
    }

    fn compute_expiry(
        &self,
        is_negative: bool,
        started_at: Timestamp,
        lag_until: Timestamp,
    ) -> Expiry {
        let lag_until = (started_at < lag_until).then_some(lag_until);
        let policy = &self.store.config().expiry;
        let random = fastrand::f64();
        let expiry = policy.compute_load_expiry(is_negative, lag_until, random, Timestamp::now());
        // A feed's watermark is compared with the load's start, when the row may have been read.
        let has_feed = self.store.watermarks().stalls_at().get() != Timestamp::MAX;
        if has_feed { Expiry { loaded_at: started_at, ..expiry } } else { expiry }
    }

    fn is_private(&self, value: &Option<V>) -> bool {
        value.as_ref().zip(self.store_if.as_ref()).is_some_and(|(value, store_if)| !store_if(value))
    }

    /// Space for the header, then the encoded value. `None` if the value cannot be stored.
    fn encode_value(&self, key: &CacheKey<K>, value: &Option<V>) -> Option<Vec<u8>> {
        if self.is_private(value) {
            return None;
        }
        let mut bytes = Vec::with_capacity(1024);
        bytes.resize(HEADER_BYTES, 0);
        let encoded =
            value.as_ref().map_or(Ok(()), |value| self.store.codec().encode(value, &mut bytes));
        let size = (bytes.len() - HEADER_BYTES) as u64;
        let reason = match encoded {
            Ok(()) if size <= self.store.config().max_value => return Some(bytes),
            Ok(()) => format!("its {size} bytes exceed `max_value`"),
            Err(error) => format!("it cannot be encoded: {:?}", error.to_string()),
        };
        self.store.log_warning(key, format_args!("a value is not stored, because {reason}"));
        None
    }

    /// Gives the value only to the callers of this load.
    fn build_uncached_outcome(
        &self,
        key: &CacheKey<K>,
        value: Option<V>,
        expiry: Expiry,
        window: ValidityWindow,
    ) -> LoadOutcome<V> {
        let is_private = self.is_private(&value);
        let entry = Entry::new(value, 0, expiry, ValidityToken::expired());
        // The entry has no tag tokens, so a late follower could not detect an invalidated tag.
        let window =
            if key.tags.is_empty() { window } else { ValidityWindow::ending_at(window.started_at) };
        if is_private { LoadOutcome::Private(entry) } else { build_shared_outcome(entry, window) }
    }
}

fn build_shared_outcome<V>(entry: Entry<V>, mut window: ValidityWindow) -> LoadOutcome<V> {
    window.valid_until = window.valid_until.min(entry.fresh_until());
    LoadOutcome::Shared { entry, source: Source::Origin, window }
}

/// What the instances that wait for the lease learn about a failed load.
fn to_lease_outcome(error: &Error) -> LeaseOutcome {
    match error {
        Error::Loader(_) => LeaseOutcome::Failed,
        Error::Timeout { .. } => LeaseOutcome::TimedOut,
        _ => LeaseOutcome::Released,
    }
}
