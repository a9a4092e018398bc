//! Buffers binlog events until the commit of their transaction is visible to new queries.
//!
//! If a key were invalidated before the commit is visible, a load could cache the old row again.

use std::collections::{HashSet, VecDeque};

use super::binlog_event::{BinlogEvent, TransactionId};
use super::statement::StatementKind;
use super::visibility::VisibleCommits;

/// The buffer exceeds this size by at most one event.
const CAPACITY_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct CommitBuffer {
    events: VecDeque<(TransactionId, BinlogEvent)>,
    size_bytes: usize,
    /// Every transaction with a lower sequence number is visible.
    first_invisible_sequence: u64,
}

impl CommitBuffer {
    pub fn push_event(&mut self, transaction: TransactionId, event: BinlogEvent) {
        self.size_bytes += estimate_size(&event);
        self.events.push_back((transaction, event));
    }

    /// Removes and returns the oldest event, if its transaction is visible.
    pub fn pop_visible_event(&mut self) -> Option<BinlogEvent> {
        let (_, event) = self.events.pop_front_if(|(transaction, _)| {
            transaction.sequence < self.first_invisible_sequence
        })?;
        self.size_bytes -= estimate_size(&event);
        Some(event)
    }

    /// Marks the transactions in `commits` as visible, up to the first `XA COMMIT` whose xid is
    /// still in `prepared_xids`. `commits` must be queried after `latest_transaction` began to
    /// arrive.
    pub fn update_visibility(
        &mut self,
        commits: VisibleCommits,
        latest_transaction: TransactionId,
        prepared_xids: &HashSet<String>,
    ) {
        let next_sequence = latest_transaction.sequence + 1;
        let mut first_invisible = match commits {
            VisibleCommits::AllExceptLatest(count) => next_sequence.saturating_sub(count),
            VisibleCommits::UpTo(offset) => {
                let buffered = self.events.iter().map(|(transaction, _)| *transaction);
                buffered
                    .chain([latest_transaction])
                    .find(|transaction| transaction.offset > offset)
                    .map_or(next_sequence, |transaction| transaction.sequence)
            }
        };
        if let Some((transaction, _)) =
            self.find_xa_commits().find(|(_, xid)| prepared_xids.contains(*xid))
        {
            first_invisible = first_invisible.min(transaction.sequence);
        }
        self.first_invisible_sequence = self.first_invisible_sequence.max(first_invisible);
    }

    pub fn is_visible(&self, transaction: TransactionId) -> bool {
        transaction.sequence < self.first_invisible_sequence
    }

    pub fn is_full(&self) -> bool {
        self.size_bytes >= CAPACITY_BYTES
    }

    pub fn has_xa_commit(&self) -> bool {
        self.find_xa_commits().next().is_some()
    }

    /// Frees capacity by replacing the buffered rows with one event for each changed table. The
    /// replacement events wait for the last buffered transaction.
    pub fn discard_rows(&mut self) {
        let Some(&(last_transaction, _)) = self.events.back() else { return };
        let mut changed_tables = HashSet::new();
        let mut has_other_changes = false;
        self.size_bytes = 0;
        for (transaction, event) in std::mem::take(&mut self.events) {
            match event {
                BinlogEvent::Rows(table_map, _) | BinlogEvent::RowsDiscarded(table_map) => {
                    if changed_tables.insert((table_map.database.clone(), table_map.table.clone()))
                    {
                        self.push_event(last_transaction, BinlogEvent::RowsDiscarded(table_map));
                    }
                }
                // After an offset reset, the reader waits until this start position is visible.
                BinlogEvent::Position(_) if transaction.sequence == 0 && self.events.is_empty() => {
                    self.push_event(transaction, event);
                }
                BinlogEvent::Position(_) | BinlogEvent::Watermark(_) => {}
                BinlogEvent::Statement { kind, .. } => has_other_changes |= kind.may_affect_rows(),
                BinlogEvent::Undecodable | BinlogEvent::XaPrepare { .. } => {
                    has_other_changes = true
                }
            }
        }
        if has_other_changes {
            self.push_event(last_transaction, BinlogEvent::Undecodable);
        }
    }

