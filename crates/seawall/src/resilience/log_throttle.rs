use std::time::Duration;

use crate::time::{AtomicTimestamp, Timestamp};

/// Limits a recurring log message to one line per interval, by default one minute.
#[derive(Debug)]
pub struct LogThrottle {
    interval: Duration,
    next_at: AtomicTimestamp,
}

impl Default for LogThrottle {
    fn default() -> Self {
        Self::new(Duration::from_mins(1))
    }
}

impl LogThrottle {
    /// Creates a throttle that allows its first line immediately.
    pub fn new(interval: Duration) -> Self {
        Self { interval, next_at: AtomicTimestamp::default() }
    }

    /// Returns whether a line may be logged now, and if so starts the next interval.
    pub fn try_acquire(&self) -> bool {
        let now = Timestamp::now();
        self.next_at.advance_if_due(now, now + self.interval)
    }
}
