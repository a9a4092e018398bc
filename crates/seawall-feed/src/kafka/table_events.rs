//! Builds the events for the captured tables that a message refers to. A Kafka source has no
//! catalog, so tables are matched only by name.

use super::json::is_same_identifier;
use crate::event::{CapturedTable, ChangeEvent, ClearReason, ColumnValue};
use crate::table_match::may_contain_identifier;

/// Builds the events for a message that changes rows of `table_name`. `namespaces` are the
/// database and the schema of the table, as far as the message contains them.
///
/// `decode_images` returns the message's row images for the given columns. If `decode_images`
/// returns `None`, any row may have changed, and the event has the reason `clear_reason`.
pub(super) fn build_row_events(
    tables: &[CapturedTable],
    namespaces: &[Option<String>],
    table_name: &str,
    decode_images: impl Fn(&[String]) -> Option<Vec<Vec<ColumnValue>>>,
    clear_reason: ClearReason,
) -> Vec<ChangeEvent> {
    let mut events = Vec::new();
    for (table_index, table) in tables.iter().enumerate() {
        if !is_matching_table(table, namespaces, table_name) {
            continue;
        }
        match decode_images(&table.columns) {
            Some(images) => events
                .extend(images.into_iter().map(|values| ChangeEvent::Row { table_index, values })),
            None => events.push(ChangeEvent::TableChanged { table_index, reason: clear_reason }),
        }
    }
    events
}

/// Builds a schema change event for each table that `sql` may name, or for every table if `sql`
/// may drop a database.
pub(super) fn build_statement_events(tables: &[CapturedTable], sql: &str) -> Vec<ChangeEvent> {
    let has_word = |word| may_contain_identifier(sql, word);
    let may_drop_database = has_word("drop") && (has_word("database") || has_word("schema"));
    let table_indexes = (0..tables.len()).filter(|&index| {
        let (_, table_name) = split_qualified_name(&tables[index].name);
        may_drop_database || has_word(table_name)
    });
    ChangeEvent::for_changed_tables(table_indexes, ClearReason::SchemaChange).collect()
}

/// Namespaces are compared only if both the rule and the message have a namespace.
fn is_matching_table(
    table: &CapturedTable,
    namespaces: &[Option<String>],
    table_name: &str,
) -> bool {
    let (expected_namespace, expected_name) = split_qualified_name(&table.name);
    let mut namespaces = namespaces.iter().flatten().peekable();
    is_same_identifier(expected_name, table_name)
        && expected_namespace.is_none_or(|expected| {
            namespaces.peek().is_none()
                || namespaces.any(|namespace| is_same_identifier(namespace, expected))
        })
}

/// Splits `name` into the optional database or schema, and the table.
fn split_qualified_name(name: &str) -> (Option<&str>, &str) {
    let mut parts = name.rsplit('.').map(|part| part.trim_matches(['`', '"']));
    let table_name = parts.next().unwrap_or_default();
    (parts.next(), table_name)
}
