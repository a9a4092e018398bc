//! The errors of a cache service. Each protocol maps these errors to its own replies.

use std::time::Duration;

use seawall::Error;

/// The error of a read is safe to show to an untrusted client: its message has no details of the
/// origin or of Redis.
#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error("{0}")]
    InvalidKey(String),

    /// The tag matches no tag template of the cache. The field lists the templates.
    #[error("no key can have this tag; {0}")]
    InvalidTag(String),

    #[error("the origin is overloaded")]
    Overloaded,

    #[error("the origin's circuit breaker is open")]
    BreakerOpen { retry_after: Duration },

    #[error("the shared cache is unavailable")]
    RedisUnavailable,

    /// Only an invalidation returns this error. The field is the Redis error.
    #[error("Redis did not acknowledge the invalidation, so other instances may be stale: {0}")]
    InvalidationUnacknowledged(String),

    #[error("the origin failed")]
    OriginFailed,

    #[error("the origin timed out")]
    OriginTimeout,

    #[error("internal cache error")]
    Internal,
}

impl ServiceError {
    pub(super) fn from_invalidation_error(error: Error) -> Self {
        match error {
            Error::Redis(cause) => Self::InvalidationUnacknowledged(cause),
            error => error.into(),
        }
    }
}

impl From<Error> for ServiceError {
    fn from(error: Error) -> Self {
        match error {
            Error::InvalidKey(_) => Self::InvalidKey(error.to_string()),
            Error::Overloaded { .. } => Self::Overloaded,
            Error::BreakerOpen { retry_after, .. } => Self::BreakerOpen { retry_after },
            Error::Redis(_) => Self::RedisUnavailable,
            Error::Timeout { .. } => Self::OriginTimeout,
            Error::Loader(_) if error.loader_error() == Some(&seawall_sql::Error::Timeout) => {
                Self::OriginTimeout
            }
            Error::Loader(_) => Self::OriginFailed,
            _ => Self::Internal,
        }
    }
}