    /// Returns the transaction and the xid of each buffered `XA COMMIT`.
    fn find_xa_commits(&self) -> impl Iterator<Item = (TransactionId, &String)> {
        self.events.iter().filter_map(|(transaction, event)| match event {
            BinlogEvent::Statement { kind: StatementKind::XaCommit { xid }, .. } => {
                Some((*transaction, xid))
            }
            _ => None,
        })
    }
}

fn estimate_size(event: &BinlogEvent) -> usize {
    let heap_bytes = match event {
        BinlogEvent::Rows(table_map, rows) => {
            rows.size_bytes() + size_of_val(&table_map.columns[..])
        }
        BinlogEvent::Statement { sql, .. } => sql.len(),
        _ => 0,
    };
    size_of::<(TransactionId, BinlogEvent)>() + heap_bytes
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::position::BinlogOffset;
    use super::super::rows_event::{RowsEvent, RowsEventType, TableMap};
    use super::*;

    fn build_transaction_id(sequence: u64) -> TransactionId {
        TransactionId { sequence, offset: BinlogOffset::new("log.1", sequence * 100) }
    }

    fn build_rows_event(size_bytes: usize) -> BinlogEvent {
        let table_map = TableMap::parse(b"\x01\0\0\0\0\0\0\0\x01d\0\x01t\0\x01\x03\0").unwrap();
        let rows = RowsEvent::new(RowsEventType::from_code(23).unwrap(), vec![0; size_bytes]);
        BinlogEvent::Rows(Arc::new(table_map), rows)
    }

    #[test]
    fn only_visible_transactions_are_released() {
        for (commits, prepared_xids, expected_count) in [
            (VisibleCommits::AllExceptLatest(0), HashSet::new(), 3),
            (VisibleCommits::AllExceptLatest(2), HashSet::new(), 1),
            (VisibleCommits::AllExceptLatest(9), HashSet::new(), 0),
            (VisibleCommits::UpTo(BinlogOffset::new("log.1", 250)), HashSet::new(), 2),
            (VisibleCommits::UpTo(BinlogOffset::new("log.2", 4)), ["a".to_owned()].into(), 1),
        ] {
            let xa_commit = BinlogEvent::Statement {
                kind: StatementKind::XaCommit { xid: "a".into() },
                database: String::new(),
                sql: String::new(),
            };
            let mut buffer = CommitBuffer::default();
            buffer.push_event(build_transaction_id(1), build_rows_event(1));
            buffer.push_event(build_transaction_id(2), xa_commit);
            buffer.push_event(build_transaction_id(3), build_rows_event(1));
            buffer.update_visibility(commits, build_transaction_id(3), &prepared_xids);
            buffer.push_event(build_transaction_id(4), build_rows_event(1));
            assert_eq!(std::iter::from_fn(|| buffer.pop_visible_event()).count(), expected_count);
        }
    }

    #[test]
    fn discarded_rows_become_one_event_that_waits_for_the_last_commit() {
        let mut buffer = CommitBuffer::default();
        for sequence in [1, 2] {
            buffer.push_event(build_transaction_id(sequence), build_rows_event(CAPACITY_BYTES / 2));
        }
        assert!(buffer.is_full());
        buffer.discard_rows();
        assert!(!buffer.is_full());

        let latest = build_transaction_id(2);
        buffer.update_visibility(VisibleCommits::AllExceptLatest(1), latest, &HashSet::new());
        assert!(buffer.pop_visible_event().is_none());
        buffer.update_visibility(VisibleCommits::AllExceptLatest(0), latest, &HashSet::new());
        let event = buffer.pop_visible_event();
        assert!(matches!(event, Some(BinlogEvent::RowsDiscarded(map)) if map.table == "t"));
        assert!(buffer.pop_visible_event().is_none());
    }
}
