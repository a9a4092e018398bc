//! The driver for SQLite, which runs on Tokio's blocking threads.

mod error;
mod ledger;
mod pool;
mod select;

use std::sync::Arc;

use futures_util::FutureExt;
pub(crate) use pool::SqlitePool;
use seawall::ledger::Page;

use crate::dialect::Dialect;
use crate::driver::Driver;
use crate::key_scan::{KeyScan, KeyStatement};
use crate::ledger::{LedgerOperation, LedgerPool};
use crate::query_config::QueryConfig;
use crate::row_grouper::KeyResult;
use crate::task::{QueryFuture, join_task};

impl Driver for SqlitePool {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn create_ledger_pool(&self) -> Arc<dyn LedgerPool> {
        self.to_ledger_pool()
    }

    fn ping(self: Arc<Self>) -> QueryFuture<()> {
        self.read_file_header().boxed()
    }

    fn validate_query(self: Arc<Self>, config: Arc<QueryConfig>) -> QueryFuture<()> {
        self.run_job(move |connection| select::validate_query(connection, &config)).boxed()
    }

    fn validate_key_statement(self: Arc<Self>, statement: Arc<KeyStatement>) -> QueryFuture<()> {
        self.run_job(move |connection| {
            let columns = select::validate_template(connection, &statement.template)?;
            statement.validate_column_count(columns.len())
        })
        .boxed()
    }

    fn load_keys(
        self: Arc<Self>,
        config: Arc<QueryConfig>,
        keys: Vec<String>,
    ) -> QueryFuture<Vec<KeyResult>> {
        self.run_job(move |connection| select::load_keys(connection, &config, &keys)).boxed()
    }

    fn start_scan(self: Arc<Self>, scan: KeyScan) -> QueryFuture<()> {
        let deadline = scan.deadline().clone();
        let is_cancelled = scan.build_cancellation_check();
        let future =
            self.run_scan(deadline, is_cancelled, |connection| select::scan_keys(connection, scan));
        join_task(tokio::spawn(future)).boxed()
    }
}

impl LedgerPool for SqlitePool {
    fn execute_operation(self: Arc<Self>, operation: LedgerOperation) -> QueryFuture<Option<Page>> {
        let pool = self.clone();
        self.run_job(move |connection| {
            let result = ledger::execute_operation(connection, operation);
            pool.ensure_same_file()?;
            result
        })
        .boxed()
    }
}
