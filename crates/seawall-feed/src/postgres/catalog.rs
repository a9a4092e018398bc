//! Reads the captured tables from the system catalog, and checks that they support their rules.

use tokio_postgres::Row;
use tokio_postgres::types::Type;
use xxhash_rust::xxh3::xxh3_64;

use super::control::ControlConnection;
use super::identifier::{NameCase, find_column, quote_table_name};
use crate::error::Error;
use crate::event::CapturedTable;

/// Returns one hierarchy for each of `tables`.
pub(super) async fn load_catalog(
    control: &ControlConnection,
    publication_name: &str,
    tables: &[CapturedTable],
) -> Result<Vec<TableHierarchy>, Error> {
    let quote_names = |case| -> Vec<String> {
        tables.iter().map(|table| quote_table_name(&table.name, case)).collect()
    };
    let exact_names = quote_names(NameCase::Exact);
    let folded_names = quote_names(NameCase::Folded);
    let parameters = [
        (&exact_names as _, Type::TEXT_ARRAY),
        (&folded_names as _, Type::TEXT_ARRAY),
        (&publication_name as _, Type::TEXT),
    ];
    let mut hierarchies: Vec<_> = tables.iter().map(|_| TableHierarchy::default()).collect();
    for row in control.query(include_str!("catalog.sql"), &parameters).await? {
        let table_index = row.get::<_, i64>("table_number") as usize - 1;
        hierarchies[table_index].relations.push(Relation::from_row(&row));
    }
    Ok(hierarchies)
}

/// A captured table, followed by all of its partitions and child tables.
#[derive(Default)]
pub(super) struct TableHierarchy {
    /// Empty if the table does not exist.
    relations: Vec<Relation>,
}

impl TableHierarchy {
    /// Returns every relation except the partitioned parents, which store no rows. These relations
    /// are published individually, because publishing a parent would include future partitions,
    /// which may have no replica identity.
    pub fn list_data_relations(&self) -> impl Iterator<Item = &Relation> {
        self.relations.iter().filter(|relation| relation.kind != RelationKind::PartitionedTable)
    }

    /// Returns a hash that changes with every statement that can alter rows, or hide row changes,
    /// without a message in the replication stream. The hash is part of the stored position.
    pub fn compute_schema_hash(&self) -> u64 {
        let input: String =
            self.relations.iter().map(|relation| relation.schema_hash_input.as_str()).collect();
        xxh3_64(input.as_bytes())
    }

    /// Returns a message for each reason that the changes of `table` cannot be captured.
    pub fn find_setup_errors(&self, table: &CapturedTable) -> Vec<String> {
        if self.relations.is_empty() {
            return vec![format!(
                "the database has no table `{}`; check the name, or write it as schema.table",
                table.name
            )];
        }
        self.list_data_relations().flat_map(|relation| relation.find_setup_errors(table)).collect()
    }
}

#[derive(PartialEq)]
enum RelationKind {
    Table,
    PartitionedTable,
    /// A view, a foreign table or another relation whose changes are not in the WAL.
    Other,
}

/// A captured table, or one of its partitions or child tables.
pub(super) struct Relation {
    oid: u32,
    /// Schema-qualified and quoted for SQL.
    name: String,
    kind: RelationKind,
    is_logged: bool,
    /// Whether the current user has the privileges of the relation's owner.
    is_owned: bool,
    columns: Vec<String>,
    generated_columns: Vec<String>,
    identity_columns: Vec<String>,
    /// Whether the replica identity has a generated column that is not published. PostgreSQL 18
    /// rejects updates in that case.
    has_unpublished_identity: bool,
    is_published: bool,
    /// Whether the publication has a row filter or a column list for the relation.
    is_filtered: bool,
    schema_hash_input: String,
}

impl Relation {
    fn from_row(row: &Row) -> Self {
        Self {
            oid: row.get("oid"),
            name: row.get("name"),
            kind: match row.get("kind") {
                "r" => RelationKind::Table,
                "p" => RelationKind::PartitionedTable,
                _ => RelationKind::Other,
            },
            is_logged: row.get("is_logged"),
            is_owned: row.get("is_owned"),
            columns: row.get("columns"),
            generated_columns: row.get("generated"),
            identity_columns: row.get("identity"),
            has_unpublished_identity: row.get("has_unpublished_identity"),
            is_published: row.get("is_published"),
            is_filtered: row.get("is_filtered"),
            schema_hash_input: row.get("schema_hash_input"),
        }
    }

    pub fn oid(&self) -> u32 {
        self.oid
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_owned(&self) -> bool {
        self.is_owned
    }

    pub fn is_published(&self) -> bool {
        self.is_published
    }

    /// Returns whether PostgreSQL rejects the application's updates and deletes while the relation
    /// is published.
    pub fn has_invalid_identity(&self) -> bool {
        self.identity_columns.is_empty() || self.has_unpublished_identity
    }

    /// Returns whether publishing is safe after the user has run the SQL in the setup errors.
    pub fn is_publishable(&self) -> bool {
        self.kind == RelationKind::Table && !self.has_unpublished_identity
    }

    fn find_setup_errors(&self, table: &CapturedTable) -> Vec<String> {
        let name = &self.name;
        if self.kind != RelationKind::Table {
            return vec![format!(
                "{name} is a view or another relation whose changes are not logged; write rules \
                 for its base tables"
            )];
        }
        let mut messages = Vec::new();
        if !self.is_logged {
            messages.push(format!("table {name} is unlogged; run: ALTER TABLE {name} SET LOGGED;"));
        }
        if self.is_filtered {
            messages.push(format!(
                "the feed's publication has a row filter or a column list for {name}; publish all \
                 rows and columns"
            ));
        }
        if self.has_unpublished_identity {
            messages.push(format!(
                "the replica identity of {name} has a generated column that cannot be published; \
                 use REPLICA IDENTITY USING INDEX, or publish_generated_columns = stored"
            ));
        }
        // A published table without a replica identity would reject the application's updates.
        let mut identity_error = self
            .identity_columns
            .is_empty()
            .then(|| format!("table {name} has no replica identity"));
        for rule_column in &table.columns {
            match find_column(rule_column, &self.columns).map(|index| &self.columns[index]) {
                None => messages.push(format!(
                    "table {name} has no column `{rule_column}`; its columns are: {}",
                    self.columns.join(", ")
                )),
                Some(column) if self.generated_columns.contains(column) => messages.push(format!(
                    "column `{rule_column}` of {name} is generated, so the WAL omits its value; use \
                     another column with a `keys` query"
                )),
                Some(column) if !self.identity_columns.contains(column) => {
                    identity_error = Some(format!(
                        "the WAL omits the old value of column `{rule_column}` of {name}"
                    ));
                }
                Some(_) => {}
            }
        }
        if let Some(error) = identity_error {
            messages.push(format!("{error}; run: ALTER TABLE {name} REPLICA IDENTITY FULL;"));
        }
        messages
    }
}
