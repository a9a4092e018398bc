//! The interface that a client-server driver implements. [`NetworkPool`](super::NetworkPool)
//! builds pooling, timeouts, validation, loads and scans on top of it.

use std::fmt::Debug;
use std::time::Duration;

use crate::dialect::Dialect;
use crate::error::Error;
use crate::key::KeyType;
use crate::ledger::LedgerConnection;
use crate::template::{StatementInfo, Template};
use crate::value::Row;

/// One connection to a database server.
pub(crate) trait Connection: ConnectLedger + 'static {
    /// Identifies the connection to [`cancel_query`](Self::cancel_query), which runs while the
    /// connection itself is busy.
    type CancelHandle: Send + Sync;

    const DIALECT: Dialect;

    /// Whether UUIDs that are stored as bytes must be looked up in a separate statement.
    const NEEDS_UUID_BYTES_STATEMENT: bool;

    /// Returns the SQL for the parameter with this `number`, starting at 1.
    fn format_parameter(number: usize) -> String;

    fn connect_read_only(
        server: &Self::Server,
    ) -> impl Future<Output = Result<Self, StatementError>> + Send;

    fn cancel_handle(&self) -> Self::CancelHandle;

    /// Requests that the server cancel the connection's running statement, if any.
    fn cancel_query(
        server: &Self::Server,
        handle: &Self::CancelHandle,
    ) -> impl Future<Output = ()> + Send;

    /// Sets the server-side statement and lock timeouts. With no `timeout`, only lock waits are
    /// limited, to [`SCAN_LOCK_TIMEOUT`](crate::driver::SCAN_LOCK_TIMEOUT).
    fn set_statement_timeout(
        &mut self,
        timeout: Option<Duration>,
    ) -> impl Future<Output = Result<(), StatementError>> + Send;

    /// Resolves after the server has finished all earlier statements.
    fn ping(&mut self) -> impl Future<Output = Result<(), StatementError>> + Send;

    /// Prepares `sql` without running it. Fails if a column's type has no JSON representation.
    fn describe_statement(
        &mut self,
        sql: &str,
    ) -> impl Future<Output = Result<StatementInfo, StatementError>> + Send;

    /// Runs `template` for `keys` and passes the rows to `sink`. Returns as soon as `sink` fails,
    /// possibly with unread rows.
    fn select_rows(
        &mut self,
        template: &Template,
        keys: &[&str],
        encoding: KeyEncoding,
        sink: &mut impl RowSink,
    ) -> impl Future<Output = Result<(), StatementError>> + Send;

    fn has_unread_rows(&self) -> bool;
}

/// Opens a read-write connection for the ledger.
pub(crate) trait ConnectLedger:
    LedgerConnection<Error = StatementError> + Sized + Send
{
    /// The server's address and credentials.
    type Server: Debug + Send + Sync;

    /// The server aborts a transaction whose client is idle for `idle_timeout`, which releases
    /// the transaction's lock.
    fn connect_ledger(
        server: &Self::Server,
        idle_timeout: Duration,
    ) -> impl Future<Output = Result<Self, StatementError>> + Send;
}

/// How keys are bound to parameters.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum KeyEncoding {
    /// As keys of the given type, or with `None`, as values of an unknown type.
    Text(Option<KeyType>),
    /// As the 16 bytes of each UUID.
    UuidBytes,
}

/// Receives the rows of one or more statements.
pub(crate) trait RowSink: Send {
    /// The column that contains the requested keys, if the sink converts rows to JSON.
    #[cfg_attr(not(feature = "mysql"), allow(dead_code))]
    fn key_column(&self) -> Option<&str> {
        None
    }

    /// Sets the indexes of the keys that the next statement binds.
    fn set_statement_keys(&mut self, _key_indexes: &[usize]) {}

    /// Whether the key at `index` may have rows that have not been found yet.
    fn is_key_missing(&self, _index: usize) -> bool {
        true
    }

    fn begin_result_set(&mut self, columns: &[&str]) -> Result<(), StatementError>;

    fn add_row(
        &mut self,
        row: &(impl Row + Sync),
    ) -> impl Future<Output = Result<(), StatementError>> + Send;
}

/// The reason that a statement did not run to completion.
pub(crate) enum StatementError {
    Failed(Error),
    /// The connection is unusable, but a retry on a new connection may succeed.
    ConnectionLost(String),
    /// A key is invalid for its column's type or character set.
    InvalidKey(String),
    /// The sink needs no more rows.
    SinkClosed,
}

impl From<Error> for StatementError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<StatementError> for Error {
    fn from(error: StatementError) -> Self {
        match error {
            StatementError::Failed(error) => error,
            StatementError::ConnectionLost(cause) => Self::Unreachable(cause),
            StatementError::InvalidKey(cause) => Self::Database(cause),
            StatementError::SinkClosed => Self::Timeout,
        }
    }
}
