//! A stock's ledger in SQL tables.
//!
//! Each [`LedgerOperation`] is implemented once, as batches of statements. Each driver implements
//! [`LedgerConnection`], which executes a batch in one round trip.

mod connection;
mod durability;
mod operation;
mod row;
mod schema;
mod statements;

use std::fmt::Debug;
use std::sync::Arc;

pub(crate) use connection::{LedgerConnection, ResultSet, Statement};
pub(crate) use durability::get_durability_query;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
pub(crate) use operation::LedgerOperation;
#[cfg(feature = "_network")]
pub(crate) use row::RowReader;
pub(crate) use schema::ensure_schema;
use seawall::BoxError;
use seawall::ledger::{Decide, Ledger, Lookup, Page, Place, Sale};
#[cfg(all(test, feature = "sqlite"))]
pub(crate) use statements::StatementBuilder;

use crate::error::Error;
use crate::task::QueryFuture;

/// Stores sales and their orders for [`Seawall::stock`](seawall::Seawall::stock). Created by
/// [`Database::ledger`](crate::Database::ledger). Clones share one connection pool.
#[derive(Clone, Debug)]
pub struct SqlLedger(Arc<dyn LedgerPool>);

/// A connection pool that executes ledger operations.
pub(crate) trait LedgerPool: Debug + Send + Sync {
    fn execute_operation(self: Arc<Self>, operation: LedgerOperation) -> QueryFuture<Option<Page>>;
}

impl SqlLedger {
    /// Every new connection ensures the schema, so a database that is down now is not an error.
    pub(crate) async fn open(pool: Arc<dyn LedgerPool>) -> Result<Self, Error> {
        if let Err(error) = pool.clone().execute_operation(LedgerOperation::Connect).await {
            error.ignore_transient()?;
        }
        Ok(Self(pool))
    }

    pub(crate) async fn open_read_only(pool: Arc<dyn LedgerPool>) -> Result<Self, Error> {
        pool.clone().execute_operation(LedgerOperation::InspectSchema).await?;
        Ok(Self(pool))
    }

    fn execute_operation(
        &self,
        operation: LedgerOperation,
    ) -> BoxFuture<'static, Result<Option<Page>, BoxError>> {
        self.0.clone().execute_operation(operation).err_into().boxed()
    }
}

impl Ledger for SqlLedger {
    fn create(&self, sale_key: Place, sale: Sale) -> BoxFuture<'static, Result<(), BoxError>> {
        self.execute_operation(LedgerOperation::CreateSale(sale_key, sale)).map_ok(drop).boxed()
    }

    fn read(&self, lookup: Lookup) -> BoxFuture<'static, Result<Option<Page>, BoxError>> {
        self.execute_operation(LedgerOperation::Read(lookup))
    }

    fn write(&self, lookup: Lookup, decide: Decide) -> BoxFuture<'static, Result<(), BoxError>> {
        let operation = LedgerOperation::Write { lookup, decide: Some(decide) };
        self.execute_operation(operation).map_ok(drop).boxed()
    }
}
