//! The current definitions of the captured tables, and of the tables that cascade into them.
//!
//! A binlog event may be older than the catalog. An old event that does not match the catalog is
//! treated as a change to any row. An old event that matches by coincidence can produce a wrong
//! key, but the DDL statement follows the event in the binlog and clears the caches.

use std::time::Instant;

use mysql_async::Row;

use super::connection::MySqlConnection;
use super::foreign_key::{ForeignKey, ReferentialAction};
use super::key_format::KeyFormat;
use super::rows_event::TableMap;
use crate::error::Error;
use crate::event::CapturedTable;

pub(super) struct ColumnDefinition {
    pub name: String,
    pub column_type: String,
    /// The index of the column in a row image.
    pub image_index: usize,
    /// `None` if the column's type cannot be a key.
    pub key_format: Option<KeyFormat>,
    pub is_in_primary_key: bool,
}

/// Maps a [`CapturedTable`] to the columns of a [`TableDefinition`].
pub(super) struct TableCapture {
    /// The index in the list of captured tables.
    pub captured_index: usize,
    /// For each captured column, its index in the definition, or `None` if it does not exist.
    pub column_indexes: Vec<Option<usize>>,
}

/// A cascading foreign key, as an edge from the parent table to the child table.
pub(super) struct CascadeEdge {
    /// The index of the child table in the catalog.
    pub child_index: usize,
    /// The index of each parent column, with the index of the child column that references it.
    pub column_pairs: Vec<(usize, usize)>,
    pub on_delete: Option<ReferentialAction>,
    pub on_update: Option<ReferentialAction>,
}

pub(super) struct TableDefinition {
    pub database: String,
    pub name: String,
    pub is_view: bool,
    /// MariaDB logs a delete from a system-versioned table as an update.
    pub is_system_versioned: bool,
    /// Empty if the table does not exist, or if the user has no privilege on the table.
    pub columns: Vec<ColumnDefinition>,
    /// Empty if no rule names the table, which is then only the parent of a cascade.
    pub captures: Vec<TableCapture>,
    pub cascade_edges: Vec<CascadeEdge>,
}

impl TableDefinition {
    /// Returns whether `table_map` can describe this table. `table_map` may have more columns,
    /// because the server appends hidden columns.
    pub fn is_compatible_with(&self, table_map: &TableMap) -> bool {
        let is_compatible = |column: &ColumnDefinition| {
            table_map.columns.get(column.image_index).is_some_and(|&encoding| {
                column.key_format.as_ref().is_none_or(|format| format.is_compatible_with(encoding))
            })
        };
        !self.columns.is_empty() && self.columns.iter().all(is_compatible)
    }

    /// Returns whether a rule or a foreign key reads the column at `column_index`.
    pub fn is_column_used(&self, column_index: usize) -> bool {
        let mut column_pairs = self.cascade_edges.iter().flat_map(|edge| &edge.column_pairs);
        self.captures.iter().any(|capture| capture.column_indexes.contains(&Some(column_index)))
            || column_pairs.any(|&(parent_column, _)| parent_column == column_index)
    }

    pub fn format_quoted_name(&self) -> String {
        format!("`{}`.`{}`", self.database.replace('`', "``"), self.name.replace('`', "``"))
    }

    fn find_column(&self, name: &str) -> Option<usize> {
        let name = name.trim_matches('`').to_lowercase();
        self.columns.iter().position(|column| column.name.to_lowercase() == name)
    }
}

pub(super) struct Catalog {
    tables: Vec<TableDefinition>,
    loaded_at: Instant,
    has_case_sensitive_names: bool,
}

impl Catalog {
    pub async fn load(
        connection: &mut MySqlConnection,
        captured_tables: &[CapturedTable],
    ) -> Result<Self, Error> {
        let mut catalog = Self {
            tables: Vec::new(),
            loaded_at: Instant::now(),
            has_case_sensitive_names: connection.server().has_case_sensitive_names,
        };
        connection.query::<Row>("SET sql_mode = '', sql_quote_show_create = 1").await?;
        let default_database = connection.options().db_name().map(String::from);
        for (captured_index, captured) in captured_tables.iter().enumerate() {
            let (database, name) = split_table_name(&captured.name, default_database.as_deref())?;
            let table_index = catalog.load_table(connection, database, name).await?;
            let table = &mut catalog.tables[table_index];
            let column_indexes =
                captured.columns.iter().map(|name| table.find_column(name)).collect();
            table.captures.push(TableCapture { captured_index, column_indexes });
        }
        // Each iteration may append parent tables, whose own parents are loaded later in the loop.
        let mut child_index = 0;
        while child_index < catalog.tables.len() && !connection.server().logs_cascades {
            catalog.load_parent_tables(connection, child_index).await?;
            child_index += 1;
        }
        catalog.loaded_at = Instant::now();
        Ok(catalog)
    }

    pub fn tables(&self) -> &[TableDefinition] {
        &self.tables
    }

    /// Returns the time when loading finished. The catalog contains no later schema change.
    pub fn loaded_at(&self) -> Instant {
        self.loaded_at
    }

    pub fn find_table(&self, database: &str, name: &str) -> Option<usize> {
        let is_same_name = |left: &str, right: &str| {
            left == right
                || (!self.has_case_sensitive_names && left.to_lowercase() == right.to_lowercase())
        };
        self.tables.iter().position(|table| {
            is_same_name(&table.name, name) && is_same_name(&table.database, database)
        })
    }

