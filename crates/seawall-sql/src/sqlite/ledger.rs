//! Ledger connections for SQLite. An operation runs on one blocking thread, so its future is
//! ready at the first poll.

use futures_util::FutureExt;
use rusqlite::types::{Value as Parameter, ValueRef};
use rusqlite::{Connection, params_from_iter};
use seawall::ledger::Page;
use serde_json::Value;

use super::error::classify_error;
use crate::dialect::Dialect;
use crate::error::Error;
use crate::ledger::{LedgerConnection, LedgerOperation, ResultSet, Statement, ensure_schema};

/// Without WAL mode, a long scan would block every order, and a crash would leave a hot journal
/// that a read-only connection cannot roll back.
const LEDGER_SETUP: &str =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON";

/// Configures a new connection and ensures the schema. While the file is locked, this function
/// retries for as long as `wait_for_retry` returns true.
pub(super) fn initialize_ledger_connection(
    mut connection: &Connection,
    wait_for_retry: impl Fn() -> bool,
) -> Result<(), Error> {
    // SQLite does not call the busy handler for the switch to WAL mode.
    loop {
        match Connection::execute_batch(connection, LEDGER_SETUP).map_err(classify_error) {
            Err(Error::Timeout) if wait_for_retry() => {}
            result => break result?,
        }
    }
    poll_once(ensure_schema(&mut connection))
}

pub(super) fn execute_operation(
    mut connection: &Connection,
    mut operation: LedgerOperation,
) -> Result<Option<Page>, Error> {
    poll_once(operation.execute(&mut connection))
}

fn poll_once<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().expect("SQLite calls block, so the future is never pending")
}

impl LedgerConnection for &Connection {
    type Error = Error;

    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn execute_batch(
        &mut self,
        batch: Vec<Statement>,
    ) -> impl Future<Output = Result<Vec<ResultSet>, Error>> + Send {
        let results = batch.into_iter().map(|statement| execute_statement(self, statement));
        std::future::ready(results.collect::<Result<_, _>>().map_err(classify_error))
    }
}

fn execute_statement(connection: &Connection, statement: Statement) -> rusqlite::Result<ResultSet> {
    let parameters = statement.parameters.into_iter().map(|value| match value {
        Value::String(text) => Parameter::Text(text),
        // The statement reads an array with `json_each`.
        Value::Array(_) => Parameter::Text(value.to_string()),
        number_or_null => number_or_null.as_i64().into(),
    });
    let mut prepared = connection.prepare_cached(&statement.sql)?;
    let column_count = prepared.column_count();
    let rows = prepared.query_map(params_from_iter(parameters), |row| {
        let convert_column = |index: usize| match row.get_ref(index)? {
            ValueRef::Integer(number) => Ok(number.into()),
            _ => row.get::<_, Option<String>>(index).map(Value::from),
        };
        (0..column_count).map(convert_column).collect()
    })?;
    rows.collect()
}

#[cfg(test)]
mod tests {
    use seawall::ledger::Sale;

    use super::*;
    use crate::ledger::StatementBuilder;

    #[test]
    fn commits_are_synchronous_and_each_query_uses_its_index() {
        let directory = tempfile::tempdir().unwrap();
        let connection = Connection::open(directory.path().join("shop.db")).unwrap();
        connection.execute_batch("PRAGMA synchronous = OFF").unwrap();
        initialize_ledger_connection(&connection, || false).unwrap();
        assert_eq!(connection.query_row("PRAGMA synchronous", [], |row| row.get(0)), Ok(2));

        let builder = StatementBuilder::new(Dialect::Sqlite);
        let ids = ["a".into()];
        for (Statement { sql, parameters }, expected_search) in [
            (builder.select_orders(1, &ids), "(id=? AND sale=?)"),
            (builder.select_buyer_totals(1, &ids), "(buyer=? AND sale=?)"),
            (builder.select_expired_holds(1, 1), "expires_at<?)"),
            (builder.select_order_ids(&Sale::default(), 7), "(sale=? AND number>? AND number<?)"),
        ] {
            let explain = Statement::new(format!("EXPLAIN QUERY PLAN {sql}"), parameters);
            let plan = format!("{:?}", execute_statement(&connection, explain).unwrap());
            assert!(plan.contains(expected_search), "{plan}");
        }
    }
}
