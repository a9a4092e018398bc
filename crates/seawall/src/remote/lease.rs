//! The lease that lets one instance load a key.
//!
//! The lease is a fencing token inside the entry. Deleting the entry therefore also deletes the
//! lease, and the fill of a load that may have read the old row is rejected.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::{Cmd, pipe};

use super::command::KeyCommand;
use super::compare_and_set::{Fill, Update, build_replace};
use super::entry::RemoteEntry;
use super::header::{EntryState, HEADER_BYTES, Header, LEASE_OFFSET, LeaseOutcome};
use super::payload::compress_entry;
use super::tier::{RemoteTier, WriteReply};
use crate::entry::Expiry;
use crate::redis::{ClockOffset, LEASE_DURATION, RedisError, RedisResult, generate_token};
use crate::time::Timestamp;

/// After a failed load, no instance refreshes the key for this long.
const FAILURE_BACKOFF: Duration = Duration::from_secs(1);

/// Dropping it without an outcome releases it.
pub(crate) struct Lease {
    tier: Arc<RemoteTier>,
    key: String,
    header: Header,
    clock: ClockOffset,
    has_outcome: bool,
    lag_until: Timestamp,
}

impl Lease {
    /// `None` if `key` has changed since `entry` was read. With `keeps_value`, the entry's value
    /// stays readable during the load.
    pub async fn try_acquire(
        tier: &Arc<RemoteTier>,
        key: &str,
        entry: &RemoteEntry,
        keeps_value: bool,
    ) -> RedisResult<Option<Box<Self>>> {
        let (node, generation) = (entry.context.node, entry.context.generation);
        let old_header = entry.header().copied().unwrap_or_default();
        let state = match entry.stored_value().filter(|_| keeps_value) {
            Some(stored) if stored.is_verified => old_header.state,
            Some(_) => EntryState::Unverified,
            None => EntryState::Empty,
        };
        let lease_until = Timestamp::now() + LEASE_DURATION;
        let header = Header {
            state,
            replaced_other_version: entry.other_version_header().is_some(),
            fingerprint: entry.fingerprint,
            replication_id: node.replication_id,
            generation: generation.id,
            lease_token: generate_token(),
            lease_until: node.clock.to_redis(lease_until),
            // The last outcome stays, for waiters that have not read it yet.
            outcome_token: entry.current_header().map_or(0, |header| header.outcome_token),
            ..old_header
        };
        let mut lag_until = entry.to_local_time(old_header.lag_until);
        let expires_at = lease_until.max(lag_until);
        if !tier.replica_lag().is_zero() {
            let created_at = entry.to_local_time(generation.created_at);
            lag_until = lag_until.max(created_at + tier.replica_lag());
        }
        let build =
            || build_replace(key, &entry.raw, header, state != EntryState::Empty, expires_at);
        let build_lease = || {
            let (tier, key) = (tier.clone(), key.into());
            Box::new(Self { tier, key, header, clock: node.clock, has_outcome: false, lag_until })
        };
        if !entry.is_speculative() {
            let reply = tier.write(key, || KeyCommand::Write(build())).await?;
            return Ok(reply.is_written.then(build_lease));
        }
        // The context is this shard's, so no redirect is followed. A request without a reply may
        // still succeed, so its lease is released.
        let reply = tier.try_write(key, KeyCommand::Write(build())).await;
        let is_acquired = reply.inspect_err(|_| drop(build_lease()))?.is_some_and(|r| r.is_written);
        tier.record_lookup(is_acquired);
        Ok(is_acquired.then(build_lease))
    }

    pub fn token(&self) -> u64 {
        self.header.lease_token
    }

    /// Raises, and returns, the time before which a load may read a lagging replica.
    pub fn extend_lag(&mut self, lag_until: Timestamp) -> Timestamp {
        self.lag_until = self.lag_until.max(lag_until);
        self.lag_until
    }

    pub async fn renew_until_lost(&self) {
        loop {
            tokio::time::sleep(LEASE_DURATION / 3).await;
            let until = Timestamp::now() + LEASE_DURATION;
            let header = Header { lease_until: self.clock.to_redis(until), ..self.header };
            if let Ok(false) = self.send_fenced(Update::KeepPayload(header, until)).await {
                return;
            }
        }
    }

