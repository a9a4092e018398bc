//! Reads, conditionally writes and invalidates one cache's entries.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use redis::{Cmd, FromRedisValue, Pipeline, Value, pipe};

use super::auto_pipeline::{AutoPipeliner, Reply};
use super::command::{KeyCommand, build_header_read, build_read};
use super::compare_and_set::build_create;
use super::entry::{RawEntry, RemoteEntry};
use super::header::Header;
use super::invalidation::{Invalidation, InvalidationRetrier};
use super::invalidation_log::InvalidationStatus;
use super::router::Router;
use crate::redis::{
    InvalidationListener, ReadContext, ReadFrom, RedisClient, RedisError, RedisResult, Route,
    TrackingConnection,
};
use crate::time::Timestamp;

/// Attempts of one read, when its context keeps changing.
const MAX_READ_ATTEMPTS: usize = 8;

/// Consecutive misses after which reads are skipped. With one key in ten present, such a run
/// starts at one read in a thousand.
const MISSES_TO_SPECULATE: u32 = 64;

/// A parsed entry, and its bytes: the header, then the payload.
type ReadReply = (Arc<RemoteEntry>, Vec<u8>);

/// `None` if the key must be read again, as when the context expired before the reply arrived.
type ReadAttempt = RedisResult<Option<ReadReply>>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReadMode {
    /// The key's next change causes an invalidation message.
    Tracked,
    /// Tracked, and never merged: MGET reports a foreign list or hash as a missing key.
    Unmerged,
    Untracked,
}

pub(crate) struct WriteReply {
    pub is_written: bool,
    /// For a fill, what a tracked read found immediately afterwards, if that is known.
    pub read_back: Option<Arc<RemoteEntry>>,
}

pub(crate) struct RemoteTier {
    router: Arc<Router>,
    pipeliner: AutoPipeliner,
    fingerprint: u64,
    replica_lag: Duration,
    consecutive_misses: AtomicU32,
}

impl RemoteTier {
    pub fn new(
        retrier: &InvalidationRetrier,
        cache: &str,
        fingerprint: u64,
        replica_lag: Duration,
    ) -> Arc<Self> {
        let client = retrier.client().clone();
        let registration = client.subscribers().register(cache);
        let log = retrier.get_log(cache, replica_lag);
        let router = Arc::new(Router { client, registration, log });
        let pipeliner = AutoPipeliner::new(router.clone());
        Arc::new(Self { router, pipeliner, fingerprint, replica_lag, consecutive_misses: 0.into() })
    }

    pub fn set_listener(&self, listener: Weak<dyn InvalidationListener>) {
        self.router.registration.set_listener(listener);
    }

    pub fn client(&self) -> &RedisClient {
        &self.router.client
    }

    pub fn replica_lag(&self) -> Duration {
        self.replica_lag
    }

    pub fn key_prefix(&self) -> String {
        self.client().keyspace().entry_prefix(self.router.log.cache())
    }

    pub fn reads_replicas(&self) -> bool {
        self.client().config().read_from == ReadFrom::Replicas
    }

    /// Begins to invalidate `key`, or with `None`, the whole cache.
    pub fn begin_invalidation<'a>(&'a self, key: Option<&'a str>) -> Invalidation<'a> {
        Invalidation::new(self.client(), &self.router.log, key, Timestamp::now())
    }

    pub fn count_pending_invalidations(&self) -> usize {
        self.router.log.count_pending(&self.client().shard_epochs())
    }

    /// Reads `key` from its primary.
    pub async fn get(&self, key: &str, mode: ReadMode) -> RedisResult<ReadReply> {
        let command =
            if mode == ReadMode::Untracked { KeyCommand::UntrackedRead } else { KeyCommand::Read };
        if mode != ReadMode::Unmerged
            && let Some(reply) = self.pipeliner.execute(key, command).await
            && let Reply { context, sent_at, value, .. } = reply?
            && let Some(reply) = self.parse_reply(context, sent_at, value)?
            && !reply.0.is_context_outdated()
        {
            self.record_lookup(reply.0.is_missing());
            return Ok(reply);
        }
        self.record_lookup(false);
        Box::pin(self.read_with_retries(key, build_read("GET", key))).await
    }

    /// Speculative leasing: while every read misses, as in a cold start or a flood, a caller may skip
    /// the read and request the lease at once. That saves a round trip and an invalidation message.
    pub fn assume_missing(&self, key: &str) -> Option<Arc<RemoteEntry>> {
        // A replica may have the value while the primary grants no lease.
        if self.consecutive_misses.load(Ordering::Relaxed) < MISSES_TO_SPECULATE
            || self.reads_replicas()
        {
            return None;
        }
        let (_, context) = self.router.try_route(&*self.client().find_primary(key).ok()?)?;
        let is_pending = self.router.is_pending(key, &context);
        (!is_pending).then(|| self.build_entry(RawEntry::AssumedMissing, context, Timestamp::MIN))
    }

    /// Writes only on a change, since the Redis hits of all threads call it.
    pub(super) fn record_lookup(&self, is_missing: bool) {
        let old_count = self.consecutive_misses.load(Ordering::Relaxed);
        let count = if is_missing { MISSES_TO_SPECULATE.min(old_count + 1) } else { 0 };
        if count != old_count {
            self.consecutive_misses.store(count, Ordering::Relaxed);
        }
    }

