//! Ledger connections for MySQL and MariaDB.
//!
//! MySQL cannot pipeline prepared statements, so a batch is sent as one multi-statement query,
//! which the server runs until the first error. Strings are inlined as hexadecimal literals, which
//! need no escaping.

use std::fmt::Write;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use serde_json::Value;

use super::connection::MySqlConnection;
use super::server::MySqlServer;
use crate::dialect::Dialect;
use crate::ledger::{LedgerConnection, ResultSet, RowReader, Statement};
use crate::network::connection::{ConnectLedger, StatementError};
use crate::network::timeouts::to_server_millis;

const LEDGER_SETUP: &str = "SET NAMES utf8mb4; \
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET autocommit = 1, completion_type = 'NO_CHAIN', time_zone = '+00:00', \
    sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_select_limit = 1000000";

impl ConnectLedger for MySqlConnection {
    type Server = MySqlServer;

    async fn connect_ledger(
        server: &MySqlServer,
        idle_timeout: Duration,
    ) -> Result<Self, StatementError> {
        let mut connection = Self::connect(server, LEDGER_SETUP).await?;
        let seconds = to_server_millis(idle_timeout).div_ceil(1000);
        // MySQL has no timeout for idle transactions only, so it also closes idle connections.
        let idle_setting =
            if connection.is_mariadb() { "idle_transaction_timeout" } else { "wait_timeout" };
        let settings =
            [idle_setting, "innodb_lock_wait_timeout", "net_read_timeout", "net_write_timeout"];
        let assignments = settings.map(|setting| format!("{setting} = {seconds}")).join(", ");
        connection.conn_mut().query_drop(format!("SET {assignments}")).await?;
        Ok(connection)
    }
}

impl LedgerConnection for MySqlConnection {
    type Error = StatementError;

    fn dialect(&self) -> Dialect {
        Dialect::MySql
    }

    async fn execute_batch(
        &mut self,
        batch: Vec<Statement>,
    ) -> Result<Vec<ResultSet>, StatementError> {
        let sql = batch.iter().map(inline_parameters).collect::<Vec<_>>().join(";");
        let mut results = self.conn_mut().query_iter(sql).await?;
        let mut result_sets = Vec::new();
        while !results.is_empty() {
            result_sets.push(results.map(convert_row).await?);
        }
        // The error of a later statement may be reported only here.
        results.drop_result().await?;
        Ok(result_sets)
    }
}

fn inline_parameters(statement: &Statement) -> String {
    let mut sql = String::new();
    let mut parameters = statement.parameters.iter();
    for fragment in statement.sql.split('?') {
        sql += fragment;
        if let Some(parameter) = parameters.next() {
            write_literal(parameter, &mut sql);
        }
    }
    sql
}

/// Writes an array as comma-separated values, with each nested array in parentheses.
fn write_literal(value: &Value, sql: &mut String) {
    match value {
        Value::String(text) => sql.extend(["x'", &hex::encode(text), "'"]),
        Value::Array(elements) => {
            for (index, element) in elements.iter().enumerate() {
                if index > 0 {
                    sql.push(',');
                }
                if element.is_array() {
                    sql.push('(');
                    write_literal(element, sql);
                    sql.push(')');
                } else {
                    write_literal(element, sql);
                }
            }
        }
        number_or_null => _ = write!(sql, "{number_or_null}"),
    }
}

fn convert_row(row: mysql_async::Row) -> RowReader {
    let convert_value = |value| match value {
        mysql_async::Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into(),
        _ => Value::Null,
    };
    row.unwrap().into_iter().map(convert_value).collect()
}
