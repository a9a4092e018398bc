//! Classifies `tokio_postgres` errors.

use std::error::Error as _;
use std::io;

use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::error::Error;
use crate::network::connection::StatementError;
use crate::network::tls::is_tls_error;

pub(super) fn classify_login_error(error: &tokio_postgres::Error) -> Error {
    let io_error = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    let is_rejected = match (error.code(), io_error) {
        // The other SQLSTATE classes mean that the server is starting, is shutting down or is at
        // its connection limit.
        (Some(state), _) => matches!(&state.code()[..2], "22" | "28" | "3D" | "42"),
        (None, Some(io_error)) => is_tls_error(io_error),
        (None, None) => !error.is_closed(),
    };
    Error::from_login_failure(is_rejected, format_error(error))
}

/// Classifies the error of executing a statement with keys.
pub(super) fn classify_execute_error(error: tokio_postgres::Error) -> StatementError {
    if error.as_db_error().is_some_and(is_parameter_error) {
        StatementError::InvalidKey(format_error(&error))
    } else {
        error.into()
    }
}

/// Whether `error` is a data exception or a constraint violation in a parameter. In every locale,
/// the error's context then names the parameter as `$n`.
fn is_parameter_error(error: &DbError) -> bool {
    matches!(&error.code().code()[..2], "22" | "23")
        && error.where_().is_some_and(|context| context.contains('$'))
}

impl From<tokio_postgres::Error> for StatementError {
    fn from(error: tokio_postgres::Error) -> Self {
        let cause = format_error(&error);
        let Some(error) = error.as_db_error() else { return Self::ConnectionLost(cause) };
        match (error.code(), error.parsed_severity()) {
            (&SqlState::QUERY_CANCELED | &SqlState::LOCK_NOT_AVAILABLE, _) => Error::Timeout.into(),
            (_, Some(Severity::Fatal | Severity::Panic)) => Self::ConnectionLost(cause),
            _ => Error::Database(cause).into(),
        }
    }
}

/// Includes the cause, which the error's `Display` output omits.
fn format_error(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => error.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