    /// Returns the index of every captured table.
    pub fn list_captured_indexes(&self) -> impl Iterator<Item = usize> {
        self.tables.iter().flat_map(|table| &table.captures).map(|capture| capture.captured_index)
    }

    /// Returns the indexes of the captured tables that a change to the catalog's table at
    /// `table_index` can affect, directly or through cascades.
    pub fn find_affected_captures(&self, table_index: usize) -> Vec<usize> {
        let mut reachable_tables = vec![table_index];
        let mut visited_count = 0;
        while let Some(&parent_index) = reachable_tables.get(visited_count) {
            for edge in &self.tables[parent_index].cascade_edges {
                if !reachable_tables.contains(&edge.child_index) {
                    reachable_tables.push(edge.child_index);
                }
            }
            visited_count += 1;
        }
        let captures = reachable_tables.iter().flat_map(|&index| &self.tables[index].captures);
        captures.map(|capture| capture.captured_index).collect()
    }

    /// Adds a table unless the catalog contains it, and returns the table's index. If no table has
    /// exactly this name, a table whose name differs only in case is used.
    async fn load_table(
        &mut self,
        connection: &mut MySqlConnection,
        database: &str,
        name: &str,
    ) -> Result<usize, Error> {
        if let Some(index) = self.find_table(database, name) {
            return Ok(index);
        }
        let sql = "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE FROM information_schema.TABLES \
                   WHERE LOWER(TABLE_SCHEMA) = LOWER(?) AND LOWER(TABLE_NAME) = LOWER(?)";
        let candidates: Vec<(String, String, String)> =
            connection.query_with_parameters(sql, (database, name)).await?;
        let (database, name, table_type) = candidates
            .into_iter()
            .max_by_key(|(actual_database, actual_name, _)| {
                (actual_database == database, actual_name == name)
            })
            .unwrap_or((database.into(), name.into(), String::new()));
        if let Some(index) = self.find_table(&database, &name) {
            return Ok(index);
        }
        self.tables.push(TableDefinition {
            columns: load_columns(connection, &database, &name).await?,
            database,
            name,
            is_view: table_type.contains("VIEW"),
            is_system_versioned: table_type.contains("VERSIONED"),
            captures: Vec::new(),
            cascade_edges: Vec::new(),
        });
        Ok(self.tables.len() - 1)
    }

    /// Adds the tables that cascade into the table at `child_index`, and their edges.
    ///
    /// The foreign keys come from `SHOW CREATE TABLE`, because MariaDB's `information_schema`
    /// hides referential actions from a user that has only the SELECT privilege.
    async fn load_parent_tables(
        &mut self,
        connection: &mut MySqlConnection,
        child_index: usize,
    ) -> Result<(), Error> {
        let child = &self.tables[child_index];
        if child.columns.is_empty() || child.is_view {
            return Ok(());
        }
        let child_database = child.database.clone();
        let sql = format!("SHOW CREATE TABLE {}", child.format_quoted_name());
        let rows: Vec<Row> = connection.query(&sql).await?;
        let ddl: Vec<u8> = rows.first().and_then(|row| row.get_opt(1)?.ok()).unwrap_or_default();
        for key in String::from_utf8_lossy(&ddl).lines().filter_map(ForeignKey::parse_cascading) {
            let parent_database = key.parent_database.as_ref().unwrap_or(&child_database);
            let parent_index =
                self.load_table(connection, parent_database, &key.parent_table).await?;
            let column_pairs =
                key.column_pairs.iter().filter_map(|(child_column, parent_column)| {
                    let parent_column = self.tables[parent_index].find_column(parent_column)?;
                    Some((parent_column, self.tables[child_index].find_column(child_column)?))
                });
            let edge = CascadeEdge {
                child_index,
                column_pairs: column_pairs.collect(),
                on_delete: key.on_delete,
                on_update: key.on_update,
            };
            self.tables[parent_index].cascade_edges.push(edge);
        }
        Ok(())
    }
}

/// Splits a rule's table name into the unquoted database and the unquoted table.
fn split_table_name<'a>(
    name: &'a str,
    default_database: Option<&'a str>,
) -> Result<(&'a str, &'a str), Error> {
    let Some((database, table)) = name.split_once('.').or(default_database.zip(Some(name))) else {
        return Err(Error::Setup(format!(
            "the URL has no database name; write the rule's table as `database.{name}`"
        )));
    };
    Ok((database.trim_matches('`'), table.trim_matches('`')))
}

async fn load_columns(
    connection: &mut MySqlConnection,
    database: &str,
    table: &str,
) -> Result<Vec<ColumnDefinition>, Error> {
    let sql = "SELECT COLUMN_NAME, COLUMN_TYPE, ORDINAL_POSITION, CHARACTER_SET_NAME, COLUMN_KEY \
               FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?";
    let rows: Vec<(String, String, usize, Option<String>, String)> =
        connection.query_with_parameters(sql, (database, table)).await?;
    let columns =
        rows.into_iter().map(|(name, column_type, ordinal, charset, key_type)| ColumnDefinition {
            name,
            key_format: KeyFormat::from_column_type(&column_type, charset.as_deref()),
            column_type,
            image_index: ordinal - 1,
            is_in_primary_key: key_type == "PRI",
        });
    Ok(columns.collect())
}
