//! Stores a feed's most recent error, and logs errors at a limited rate.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use seawall::LogThrottle;

use crate::error::Error;

const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct LastError {
    feed_name: String,
    /// The error and the time when it was recorded.
    latest: Mutex<Option<(Instant, Error)>>,
    log_throttle: LogThrottle,
}

impl LastError {
    pub fn new(feed_name: &str) -> Self {
        Self {
            feed_name: feed_name.into(),
            latest: Mutex::default(),
            log_throttle: LogThrottle::new(LOG_INTERVAL),
        }
    }

    pub fn record_error(&self, error: Error) {
        if self.log_throttle.try_acquire() {
            tracing::warn!(feed = self.feed_name, cause = ?error.to_string(), "change feed error");
        }
        *self.latest.lock() = Some((Instant::now(), error));
    }

    /// Returns the most recent error, unless that error is older than `max_age`.
    pub fn get_if_recent(&self, max_age: Duration) -> Option<Error> {
        let (recorded_at, error) = self.latest.lock().clone()?;
        (recorded_at.elapsed() <= max_age).then_some(error)
    }
}
