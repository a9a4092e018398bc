//! A pooled connection to PostgreSQL.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::task::AbortHandle;
use tokio_postgres::types::Type;
use tokio_postgres::{CancelToken, Client, Column, RowStream, Statement};

use super::bind::{TextParameter, convert_arguments};
use super::decode::{PostgresRow, build_decoders};
use super::error::classify_execute_error;
use super::server::PostgresServer;
use crate::dialect::Dialect;
use crate::driver::{SCAN_LOCK_TIMEOUT, STATEMENT_CACHE_CAPACITY};
use crate::error::Error;
use crate::key::{KeyType, list_representations};
use crate::network::connection::{Connection, KeyEncoding, RowSink, StatementError};
use crate::network::timeouts::to_server_millis;
use crate::template::{StatementInfo, Template};

pub(crate) struct PostgresConnection {
    client: Client,
    /// Aborted on drop, because the task would wait for a hung server indefinitely.
    io_task: AbortHandle,
    /// Prepared statements, by SQL text.
    statement_cache: HashMap<String, Statement>,
    has_unread_rows: bool,
}

impl PostgresConnection {
    pub(super) async fn connect(
        server: &PostgresServer,
        options: &str,
    ) -> Result<Self, StatementError> {
        let (client, io_task) = server.connect_with_options(options).await?;
        Ok(Self { client, io_task, statement_cache: HashMap::new(), has_unread_rows: false })
    }

    pub(super) fn client(&self) -> &Client {
        &self.client
    }

    /// Prepares `template`, binds `keys` and starts the execution.
    async fn start_query(
        &mut self,
        template: &Template,
        keys: &[&str],
        key_type: Option<KeyType>,
    ) -> Result<(Statement, RowStream), StatementError> {
        // After a column is widened, a cached statement keeps its old parameter types and would
        // skip the keys that only the new type can store. A load detects the change, because its
        // result type changes too. A related-keys statement, which has no `key_type`, does not
        // select the compared column, so it is never cached.
        let use_cache = key_type.is_some();
        let mut statement = self.prepare_statement(template, 1, use_cache).await?;
        let parameters = if let Some(bindings) = template.bindings() {
            bindings
                .build_arguments(keys.first().copied(), false)
                .and_then(|arguments| convert_arguments(arguments, statement.params()))
                .ok_or_else(|| {
                    StatementError::InvalidKey("a key part is invalid for its type".into())
                })?
        } else {
            let is_uuid_column = statement.params().iter().all(|param| *param == Type::UUID);
            let values: Vec<String> = if is_uuid_column {
                keys.iter().map(|&key| key.into()).collect()
            } else {
                keys.iter().flat_map(|key| list_representations(key, key_type)).collect()
            };
            // Padding with NULL to a power of two lets a few statements cover every batch size.
            let list_length = values.len().next_power_of_two();
            if list_length > 1 {
                statement = self.prepare_statement(template, list_length, use_cache).await?;
            }
            let build_parameter =
                |(index, parameter_type): (usize, &Type)| match values.get(index % list_length) {
                    Some(value) => TextParameter::new(value, key_type, parameter_type),
                    None => TextParameter::NULL,
                };
            statement.params().iter().enumerate().map(build_parameter).collect()
        };
        let rows =
            self.client.query_raw(&statement, parameters).await.map_err(classify_execute_error)?;
        Ok((statement, rows))
    }

    async fn prepare_statement(
        &mut self,
        template: &Template,
        list_length: usize,
        use_cache: bool,
    ) -> Result<Statement, StatementError> {
        let sql = template.render_sql(list_length, Self::format_parameter);
        if use_cache && let Some(statement) = self.statement_cache.get(&sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(&sql).await?;
        if use_cache {
            if self.statement_cache.len() >= STATEMENT_CACHE_CAPACITY {
                self.statement_cache.clear();
            }
            self.statement_cache.insert(sql, statement.clone());
        }
        Ok(statement)
    }
}

impl Connection for PostgresConnection {
    type CancelHandle = CancelToken;

    const DIALECT: Dialect = Dialect::Postgres;
    const NEEDS_UUID_BYTES_STATEMENT: bool = false;

    fn format_parameter(number: usize) -> String {
        format!("${number}")
    }

    async fn connect_read_only(server: &PostgresServer) -> Result<Self, StatementError> {
        // A transaction pooler rejects this startup option. It would accept a `SET`, which would
        // make the connections of its other clients read-only.
        Self::connect(server, "-c default_transaction_read_only=on").await
    }

    fn cancel_handle(&self) -> CancelToken {
        self.client.cancel_token()
    }

    async fn cancel_query(server: &PostgresServer, token: &CancelToken) {
        server.send_cancel_request(token).await;
    }

    async fn set_statement_timeout(
        &mut self,
        timeout: Option<Duration>,
    ) -> Result<(), StatementError> {
        // Zero disables the statement timeout.
        let statement_millis = timeout.map_or(0, to_server_millis);
        let lock_millis = to_server_millis(timeout.unwrap_or(SCAN_LOCK_TIMEOUT));
        let sql =
            format!("SET statement_timeout = {statement_millis}; SET lock_timeout = {lock_millis}");
        Ok(self.client.batch_execute(&sql).await?)
    }

    async fn ping(&mut self) -> Result<(), StatementError> {
        Ok(self.client.batch_execute("").await?)
    }

    async fn describe_statement(&mut self, sql: &str) -> Result<StatementInfo, StatementError> {
        let statement = self.client.prepare(sql).await?;
        build_decoders(statement.columns())?;
        let columns = statement.columns().iter().map(|column| column.name().into()).collect();
        Ok(StatementInfo { columns, parameter_count: statement.params().len(), is_write: false })
    }

    async fn select_rows(
        &mut self,
        template: &Template,
        keys: &[&str],
        encoding: KeyEncoding,
        sink: &mut impl RowSink,
    ) -> Result<(), StatementError> {
        let KeyEncoding::Text(key_type) = encoding else { return Ok(()) };
        let has_cached_statements = !self.statement_cache.is_empty();
        let (statement, rows) = match self.start_query(template, keys, key_type).await {
            // A statement prepared before a schema change can fail with many different errors,
            // but always before it executes.
            Err(StatementError::Failed(Error::Database(_))) if has_cached_statements => {
                self.statement_cache.clear();
                self.start_query(template, keys, key_type).await?
            }
            result => result?,
        };
        self.has_unread_rows = true;
        let decoders = build_decoders(statement.columns())?;
        sink.begin_result_set(&statement.columns().iter().map(Column::name).collect::<Vec<_>>())?;
        let mut rows = pin!(rows);
        while let Some(row) = rows.try_next().await.inspect_err(|_| self.has_unread_rows = false)? {
            sink.add_row(&PostgresRow::new(row, &decoders)).await?;
        }
        self.has_unread_rows = false;
        Ok(())
    }

    fn has_unread_rows(&self) -> bool {
        self.has_unread_rows
    }
}

impl Drop for PostgresConnection {
    fn drop(&mut self) {
        self.io_task.abort();
    }
}