    /// Stores the result of the load, if the lease is still held. `bytes` starts with space for the header.
    pub async fn fill(
        &mut self,
        bytes: Vec<u8>,
        is_negative: bool,
        tags_hash: u64,
        expiry: Expiry,
        mut expires_at: Timestamp,
    ) -> RedisResult<WriteReply> {
        let may_lag = !is_negative && !expiry.allows_stale || expiry.loaded_at < self.lag_until;
        let compressed = compress_entry(&bytes);
        let header = Header {
            tags_hash,
            is_compressed: compressed.is_some(),
            state: if is_negative { EntryState::Negative } else { EntryState::Value },
            loaded_at: self.clock.to_redis(expiry.loaded_at),
            fresh_until: self.clock.to_redis(expiry.fresh_until),
            lag_until: if may_lag { self.clock.to_redis(self.lag_until) } else { 0 },
            ..self.set_outcome(LeaseOutcome::Filled)
        };
        let mut bytes = compressed.unwrap_or(bytes);
        bytes[..HEADER_BYTES].copy_from_slice(&header.encode());
        expires_at = expires_at.max(self.lag_until);
        let fill = Arc::new(Fill { token: self.token(), bytes, expires_at });
        let reply = self.tier.write(&self.key, || KeyCommand::Fill(fill.clone())).await;
        if matches!(reply, Err(RedisError::Server { .. })) {
            // A server that is out of memory would reject an outcome too, but accepts a deletion.
            self.send_fenced(Update::Delete).await.ok();
        }
        reply
    }

    /// Releases the lease, and deletes any value that was kept during the load.
    pub async fn discard(mut self: Box<Self>) {
        self.header.state = EntryState::Empty;
        self.release(LeaseOutcome::Released).await;
    }

    /// Releases the lease and stores `outcome` for the waiters. If that fails, the lease expires.
    pub async fn release(mut self: Box<Self>, outcome: LeaseOutcome) {
        let update = self.build_release(outcome);
        self.send_fenced(update).await.ok();
    }

    fn build_release(&mut self, outcome: LeaseOutcome) -> Update {
        let now = Timestamp::now();
        let lease_until = self.clock.to_redis(now + FAILURE_BACKOFF);
        let header = Header { lease_until, ..self.set_outcome(outcome) };
        match (outcome, header.state) {
            // Nothing needs to stay, so a flood leaves no keys.
            (LeaseOutcome::Released, EntryState::Empty) if self.lag_until <= now => Update::Delete,
            // The origin has a newer value than the one that was kept.
            (LeaseOutcome::Unstorable, _) => {
                Update::DropPayload(Header { state: EntryState::Empty, ..header }, self.lag_until)
            }
            _ => Update::KeepPayload(header, self.lag_until),
        }
    }

    fn set_outcome(&mut self, outcome: LeaseOutcome) -> Header {
        self.has_outcome = true;
        let outcome_token = self.token();
        Header { outcome, outcome_token, lease_token: 0, lease_until: 0, ..self.header }
    }

    fn build_fenced_write(&self, update: Update) -> Cmd {
        update.build_compare_and_set(&self.key, LEASE_OFFSET, &self.token().to_be_bytes())
    }

    /// Boxed, so that these rare writes do not enlarge the future of every load.
    fn send_fenced(&self, update: Update) -> BoxFuture<'_, RedisResult<bool>> {
        let build = move || KeyCommand::Write(self.build_fenced_write(update));
        async move { Ok(self.tier.write(&self.key, build).await?.is_written) }.boxed()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.has_outcome {
            let update = self.build_release(LeaseOutcome::Released);
            let command = self.build_fenced_write(update);
            let (client, key) = (self.tier.client().clone(), std::mem::take(&mut self.key));
            let release =
                async move { client.execute::<()>(&key, pipe().add_command(command)).await };
            self.tier.client().spawn(release);
        }
    }
}
