//! Derives the changes that foreign key actions make. InnoDB executes `CASCADE` and `SET NULL`
//! without logging the child rows, so their values are inferred from the parent row.

use super::catalog::{CascadeEdge, TableDefinition};
use super::foreign_key::ReferentialAction;
use super::key_format::KeyFormat;
use crate::event::{ChangeEvent, ColumnValue};

/// An insert, update or delete of one row. Each image has a value for every column of the table.
#[derive(Clone, PartialEq)]
pub(super) struct RowChange {
    /// The index of the table in the catalog.
    pub table_index: usize,
    /// `None` for an insert.
    pub before: Option<Vec<ColumnValue>>,
    /// `None` for a delete. An element is `None` if an update did not change the column.
    pub after: Option<Vec<Option<ColumnValue>>>,
}

/// Appends the events of `change`, and of every change that cascades from `change`, to `events`.
pub(super) fn propagate_cascade(
    change: RowChange,
    tables: &[TableDefinition],
    events: &mut Vec<ChangeEvent>,
) {
    let mut changes = vec![change];
    let mut processed_count = 0;
    while let Some(change) = changes.get(processed_count) {
        let table = &tables[change.table_index];
        append_row_events(change, table, events);
        let child_changes: Vec<RowChange> = table
            .cascade_edges
            .iter()
            .filter_map(|edge| derive_child_change(change, edge, &tables[edge.child_index]))
            .collect();
        // Foreign keys can form a cycle. The loop ends because a cycle soon yields only duplicates.
        for child_change in child_changes {
            if !changes.contains(&child_change) {
                changes.push(child_change);
            }
        }
        processed_count += 1;
    }
}

/// Appends one event for each image of `change` and each capture of `table`.
fn append_row_events(change: &RowChange, table: &TableDefinition, events: &mut Vec<ChangeEvent>) {
    let get_old_value = |column: usize| change.before.as_ref().map(|before| before[column].clone());
    for capture in &table.captures {
        let build_event = |get_value: &dyn Fn(usize) -> Option<ColumnValue>| {
            let values = capture
                .column_indexes
                .iter()
                .map(|column| column.and_then(get_value).unwrap_or(ColumnValue::Unknown))
                .collect();
            ChangeEvent::Row { table_index: capture.captured_index, values }
        };
        if change.before.is_some() {
            events.push(build_event(&get_old_value));
        }
        if let Some(after) = &change.after {
            events.push(build_event(&|column| after[column].clone().or(get_old_value(column))));
        }
    }
}

/// Returns the change that `parent_change` causes in `child_table` through `edge`, if any.
fn derive_child_change(
    parent_change: &RowChange,
    edge: &CascadeEdge,
    child_table: &TableDefinition,
) -> Option<RowChange> {
    let parent_before = parent_change.before.as_ref()?;
    let parent_columns = || edge.column_pairs.iter().map(|&(parent_column, _)| parent_column);
    let action = match &parent_change.after {
        None => edge.on_delete?,
        Some(after) if parent_columns().any(|column| after[column].is_some()) => edge.on_update?,
        Some(_) => return None,
    };
    // No child row can reference a key that contains NULL.
    if parent_columns().any(|column| parent_before[column] == ColumnValue::Null) {
        return None;
    }
    let columns = &child_table.columns;
    let mut before = vec![ColumnValue::Unknown; columns.len()];
    let mut after = vec![None; columns.len()];
    for &(parent_column, child_column) in &edge.column_pairs {
        if columns[child_column].key_format.as_ref().is_some_and(KeyFormat::is_canonical) {
            before[child_column] = parent_before[parent_column].clone();
        }
        after[child_column] = match (action, &parent_change.after) {
            (ReferentialAction::Cascade, Some(parent_after)) => parent_after[parent_column].clone(),
            _ => Some(ColumnValue::Null),
        };
    }
    let is_delete = action == ReferentialAction::Cascade && parent_change.after.is_none();
    Some(RowChange {
        table_index: edge.child_index,
        before: Some(before),
        after: (!is_delete).then_some(after),
    })
}
