//! A pooled connection to MySQL or MariaDB.

use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Statement, Value};

use super::bind::{KeyColumnType, extract_overlong_uuids};
use super::decode::MySqlRow;
use super::error::classify_execute_error;
use super::json_columns::JsonColumnCache;
use super::server::MySqlServer;
use crate::dialect::Dialect;
use crate::driver::SCAN_LOCK_TIMEOUT;
use crate::network::connection::{Connection, KeyEncoding, RowSink, StatementError};
use crate::network::timeouts::to_server_millis;
use crate::template::{StatementInfo, Template};

/// Without `autocommit`, a connection would read one snapshot indefinitely. The default
/// `group_concat_max_len` truncates aggregates, and the default `net_write_timeout` disconnects
/// a scan that waits for its consumer.
const READ_ONLY_SETUP: &str = "SET NAMES utf8mb4; SET SESSION TRANSACTION READ ONLY; \
    SET autocommit = 1, time_zone = '+00:00', \
    group_concat_max_len = 1073741824, net_write_timeout = 86400";

/// Distinguishes the servers behind one address.
const SERVER_ID_EXPRESSION: &str = "CONCAT_WS(':', @@hostname, @@port, @@server_id)";

pub(crate) struct MySqlConnection {
    conn: Conn,
    server_id: String,
    is_mariadb: bool,
    json_columns: JsonColumnCache,
    has_unread_rows: bool,
}

pub(crate) struct CancelHandle {
    server_id: String,
    connection_id: u32,
}

impl MySqlConnection {
    pub(super) async fn connect(
        server: &MySqlServer,
        setup_sql: &str,
    ) -> Result<Self, StatementError> {
        let mut conn = server.connect().await?;
        conn.query_drop(setup_sql).await?;
        let row = conn.query_first(format!("SELECT {SERVER_ID_EXPRESSION}, VERSION()")).await?;
        let (server_id, version): (String, String) = row.unwrap_or_default();
        Ok(Self {
            conn,
            server_id,
            is_mariadb: version.contains("MariaDB"),
            json_columns: JsonColumnCache::default(),
            has_unread_rows: false,
        })
    }

    pub(super) fn conn_mut(&mut self) -> &mut Conn {
        &mut self.conn
    }

    pub(super) fn is_mariadb(&self) -> bool {
        self.is_mariadb
    }

    /// Executes one statement. `values` were built for the columns of `single_key_statement`.
    async fn execute_select(
        &mut self,
        template: &Template,
        single_key_statement: &Statement,
        mut values: Vec<Value>,
        may_have_invalid_key: bool,
        sink: &mut impl RowSink,
    ) -> Result<(), StatementError> {
        // Executing a statement updates its column metadata, so read the metadata first.
        let assumed_key_type =
            KeyColumnType::from_columns(&single_key_statement.columns(), sink.key_column());
        let mut list_count = 1;
        if !template.is_composite() {
            list_count = template.placeholder_count();
            // Padding to a power of two lets a few prepared statements cover every batch size.
            let padding = values.last().cloned().unwrap_or(Value::NULL);
            values.resize(values.len().next_power_of_two(), padding);
        }
        let Self { conn, json_columns, has_unread_rows, is_mariadb, .. } = self;
        let statement =
            conn.prep(template.render_sql(values.len(), Self::format_parameter)).await?;
        let parameters: Vec<_> = (0..list_count).flat_map(|_| &values).cloned().collect();

        let statement_id = statement.id();
        let needs_json_probe = *is_mariadb && sink.key_column().is_some();
        if needs_json_probe && !json_columns.contains(statement_id) {
            json_columns.probe_columns(conn, template, statement_id, &statement.columns()).await?;
        }
        loop {
            let mut rows = conn
                .exec_iter(&statement, parameters.clone())
                .await
                .map_err(|error| classify_execute_error(error, may_have_invalid_key))?;
            let columns = rows.columns().unwrap_or_default();
            let is_json = if !needs_json_probe {
                &[]
            } else if let Some(is_json) = json_columns.get(statement_id, &columns) {
                is_json
            } else {
                // The schema has changed since the probe.
                rows.drop_result().await?;
                json_columns.probe_columns(conn, template, statement_id, &columns).await?;
                continue;
            };
            let current_key_type = KeyColumnType::from_columns(&columns, sink.key_column());
            if assumed_key_type.is_narrower_than(current_key_type) {
                // `values` may omit keys that the column can now store. The pool retries the job.
                rows.drop_result().await?;
                conn.close(single_key_statement.clone()).await?;
                return Err(StatementError::ConnectionLost("the key column's type changed".into()));
            }
            *has_unread_rows = true;
            let names: Vec<_> = columns.iter().map(|column| column.name_str()).collect();
            sink.begin_result_set(&names.iter().map(|name| &**name).collect::<Vec<_>>())?;
            while let Some(row) = rows.next().await.inspect_err(|_| *has_unread_rows = false)? {
                sink.add_row(&MySqlRow::new(row, is_json)).await?;
            }
            *has_unread_rows = false;
            return Ok(());
        }
    }
}

