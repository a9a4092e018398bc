//! Implements the driver interface by running jobs on a [`NetworkPool`].

use std::sync::Arc;

use seawall::ledger::Page;

use super::connection::Connection;
use super::jobs::{LoadKeys, Ping, ValidateKeyStatement, ValidateQuery};
use super::pool::NetworkPool;
use crate::dialect::Dialect;
use crate::driver::Driver;
use crate::key_scan::{KeyScan, KeyStatement};
use crate::ledger::{LedgerOperation, LedgerPool};
use crate::query_config::QueryConfig;
use crate::row_grouper::KeyResult;
use crate::task::QueryFuture;

impl<C: Connection> Driver for NetworkPool<C> {
    fn dialect(&self) -> Dialect {
        C::DIALECT
    }

    fn create_ledger_pool(&self) -> Arc<dyn LedgerPool> {
        self.to_ledger_pool()
    }

    fn ping(self: Arc<Self>) -> QueryFuture<()> {
        self.spawn_job(Ping)
    }

    fn validate_query(self: Arc<Self>, config: Arc<QueryConfig>) -> QueryFuture<()> {
        self.spawn_job(ValidateQuery(config))
    }

    fn validate_key_statement(self: Arc<Self>, statement: Arc<KeyStatement>) -> QueryFuture<()> {
        self.spawn_job(ValidateKeyStatement(statement))
    }

    fn load_keys(
        self: Arc<Self>,
        config: Arc<QueryConfig>,
        keys: Vec<String>,
    ) -> QueryFuture<Vec<KeyResult>> {
        self.spawn_job(LoadKeys { config, keys })
    }

    fn start_scan(self: Arc<Self>, scan: KeyScan) -> QueryFuture<()> {
        self.spawn_job(scan)
    }
}

impl<C: Connection> LedgerPool for NetworkPool<C> {
    fn execute_operation(self: Arc<Self>, operation: LedgerOperation) -> QueryFuture<Option<Page>> {
        self.spawn_job(operation)
    }
}
