//! The generations of a cache's tags in Redis.
//!
//! A generation is an entry without a payload, so it is read, invalidated and checked like any
//! entry. Its `tags_hash` is a random id, and its `fresh_until` is when Redis deletes it.

use std::sync::Arc;
use std::time::Duration;

use super::command::KeyCommand;
use super::compare_and_set::{Update, build_replace};
use super::entry::RemoteEntry;
use super::header::{EntryState, Header};
use super::invalidation::InvalidationRetrier;
use super::tier::RemoteTier;
use crate::redis::{ClockOffset, RedisResult, TAG_CACHE_PREFIX, generate_token};
use crate::time::Timestamp;

#[derive(Clone, Copy)]
pub(crate) struct TagGeneration {
    header: Header,
    clock: ClockOffset,
}

impl TagGeneration {
    pub fn from_entry(entry: &RemoteEntry) -> Option<Self> {
        let header = *entry.current_header().filter(|header| header.state == EntryState::Value)?;
        Some(Self { header, clock: entry.context.node.clock })
    }

    pub fn id(&self) -> u64 {
        self.header.tags_hash
    }

    /// A load that starts before this time may read a replica that lags the tag's invalidation.
    pub fn lag_until(&self) -> Timestamp {
        self.clock.to_local(self.header.lag_until)
    }
}

/// All versions of a cache share it. `clear` does not delete tags, or an entry would be
/// invalidated twice: on its own shard, and on its tag's shard.
pub(crate) struct TagStore(Arc<RemoteTier>);

impl TagStore {
    pub fn new(retrier: &InvalidationRetrier, cache: &str, replica_lag: Duration) -> Self {
        Self(RemoteTier::new(retrier, &[TAG_CACHE_PREFIX, cache].concat(), 0, replica_lag))
    }

    pub fn tier(&self) -> &RemoteTier {
        &self.0
    }

    /// `None` if `key` has changed since `entry` was read.
    pub async fn create_generation(
        &self,
        key: &str,
        entry: &RemoteEntry,
        expires_at: Timestamp,
    ) -> RedisResult<Option<TagGeneration>> {
        let clock = entry.context.node.clock;
        let lag_until = entry.header().map_or(0, |marker| marker.lag_until);
        let expires_at = expires_at.max(clock.to_local(lag_until));
        let header = Header {
            state: EntryState::Value,
            replication_id: entry.context.node.replication_id,
            generation: entry.context.generation.id,
            loaded_at: clock.to_redis(Timestamp::now()),
            fresh_until: clock.to_redis(expires_at),
            tags_hash: generate_token(),
            lag_until,
            ..Header::default()
        };
        let build = || KeyCommand::Write(build_replace(key, &entry.raw, header, false, expires_at));
        Ok(self.0.write(key, build).await?.is_written.then_some(TagGeneration { header, clock }))
    }

    /// Extends `generation` to at least `until`. Each write makes all instances read the
    /// tag's entries again, so it doubles the remaining time.
    pub async fn extend_generation(&self, key: &str, generation: &TagGeneration, until: Timestamp) {
        let TagGeneration { header, clock } = *generation;
        if clock.to_redis(until) > header.fresh_until {
            let expires_at = until + until.remaining();
            let extended = Header { fresh_until: clock.to_redis(expires_at), ..header };
            self.update_generation(key, header, Update::DropPayload(extended, expires_at)).await;
        }
    }

    /// Deletes an unused generation, unless another load has extended it.
    pub async fn delete_generation(&self, key: &str, generation: &TagGeneration) {
        if generation.lag_until() < Timestamp::now() {
            self.update_generation(key, generation.header, Update::Delete).await;
        }
    }

    /// Of the loads that read `expected`, only the first writes. A failure costs at most a reload.
    /// This waits for the write's invalidation message, which must not revoke a later tag token.
    async fn update_generation(&self, key: &str, expected: Header, update: Update) {
        let build = || update.build_compare_and_set(key, 0, &expected.encode());
        self.0.write(key, || KeyCommand::WriteThenPing(build())).await.ok();
    }
}
