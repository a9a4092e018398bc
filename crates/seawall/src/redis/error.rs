//! Why a Redis command failed.

use redis::{FromRedisValue, Value};

use super::url::Address;
use crate::error::Error;

pub(crate) type RedisResult<T> = Result<T, RedisError>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum RedisError {
    /// No reply arrived, or the node is not trusted.
    #[error("{0}")]
    Unavailable(String),
    #[error("{node} replied {code} {details}")]
    Server { node: String, code: String, details: String },
    /// The URL or its credentials are wrong, so a retry cannot succeed. The text follows "`url` ".
    #[error("{0}")]
    AccessDenied(String),
    #[error("the key holds data that Seawall did not write")]
    ForeignData,
}

impl RedisError {
    pub fn unavailable(node: &Address, reason: impl std::fmt::Display) -> Self {
        Self::Unavailable(format!("{node} {reason}"))
    }

    pub fn timed_out(node: &Address) -> Self {
        Self::unavailable(node, "timed out")
    }

    /// The first word of a server's error. The rest differs between versions.
    pub fn code(&self) -> &str {
        if let Self::Server { code, .. } = self { code } else { "" }
    }
}

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        Self::Redis(error.to_string())
    }
}

pub(super) fn parse_reply<T: FromRedisValue>(node: &Address, value: Value) -> RedisResult<T> {
    if let Value::ServerError(error) = value {
        let (code, details) = (error.code().into(), error.details().unwrap_or("").into());
        return Err(RedisError::Server { node: node.to_string(), code, details });
    }
    // The parser's own message would quote the reply, which may be a cached value.
    T::from_redis_value(value)
        .map_err(|_| RedisError::unavailable(node, "sent a reply of an unexpected type"))
}
