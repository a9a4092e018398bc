//! Binds keys to a statement and reads its rows.

use std::ops::ControlFlow;

use rusqlite::types::{Value as Parameter, ValueRef};
use rusqlite::{Connection, params_from_iter};
use tokio::runtime::Handle;

use super::error::classify_error;
use crate::error::Error;
use crate::key::{KeyType, list_representations, parse_uuid};
use crate::key_scan::KeyScan;
use crate::query_config::QueryConfig;
use crate::row_grouper::{KeyResult, RowGrouper};
use crate::template::{Argument, StatementInfo, Template};
use crate::value::{Row, Value};

/// Validates `template` without running it, and returns its column names.
pub(super) fn validate_template(
    connection: &Connection,
    template: &Template,
) -> Result<Vec<String>, Error> {
    let describe_sql = |sql: String| {
        let statement = connection.prepare(&sql).map_err(classify_error)?;
        Ok(StatementInfo {
            columns: statement.column_names().map(Into::into).collect(),
            parameter_count: statement.parameter_count(),
            is_write: !statement.readonly(),
        })
    };
    let without_keys = describe_sql(template.render_without_keys());
    let with_two_keys = describe_sql(template.render_sql(2, format_parameter));
    template.validate_prepared(without_keys, with_two_keys)
}

pub(super) fn validate_query(connection: &Connection, config: &QueryConfig) -> Result<(), Error> {
    let template = &config.template;
    let columns = validate_template(connection, template)?;
    if let Some(key_index) = config.find_key_index(&columns)?
        && template.max_keys_per_statement() > 1
    {
        // SQLite evaluates an empty `IN ()` as false, so this statement scans no table.
        let sql = template.render_sql(0, format_parameter);
        if let Ok(Parameter::Null) = connection.query_row(&sql, [], |row| row.get(key_index)) {
            return Err(config.missing_group_by_error());
        }
    }
    Ok(())
}

pub(super) fn load_keys(
    connection: &Connection,
    config: &QueryConfig,
    keys: &[String],
) -> Result<Vec<KeyResult>, Error> {
    let template = &config.template;
    let mut grouper = RowGrouper::new(config, keys);
    let key_indexes: Vec<_> = (0..keys.len()).collect();
    for batch in key_indexes.chunks(template.max_keys_per_statement()) {
        let parameters = if let Some(bindings) = template.bindings() {
            let arguments = bindings.build_arguments(Some(&keys[batch[0]]), false);
            let Some(parameters) = arguments.and_then(convert_arguments) else { continue };
            parameters
        } else {
            let batch_keys = batch.iter().map(|&index| &keys[index]);
            build_list_parameters(template, batch_keys, Some(config.key_type))
        };
        let mut is_first_row = true;
        select_rows(connection, template, parameters, |row| {
            // After a schema change, the column names are current only after the first step.
            if std::mem::take(&mut is_first_row) {
                let columns: Vec<_> = row.as_ref().column_names().collect();
                grouper.begin_result_set(batch, &columns)?;
            }
            grouper.add_row(row)?;
            Ok(if grouper.all_keys_failed() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
    }
    Ok(grouper.into_results())
}

pub(super) fn scan_keys(connection: &Connection, mut scan: KeyScan) -> Result<(), Error> {
    let statement = scan.statement().clone();
    let values = scan.values().clone();
    let runtime = Handle::current();
    let template = &statement.template;
    let mut scan_batch = |values: &[String]| {
        let parameters = build_list_parameters(template, values.iter(), None);
        select_rows(connection, template, parameters, |row| {
            statement.validate_column_count(row.as_ref().column_count())?;
            // A blob never equals a text parameter in SQLite, so no load could find such a key.
            let is_unloadable = |(index, key_type): (usize, &KeyType)| {
                matches!(row.get_value(index), Some(Value::Bytes(_))) && *key_type != KeyType::Uuid
            };
            if !statement.key_types.iter().enumerate().any(is_unloadable) {
                scan.push_row(row);
            }
            if scan.is_chunk_full() {
                runtime.block_on(scan.send_chunk())?;
            }
            Ok(ControlFlow::Continue(()))
        })
    };
    if template.has_placeholders() {
        values.chunks(template.max_keys_per_statement()).try_for_each(scan_batch)?;
    } else {
        scan_batch(&[])?;
    }
    runtime.block_on(scan.finish())
}

/// Passes each row to `on_row`, until `on_row` breaks or fails.
fn select_rows(
    connection: &Connection,
    template: &Template,
    parameters: Vec<Parameter>,
    mut on_row: impl FnMut(&rusqlite::Row) -> Result<ControlFlow<()>, Error>,
) -> Result<(), Error> {
    let list_length = parameters.len() / template.placeholder_count().max(1);
    let sql = template.render_sql(list_length, format_parameter);
    let mut statement = connection.prepare_cached(&sql).map_err(classify_error)?;
    let mut rows = statement.query(params_from_iter(parameters)).map_err(classify_error)?;
    while let Some(row) = rows.next().map_err(classify_error)? {
        if on_row(row)?.is_break() {
            break;
        }
    }
    Ok(())
}

fn format_parameter(_number: usize) -> String {
    "?".into()
}

/// Returns the parameters that bind `keys` to every `{keys}` of `template`.
fn build_list_parameters<'a>(
    template: &Template,
    keys: impl Iterator<Item = &'a String>,
    key_type: Option<KeyType>,
) -> Vec<Parameter> {
    let mut list: Vec<_> = keys.flat_map(|key| build_key_parameters(key, key_type)).collect();
    // NULL matches no row. Padding to a power of two lets a few statements cover every batch size.
    list.resize(list.len().next_power_of_two(), Parameter::Null);
    (0..template.placeholder_count()).flat_map(|_| list.clone()).collect()
}

/// Returns a parameter for each representation of `key` that a column may store.
fn build_key_parameters(key: &str, key_type: Option<KeyType>) -> Vec<Parameter> {
    let mut parameters = Vec::new();
    if key_type != Some(KeyType::Integer) {
        parameters.extend(list_representations(key, key_type).into_iter().map(Parameter::Text));
    }
    if matches!(key_type, None | Some(KeyType::Integer)) {
        parameters.extend(key.parse().map(Parameter::Integer));
    }
    if let Some(uuid) = parse_uuid(key, key_type) {
        parameters.push(Parameter::Blob(uuid.into_bytes().into()));
    }
    parameters
}

/// Converts the arguments of a composite key. Returns `None` if the key cannot match any row.
fn convert_arguments(arguments: Vec<Argument>) -> Option<Vec<Parameter>> {
    let convert_argument = |argument| match argument {
        Argument::Null => Some(Parameter::Null),
        Argument::Integer(number) => Some(Parameter::Integer(number)),
        Argument::Unsigned(_) => None,
        Argument::Text(text) => Some(Parameter::Text(text)),
        Argument::UuidBytes(uuid) => Some(Parameter::Blob(uuid.into_bytes().into())),
    };
    arguments.into_iter().map(convert_argument).collect()
}

impl Row for rusqlite::Row<'_> {
    fn get_value(&self, index: usize) -> Option<Value<'_>> {
        Some(match self.get_ref(index).ok()? {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(number) => Value::Integer(number.into()),
            ValueRef::Real(number) => Value::Float64(number),
            ValueRef::Text(text) => Value::Text(text.into()),
            ValueRef::Blob(bytes) => Value::Bytes(bytes),
        })
    }
}
