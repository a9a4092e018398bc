//! A throttled log of origin failures.
//!
//! A response does not include the cause of a failed load, so the cause is logged. The throttle
//! keeps an origin that fails every request from flooding the log.

use std::fmt::{Debug, Display};
use std::time::Duration;

use seawall::LogThrottle;

const LOG_INTERVAL: Duration = Duration::from_secs(1);

/// Logs at most one failure in each [`LOG_INTERVAL`] for one cache or stock.
pub struct FailureLog {
    subject: Subject,
    throttle: LogThrottle,
}

enum Subject {
    Cache(String),
    Stock(String),
}

impl FailureLog {
    pub fn for_cache(name: &str) -> Self {
        Self { subject: Subject::Cache(name.into()), throttle: LogThrottle::new(LOG_INTERVAL) }
    }

    pub fn for_stock(name: &str) -> Self {
        Self { subject: Subject::Stock(name.into()), throttle: LogThrottle::new(LOG_INTERVAL) }
    }

    /// Logs `cause` with the first of `keys`. A key is untrusted input, so it is quoted and escaped.
    pub fn log(&self, keys: &[impl Debug], cause: impl Display) {
        if !self.throttle.try_acquire() {
            return;
        }
        let prefix = match keys {
            [] => String::new(),
            [key] => format!("key {key:?}: "),
            [key, other_keys @ ..] => format!("key {key:?} and {} more: ", other_keys.len()),
        };
        let cause = escape_control_characters(&format!("{cause:#}"));
        match &self.subject {
            Subject::Cache(name) => tracing::warn!(cache = name, "{prefix}{cause}"),
            Subject::Stock(name) => tracing::warn!(stock = name, "{prefix}{cause}"),
        }
    }
}

/// Prevents log injection: a database error may quote a key or a row that contains a line feed.
fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_debug());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
