//! A client's record of one order.

use std::time::Instant;

/// The status that is recorded for a request with no response, or with the response 503.
pub(super) const UNKNOWN_STATUS: u16 = 0;

pub(super) struct OrderRecord {
    pub id: u64,
    pub units: u64,
    pub responses: Vec<ResponseRecord>,
    /// The time of the first cancellation request. A client retries until a cancellation succeeds.
    pub cancelled_at: Option<Instant>,
}

impl OrderRecord {
    pub fn was_accepted(&self) -> bool {
        self.responses.iter().any(ResponseRecord::is_accepted)
    }
}

pub(super) struct ResponseRecord {
    pub sent_at: Instant,
    pub received_at: Instant,
    pub status: u16,
}

impl ResponseRecord {
    pub fn is_accepted(&self) -> bool {
        matches!(self.status, 200 | 201)
    }

    pub fn is_rejected(&self) -> bool {
        self.status == 409
    }

    pub fn is_unknown(&self) -> bool {
        self.status == UNKNOWN_STATUS
    }
}
