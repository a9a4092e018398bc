//! Detects the JSON columns of a MariaDB result set.
//!
//! MariaDB sends JSON as text, and `mysql_async` does not request the extended metadata that
//! distinguishes the two. Guessing from a value would turn the text `[1]` into an array. But
//! MariaDB's JSON functions nest a JSON argument and quote a text argument, so a probe query that
//! reads no rows passes each column to `JSON_ARRAY`.

use std::collections::HashMap;

use mysql_async::consts::{ColumnFlags, ColumnType};
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn};

use super::decode::is_text_column;
use crate::driver::STATEMENT_CACHE_CAPACITY;
use crate::error::Error;
use crate::network::connection::StatementError;
use crate::template::Template;

/// The probe results of one connection, by prepared statement id.
#[derive(Default)]
pub(super) struct JsonColumnCache(HashMap<u32, CachedColumns>);

struct CachedColumns {
    signatures: Vec<ColumnSignature>,
    is_json: Vec<bool>,
}

/// The column metadata that reveals a schema change.
struct ColumnSignature {
    name: Vec<u8>,
    column_type: ColumnType,
    has_binary_collation: bool,
}

impl ColumnSignature {
    fn new(column: &Column) -> Self {
        Self {
            name: column.name_ref().into(),
            column_type: column.column_type(),
            has_binary_collation: column.flags().contains(ColumnFlags::BINARY_FLAG),
        }
    }

    fn matches(&self, column: &Column) -> bool {
        self.name == column.name_ref()
            && self.column_type == column.column_type()
            && self.has_binary_collation == column.flags().contains(ColumnFlags::BINARY_FLAG)
    }
}

impl JsonColumnCache {
    pub fn contains(&self, statement_id: u32) -> bool {
        self.0.contains_key(&statement_id)
    }

    /// Returns whether each column is JSON, or `None` if `columns` have changed since the probe.
    pub fn get(&self, statement_id: u32, columns: &[Column]) -> Option<&[bool]> {
        let CachedColumns { signatures, is_json } = self.0.get(&statement_id)?;
        let is_current = signatures.len() == columns.len()
            && signatures.iter().zip(columns).all(|(signature, column)| signature.matches(column));
        is_current.then_some(is_json)
    }

    /// Runs the probe query for `template`, and caches the result under `statement_id`.
    pub async fn probe_columns(
        &mut self,
        conn: &mut Conn,
        template: &Template,
        statement_id: u32,
        columns: &[Column],
    ) -> Result<(), StatementError> {
        let mut is_json = Vec::new();
        if columns.iter().any(is_text_column) {
            let row: Option<mysql_async::Row> =
                conn.query_first(build_probe_query(template, columns)).await?;
            let row =
                row.ok_or_else(|| Error::Database("the JSON column probe returned no row".into()))?;
            is_json.extend(row.unwrap().iter().map(|value| *value == "1".into()));
        }
        if self.0.len() >= STATEMENT_CACHE_CAPACITY {
            self.0.clear();
        }
        let signatures = columns.iter().map(ColumnSignature::new).collect();
        self.0.insert(statement_id, CachedColumns { signatures, is_json });
        Ok(())
    }
}

/// Builds a query with one row, which has 1 for each JSON column and 0 for each other column.
fn build_probe_query(template: &Template, columns: &[Column]) -> String {
    let aliases: Vec<_> = (0..columns.len()).map(|index| format!("c{index}")).collect();
    let build_probe = |(alias, column)| {
        if is_text_column(column) {
            format!("JSON_ARRAY(COALESCE({alias}, JSON_OBJECT())) = '[{{}}]'")
        } else {
            "0".into()
        }
    };
    let probes: Vec<String> = aliases.iter().zip(columns).map(build_probe).collect();
    // The newline ends a trailing line comment in the user's statement.
    format!(
        "WITH seawall_result ({}) AS ({}\n) SELECT {} FROM (SELECT 1) one_row \
         LEFT JOIN (SELECT * FROM seawall_result LIMIT 0) no_rows ON TRUE",
        aliases.join(", "),
        template.render_without_keys(),
        probes.join(", "),
    )
}
