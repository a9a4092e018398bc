//! Builds the writes that succeed only if the key has the expected content.

use std::sync::Arc;
use std::time::Duration;

use redis::Cmd;

use super::entry::RawEntry;
use super::header::Header;
use crate::redis::{LEASE_DURATION, build_eval};
use crate::time::Timestamp;

/// An entry with a longer TTL gets no expiry.
const MAX_TTL: Duration = Duration::from_hours(100 * 365 * 24);

#[derive(Clone, Copy)]
pub(super) enum Update {
    /// Replaces the header, keeps the payload, and keeps the key until at least this time.
    KeepPayload(Header, Timestamp),
    /// Replaces the entry with a header, which expires at this time.
    DropPayload(Header, Timestamp),
    Delete,
}

/// Zero means no expiry. The minimum lets the waiters of a lease read its outcome.
fn to_ttl_millis(expires_at: Timestamp) -> u64 {
    let ttl = expires_at.remaining().max(LEASE_DURATION);
    if ttl < MAX_TTL { ttl.as_millis() as u64 } else { 0 }
}

impl Update {
    /// Applies this update if `key` holds `expected` at `offset`.
    pub fn build_compare_and_set(self, key: &str, offset: usize, expected: &[u8]) -> Cmd {
        let mut script = build_eval(include_str!("scripts/compare_and_set.lua"), &[key], 0);
        script.arg(offset).arg(expected);
        match self {
            Self::KeepPayload(header, until) | Self::DropPayload(header, until) => {
                let keeps_payload = u8::from(matches!(self, Self::KeepPayload(..)));
                script.arg(&header.encode()[..]).arg(keeps_payload).arg(to_ttl_millis(until))
            }
            Self::Delete => script.arg("").arg(0).arg(0),
        };
        script
    }
}

/// Writes `header` if `key` still holds `expected`. The payload stays if `keeps_payload`.
pub(super) fn build_replace(
    key: &str,
    expected: &RawEntry,
    header: Header,
    keeps_payload: bool,
    until: Timestamp,
) -> Cmd {
    let update =
        if keeps_payload { Update::KeepPayload } else { Update::DropPayload }(header, until);
    match expected {
        RawEntry::Parsed(old) => update.build_compare_and_set(key, 0, &old.encode()),
        RawEntry::OtherFormat(prefix) => update.build_compare_and_set(key, 0, prefix),
        RawEntry::Missing | RawEntry::AssumedMissing => {
            build_create(key, header, to_ttl_millis(until))
        }
    }
}

pub(super) fn build_create(key: &str, header: Header, ttl_millis: u64) -> Cmd {
    let mut set = Cmd::with_capacity(6, key.len() + size_of::<Header>() + 32);
    set.arg("SET").arg(key).arg(&header.encode()[..]).arg("NX").arg("PX").arg(ttl_millis);
    set
}

/// An entry that replaces the one whose lease token is `token`.
pub(super) struct Fill {
    pub token: u64,
    pub bytes: Vec<u8>,
    pub expires_at: Timestamp,
}

/// The script returns, for each key, whether it was filled. It reads with GETEX, which Redis does
/// not track, so the sender gets no message for its own write. GETEX counts as a write, after which
/// a full server would accept any command, unless the script has a shebang.
pub(super) fn build_fill(keys: &[&str], fills: &[Arc<Fill>]) -> Cmd {
    let sizes = keys.iter().zip(fills).map(|(key, fill)| key.len() + fill.bytes.len() + 24);
    let mut script = build_eval(include_str!("scripts/fill.lua"), keys, sizes.sum());
    for fill in fills {
        let ttl_millis = to_ttl_millis(fill.expires_at);
        script.arg(&fill.token.to_be_bytes()[..]).arg(&fill.bytes[..]).arg(ttl_millis);
    }
    script
}
