//! Delayed offset commits, as a pure state machine.
//!
//! A partitioned primary acknowledges invalidations for up to `max_staleness`, and then loses them.
//! So an offset is committed only after that long without a failure; a new leader replays the rest.

use std::collections::VecDeque;
use std::time::Duration;

use crate::time::Timestamp;

#[derive(Default)]
pub(super) struct OffsetTracker {
    /// While commits are suspended: when an invalidation last failed or a primary last changed.
    suspended_at: Option<Timestamp>,
    latest_offset: Option<String>,
    /// Offsets, each with the time when it may be committed.
    delayed_offsets: VecDeque<(Timestamp, String)>,
    watermark: Option<Timestamp>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Committable {
    pub offset: Option<String>,
    pub watermark: Option<Timestamp>,
}

impl OffsetTracker {
    pub fn record_offset(&mut self, offset: String) {
        self.latest_offset = Some(offset);
    }

    pub fn record_watermark(&mut self, watermark: Timestamp) {
        self.watermark = self.watermark.max(Some(watermark));
    }

    pub fn suspended_at(&self) -> Option<Timestamp> {
        self.suspended_at
    }

    pub fn suspend_commits(&mut self, now: Timestamp) {
        self.suspended_at = Some(now);
        let newest = self.delayed_offsets.drain(..).next_back().map(|(_, offset)| offset);
        self.latest_offset = self.latest_offset.take().or(newest);
    }

    /// Call this when Redis has acknowledged every invalidation that had failed by `failed_at`.
    pub fn resume_commits(&mut self, failed_at: Timestamp) {
        self.suspended_at.take_if(|suspended_at| *suspended_at <= failed_at);
    }

    pub fn take_committable(&mut self, delay: Duration, now: Timestamp) -> Committable {
        if self.suspended_at.is_some() {
            return Committable::default();
        }
        self.delayed_offsets.extend(self.latest_offset.take().map(|offset| (now + delay, offset)));
        let due = std::iter::from_fn(|| self.delayed_offsets.pop_front_if(|(at, _)| *at <= now));
        Committable { offset: due.last().map(|(_, offset)| offset), watermark: self.watermark }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_at(tracker: &mut OffsetTracker, seconds: i64) -> Committable {
        tracker.take_committable(Duration::from_secs(5), Timestamp::from_secs(seconds))
    }

    #[test]
    fn offset_is_delayed_but_the_watermark_is_not() {
        let mut tracker = OffsetTracker::default();

        tracker.record_offset("a".into());
        tracker.record_watermark(Timestamp::from_secs(0));
        let watermark = Some(Timestamp::from_secs(0));
        assert_eq!(take_at(&mut tracker, 0), Committable { offset: None, watermark });
        tracker.record_offset("b".into());
        assert_eq!(take_at(&mut tracker, 4).offset, None);
        assert_eq!(take_at(&mut tracker, 5).offset.unwrap(), "a");
        assert_eq!(take_at(&mut tracker, 9).offset.unwrap(), "b");
    }

    #[test]
    fn suspension_blocks_all_commits_and_restarts_the_delay() {
        let mut tracker = OffsetTracker::default();
        let [first, second, third] = [1, 2, 3].map(Timestamp::from_secs);
        tracker.record_offset("a".into());
        take_at(&mut tracker, 0);
        tracker.suspend_commits(first);
        tracker.suspend_commits(second);
        tracker.record_watermark(third);
        tracker.resume_commits(first);
        assert_eq!(take_at(&mut tracker, 10), Committable::default());
        tracker.resume_commits(second);
        assert_eq!(take_at(&mut tracker, 11), Committable { offset: None, watermark: Some(third) });
        assert_eq!(take_at(&mut tracker, 16).offset.unwrap(), "a");
    }
}
