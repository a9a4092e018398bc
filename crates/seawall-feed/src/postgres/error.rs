//! Converts the errors of both PostgreSQL clients.

use std::fmt::Display;

use pgwire_replication::PgWireError;

use crate::error::Error;

/// The SQLSTATE prefixes of errors that a retry cannot fix: an unsupported feature, a failed login,
/// an unknown database, a missing privilege, and an invalid name or syntax.
const SETUP_SQLSTATE_PREFIXES: [&str; 5] = ["0A", "28", "3D", "42501", "426"];

pub(super) fn build_unavailable_error(cause: impl Display) -> Error {
    Error::Unavailable(format!("cannot read from PostgreSQL: {cause}"))
}

fn build_setup_error(cause: impl Display) -> Error {
    Error::Setup(format!("PostgreSQL rejected the feed's request: {cause}"))
}

fn classify_server_error(sqlstate: &str, message: &str) -> Error {
    if SETUP_SQLSTATE_PREFIXES.iter().any(|prefix| sqlstate.starts_with(prefix)) {
        build_setup_error(message)
    } else {
        build_unavailable_error(message)
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match (error.as_db_error(), std::error::Error::source(&error)) {
            (Some(error), _) => classify_server_error(error.code().code(), error.message()),
            (None, Some(cause)) => build_unavailable_error(format!("{error}: {cause}")),
            (None, None) => build_unavailable_error(&error),
        }
    }
}

impl From<PgWireError> for Error {
    fn from(error: PgWireError) -> Self {
        match error {
            PgWireError::Server(message) => {
                let sqlstate = message.rsplit_once("SQLSTATE ").map_or("", |(_, code)| code);
                classify_server_error(sqlstate, &message)
            }
            PgWireError::Auth(_) => build_setup_error(error),
            error => build_unavailable_error(error),
        }
    }
}
