//! The units of work that run on a pooled connection: validation, loads, scans and ledger
//! operations.

use std::sync::Arc;

use seawall::ledger::Page;

use super::connection::{Connection, KeyEncoding, RowSink, StatementError};
use crate::deadline::Deadline;
use crate::error::Error;
use crate::key::{KeyType, parse_uuid};
use crate::key_scan::{KeyScan, KeyStatement};
use crate::ledger::LedgerOperation;
use crate::query_config::QueryConfig;
use crate::row_grouper::{KeyResult, RowGrouper};
use crate::template::Template;
use crate::value::{Row, Value};

/// The rows to discard after every key of a load has failed, before the query is cancelled.
/// Reading this many rows is cheaper than a cancellation, which closes the connection.
const MAX_DISCARDED_ROWS: usize = 1000;

pub(super) trait Job: Send + 'static {
    type Output: Send;

    fn run(
        &mut self,
        connection: &mut impl Connection,
        deadline: &Deadline,
    ) -> impl Future<Output = Result<Self::Output, StatementError>> + Send;

    /// Whether the job can run again after its connection was lost.
    fn can_retry(&self) -> bool {
        true
    }

    /// A deadline that replaces the pool's timeout.
    fn custom_deadline(&self) -> Option<Arc<Deadline>> {
        None
    }
}

pub(super) struct Ping;

impl Job for Ping {
    type Output = ();

    async fn run(
        &mut self,
        connection: &mut impl Connection,
        _: &Deadline,
    ) -> Result<(), StatementError> {
        connection.ping().await
    }
}

pub(super) struct ValidateKeyStatement(pub Arc<KeyStatement>);

impl Job for ValidateKeyStatement {
    type Output = ();

    async fn run(
        &mut self,
        connection: &mut impl Connection,
        _: &Deadline,
    ) -> Result<(), StatementError> {
        let columns = validate_template(connection, &self.0.template).await?;
        Ok(self.0.validate_column_count(columns.len())?)
    }
}

pub(super) struct ValidateQuery(pub Arc<QueryConfig>);

impl Job for ValidateQuery {
    type Output = ();

    async fn run(
        &mut self,
        connection: &mut impl Connection,
        _: &Deadline,
    ) -> Result<(), StatementError> {
        let config = &*self.0;
        let template = &config.template;
        let columns = validate_template(connection, template).await?;
        let mut sink = ValidationSink { config, key_index: config.find_key_index(&columns)? };
        // Only execution reveals missing privileges, and writes inside a function.
        match connection.select_rows(template, &[], KeyEncoding::Text(None), &mut sink).await {
            Err(StatementError::Failed(error)) => Err(template.to_validation_error(error).into()),
            Err(StatementError::SinkClosed) => Ok(()),
            result => result,
        }
    }
}

/// Checks the first row, if any, of a query that runs with no keys.
struct ValidationSink<'a> {
    config: &'a QueryConfig,
    key_index: Option<usize>,
}

impl RowSink for ValidationSink<'_> {
    fn key_column(&self) -> Option<&str> {
        Some(&self.config.key_column)
    }

    fn begin_result_set(&mut self, _: &[&str]) -> Result<(), StatementError> {
        Ok(())
    }

    async fn add_row(&mut self, row: &(impl Row + Sync)) -> Result<(), StatementError> {
        let is_key_null =
            self.key_index.and_then(|index| row.get_value(index)) == Some(Value::Null);
        if is_key_null && self.config.template.max_keys_per_statement() > 1 {
            Err(self.config.missing_group_by_error().into())
        } else {
            Err(StatementError::SinkClosed)
        }
    }
}

pub(super) struct LoadKeys {
    pub config: Arc<QueryConfig>,
    pub keys: Vec<String>,
}

impl Job for LoadKeys {
    type Output = Vec<KeyResult>;

    async fn run(
        &mut self,
        connection: &mut impl Connection,
        deadline: &Deadline,
    ) -> Result<Vec<KeyResult>, StatementError> {
        let Self { config, keys } = &*self;
        let mut sink = LoadSink {
            grouper: RowGrouper::new(config, keys),
            key_column: &config.key_column,
            key_indexes: Vec::new(),
            discarded_row_count: 0,
        };
        let key_type = Some(config.key_type);
        match select_keys(connection, &config.template, keys, key_type, &mut sink, deadline).await {
            Ok(()) | Err(StatementError::SinkClosed) => Ok(sink.grouper.into_results()),
            Err(error) => Err(error),
        }
    }
}

struct LoadSink<'a> {
    grouper: RowGrouper<'a>,
    key_column: &'a str,
    /// The keys of the current statement.
    key_indexes: Vec<usize>,
    discarded_row_count: usize,
}