impl Connection for MySqlConnection {
    type CancelHandle = CancelHandle;

    const DIALECT: Dialect = Dialect::MySql;
    // A list with both bytes and text is compared as bytes, which cannot use a text column's index.
    const NEEDS_UUID_BYTES_STATEMENT: bool = true;

    fn format_parameter(_: usize) -> String {
        "?".into()
    }

    async fn connect_read_only(server: &MySqlServer) -> Result<Self, StatementError> {
        Self::connect(server, READ_ONLY_SETUP).await
    }

    fn cancel_handle(&self) -> CancelHandle {
        CancelHandle { server_id: self.server_id.clone(), connection_id: self.conn.id() }
    }

    async fn cancel_query(server: &MySqlServer, handle: &CancelHandle) {
        let Ok(mut conn) = server.connect().await else { return };
        // A load balancer may have chosen another server, where the id belongs to another client.
        let server_id =
            conn.query_first::<String, _>(format!("SELECT {SERVER_ID_EXPRESSION}")).await;
        if server_id.is_ok_and(|server_id| server_id.as_ref() == Some(&handle.server_id)) {
            conn.query_drop(format!("KILL QUERY {}", handle.connection_id)).await.ok();
        }
    }

    async fn set_statement_timeout(
        &mut self,
        timeout: Option<Duration>,
    ) -> Result<(), StatementError> {
        // Zero disables the statement timeout.
        let statement_millis = timeout.map_or(0, to_server_millis);
        let lock_seconds = to_server_millis(timeout.unwrap_or(SCAN_LOCK_TIMEOUT)).div_ceil(1000);
        let statement_setting = if self.is_mariadb {
            format!("max_statement_time = {statement_millis} / 1000")
        } else {
            format!("max_execution_time = {statement_millis}")
        };
        let sql = format!("SET {statement_setting}, lock_wait_timeout = {lock_seconds}");
        Ok(self.conn.query_drop(sql).await?)
    }

    async fn ping(&mut self) -> Result<(), StatementError> {
        Ok(self.conn.query_drop("DO 0").await?)
    }

    async fn describe_statement(&mut self, sql: &str) -> Result<StatementInfo, StatementError> {
        let statement = self.conn.prep(sql).await?;
        let columns: Vec<_> =
            statement.columns().iter().map(|column| column.name_str().into()).collect();
        let parameter_count = statement.num_params().into();
        // A cached statement would return stale metadata after a schema change.
        self.conn.close(statement).await?;
        Ok(StatementInfo { is_write: columns.is_empty(), columns, parameter_count })
    }

    async fn select_rows(
        &mut self,
        template: &Template,
        keys: &[&str],
        encoding: KeyEncoding,
        sink: &mut impl RowSink,
    ) -> Result<(), StatementError> {
        let statement = self.conn.prep(template.render_sql(1, Self::format_parameter)).await?;
        let is_bytes = encoding == KeyEncoding::UuidBytes;
        let may_have_invalid_key = is_bytes || keys.iter().any(|key| !key.is_ascii());
        let mut overlong_uuids = Vec::new();
        let values = if let Some(bindings) = template.bindings() {
            let Some(arguments) = bindings.build_arguments(keys.first().copied(), is_bytes) else {
                return Ok(());
            };
            arguments.into_iter().map(Into::into).collect()
        } else {
            let key_type = KeyColumnType::from_columns(&statement.columns(), sink.key_column());
            let mut values =
                keys.iter().flat_map(|key| key_type.build_parameters(key, encoding)).collect();
            if !self.is_mariadb && sink.key_column().is_none() {
                overlong_uuids =
                    extract_overlong_uuids(&mut self.conn, template, &mut values).await;
            }
            values
        };
        self.execute_select(template, &statement, values, may_have_invalid_key, sink).await?;
        for uuid in overlong_uuids {
            self.execute_select(template, &statement, vec![uuid], may_have_invalid_key, sink)
                .await?;
        }
        Ok(())
    }

    fn has_unread_rows(&self) -> bool {
        self.has_unread_rows
    }
}
