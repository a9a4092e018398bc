//! The parsed events that pass from the parser, through the commit buffer, to the decoder.

use std::sync::Arc;
use std::time::Instant;

use super::position::{BinlogOffset, BinlogPosition};
use super::rows_event::{RowsEvent, TableMap};
use super::statement::StatementKind;

pub(super) enum BinlogEvent {
    Rows(Arc<TableMap>, RowsEvent),
    /// Replaces rows of this table that did not fit in the commit buffer.
    RowsDiscarded(Arc<TableMap>),
    Statement {
        kind: StatementKind,
        /// The session's default database.
        database: String,
        sql: String,
    },
    /// Any row and any table definition may have changed.
    Undecodable,
    XaPrepare {
        /// Whether the event is an `XA COMMIT ... ONE PHASE`, which also commits the transaction.
        is_one_phase: bool,
    },
    /// A transaction boundary, where a stream can resume.
    Position(BinlogPosition),
    /// Every commit that was visible at this time precedes this event.
    Watermark(Instant),
}

/// Identifies a transaction in two ways, because MySQL reports visibility as a number of
/// transactions and MariaDB reports it as a binlog offset.
#[derive(Clone, Copy)]
pub(super) struct TransactionId {
    /// The number of transactions that have begun in this stream, including this transaction.
    pub sequence: u64,
    /// An offset after the start of the transaction, and at or before its end.
    pub offset: BinlogOffset,
}
