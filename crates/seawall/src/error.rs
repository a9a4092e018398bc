use std::sync::Arc;
use std::time::Duration;

/// A boxed error. A loader may fail with any error that converts into this type.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The error of a call. It is `Clone` because all callers that share a load get the same error.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The key violates the cache's [`KeyRule`](crate::KeyRule).
    #[error("invalid key: {0}")]
    InvalidKey(String),
    /// The origin did not respond within its timeout.
    #[error("origin `{origin}` timed out")]
    Timeout {
        /// The origin's name.
        origin: Arc<str>,
    },
    /// The origin was not called, because its queue was full or its rate limit was reached.
    #[error("origin `{origin}` is overloaded, so it was not called")]
    Overloaded {
        /// The origin's name.
        origin: Arc<str>,
    },
    /// The origin was not called, because its circuit breaker is open.
    #[error("the circuit breaker of origin `{origin}` is open, so the origin was not called")]
    BreakerOpen {
        /// The origin's name.
        origin: Arc<str>,
        /// The time until the breaker allows a probe call.
        retry_after: Duration,
    },
    /// The loader failed or panicked. [`Error::loader_error`] returns the loader's own error.
    #[error("the load failed: {0}")]
    Loader(Arc<dyn std::error::Error + Send + Sync>),
    /// A loader requested, directly or through other caches, the key that it is loading.
    #[error("a loader of `{0}` reads the key that it is loading, which would deadlock")]
    Cycle(String),
    /// Redis did not acknowledge an invalidation, which is retried until acknowledged; or Redis is
    /// down and the cache is configured not to load without Redis.
    #[error("Redis is unavailable: {0}")]
    Redis(String),
    /// A setting is invalid, or a call conflicts with the settings.
    #[error("`{setting}` {problem}")]
    Config {
        /// The name of the invalid setting.
        setting: &'static str,
        /// Why the setting is invalid, and how to fix it.
        problem: String,
    },
}

impl Error {
    /// Returns the loader's error, if its type is `E`. A caller that waited for a load on another
    /// instance gets `None`, because instances share only the fact that the load failed.
    pub fn loader_error<E: std::error::Error + 'static>(&self) -> Option<&E> {
        let Self::Loader(error) = self else { return None };
        error.downcast_ref().or_else(|| error.downcast_ref::<Declined>()?.0.downcast_ref())
    }

    pub(crate) fn loader(error: impl Into<BoxError>) -> Self {
        let error = error.into();
        match error.downcast_ref() {
            Some(cycle @ Self::Cycle(_)) => cycle.clone(),
            _ => Self::Loader(error.into()),
        }
    }

    pub(crate) fn config(setting: &'static str, message: impl Into<String>) -> Self {
        Self::Config { setting, problem: message.into() }
    }

    /// Whether a stale value or a fallback may replace this error. Usage errors are not transient.
    pub(crate) fn is_transient(&self) -> bool {
        !matches!(self, Self::InvalidKey(_) | Self::Cycle(_) | Self::Config { .. })
    }
}

/// Returns a configuration error unless `condition` is true.
pub(crate) fn ensure(condition: bool, setting: &'static str, message: &str) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(Error::config(setting, message)) }
}

/// A name becomes part of Redis keys, so it must not contain a separator or a hash tag.
pub(crate) fn validate_name(name: &str) -> Result<(), Error> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    let is_valid = name.bytes().all(is_allowed) && (1..=128).contains(&name.len());
    ensure(is_valid, "name", "must be 1 to 128 ASCII letters, digits, `_` or `-`")
}

/// Wraps a loader error that does not indicate an unhealthy origin, such as an HTTP 403. The load
/// fails, but the circuit breaker ignores the failure.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Declined(pub BoxError);
