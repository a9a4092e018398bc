//! Classifies `rusqlite` errors.

use rusqlite::ErrorCode;

use crate::error::Error;

pub(super) fn classify_error(error: rusqlite::Error) -> Error {
    // Only the pool's progress and busy handlers cause these codes, after the deadline expires.
    if let Some(ErrorCode::OperationInterrupted | ErrorCode::DatabaseBusy) =
        error.sqlite_error_code()
    {
        return Error::Timeout;
    }
    Error::Database(match error {
        // This variant's `Display` output includes the whole statement.
        rusqlite::Error::SqlInputError { msg, .. } => msg,
        error => error.to_string(),
    })
}
