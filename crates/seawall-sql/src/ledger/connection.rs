//! The interface through which the ledger executes statements.

use serde_json::Value;

use super::row::{RowReader, corrupt_row_error};
use crate::dialect::Dialect;
use crate::error::Error;

pub(crate) struct Statement {
    /// Contains one `?` for each of `parameters`.
    pub sql: String,
    /// Each parameter is an integer, a string, NULL or an array.
    pub parameters: Vec<Value>,
}

impl Statement {
    pub fn new(sql: impl Into<String>, parameters: impl IntoIterator<Item = Value>) -> Self {
        Self { sql: sql.into(), parameters: parameters.into_iter().collect() }
    }

    pub fn from_sql(sql: impl Into<String>) -> Self {
        Self::new(sql, [])
    }
}

pub(crate) type ResultSet = Vec<RowReader>;

pub(crate) trait LedgerConnection {
    type Error: From<Error> + Into<Error> + Send;

    fn dialect(&self) -> Dialect;

    /// Executes the statements in order, and returns the result set of each query. Inside a
    /// transaction, no statement takes effect after one has failed.
    fn execute_batch(
        &mut self,
        batch: Vec<Statement>,
    ) -> impl Future<Output = Result<Vec<ResultSet>, Self::Error>> + Send;
}

/// Executes a batch that contains one query, and returns the query's first row.
pub(super) async fn query_first_row<C: LedgerConnection>(
    connection: &mut C,
    batch: Vec<Statement>,
) -> Result<Option<RowReader>, C::Error> {
    Ok(connection.execute_batch(batch).await?.into_iter().flatten().next())
}

/// Executes a query that returns one integer.
pub(super) async fn query_integer<C: LedgerConnection>(
    connection: &mut C,
    sql: &str,
) -> Result<i64, C::Error> {
    let row = query_first_row(connection, vec![Statement::from_sql(sql)]).await?;
    Ok(row.ok_or_else(corrupt_row_error)?.read_integer()?)
}
