//! The crate's error type. No error message contains a URL or a row's values.

/// The reason that a feed cannot run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration of the feed or of the database is invalid. A retry will fail too.
    #[error("{0}")]
    Setup(String),

    /// The database or the Kafka brokers are unreachable, or the change stream failed.
    #[error("{0}")]
    Unavailable(String),
}

impl From<seawall_sql::Error> for Error {
    fn from(error: seawall_sql::Error) -> Self {
        match error {
            seawall_sql::Error::Config { .. } => Self::Setup(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

/// The only error that `seawall` returns to a feed is an invalid feed name.
impl From<seawall::Error> for Error {
    fn from(error: seawall::Error) -> Self {
        Self::Setup(error.to_string())
    }
}
