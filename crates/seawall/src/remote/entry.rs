//! What one read found under a key, checked against the context that it was sent in. No I/O.

use std::borrow::Cow;
use std::time::Duration;

use super::header::{EntryState, Header, LeaseOutcome};
use super::payload::extract_value;
use crate::entry::{Expiry, ValidityToken};
use crate::redis::{ENTRY_MAGIC, LEASE_DURATION, ReadContext, RedisError, RedisResult};
use crate::time::Timestamp;

pub(super) enum RawEntry {
    Missing,
    /// No read was sent. Only acquiring the lease can confirm that the key is missing.
    AssumedMissing,
    Parsed(Header),
    /// The first bytes of an entry in a format that this release does not know.
    OtherFormat(Vec<u8>),
}

impl RawEntry {
    pub fn parse(bytes: &[u8]) -> RedisResult<Self> {
        match Header::decode(bytes) {
            Some(header) => Ok(Self::Parsed(header)),
            None if bytes.starts_with(&ENTRY_MAGIC) => {
                Ok(Self::OtherFormat(bytes.iter().take(8).copied().collect()))
            }
            None => Err(RedisError::ForeignData),
        }
    }
}

/// A value or a negative entry.
pub(crate) struct StoredValue {
    pub is_negative: bool,
    /// False if it predates a failover or a restart, which may have rolled back its invalidation.
    pub is_verified: bool,
    pub expiry: Expiry,
    pub tags_hash: u64,
}

/// Immutable data, shared by the callers of one read.
pub(crate) struct RemoteEntry {
    pub(super) raw: RawEntry,
    pub(super) context: ReadContext,
    pub(super) fingerprint: u64,
    pub(super) max_staleness: Duration,
    pub sent_at: Timestamp,
}

impl RemoteEntry {
    pub(super) fn header(&self) -> Option<&Header> {
        if let RawEntry::Parsed(header) = &self.raw { Some(header) } else { None }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self.raw, RawEntry::Missing)
    }

    pub fn is_speculative(&self) -> bool {
        matches!(self.raw, RawEntry::AssumedMissing)
    }

    /// Whether the key's next change causes an invalidation message.
    pub fn is_tracked(&self) -> bool {
        self.context.is_tracked
    }

    /// The header, if it has this cache's fingerprint and generation.
    fn matching_header(&self) -> Option<&Header> {
        let expected = (self.fingerprint, self.context.generation.id);
        self.header().filter(|header| (header.fingerprint, header.generation) == expected)
    }

    /// The matching header, if it also has the node's replication id.
    pub(super) fn current_header(&self) -> Option<&Header> {
        let expected = self.context.node.replication_id;
        self.matching_header().filter(|header| expected == 0 || header.replication_id == expected)
    }

    pub(super) fn other_version_header(&self) -> Option<&Header> {
        self.header()
            .filter(|header| header.state != EntryState::Empty || header.lease_token != 0)
            .filter(|header| header.fingerprint != self.fingerprint)
    }

    /// Whether the entry may have a newer replication id or generation than the last heartbeat.
    pub(super) fn is_context_outdated(&self) -> bool {
        let header = self.header().filter(|header| header.fingerprint == self.fingerprint);
        let is_recent = |header| self.active_until(header) >= self.context.node.checked_at;
        self.current_header().is_none() && header.is_some_and(is_recent)
    }

    /// Whether to leave the key to another version of the cache. In a rolling deploy, two versions
    /// that always replaced each other's entries would load a hot key continuously.
    pub fn is_owned_by_other_version(&self, now: Timestamp) -> bool {
        let Some(header) = self.other_version_header() else { return false };
        let grace_period =
            if header.replaced_other_version { self.max_staleness } else { Duration::ZERO };
        let active_until = self.active_until(header);
        (header.replaced_other_version || header.lease_token != 0)
            && now < active_until + grace_period
            && active_until < now + 2 * LEASE_DURATION
    }

    fn active_until(&self, header: &Header) -> Timestamp {
        self.to_local_time(header.loaded_at.max(header.lease_until))
    }

    pub fn stored_value(&self) -> Option<StoredValue> {
        let header = self.matching_header()?;
        let (is_negative, is_verified) = match (header.state, self.current_header().is_some()) {
            (EntryState::Value, is_current) => (false, is_current),
            (EntryState::Unverified, _) => (false, false),
            (EntryState::Negative, true) => (true, true),
            (EntryState::Negative | EntryState::Empty, _) => return None,
        };
        let untracked_limit = self.sent_at + self.max_staleness;
        let expiry = Expiry {
            loaded_at: self.to_local_time(header.loaded_at),
            refresh_at: self.to_local_time(header.lease_until),
            fresh_until: self.to_local_time(header.fresh_until),
            revalidate_at: if self.is_tracked() { Timestamp::MAX } else { untracked_limit },
            allows_stale: !is_negative && header.lag_until < header.fresh_until,
        };
        Some(StoredValue { is_negative, is_verified, expiry, tags_hash: header.tags_hash })
    }

    /// The encoded value in `bytes`, unless it is corrupt or decompresses to over `limit` bytes.
    pub fn extract_value<'a>(&self, bytes: &'a [u8], limit: u64) -> Option<Cow<'a, [u8]>> {
        extract_value(bytes, self.header()?.is_compressed, limit)
    }

    pub fn validity_token(&self, stored: &StoredValue) -> ValidityToken {
        if stored.is_verified { self.context.token.clone() } else { ValidityToken::expired() }
    }

    /// The token of the load that holds the lease, and when the lease expires.
    pub fn active_lease(&self, now: Timestamp) -> Option<(u64, Timestamp)> {
        let header = self.current_header().filter(|header| header.lease_token != 0)?;
        let until = self.to_local_time(header.lease_until);
        // A lease that lasts far too long was written before Redis's clock was set back.
        (now < until && until < now + 2 * LEASE_DURATION).then_some((header.lease_token, until))
    }

    pub fn is_leased_to(&self, token: u64) -> bool {
        self.current_header().is_some_and(|header| header.lease_token == token)
    }

    pub fn lease_outcome(&self, token: u64) -> Option<LeaseOutcome> {
        self.current_header().filter(|header| header.outcome_token == token).map(|h| h.outcome)
    }

    /// Until when this describes the key, provided that no invalidation message has arrived.
    pub fn valid_until(&self) -> Timestamp {
        self.context.token.valid_until().clamp(self.sent_at, self.sent_at + self.max_staleness)
    }

    pub(super) fn to_local_time(&self, redis_time: u64) -> Timestamp {
        self.context.node.clock.to_local(redis_time)
    }
}
