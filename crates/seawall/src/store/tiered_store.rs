//! Reads both tiers without loading. It alone writes the local tier, and it inserts an entry only
//! if no invalidation arrived since the entry was read.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::timeout;
use xxhash_rust::xxh3::xxh3_64;

use super::invalidation_times::InvalidationTimes;
use super::key_resolver::CacheKey;
use super::tag_tracker::TagTracker;
use super::tier_read::{TierRead, ValidityWindow};
use super::watermarks::FeedWatermarks;
use crate::codec::Codec;
use crate::config::CacheConfig;
use crate::entry::{Entry, EntryRef, Source, TagDependencies};
use crate::key::{FrequencySummary, Key};
use crate::local::LocalTier;
use crate::redis::{DEFAULT_MAX_STALENESS, RedisError, RedisResult};
use crate::remote::{ReadMode, RemoteEntry, RemoteTier};
use crate::resilience::{Leader, LogThrottle, Role, SingleFlight};
use crate::spawner::Spawner;
use crate::time::Timestamp;

/// Dropping more cleared entries than this would block the connection that reported the `clear`.
const MAX_INLINE_DROPS: usize = 1000;

/// The shortcuts that a read may take. The default allows none.
#[derive(Clone, Copy, Default)]
pub(crate) struct ReadHints {
    /// The admission filter may keep a Redis hit out of the local tier.
    pub uses_admission: bool,
    /// The result may be an assumed miss.
    pub may_speculate: bool,
}

pub(crate) struct DecodedValue<V> {
    pub value: Option<V>,
    pub encoded_size: usize,
    pub dependencies: Option<TagDependencies>,
}

type Fetched<V> = (Arc<RemoteEntry>, Option<DecodedValue<V>>);

/// The alignment keeps the reference count off the cache lines that a hit reads.
#[repr(align(128))]
pub(crate) struct TieredStore<K: Key, V: Send + Sync> {
    local: LocalTier<K, V>,
    watermarks: FeedWatermarks,
    remote: Option<Arc<RemoteTier>>,
    remote_reads: SingleFlight<K, TierRead<V>>,
    config: CacheConfig,
    codec: Box<dyn Codec<V>>,
    tags: Option<Arc<TagTracker>>,
    /// `None` without Redis and without a replica lag, since nothing then reads the times.
    invalidation_times: Option<InvalidationTimes>,
    log_throttle: LogThrottle,
}

impl<K: Key, V: Send + Sync> TieredStore<K, V> {
    pub fn config(&self) -> &CacheConfig {
        &self.config
    }
}

