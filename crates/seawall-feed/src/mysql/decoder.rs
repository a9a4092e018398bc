//! Converts the binlog events of visible transactions to change events.

use std::collections::HashMap;

use super::binlog_event::BinlogEvent;
use super::cascade::{RowChange, propagate_cascade};
use super::catalog::{Catalog, TableDefinition};
use super::rows_event::{RawValue, RowsEvent, TableMap};
use super::statement::StatementKind;
use crate::event::{ChangeEvent, ClearReason, ColumnValue};
use crate::table_match::may_contain_identifier;

/// The limit on buffered events, for one XA transaction and for all prepared XA transactions. The
/// commit of a transaction whose events were discarded clears the caches.
const MAX_XA_EVENTS: usize = 100_000;

/// An XA transaction between its `XA START` and its `XA PREPARE`.
#[derive(Default)]
struct ActiveXaTransaction {
    /// Empty until `XA END`.
    xid: String,
    events: Vec<ChangeEvent>,
}

pub(super) struct BinlogDecoder {
    catalog: Catalog,
    is_catalog_outdated: bool,
    /// By catalog index, the table id of the last table map that did not match the catalog.
    mismatched_table_ids: HashMap<usize, usize>,
    active_xa: Option<ActiveXaTransaction>,
    /// The events of each prepared XA transaction, by xid. The server logs the rows when the
    /// transaction is prepared, and the commit may follow at any later time.
    prepared_xa_events: HashMap<String, Vec<ChangeEvent>>,
}

impl BinlogDecoder {
    pub fn new(catalog: Catalog) -> Self {
        Self {
            catalog,
            is_catalog_outdated: false,
            mismatched_table_ids: HashMap::new(),
            active_xa: None,
            prepared_xa_events: HashMap::new(),
        }
    }

    /// Returns whether [`Self::replace_catalog`] must be called before the next event is decoded.
    pub fn is_catalog_outdated(&self) -> bool {
        self.is_catalog_outdated
    }

    pub fn replace_catalog(&mut self, catalog: Catalog) {
        self.catalog = catalog;
        self.is_catalog_outdated = false;
    }

    /// Returns whether `event` may produce an invalidation or a watermark.
    pub fn is_relevant(&self, event: &BinlogEvent) -> bool {
        match event {
            BinlogEvent::Rows(table_map, _) => self.find_table(table_map).is_some(),
            BinlogEvent::Statement { kind, .. } => kind.may_affect_rows(),
            BinlogEvent::Position(_) => false,
            _ => true,
        }
    }

    /// Appends the change events of `event` to `output`.
    pub fn decode_event(&mut self, event: BinlogEvent, output: &mut Vec<ChangeEvent>) {
        let start_index = output.len();
        match event {
            BinlogEvent::Rows(table_map, rows) => self.decode_rows(&table_map, &rows, output),
            BinlogEvent::RowsDiscarded(table_map) => {
                if let Some(table_index) = self.find_table(&table_map) {
                    self.append_table_changed(table_index, ClearReason::TooManyRows, output);
                }
            }
            BinlogEvent::Statement { kind, database, sql } => {
                self.decode_statement(kind, &database, &sql, output);
            }
            BinlogEvent::Undecodable => {
                self.is_catalog_outdated = true;
                // The event may have ended the XA transaction. Without buffered events, the
                // transaction's commit clears the caches.
                self.active_xa = None;
                append_all_tables_changed(&self.catalog, ClearReason::DecodeError, output);
            }
            BinlogEvent::XaPrepare { is_one_phase } => self.prepare_xa(is_one_phase, output),
            BinlogEvent::Position(position) => {
                // An XA transaction that ends without a prepare may have changed non-transactional
                // tables.
                if let Some(transaction) = self.active_xa.take() {
                    output.extend(transaction.events);
                }
                output.pop_if(|last| matches!(last, ChangeEvent::Offset(_)));
                output.push(ChangeEvent::Offset(position.to_string()));
                return;
            }
            BinlogEvent::Watermark(time) => {
                // The catalog may contain a schema change that follows an older watermark in the
                // binlog, so an older watermark is dropped.
                if time >= self.catalog.loaded_at() {
                    output.push(ChangeEvent::Watermark(time));
                    return;
                }
            }
        }
        // The changes of an XA transaction are buffered until its commit.
        if let Some(transaction) = &mut self.active_xa {
            transaction.events.extend(output.drain(start_index..));
            if transaction.events.len() > MAX_XA_EVENTS {
                transaction.events = Vec::new();
                let reason = ClearReason::TooManyRows;
                append_all_tables_changed(&self.catalog, reason, &mut transaction.events);
            }
        }
    }

    fn prepare_xa(&mut self, is_one_phase: bool, output: &mut Vec<ChangeEvent>) {
        let Some(transaction) = self.active_xa.take() else { return };
        if is_one_phase {
            output.extend(transaction.events);
            return;
        }
        let buffered_count: usize =
            self.prepared_xa_events.values().map(|events| events.len() + 1).sum();
        if buffered_count > MAX_XA_EVENTS {
            self.prepared_xa_events.clear();
        }
        self.prepared_xa_events.insert(transaction.xid, transaction.events);
    }

