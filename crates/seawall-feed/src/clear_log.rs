//! Logs cache clears. Frequent clears cause no error and no stale read, so the log is the only
//! way for an operator to find their reason.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use seawall::LogThrottle;

use crate::event::ClearReason;

const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Logs each pair of table and reason at most once per [`LOG_INTERVAL`].
pub(crate) struct ClearLog {
    feed_name: String,
    throttles: Mutex<HashMap<(Option<String>, ClearReason), LogThrottle>>,
}

impl ClearLog {
    pub fn new(feed_name: &str) -> Self {
        Self { feed_name: feed_name.into(), throttles: Mutex::default() }
    }

    /// Records that the caches of `table` were cleared, or all of the feed's caches if `table` is
    /// `None`.
    pub fn record_clear(&self, table: Option<&str>, reason: ClearReason) {
        if !self.try_acquire_throttle(table, reason) {
            return;
        }
        let feed = &self.feed_name;
        let cause = describe_reason(reason);
        let needs_operator_action =
            matches!(reason, ClearReason::StatementFormat | ClearReason::DecodeError);
        if needs_operator_action {
            tracing::warn!(feed, table, cause, "caches were cleared");
        } else {
            tracing::info!(feed, table, cause, "caches were cleared");
        }
    }

    fn try_acquire_throttle(&self, table: Option<&str>, reason: ClearReason) -> bool {
        let mut throttles = self.throttles.lock();
        let entry = throttles.entry((table.map(String::from), reason));
        entry.or_insert_with(|| LogThrottle::new(LOG_INTERVAL)).try_acquire()
    }
}

fn describe_reason(reason: ClearReason) -> &'static str {
    match reason {
        ClearReason::OffsetReset => "there is no valid position to resume from",
        ClearReason::SchemaChange => {
            "the table's definition changed, or the table was truncated or newly published"
        }
        ClearReason::Truncate => "the table was truncated",
        ClearReason::StatementFormat => {
            "a write was logged as a statement; set `binlog_format` to ROW, both at run time and \
             in the server's configuration file"
        }
        ClearReason::DecodeError => "a message could not be decoded",
        ClearReason::MissingColumn => "the log does not contain the value of a rule's column",
        ClearReason::TooManyRows => "too many rows changed in one batch",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_of_table_and_reason_is_throttled_separately() {
        let log = ClearLog::new("shop");
        assert!(log.try_acquire_throttle(Some("product"), ClearReason::Truncate));
        assert!(!log.try_acquire_throttle(Some("product"), ClearReason::Truncate));
        assert!(log.try_acquire_throttle(Some("product"), ClearReason::SchemaChange));
        assert!(log.try_acquire_throttle(Some("brand"), ClearReason::Truncate));
    }
}
