//! Checks that the server logs the changes that the rules need, and reports how to fix each error.

use std::collections::HashMap;

use mysql_async::Row;

use super::catalog::{Catalog, ColumnDefinition, TableDefinition};
use super::connection::{BINLOG_DISABLED_MESSAGE, BinlogStatus, MySqlConnection};
use super::dump::open_dump;
use crate::error::Error;
use crate::event::CapturedTable;
use crate::setup_errors::SetupErrors;

/// The values of global system variables, by name.
type ServerVariables = HashMap<String, String>;

/// The offset of the first event in a binlog file.
const FIRST_EVENT_OFFSET: u64 = 4;

/// Checks the server's settings, the tables and the user's privileges.
pub(super) async fn validate_source(
    connection: &mut MySqlConnection,
    captured_tables: &[CapturedTable],
) -> Result<(), Error> {
    let catalog = Catalog::load(connection, captured_tables).await?;
    let variables = query_variables(connection).await?;
    let mut errors = SetupErrors::default();
    let status = check_required_settings(connection, &catalog, &variables, &mut errors).await?;
    errors.add_messages(check_binlog_format(&variables));
    let row_image = variables.get("binlog_row_image").map_or("FULL", String::as_str);
    for table in catalog.tables() {
        errors.add_messages(check_table(connection, table, captured_tables, row_image));
    }
    // Without a status, the dump still tests the replication privilege: the server checks the
    // privilege before the position, and an empty file name selects the first file.
    let (file, offset) =
        status.map_or((String::new(), FIRST_EVENT_OFFSET), |status| (status.file, status.offset));
    errors.record_result(open_dump(connection, &file, offset).await)?;
    errors.into_result()
}

/// Fails if the server's settings would make the feed miss writes. A wrong `binlog_format` only
/// causes cache clears, so it is returned as a warning.
pub(super) async fn validate_settings(
    connection: &mut MySqlConnection,
    catalog: &Catalog,
) -> Result<Option<String>, Error> {
    let variables = query_variables(connection).await?;
    let mut errors = SetupErrors::default();
    check_required_settings(connection, catalog, &variables, &mut errors).await?;
    errors.into_result()?;
    Ok(check_binlog_format(&variables))
}

/// Adds each setting that would make the feed miss writes to `errors`. Returns the binlog status,
/// if the status is available.
async fn check_required_settings(
    connection: &mut MySqlConnection,
    catalog: &Catalog,
    variables: &ServerVariables,
    errors: &mut SetupErrors,
) -> Result<Option<BinlogStatus>, Error> {
    let has_value = |name, expected| variables.get(name).is_some_and(|value| value == expected);
    if has_value("log_bin", "OFF") {
        errors.add_messages([BINLOG_DISABLED_MESSAGE]);
    }
    let status = errors.record_result(connection.query_binlog_status().await)?;
    if let Some(status) = &status {
        for table in catalog.tables() {
            errors.add_messages(check_database_filters(&table.database, status));
        }
    }
    if has_value("binlog_order_commits", "OFF") {
        errors.add_messages([format!(
            "`binlog_order_commits` is OFF, so the feed cannot determine when a commit is visible; \
             {}",
            format_variable_fix("binlog_order_commits", "ON")
        )]);
    }
    let log_updates_variable =
        if connection.server().is_mariadb { "log_slave_updates" } else { "log_replica_updates" };
    if has_value(log_updates_variable, "OFF")
        && (has_value("wsrep_on", "ON")
            || errors.record_result(is_replica(connection).await)? == Some(true))
    {
        errors.add_messages([format!(
            "the server is a replica that does not log replicated writes; set \
             `{log_updates_variable}` to ON, or connect the feed to the primary"
        )]);
    }
    Ok(status)
}

fn check_database_filters(database: &str, status: &BinlogStatus) -> Option<String> {
    let is_listed = |list: &str| list.split(',').any(|name| name == database);
    // If `binlog_do_db` is set, the server ignores `binlog_ignore_db`.
    let has_include_list = !status.included_databases.is_empty();
    let fix = if has_include_list && !is_listed(&status.included_databases) {
        format!("add `binlog_do_db={database}`")
    } else if !has_include_list && is_listed(&status.ignored_databases) {
        "remove the database from `binlog_ignore_db`".into()
    } else {
        return None;
    };
    Some(format!("the binlog excludes the database `{database}`; {fix}"))
}