impl<K: Key, V: Send + Sync + 'static> TieredStore<K, V> {
    pub fn new(
        config: CacheConfig,
        codec: Box<dyn Codec<V>>,
        remote: Option<Arc<RemoteTier>>,
        tags: Option<Arc<TagTracker>>,
        replica_lag: Duration,
        spawner: Arc<Spawner>,
    ) -> Self {
        Self {
            local: LocalTier::new(config.capacity, config.max_value, spawner),
            watermarks: FeedWatermarks::new(get_max_staleness(remote.as_deref())),
            remote_reads: SingleFlight::new(),
            invalidation_times: (remote.is_some() || !replica_lag.is_zero()).then(Default::default),
            log_throttle: LogThrottle::default(),
            remote,
            config,
            codec,
            tags,
        }
    }

    pub fn codec(&self) -> &dyn Codec<V> {
        &*self.codec
    }

    pub fn remote(&self) -> Option<&Arc<RemoteTier>> {
        self.remote.as_ref()
    }

    pub fn tags(&self) -> Option<&TagTracker> {
        self.tags.as_deref()
    }

    /// `None` if `key` has no tags.
    pub fn get_tag_tracker(&self, key: &CacheKey<K>) -> Option<&TagTracker> {
        self.tags().filter(|_| !key.tags.is_empty())
    }

    pub fn watermarks(&self) -> &FeedWatermarks {
        &self.watermarks
    }

    pub fn samples(&self) -> &FrequencySummary<K> {
        self.local.samples()
    }

    pub fn max_staleness(&self) -> Duration {
        get_max_staleness(self.remote.as_deref())
    }

    /// The local tier's hits, entries and bytes.
    pub fn local_usage(&self) -> (u64, (u64, u64)) {
        (self.local.hit_count(), self.local.usage())
    }

    pub fn count_local_hit(&self) {
        self.local.count_hit();
    }

    pub fn count_pending_invalidations(&self) -> usize {
        let tiers = [self.remote.as_deref(), self.tags().and_then(TagTracker::tier)];
        tiers.into_iter().flatten().map(RemoteTier::count_pending_invalidations).sum()
    }

    /// Logs a problem that every read of `key` may repeat. The logger escapes the key.
    pub fn log_warning(&self, key: &CacheKey<K>, message: std::fmt::Arguments) {
        if self.log_throttle.try_acquire() {
            tracing::warn!(target: "seawall::cache", cache = self.config.name, key = key.redis_key, "{message}");
        }
    }

    #[inline(always)]
    pub fn get_fresh_local<Q>(&self, key: &Q) -> Option<Arc<EntryRef<V>>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.local.get_fresh(key, self.watermarks.stalls_at())
    }

    /// Reads the local tier, then Redis. Concurrent reads of an admitted key share one GET.
    pub async fn read(&self, key: &CacheKey<K>, hints: ReadHints) -> TierRead<V> {
        let Some(remote) = &self.remote else { return self.read_local(key, Timestamp::now()) };
        if hints.may_speculate
            && let Some(entry) = remote.assume_missing(&key.redis_key)
            && let local @ TierRead { entry: None, .. } = self.read_local(key, Timestamp::now())
        {
            return TierRead { remote: Some(Ok(entry)), ..local };
        }
        let may_reject = hints.uses_admission && !remote.reads_replicas();
        let read = if may_reject && !self.local.should_admit(&key.key) {
            // Nothing is stored, so the read needs neither tracking nor invalidation messages.
            let fetched = self.fetch(remote, key, ReadMode::Untracked).await;
            self.to_tier_read(key, fetched, Timestamp::now())
        } else {
            self.read_coalesced(remote, key).await
        };
        if read.has_remote_error() {
            return TierRead { remote: read.remote, ..self.read_local(key, Timestamp::now()) };
        }
        read
    }

    pub fn read_local(&self, key: &CacheKey<K>, requested_at: Timestamp) -> TierRead<V> {
        let entry = self.local.peek(&key.key).filter(|entry| !entry.token().has_revoked_tag());
        TierRead {
            source: Source::Local,
            fresh_until: self.get_fresh_until(entry.as_ref()),
            is_verified: entry.as_ref().is_some_and(|entry| requested_at < entry.valid_until()),
            window: ValidityWindow::ending_at(requested_at),
            remote: None,
            entry,
        }
    }

    async fn read_coalesced(&self, remote: &RemoteTier, key: &CacheKey<K>) -> TierRead<V> {
        let requested_at = Timestamp::now();
        loop {
            let local = self.read_local(key, requested_at);
            if local.is_verified {
                return local;
            }
            let call = match self.remote_reads.join_or_start(&key.key, |()| false) {
                Role::Follower(call) => call,
                Role::Leader(leader) => {
                    let read = if remote.reads_replicas()
                        && let Some(fetched) = Box::pin(self.fetch_from_replica(remote, key)).await
                    {
                        self.insert_if_current(key, &leader, Ok(fetched))
                    } else {
                        self.read_primary(remote, key, &leader, ReadMode::Tracked).await
                    };
                    leader.complete(|| read.clone());
                    return read;
                }
            };
            let max_wait = remote.client().config().timeout * 3;
            match Box::pin(timeout(max_wait, call.wait_for_result())).await {
                Ok(Some(read)) if read.window.contains(requested_at, read.entry.as_ref()) => {
                    return read.clone();
                }
                Ok(_) => {}
                // The GET runs in the leader's future, which may no longer be polled.
                Err(_) => self.remote_reads.forget(&key.key),
            }
        }
    }

    pub async fn read_primary<T, S>(
        &self,
        remote: &RemoteTier,
        key: &CacheKey<K>,
        leader: &Leader<K, T, S>,
        mode: ReadMode,
    ) -> TierRead<V> {
        leader.clear_dirty();
        self.insert_if_current(key, leader, self.fetch(remote, key, mode).await)
    }

    /// Only a fresh value, and only if the replica must have received this instance's invalidations.
    async fn fetch_from_replica(
        &self,
        remote: &RemoteTier,
        key: &CacheKey<K>,
    ) -> Option<Fetched<V>> {
        let invalidated_at = self.invalidation_times.as_ref()?.last_invalidated_at(key.hash);
        if Timestamp::now() <= invalidated_at + self.max_staleness() {
            return None;
        }
        let (entry, bytes) = remote.get_from_replica(&key.redis_key).await?;
        entry
            .stored_value()
            .filter(|value| value.is_verified && Timestamp::now() < value.expiry.fresh_until)?;
        let decoded = self.decode_entry(key, &entry, &bytes).await.ok()??;
        Some((entry, Some(decoded)))
    }

    async fn fetch(
        &self,
        remote: &RemoteTier,
        key: &CacheKey<K>,
        mode: ReadMode,
    ) -> RedisResult<Fetched<V>> {
        let fetch = async {
            let (entry, bytes) = remote.get(&key.redis_key, mode).await?;
            let decoded = self.decode_entry(key, &entry, &bytes).await?;
            Ok((entry, decoded))
        };
        fetch.await.inspect_err(|error| {
            if matches!(error, RedisError::ForeignData) {
                self.log_warning(key, format_args!("{error}, so Redis is bypassed; set a prefix"));
            }
        })
    }

    /// `None` if `entry` holds no usable value or negative entry.
    async fn decode_entry(
        &self,
        key: &CacheKey<K>,
        entry: &RemoteEntry,
        bytes: &[u8],
    ) -> RedisResult<Option<DecodedValue<V>>> {
        let Some(stored) = entry.stored_value() else { return Ok(None) };
        // A failover has restored a value that this instance invalidated.
        if !stored.is_verified && stored.expiry.loaded_at <= self.last_invalidated_at(key) {
            return Ok(None);
        }
        let mut decoded = DecodedValue { value: None, encoded_size: 0, dependencies: None };
        if let Some(tags) = self.get_tag_tracker(key) {
            decoded.dependencies = Box::pin(tags.verify_tags(&key.tags, stored.tags_hash)).await?;
            if decoded.dependencies.is_none() {
                return Ok(None);
            }
        }
        let bytes = entry.extract_value(bytes, self.config.max_value);
        if let Some(bytes) = bytes.filter(|_| !stored.is_negative) {
            (decoded.value, decoded.encoded_size) = (self.codec.decode(&bytes).ok(), bytes.len());
        }
        if decoded.value.is_none() && !stored.is_negative {
            // The codec's error is not logged, since it may quote the value.
            let message = format_args!("a stored value cannot be decoded; raise `version`");
            self.log_warning(key, message);
            return Ok(None);
        }
        Ok(Some(decoded))
    }

    /// The result is valid only for reads that started before the GET was sent.
    fn to_tier_read(
        &self,
        key: &CacheKey<K>,
        fetched: RedisResult<Fetched<V>>,
        now: Timestamp,
    ) -> TierRead<V> {
        let (mut entry, mut is_verified, mut sent_at) = (None, false, Timestamp::MAX);
        let remote = Some(fetched.map(|(remote, decoded)| {
            sent_at = remote.sent_at;
            let Some(stored) = remote.stored_value() else { return remote };
            is_verified = stored.is_verified;
            entry = decoded.map(|DecodedValue { value, encoded_size, dependencies }| {
                let policy = &self.config.expiry;
                let expiry = policy.bound_local_expiry(stored.expiry, stored.is_negative, now);
                let token = remote.validity_token(&stored).with_dependencies(dependencies);
                Entry::new(value, key.estimate_size() + encoded_size, expiry, token)
            });
            remote
        }));
        let fresh_until = self.get_fresh_until(entry.as_ref());
        let window = ValidityWindow::ending_at(sent_at);
        TierRead { entry, source: Source::Redis, fresh_until, is_verified, window, remote }
    }

    /// Makes the local tier match a tracked read, unless the key was invalidated during the read.
    pub fn insert_if_current<T, S>(
        &self,
        key: &CacheKey<K>,
        leader: &Leader<K, T, S>,
        fetched: RedisResult<Fetched<V>>,
    ) -> TierRead<V> {
        let now = Timestamp::now();
        let mut read = self.to_tier_read(key, fetched, now);
        let Some(Ok(remote)) = &read.remote else { return read };
        leader.run_if_clean(|| {
            // While another version holds the key, a value may have been loaded locally since the GET.
            if read.entry.is_some() || !remote.is_owned_by_other_version(now) {
                self.replace_local(key, read.entry.as_ref().filter(|_| read.is_verified), now);
            }
            read.window.valid_until = remote.valid_until();
        });
        read
    }

    /// Stores or removes the result of a load without a lease. Returns `false` if the key was invalidated during the load.
    pub fn replace_if_current<T, S>(
        &self,
        key: &CacheKey<K>,
        leader: &Leader<K, T, S>,
        entry: Option<&Entry<V>>,
    ) -> bool {
        leader.run_if_clean(|| self.replace_local(key, entry, Timestamp::now())).is_some()
    }

    fn replace_local(&self, key: &CacheKey<K>, entry: Option<&Entry<V>>, now: Timestamp) {
        if let Some(entry) = entry
            && now < self.config.expiry.usable_until(entry.fresh_until(), entry.allows_stale())
        {
            self.local.insert(key.key.clone(), entry.clone());
        } else {
            self.local.remove(&key.key);
        }
    }

    fn get_fresh_until(&self, entry: Option<&Entry<V>>) -> Timestamp {
        let Some(entry) = entry else { return Timestamp::MIN };
        entry.fresh_until().min(self.watermarks.entry_stalls_at(entry.loaded_at()))
    }

    /// When this instance last invalidated `key` or one of its tags.
    pub fn last_invalidated_at(&self, key: &CacheKey<K>) -> Timestamp {
        let Some(times) = &self.invalidation_times else { return Timestamp::MIN };
        let hashes = key.tags.iter().map(|tag| xxh3_64(tag.as_bytes())).chain([key.hash]);
        hashes.map(|hash| times.last_invalidated_at(hash)).fold(Timestamp::MIN, Timestamp::max)
    }

    /// `hash` is that of a key's or a tag's Redis key.
    pub fn record_invalidation(&self, hash: u64) {
        self.invalidation_times.iter().for_each(|times| times.record_key(hash));
    }

    pub fn record_clear(&self) {
        self.invalidation_times.iter().for_each(InvalidationTimes::record_clear);
    }

    /// Cancel running loads first.
    pub fn invalidate_local(&self, key: &K) {
        self.remote_reads.forget(key);
        self.local.remove(key);
    }

    /// Cancel running loads first.
    pub fn clear_local(self: &Arc<Self>) {
        self.remote_reads.forget_all();
        let cleared = self.local.clear();
        match Handle::try_current() {
            Ok(runtime) if cleared.entry_count() > MAX_INLINE_DROPS => {
                let store = self.clone();
                runtime.spawn_blocking(move || store.local.drop_cleared_shards(cleared));
            }
            _ => self.local.drop_cleared_shards(cleared),
        }
    }
}

impl<K: Key, V: Send + Sync> AsRef<FeedWatermarks> for TieredStore<K, V> {
    fn as_ref(&self) -> &FeedWatermarks {
        &self.watermarks
    }
}

fn get_max_staleness(remote: Option<&RemoteTier>) -> Duration {
    remote.map_or(DEFAULT_MAX_STALENESS, |remote| remote.client().config().max_staleness)
}
