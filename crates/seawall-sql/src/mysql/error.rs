//! Classifies `mysql_async` errors.

use mysql_async::{DriverError, Error as MySqlError, IoError};

use crate::error::Error;
use crate::network::connection::StatementError;
use crate::network::tls::is_tls_error;

/// A wrong user, password, host or database, or a login that requires TLS.
const LOGIN_REJECTED_CODES: [u16; 8] = [1044, 1045, 1049, 1102, 1130, 1251, 1698, 3159];

/// Text cannot be converted to a column's character set.
const CONVERSION_CODES: [u16; 6] = [1267, 1270, 1271, 1300, 3854, 3988];

/// A lock wait timed out, the statement was killed, or the statement timed out.
const TIMEOUT_CODES: [u16; 4] = [1205, 1317, 1969, 3024];

/// The server is shutting down, cannot re-prepare the statement, or closed the connection.
const CONNECTION_LOST_CODES: [u16; 5] = [1053, 1152, 1615, 1927, 4031];

pub(super) fn classify_login_error(error: &MySqlError) -> Error {
    let is_rejected = match error {
        MySqlError::Server(error) => LOGIN_REJECTED_CODES.contains(&error.code),
        MySqlError::Io(IoError::Io(error)) => is_tls_error(error),
        MySqlError::Io(IoError::Tls(_)) => true,
        MySqlError::Driver(error) => matches!(
            error,
            DriverError::NoClientSslFlagFromServer
                | DriverError::UnknownAuthPlugin { .. }
                | DriverError::CleartextPluginDisabled
        ),
        _ => false,
    };
    Error::from_login_failure(is_rejected, format_error(error))
}

/// Classifies the error of executing a statement with keys. A conversion error is attributed to
/// a key only if `may_have_invalid_key` is true.
pub(super) fn classify_execute_error(
    error: MySqlError,
    may_have_invalid_key: bool,
) -> StatementError {
    match error {
        MySqlError::Server(error)
            if may_have_invalid_key && CONVERSION_CODES.contains(&error.code) =>
        {
            StatementError::InvalidKey(error.message)
        }
        error => error.into(),
    }
}

impl From<MySqlError> for StatementError {
    fn from(error: MySqlError) -> Self {
        let cause = format_error(&error);
        match error {
            MySqlError::Server(error) if TIMEOUT_CODES.contains(&error.code) => {
                Error::Timeout.into()
            }
            MySqlError::Server(error) if CONNECTION_LOST_CODES.contains(&error.code) => {
                Self::ConnectionLost(cause)
            }
            MySqlError::Server(_)
            | MySqlError::Driver(DriverError::MixedParams | DriverError::Params(_)) => {
                Error::Database(cause).into()
            }
            _ => Self::ConnectionLost(cause),
        }
    }
}

/// Returns the root cause, without the uninformative prefixes of the error's `Display` output.
fn format_error(error: &MySqlError) -> String {
    match error {
        MySqlError::Server(error) => error.message.clone(),
        MySqlError::Io(IoError::Io(error)) => error.to_string(),
        MySqlError::Driver(DriverError::NoClientSslFlagFromServer) => {
            "server does not support TLS".into()
        }
        error => error.to_string(),
    }
}