    fn decode_statement(
        &mut self,
        kind: StatementKind,
        default_database: &str,
        sql: &str,
        output: &mut Vec<ChangeEvent>,
    ) {
        match kind {
            StatementKind::Begin | StatementKind::End | StatementKind::NoRowChange => {}
            StatementKind::XaStart => self.active_xa = Some(ActiveXaTransaction::default()),
            StatementKind::XaEnd { xid } => {
                if let Some(transaction) = &mut self.active_xa {
                    transaction.xid = xid;
                }
            }
            StatementKind::XaRollback { xid } => {
                self.prepared_xa_events.remove(&xid);
            }
            StatementKind::XaCommit { xid } => match self.prepared_xa_events.remove(&xid) {
                Some(events) => output.extend(events),
                // The transaction was prepared before this stream started, or its events were
                // discarded.
                None => {
                    append_all_tables_changed(&self.catalog, ClearReason::MissingColumn, output)
                }
            },
            StatementKind::Dml | StatementKind::Unknown => {
                self.is_catalog_outdated |= kind == StatementKind::Unknown;
                append_all_tables_changed(&self.catalog, ClearReason::StatementFormat, output);
            }
            StatementKind::DropDatabase => {
                self.decode_ddl(|table| may_contain_identifier(sql, &table.database), output);
            }
            StatementKind::Ddl => {
                let is_affected = |table: &TableDefinition| {
                    let is_default =
                        default_database.to_lowercase() == table.database.to_lowercase();
                    (is_default || may_contain_identifier(sql, &table.database))
                        && may_contain_identifier(sql, &table.name)
                };
                self.decode_ddl(is_affected, output);
            }
        }
    }

    /// Reports a schema change for each table for which `is_affected` returns true.
    fn decode_ddl(
        &mut self,
        is_affected: impl Fn(&TableDefinition) -> bool,
        output: &mut Vec<ChangeEvent>,
    ) {
        for (table_index, table) in self.catalog.tables().iter().enumerate() {
            if is_affected(table) {
                self.is_catalog_outdated = true;
                self.append_table_changed(table_index, ClearReason::SchemaChange, output);
            }
        }
    }

    fn decode_rows(
        &mut self,
        table_map: &TableMap,
        rows: &RowsEvent,
        output: &mut Vec<ChangeEvent>,
    ) {
        let Some(table_index) = self.find_table(table_map) else { return };
        let tables = self.catalog.tables();
        let table = &tables[table_index];
        let start_index = output.len();
        let visit_row = |before: Option<&[RawValue]>, after: Option<&[RawValue]>| {
            let change = decode_row_change(table_index, table, table_map, before, after);
            // An update of a system-versioned table may be a delete.
            if table.is_system_versioned && before.is_some() {
                propagate_cascade(RowChange { after: None, ..change.clone() }, tables, output);
            }
            propagate_cascade(change, tables, output);
        };
        if !table.is_compatible_with(table_map) || rows.for_each_row(table_map, visit_row).is_none()
        {
            output.truncate(start_index);
            self.append_table_changed(table_index, ClearReason::DecodeError, output);
            // The table may have been altered with the binlog disabled. Reload the catalog, but
            // only once for each table id.
            let previous_id = self.mismatched_table_ids.insert(table_index, table_map.table_id);
            self.is_catalog_outdated |= previous_id != Some(table_map.table_id);
        }
    }

    fn find_table(&self, table_map: &TableMap) -> Option<usize> {
        self.catalog.find_table(&table_map.database, &table_map.table)
    }

    /// Reports that any row may have changed in the catalog's table at `table_index`, and in every
    /// table that the table cascades into.
    fn append_table_changed(
        &self,
        table_index: usize,
        reason: ClearReason,
        output: &mut Vec<ChangeEvent>,
    ) {
        let captured_indexes = self.catalog.find_affected_captures(table_index);
        output.extend(ChangeEvent::for_changed_tables(captured_indexes, reason));
    }
}

fn append_all_tables_changed(
    catalog: &Catalog,
    reason: ClearReason,
    output: &mut Vec<ChangeEvent>,
) {
    output.extend(ChangeEvent::for_changed_tables(catalog.list_captured_indexes(), reason));
}

/// Decodes only the columns that a rule or a foreign key reads. Other values are unknown or NULL.
fn decode_row_change(
    table_index: usize,
    table: &TableDefinition,
    table_map: &TableMap,
    before: Option<&[RawValue]>,
    after: Option<&[RawValue]>,
) -> RowChange {
    let decode_value = |column_index: usize, image: &[RawValue]| {
        let column = &table.columns[column_index];
        match (image[column.image_index], &column.key_format) {
            (RawValue::Null, _) => ColumnValue::Null,
            (RawValue::Bytes(bytes), Some(format)) if table.is_column_used(column_index) => {
                let key = format.format_key(table_map.columns[column.image_index], bytes);
                key.map_or(ColumnValue::Unknown, ColumnValue::Text)
            }
            _ => ColumnValue::Unknown,
        }
    };
    let decode_if_changed = |column_index: usize, after: &[RawValue]| {
        let index = table.columns[column_index].image_index;
        let is_unchanged = before.is_some_and(|before| {
            after[index] == RawValue::Omitted || after[index] == before[index]
        });
        (!is_unchanged).then(|| decode_value(column_index, after))
    };
    let column_indexes = || 0..table.columns.len();
    RowChange {
        table_index,
        before: before
            .map(|image| column_indexes().map(|index| decode_value(index, image)).collect()),
        after: after
            .map(|image| column_indexes().map(|index| decode_if_changed(index, image)).collect()),
    }
}