impl RowSink for LoadSink<'_> {
    fn key_column(&self) -> Option<&str> {
        Some(self.key_column)
    }

    fn set_statement_keys(&mut self, key_indexes: &[usize]) {
        self.key_indexes = key_indexes.into();
    }

    fn is_key_missing(&self, index: usize) -> bool {
        self.grouper.is_key_missing(index)
    }

    fn begin_result_set(&mut self, columns: &[&str]) -> Result<(), StatementError> {
        Ok(self.grouper.begin_result_set(&self.key_indexes, columns)?)
    }

    async fn add_row(&mut self, row: &(impl Row + Sync)) -> Result<(), StatementError> {
        self.discarded_row_count += usize::from(self.grouper.all_keys_failed());
        if self.discarded_row_count > MAX_DISCARDED_ROWS {
            return Err(StatementError::SinkClosed);
        }
        Ok(self.grouper.add_row(row)?)
    }
}

impl Job for KeyScan {
    type Output = ();

    async fn run(
        &mut self,
        connection: &mut impl Connection,
        deadline: &Deadline,
    ) -> Result<(), StatementError> {
        let statement = self.statement().clone();
        let template = &statement.template;
        if template.has_placeholders() {
            let values = self.values().clone();
            select_keys(connection, template, &values, None, self, deadline).await?;
        } else {
            connection.select_rows(template, &[], KeyEncoding::Text(None), self).await?;
        }
        Ok(self.finish().await?)
    }

    fn can_retry(&self) -> bool {
        !self.has_found_keys()
    }

    fn custom_deadline(&self) -> Option<Arc<Deadline>> {
        Some(self.deadline().clone())
    }
}

impl RowSink for KeyScan {
    fn begin_result_set(&mut self, columns: &[&str]) -> Result<(), StatementError> {
        Ok(self.statement().validate_column_count(columns.len())?)
    }

    async fn add_row(&mut self, row: &(impl Row + Sync)) -> Result<(), StatementError> {
        self.push_row(row);
        if self.is_chunk_full() {
            self.send_chunk().await?;
        }
        Ok(())
    }
}

impl Job for LedgerOperation {
    type Output = Option<Page>;

    async fn run(
        &mut self,
        connection: &mut impl Connection,
        _: &Deadline,
    ) -> Result<Option<Page>, StatementError> {
        self.execute(connection).await
    }

    fn can_retry(&self) -> bool {
        self.is_retriable()
    }
}

/// Validates `template` without running it, and returns its column names.
async fn validate_template<C: Connection>(
    connection: &mut C,
    template: &Template,
) -> Result<Vec<String>, StatementError> {
    if !template.starts_with_query_keyword() {
        return Err(template.write_statement_error().into());
    }
    // A lost connection aborts the validation. Any other error is a result to validate.
    let mut describe_sql = async |sql: String| match connection.describe_statement(&sql).await {
        Err(error @ StatementError::ConnectionLost(_)) => Err(error),
        result => Ok(result.map_err(Error::from)),
    };
    let without_keys = describe_sql(template.render_without_keys()).await?;
    let with_two_keys = describe_sql(template.render_sql(2, C::format_parameter)).await?;
    Ok(template.validate_prepared(without_keys, with_two_keys)?)
}

/// Runs as many statements as `keys` require, and passes all rows to `sink`.
async fn select_keys<C: Connection>(
    connection: &mut C,
    template: &Template,
    keys: &[String],
    key_type: Option<KeyType>,
    sink: &mut impl RowSink,
    deadline: &Deadline,
) -> Result<(), StatementError> {
    let contains_uuid = |index: usize| match template.bindings() {
        Some(bindings) => bindings.needs_uuid_bytes_retry(),
        None => parse_uuid(&keys[index], key_type).is_some(),
    };
    for encoding in [KeyEncoding::Text(key_type), KeyEncoding::UuidBytes] {
        let is_bytes = encoding == KeyEncoding::UuidBytes;
        let mut key_indexes: Vec<_> = (0..keys.len()).collect();
        if is_bytes {
            key_indexes.retain(|&index| {
                C::NEEDS_UUID_BYTES_STATEMENT && sink.is_key_missing(index) && contains_uuid(index)
            });
        }
        let mut batches: Vec<_> = key_indexes.chunks(template.max_keys_per_statement()).collect();
        while let Some(batch) = batches.pop() {
            if deadline.is_expired() {
                return Err(Error::Timeout.into());
            }
            sink.set_statement_keys(batch);
            let batch_keys: Vec<_> = batch.iter().map(|&index| keys[index].as_str()).collect();
            match connection.select_rows(template, &batch_keys, encoding, sink).await {
                // Either bytes were compared with a text column, or the column cannot store this
                // one key. In both cases no row matches.
                Err(StatementError::InvalidKey(_)) if is_bytes || batch.len() == 1 => {}
                // Bisect the batch to isolate the invalid keys.
                Err(StatementError::InvalidKey(_)) => {
                    batches.extend(batch.chunks(batch.len().div_ceil(2)));
                }
                result => result?,
            }
        }
    }
    Ok(())
}
