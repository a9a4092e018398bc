//! The acknowledgement rule for writes that must survive a failover.
//!
//! A write can fail, or be accepted by a primary that has already been replaced. So a write is
//! *pending*, and is sent again, unless the current primary epoch of its key has acknowledged it.

use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AckStatus {
    pub started_at: Timestamp,
    /// The primary epoch that acknowledged the write, and when.
    pub acknowledged: Option<(u64, Timestamp)>,
}

impl AckStatus {
    pub fn pending(started_at: Timestamp) -> Self {
        Self { started_at, acknowledged: None }
    }

    pub fn is_pending_in(&self, primary_epoch: u64) -> bool {
        self.acknowledged.is_none_or(|(epoch, _)| epoch != primary_epoch)
    }

    /// A command covers only the writes that started before the command was sent.
    pub fn acknowledge(&mut self, sent_at: Timestamp, primary_epoch: u64, now: Timestamp) {
        if self.started_at <= sent_at {
            self.acknowledged = Some((primary_epoch, now));
        }
    }

    /// Whether `primary_epoch` acknowledged the write by `cutoff`, so that the record can be dropped.
    pub fn is_durable(&self, primary_epoch: u64, cutoff: Timestamp) -> bool {
        self.acknowledged.is_some_and(|(epoch, time)| epoch == primary_epoch && time <= cutoff)
    }
}
