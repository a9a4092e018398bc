//! The 88 bytes before each payload in Redis. docs/architecture.md has the layout.

use crate::redis::ENTRY_MAGIC;

pub(crate) const HEADER_BYTES: usize = 88;
const FORMAT: u8 = 1;

/// The offsets of the fields that scripts access.
pub(super) const LEASE_OFFSET: usize = 48;
pub(super) const LAG_UNTIL_OFFSET: usize = 80;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum EntryState {
    /// Only a lease, a lease outcome or a lag marker.
    #[default]
    Empty,
    Negative,
    Value,
    /// A value from an earlier replication id. It is never fresh.
    Unverified,
}

/// How a lease ended, for the instances that waited for it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum LeaseOutcome {
    /// No load ran, so a waiter runs its own.
    #[default]
    Released,
    Filled,
    Failed,
    TimedOut,
    /// The value cannot be stored in Redis, so every waiter loads it.
    Unstorable,
}

/// Times are microseconds on Redis's clock, or zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Header {
    pub state: EntryState,
    pub outcome: LeaseOutcome,
    pub replaced_other_version: bool,
    pub is_compressed: bool,
    pub fingerprint: u64,
    pub replication_id: u64,
    pub generation: u64,
    pub loaded_at: u64,
    pub fresh_until: u64,
    /// The token of the load that may fill this entry.
    pub lease_token: u64,
    /// When the lease expires. After a failure, when a refresh may be retried.
    pub lease_until: u64,
    /// The token of the lease that `outcome` describes.
    pub outcome_token: u64,
    /// A hash of the generations that the entry's tags had when its load started.
    pub tags_hash: u64,
    /// A load that starts before this time may read a lagging replica.
    pub lag_until: u64,
}

impl Header {
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let [a, b, c, d] = ENTRY_MAGIC;
        let flags = u8::from(self.replaced_other_version) | u8::from(self.is_compressed) << 1;
        let words = [
            u64::from_be_bytes([a, b, c, d, FORMAT, self.state as u8, self.outcome as u8, flags]),
            self.fingerprint,
            self.replication_id,
            self.generation,
            self.loaded_at,
            self.fresh_until,
            self.lease_token,
            self.lease_until,
            self.outcome_token,
            self.tags_hash,
            self.lag_until,
        ];
        words.map(u64::to_be_bytes).as_flattened().try_into().expect("eleven words of eight bytes")
    }

    /// `None` for any other format.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        use {EntryState::*, LeaseOutcome::*};
        let (words, _) = bytes.get(..HEADER_BYTES)?.as_chunks::<8>();
        let [a, b, c, d, FORMAT, state, outcome, flags @ 0..4] = words[0] else { return None };
        let get_word = |index: usize| u64::from_be_bytes(words[index]);
        ([a, b, c, d] == ENTRY_MAGIC).then_some(Self {
            state: *[Empty, Negative, Value, Unverified].get(usize::from(state))?,
            outcome: *[Released, Filled, Failed, TimedOut, Unstorable].get(usize::from(outcome))?,
            replaced_other_version: flags & 1 != 0,
            is_compressed: flags & 2 != 0,
            fingerprint: get_word(1),
            replication_id: get_word(2),
            generation: get_word(3),
            loaded_at: get_word(4),
            fresh_until: get_word(5),
            lease_token: get_word(6),
            lease_until: get_word(7),
            outcome_token: get_word(8),
            tags_hash: get_word(9),
            lag_until: get_word(10),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_has_the_documented_layout_that_the_scripts_use() {
        let words = (1..=10_u64).flat_map(u64::to_be_bytes);
        let bytes: Vec<_> = b"\xF5SWL\x01\x02\x03\x02".iter().copied().chain(words).collect();
        let h = Header::decode(&bytes).unwrap();
        assert_eq!((h.state, h.outcome), (EntryState::Value, LeaseOutcome::TimedOut));
        assert!(h.is_compressed && !h.replaced_other_version);
        let first = [h.fingerprint, h.replication_id, h.generation, h.loaded_at, h.fresh_until];
        let last = [h.lease_token, h.lease_until, h.outcome_token, h.tags_hash, h.lag_until];
        assert_eq!([first, last], [[1, 2, 3, 4, 5], [6, 7, 8, 9, 10]]);
        assert_eq!([bytes[LEASE_OFFSET + 7], bytes[LAG_UNTIL_OFFSET + 7]], [6, 10]);
        let range = format!("sub({}, {})", LEASE_OFFSET + 1, LEASE_OFFSET + 8);
        assert!(include_str!("scripts/fill.lua").contains(&range));
    }

    #[test]
    fn decoded_header_encodes_to_the_same_bytes() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut decoded_count = 0;
        for _ in 0..20_000 {
            let mut bytes = Header::default().encode().to_vec();
            random.fill(&mut bytes[8..]);
            bytes[random.usize(..8)] = random.u8(..8);
            bytes.resize(random.usize(80..110), 0);
            if let Some(header) = Header::decode(&bytes) {
                assert_eq!(header.encode(), bytes[..HEADER_BYTES]);
                decoded_count += 1;
            }
        }
        assert!(decoded_count > 1000);
    }
}
