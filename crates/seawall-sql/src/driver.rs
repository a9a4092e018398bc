//! The interface that each database driver implements.

use std::sync::Arc;
use std::time::Duration;

use crate::dialect::Dialect;
use crate::key_scan::{KeyScan, KeyStatement};
use crate::ledger::LedgerPool;
use crate::query_config::QueryConfig;
use crate::row_grouper::KeyResult;
use crate::task::QueryFuture;

/// The lock timeout of a key scan that has no statement timeout. A Seawall server is not ready
/// until its scans have finished, so the wait must be bounded.
pub(crate) const SCAN_LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// Prepared statements cached per connection. A query uses up to nine, one per batch size.
pub(crate) const STATEMENT_CACHE_CAPACITY: usize = 64;

/// The purpose of a pool's connections.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PoolMode {
    ReadOnly,
    /// Connections may write. Each new connection validates or creates the ledger's tables.
    Ledger,
}

/// A connection pool for one database.
pub(crate) trait Driver: LedgerPool {
    fn dialect(&self) -> Dialect;

    /// Creates a second pool of the same size on the same database, in [`PoolMode::Ledger`].
    fn create_ledger_pool(&self) -> Arc<dyn LedgerPool>;

    fn ping(self: Arc<Self>) -> QueryFuture<()>;

    fn validate_query(self: Arc<Self>, config: Arc<QueryConfig>) -> QueryFuture<()>;

    fn validate_key_statement(self: Arc<Self>, statement: Arc<KeyStatement>) -> QueryFuture<()>;

    /// Returns one result for each of `keys`, which must be distinct and canonical.
    fn load_keys(
        self: Arc<Self>,
        config: Arc<QueryConfig>,
        keys: Vec<String>,
    ) -> QueryFuture<Vec<KeyResult>>;

    /// Starts `scan` immediately. The scan makes progress even if the future is not polled.
    fn start_scan(self: Arc<Self>, scan: KeyScan) -> QueryFuture<()>;
}