    pub async fn get_header(&self, key: &str) -> RedisResult<Arc<RemoteEntry>> {
        Ok(self.read_with_retries(key, build_header_read(key)).await?.0)
    }

    /// `None` if no replica is trusted, or if a recent invalidation may not have been replicated.
    pub async fn get_from_replica(&self, key: &str) -> Option<ReadReply> {
        let node =
            fastrand::choice(&self.client().routing_table().find_shard(key).replicas)?.clone();
        let (tracked, context) = self.router.try_route(&node)?;
        if self.router.log.get_status(key, context.node.primary_epoch) != InvalidationStatus::None {
            return None;
        }
        self.send_read(&Route::new(node), &tracked, context, pipe().get(key)).await.ok()?
    }

    /// Sends a conditional write. `build` is called again for a retry, which the condition makes safe.
    pub(super) async fn write(
        &self,
        key: &str,
        build: impl Fn() -> KeyCommand,
    ) -> RedisResult<WriteReply> {
        if let Some(reply) = self.try_write(key, build()).await? {
            return Ok(reply);
        }
        // The client follows redirects, and returns a server's error.
        let retry = async {
            let (command, _) = build().into_commands(key, true);
            self.client().execute(key, pipe().add_command(command).cmd("PING")).await
        };
        Ok(WriteReply { is_written: Box::pin(retry).await?.0, read_back: None })
    }

    /// `None` if `command` was not sent, or if the server replied with an error or a redirect.
    pub(super) async fn try_write(
        &self,
        key: &str,
        command: KeyCommand,
    ) -> RedisResult<Option<WriteReply>> {
        let Some(reply) = self.pipeliner.execute(key, command).await else { return Ok(None) };
        let Reply { context, sent_at, value, second_value } = reply?;
        let read_back = matches!(second_value, Value::BulkString(_))
            .then(|| Some(self.parse_reply(context, sent_at, second_value).ok()??.0))
            .flatten();
        Ok(bool::from_redis_value(value)
            .ok()
            .map(|is_written| WriteReply { is_written, read_back }))
    }

    /// Redis tracks a key that was read until the key is written, even if it does not exist. Without
    /// this write, the keys of a flood would fill Redis's memory and evict real entries.
    pub async fn untrack_missing_key(&self, key: &str, entry: &RemoteEntry) {
        if entry.is_tracked() && entry.is_missing() {
            let build = || KeyCommand::Write(build_create(key, Header::default(), 1));
            self.write(key, build).await.ok();
        }
    }

    /// The slow path of a read: it waits for heartbeats and follows redirects.
    async fn read_with_retries(&self, key: &str, command: Cmd) -> RedisResult<ReadReply> {
        let mut pipeline = pipe();
        pipeline.add_command(command);
        let mut route = Route::new(self.client().find_primary(key)?);
        let mut heartbeat_since = Timestamp::MIN;
        for _ in 0..MAX_READ_ATTEMPTS {
            let cache = self.router.log.cache();
            let (tracked, context) = route.node().wait_for_context(cache, heartbeat_since).await?;
            if self.router.is_pending(key, &context) {
                let reason = "has not acknowledged an invalidation of this key";
                return Err(RedisError::unavailable(route.node().address(), reason));
            }
            let attempt = self.send_read(&route, &tracked, context, &pipeline).await;
            let is_first_context = heartbeat_since == Timestamp::MIN;
            match attempt {
                Ok(Some((entry, _))) if is_first_context && entry.is_context_outdated() => {
                    heartbeat_since = Timestamp::now();
                }
                Ok(Some(reply)) => return Ok(reply),
                Ok(None) => {}
                Err(error) => route.follow_redirect(self.client(), error)?,
            }
        }
        let reason = "was cleared during every read attempt";
        Err(RedisError::unavailable(route.node().address(), reason))
    }

    async fn send_read(
        &self,
        route: &Route,
        tracked: &TrackingConnection,
        context: ReadContext,
        pipeline: &Pipeline,
    ) -> ReadAttempt {
        let sent_at = Timestamp::now();
        match route.send(&tracked.connection, pipeline).await {
            Ok(value) => self.parse_reply(context, sent_at, value),
            Err(error) if error.code() == "WRONGTYPE" => Err(RedisError::ForeignData),
            Err(error) => Err(error),
        }
    }

    fn parse_reply(&self, context: ReadContext, sent_at: Timestamp, value: Value) -> ReadAttempt {
        let (raw, bytes) = match value {
            _ if context.token.valid_until() < sent_at => return Ok(None),
            Value::BulkString(bytes) => (RawEntry::parse(&bytes)?, bytes),
            Value::Nil => (RawEntry::Missing, Vec::new()),
            _ => return Ok(None),
        };
        Ok(Some((self.build_entry(raw, context, sent_at), bytes)))
    }

    fn build_entry(
        &self,
        raw: RawEntry,
        context: ReadContext,
        sent_at: Timestamp,
    ) -> Arc<RemoteEntry> {
        let max_staleness = self.client().config().max_staleness;
        Arc::new(RemoteEntry {
            raw,
            context,
            fingerprint: self.fingerprint,
            max_staleness,
            sent_at,
        })
    }
}
