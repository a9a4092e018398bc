//! The crate's error type. No message includes a URL, because a URL may contain a password.

/// The failure of a database, a query or a single key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is invalid, or is incompatible with the database.
    #[error("`{setting}` {problem}")]
    Config {
        /// The invalid setting: `url`, `max_connections`, `query`, `key_column` or `keys`.
        setting: &'static str,
        /// Why the setting is invalid, and how to fix it.
        problem: String,
    },

    /// The query, including its lock waits, exceeded the timeout and was cancelled.
    #[error("the query exceeded the timeout and was cancelled")]
    Timeout,

    /// The server is down, starting or at its connection limit, or the network failed.
    #[error("the database cannot be reached: {0}")]
    Unreachable(String),

    /// The database reported an error.
    #[error("the database failed: {0}")]
    Database(String),

    /// A key has more than one row under [`Rows::One`](crate::Rows::One).
    #[error("a key has several rows; make the key unique, or set rows = \"many\"")]
    SeveralRows,

    /// A text value in the named column is not UTF-8, so JSON cannot represent it.
    #[error("column `{0}` contains text that is not UTF-8; fix the value, or select it as a blob")]
    NotUtf8(String),

    /// A value in the named column is invalid for the column's type, such as JSON that MariaDB
    /// truncated.
    #[error(
        "column `{0}` contains a value that is invalid for its type; fix the value, or select it \
         as text"
    )]
    Malformed(String),

    /// [`load_as`](crate::Query::load_as) cannot deserialize a key's JSON into the value type.
    #[error("a key's rows cannot be deserialized into the value type: {0}")]
    Deserialize(String),

    /// A key's JSON exceeds [`max_bytes`](crate::QueryBuilder::max_bytes).
    #[error("a key's rows exceed {0} bytes of JSON; select fewer rows or columns")]
    TooLarge(usize),
}

impl Error {
    pub(crate) fn config(setting: &'static str, message: impl Into<String>) -> Self {
        Self::Config { setting, problem: message.into() }
    }

    pub(crate) fn invalid_url(message: impl Into<String>) -> Self {
        Self::config("url", message)
    }

    /// Classifies a failed login: a rejection is a configuration error, and any other failure
    /// is transient.
    #[cfg(feature = "_network")]
    pub(crate) fn from_login_failure(is_rejected: bool, cause: String) -> Self {
        if is_rejected {
            Self::invalid_url(format!("is rejected: {cause}"))
        } else {
            Self::Unreachable(cause)
        }
    }

    /// Converts a transient error to `Ok`. A transient error is no evidence of an invalid
    /// setting, and a later attempt may succeed.
    pub(crate) fn ignore_transient(self) -> Result<(), Self> {
        if matches!(self, Self::Timeout | Self::Unreachable(_)) { Ok(()) } else { Err(self) }
    }
}
