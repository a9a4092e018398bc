//! Ledger connections for PostgreSQL.
//!
//! A batch is a pipeline of unnamed statements. The server plans each statement for the current
//! table sizes, so it never reuses a plan from when the tables were empty.

use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::Value;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::connection::PostgresConnection;
use super::server::PostgresServer;
use crate::dialect::Dialect;
use crate::ledger::{LedgerConnection, ResultSet, RowReader, Statement};
use crate::network::connection::{ConnectLedger, StatementError};
use crate::network::timeouts::to_server_millis;

/// A bitmap scan does not mark the index entries of finished holds as dead, so every scan would
/// visit all of those entries again.
const LEDGER_OPTIONS: &str = "-c synchronous_commit=on \
    -c default_transaction_isolation=read\\ committed \
    -c enable_seqscan=off -c enable_bitmapscan=off -c jit=off";

impl ConnectLedger for PostgresConnection {
    type Server = PostgresServer;

    async fn connect_ledger(
        server: &PostgresServer,
        idle_timeout: Duration,
    ) -> Result<Self, StatementError> {
        let millis = to_server_millis(idle_timeout);
        // `tcp_user_timeout` covers a client that stalls while the server is sending a result.
        let options = format!(
            "{LEDGER_OPTIONS} -c idle_in_transaction_session_timeout={millis} \
             -c tcp_user_timeout={millis}"
        );
        Self::connect(server, &options).await
    }
}

impl LedgerConnection for PostgresConnection {
    type Error = StatementError;

    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    /// Each statement is sent when its future is first polled, so the statements stay in order.
    /// After an error, the server turns `COMMIT` into a rollback.
    async fn execute_batch(
        &mut self,
        batch: Vec<Statement>,
    ) -> Result<Vec<ResultSet>, StatementError> {
        let queries =
            batch.into_iter().map(|statement| execute_statement(self.client(), statement));
        Ok(try_join_all(queries).await?)
    }
}

async fn execute_statement(
    client: &Client,
    statement: Statement,
) -> Result<ResultSet, tokio_postgres::Error> {
    let mut sql = String::new();
    for (number, fragment) in statement.sql.split('?').enumerate() {
        if number > 0 {
            sql += &format!("${number}");
        }
        sql += fragment;
    }
    let parameters: Vec<_> = statement.parameters.into_iter().map(convert_parameter).collect();
    let parameters: Vec<_> =
        parameters.iter().map(|(value, value_type)| (&**value as _, value_type.clone())).collect();
    client.query_typed(&sql, &parameters).await?.iter().map(convert_row).collect()
}

/// An array is sent as `text[]`, which the statement casts. Outside an array, only an integer
/// parameter can be NULL.
fn convert_parameter(value: Value) -> (Box<dyn ToSql + Send + Sync>, Type) {
    let format_element = |element| match element {
        Value::Null => None,
        Value::String(text) => Some(text),
        number => Some(number.to_string()),
    };
    match value {
        Value::String(text) => (Box::new(text), Type::TEXT),
        Value::Array(elements) => {
            let elements: Vec<_> = elements.into_iter().map(format_element).collect();
            (Box::new(elements), Type::TEXT_ARRAY)
        }
        number_or_null => (Box::new(number_or_null.as_i64()), Type::INT8),
    }
}

fn convert_row(row: &Row) -> Result<RowReader, tokio_postgres::Error> {
    let values = row.columns().iter().enumerate().map(|(index, column)| match *column.type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(index).map(Value::from),
        Type::INT4 => row.try_get::<_, Option<i32>>(index).map(Value::from),
        _ => row.try_get::<_, Option<String>>(index).map(Value::from),
    });
    values.collect()
}
