//! The input and the results of an inspection.

use crate::redis::error::RedisError;

/// The features that an instance needs, for [`RedisBuilder::inspect`](crate::RedisBuilder::inspect).
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// The names of the instance's caches.
    pub caches: Vec<String>,
    /// Whether a cache has a filter.
    pub filter: bool,
    /// Whether an origin has a rate limit.
    pub rate_limit: bool,
    /// Whether the instance has a stock.
    pub stock: bool,
}

/// The severity of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The check passed.
    Ok,
    /// Seawall works with less protection, or the check could not run.
    Warning,
    /// A feature will not work.
    Error,
}

/// One diagnostic of an inspection. It contains no password and no key.
#[derive(Clone, Debug)]
pub struct Finding {
    /// The severity.
    pub severity: Severity,
    /// What was checked, such as `redis 10.0.0.1:6379`.
    pub subject: String,
    /// The result and, unless the check passed, the fix.
    pub text: String,
}

/// A finding without its subject.
pub(super) type CheckResult = (Severity, String);

pub(super) fn warn_unchecked(subject: &str, command: &str) -> CheckResult {
    let text = format!("{subject} could not be checked; allow {command}, or check manually");
    (Severity::Warning, text)
}

pub(super) fn with_fix_hint(error: &RedisError) -> String {
    match error {
        RedisError::AccessDenied(message) => format!("`url` {message}"),
        _ if error.code() == "NOPERM" => format!("{error}; add the permission to the user's ACL"),
        _ => format!("{error}; check that the server is running and that `url` is correct"),
    }
}