fn check_binlog_format(variables: &ServerVariables) -> Option<String> {
    let format = variables.get("binlog_format").filter(|format| *format != "ROW")?;
    Some(format!("`binlog_format` is {format}; {}", format_variable_fix("binlog_format", "ROW")))
}

fn check_table(
    connection: &MySqlConnection,
    table: &TableDefinition,
    captured_tables: &[CapturedTable],
    row_image: &str,
) -> Vec<String> {
    let table_name = table.format_quoted_name();
    if table.is_view {
        return vec![format!("{table_name} is a view; write rules for the view's base tables")];
    }
    if table.columns.is_empty() {
        let grant = connection.build_grant_sql("SELECT", &table_name);
        return vec![if table.captures.is_empty() {
            format!(
                "a foreign key cascades from {table_name}, which the feed's user cannot read; as \
                 an administrator, run: {grant}"
            )
        } else {
            format!(
                "table {table_name} was not found; fix the rule's table name or, if the table \
                 exists, run: {grant}"
            )
        }];
    }
    let captured_columns = table.captures.iter().flat_map(|capture| {
        captured_tables[capture.captured_index].columns.iter().zip(&capture.column_indexes)
    });
    captured_columns
        .filter_map(|(name, index)| match index {
            Some(index) => check_column(&table.columns[*index], name, &table_name, row_image),
            None => {
                Some(format!("{table_name} has no column `{name}`; fix the rule's column name"))
            }
        })
        .collect()
}

/// `name` is the column name as written in the rule. `row_image` is the value of
/// `binlog_row_image`.
fn check_column(
    column: &ColumnDefinition,
    name: &str,
    table_name: &str,
    row_image: &str,
) -> Option<String> {
    let column_type = &column.column_type;
    if column.key_format.is_none() {
        return Some(format!(
            "column `{name}` of {table_name} has type {column_type}, which cannot be a key; use an \
             integer, DECIMAL, DATE, ENUM, UUID, binary or text column that is not compressed and \
             not in utf32"
        ));
    }
    let is_blob = column_type.ends_with("text") || column_type.ends_with("blob");
    let is_omitted =
        !column.is_in_primary_key && (row_image == "MINIMAL" || (row_image == "NOBLOB" && is_blob));
    is_omitted.then(|| {
        let fix = format_variable_fix("binlog_row_image", "FULL");
        format!("`binlog_row_image` is {row_image}, which omits `{name}` of {table_name}; {fix}")
    })
}

/// The fix includes the configuration file, because a restart reverts `SET GLOBAL`.
fn format_variable_fix(name: &str, value: &str) -> String {
    format!(
        "set the variable to {value} in the server's configuration file, and run: \
         SET GLOBAL {name} = '{value}';"
    )
}

async fn query_variables(connection: &mut MySqlConnection) -> Result<ServerVariables, Error> {
    let sql = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('binlog_format', 'binlog_row_image', \
               'binlog_order_commits', 'log_slave_updates', 'log_replica_updates', 'wsrep_on', \
               'log_bin')";
    Ok(connection.query(sql).await?.into_iter().collect())
}

async fn is_replica(connection: &mut MySqlConnection) -> Result<bool, Error> {
    let sql = if connection.server().is_mariadb {
        "SHOW ALL SLAVES STATUS"
    } else {
        "SHOW REPLICA STATUS"
    };
    match connection.query::<Row>(sql).await {
        // MariaDB requires an additional privilege for `sql`, but any user can read whether
        // replication is running.
        Err(Error::Setup(_)) => {
            let rows: Vec<(String, u64)> =
                connection.query("SHOW GLOBAL STATUS LIKE 'Slaves_running'").await?;
            Ok(rows.iter().any(|(_, count)| *count > 0))
        }
        result => Ok(!result?.is_empty()),
    }
}
