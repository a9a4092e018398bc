//! When this instance last invalidated a key, in constant memory.
//!
//! Keys share slots, so a result can be too late but never too early. That costs at most one more
//! reload, one more read from the primary, or one fewer stale result.

use std::sync::OnceLock;

use crate::time::{AtomicTimestamp, Timestamp};

const SLOT_COUNT: u64 = 16384;

#[derive(Default)]
pub(super) struct InvalidationTimes {
    slots: OnceLock<Box<[AtomicTimestamp]>>,
    cleared_at: AtomicTimestamp,
}

impl InvalidationTimes {
    pub fn record_key(&self, hash: u64) {
        let allocate = || (0..SLOT_COUNT).map(|_| AtomicTimestamp::default()).collect();
        self.slots.get_or_init(allocate)[(hash % SLOT_COUNT) as usize].advance(Timestamp::now());
    }

    pub fn record_clear(&self) {
        self.cleared_at.advance(Timestamp::now());
    }

    pub fn last_invalidated_at(&self, hash: u64) -> Timestamp {
        let slot = self.slots.get().map(|slots| slots[(hash % SLOT_COUNT) as usize].get());
        self.cleared_at.get().max(slot.unwrap_or(Timestamp::MIN))
    }
}
