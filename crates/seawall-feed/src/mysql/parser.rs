//! Parses raw binlog events, and tracks the position and the transaction boundaries.

use std::collections::HashMap;
use std::sync::Arc;

use super::binlog_event::{BinlogEvent, TransactionId};
use super::byte_reader::{ByteReader, decompress_data};
use super::position::{BinlogOffset, BinlogPosition};
use super::rows_event::{RowsEvent, RowsEventType, TableMap};
use super::statement::StatementKind;

/// The event type codes, except those of rows events, which [`RowsEventType`] lists.
mod event_type {
    pub const QUERY: u8 = 2;
    pub const ROTATE: u8 = 4;
    pub const FORMAT_DESCRIPTION: u8 = 15;
    pub const XID: u8 = 16;
    pub const TABLE_MAP: u8 = 19;
    pub const INCIDENT: u8 = 26;
    pub const HEARTBEAT: u8 = 27;
    pub const GTID: u8 = 33;
    pub const ANONYMOUS_GTID: u8 = 34;
    pub const XA_PREPARE: u8 = 38;
    pub const HEARTBEAT_V2: u8 = 41;
    pub const TAGGED_GTID: u8 = 42;
    pub const MARIADB_GTID: u8 = 162;
    pub const MARIADB_QUERY_COMPRESSED: u8 = 165;

    /// Returns whether events of type `code` are known to change no row.
    pub fn is_informational(code: u8) -> bool {
        matches!(
            code,
            // Server shutdown, and the start of encryption.
            3 | 164
            // The context of a statement: variables, random seeds and `LOAD DATA` files.
            | 5 | 9 | 11 | 13 | 14 | 17
            // Ignorable events, and the SQL text that annotates rows events.
            | 28 | 29 | 160
            // GTID lists, group replication metadata and checkpoints.
            | 35
                ..=37 | 161 | 163
            // A compressed transaction. The driver yields the contained events next.
            | 40
        )
    }
}

/// In a MariaDB GTID event: the transaction is one statement, with no `BEGIN` or `COMMIT`.
const MARIADB_FLAG_STANDALONE: u8 = 1;

/// In a MariaDB GTID event: the transaction is the prepare phase of an XA transaction.
const MARIADB_FLAG_PREPARED_XA: u8 = 64;

/// The header fields and the data of one event, as received from the server.
pub(super) struct RawEvent<'a> {
    pub event_type: u8,
    pub timestamp: u32,
    /// The offset of the next event, or 0 if the event has no offset in the file.
    pub next_offset: u32,
    pub is_ignorable: bool,
    pub data: &'a [u8],
}

#[derive(PartialEq)]
enum TransactionState {
    Idle,
    /// In a transaction that ends with its first statement, unless that statement is `BEGIN`.
    SingleStatement,
    /// In a transaction that ends with a commit, a rollback or an XA prepare.
    MultiStatement,
}

pub(super) struct BinlogParser {
    position: BinlogPosition,
    state: TransactionState,
    /// The table maps of the current transaction, by table id.
    table_maps: HashMap<usize, Arc<TableMap>>,
    latest_transaction: TransactionId,
    last_boundary: BinlogOffset,
}

impl BinlogParser {
    pub fn new(position: BinlogPosition) -> Self {
        let offset = position.to_binlog_offset();
        Self {
            position,
            state: TransactionState::Idle,
            table_maps: HashMap::new(),
            latest_transaction: TransactionId { sequence: 0, offset },
            last_boundary: offset,
        }
    }

    /// Returns the transaction that began most recently. Its sequence number is 0 until the first
    /// transaction begins.
    pub fn latest_transaction(&self) -> TransactionId {
        self.latest_transaction
    }

    /// Returns the offset before which every transaction is completely parsed.
    pub fn last_boundary(&self) -> BinlogOffset {
        self.last_boundary
    }

    /// Returns the event that `raw` contains, if any. If no transaction is open after `raw`, a
    /// [`BinlogEvent::Position`] follows.
    pub fn parse_event(&mut self, raw: &RawEvent) -> impl Iterator<Item = BinlogEvent> + use<> {
        let events = match raw.event_type {
            event_type::HEARTBEAT | event_type::HEARTBEAT_V2 => [None, None],
            // The next event is the format description, which has the new file's creation time.
            event_type::ROTATE => {
                let file_name = raw.data.get(8..).unwrap_or_default();
                self.position.file = String::from_utf8_lossy(file_name).into();
                self.position.offset = 0;
                [None, None]
            }
            _ => {
                self.advance_offset(raw.next_offset);
                [
                    self.parse_data(raw).unwrap_or(Some(BinlogEvent::Undecodable)),
                    self.mark_boundary(),
                ]
            }
        };
        events.into_iter().flatten()
    }

    /// The offset in an event header has 32 bits, and wraps around in a very large transaction.
    fn advance_offset(&mut self, next_offset: u32) {
        if next_offset != 0 {
            self.position.offset +=
                u64::from(next_offset.wrapping_sub(self.position.offset as u32));
        }
    }

    /// Records a boundary if no transaction is open. Returns the boundary's position event if a
    /// stream can resume there.
    fn mark_boundary(&mut self) -> Option<BinlogEvent> {
        if self.state != TransactionState::Idle {
            return None;
        }
        self.table_maps.clear();
        self.last_boundary = self.position.to_binlog_offset();
        let is_resumable = u32::try_from(self.position.offset).is_ok();
        is_resumable.then(|| BinlogEvent::Position(self.position.clone()))
    }

    /// Returns `Ok(None)` for an event that only changes the parser's state.
    fn parse_data(&mut self, raw: &RawEvent) -> Result<Option<BinlogEvent>, ParseError> {
        match raw.event_type {
            event_type::FORMAT_DESCRIPTION => {
                self.position.file_created_at = raw.timestamp;
                self.state = TransactionState::Idle;
            }
            event_type::GTID | event_type::ANONYMOUS_GTID | event_type::TAGGED_GTID => {
                self.begin_transaction(TransactionState::SingleStatement);
            }
            // MariaDB's GTID event also replaces the `BEGIN` and `XA START` statements.
            event_type::MARIADB_GTID => {
                let flags = *raw.data.get(12).ok_or(ParseError)?;
                self.begin_transaction(if flags & MARIADB_FLAG_STANDALONE != 0 {
                    TransactionState::SingleStatement
                } else {
                    TransactionState::MultiStatement
                });
                if flags & MARIADB_FLAG_PREPARED_XA != 0 {
                    return Ok(Some(self.handle_statement(String::new(), "XA START".into())));
                }
            }
            event_type::QUERY | event_type::MARIADB_QUERY_COMPRESSED => {
                let (database, sql) = parse_query_event(raw).ok_or(ParseError)?;
                return Ok(Some(self.handle_statement(database, sql)));
            }
            event_type::XID => self.state = TransactionState::Idle,
            event_type::XA_PREPARE => {
                self.state = TransactionState::Idle;
                let is_one_phase = *raw.data.first().ok_or(ParseError)? != 0;
                return Ok(Some(BinlogEvent::XaPrepare { is_one_phase }));
            }
            event_type::TABLE_MAP => {
                let table_map = TableMap::parse(raw.data).ok_or(ParseError)?;
                self.table_maps.insert(table_map.table_id, Arc::new(table_map));
            }
            code if let Some(rows_type) = RowsEventType::from_code(code) => {
                let table_id = ByteReader::new(raw.data).read_integer(6).ok_or(ParseError)?;
                let table_map = self.table_maps.get(&table_id).ok_or(ParseError)?.clone();
                let rows = RowsEvent::new(rows_type, raw.data.into());
                return Ok(Some(BinlogEvent::Rows(table_map, rows)));
            }
            // An incident means that the server failed to log a change.
            event_type::INCIDENT => {
                self.end_single_statement();
                return Err(ParseError);
            }
            code if event_type::is_informational(code) || raw.is_ignorable => {}
            _ => return Err(ParseError),
        }
        Ok(None)
    }

    fn begin_transaction(&mut self, state: TransactionState) {
        self.latest_transaction = TransactionId {
            sequence: self.latest_transaction.sequence + 1,
            offset: self.position.to_binlog_offset(),
        };
        self.state = state;
    }

    /// Updates the transaction state for the statement `sql`, and returns the statement's event.
    fn handle_statement(&mut self, database: String, sql: String) -> BinlogEvent {
        let kind = StatementKind::from_sql(&sql);
        match kind {
            StatementKind::Begin | StatementKind::XaStart => {
                self.state = TransactionState::MultiStatement;
            }
            StatementKind::End => self.state = TransactionState::Idle,
            _ => self.end_single_statement(),
        }
        BinlogEvent::Statement { kind, database, sql }
    }

    fn end_single_statement(&mut self) {
        if self.state == TransactionState::SingleStatement {
            self.state = TransactionState::Idle;
        }
    }
}

/// An event is malformed or has an unknown type, or the event reports a gap in the binlog.
struct ParseError;

/// Returns the default database and the SQL text of a query event.
fn parse_query_event(raw: &RawEvent) -> Option<(String, String)> {
    // The first 8 bytes are the thread id and the execution time.
    let mut reader = ByteReader::new(raw.data.get(8..)?);
    let database_length = reader.read_integer(1)?;
    let _error_code = reader.read_bytes(2)?;
    let status_length = reader.read_integer(2)?;
    let _status_variables = reader.read_bytes(status_length)?;
    let database = String::from_utf8_lossy(reader.read_bytes(database_length)?).into();
    let _terminator = reader.read_bytes(1)?;
    let sql = match raw.event_type {
        event_type::QUERY => reader.remaining().to_vec(),
        _ => decompress_data(reader.remaining())?,
    };
    Some((database, String::from_utf8_lossy(&sql).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The type and the data of each event in a MySQL transaction that inserts one row into `d.t`.
    const TRANSACTION: [(u8, &[u8]); 5] = [
        (event_type::GTID, b"gtid"),
        (event_type::QUERY, b"\0\0\0\0\0\0\0\0\x01\0\0\x02\0xyd\0BEGIN"),
        (event_type::TABLE_MAP, b"\x01\0\0\0\0\0\0\0\x01d\0\x01t\0\x01\x03\0"),
        (23, b"\x01\0\0\0\0\0\0\0\x01\x01\0\x07\0\0\0"),
        (event_type::XID, b"xid"),
    ];

    const TRANSACTION_SUMMARY: [&str; 3] =
        ["Begin in d", "rows of d.t", "binlog1 1 1 500 log.000001"];

    fn build_parser() -> BinlogParser {
        BinlogParser::new(BinlogPosition::parse("binlog1 1 1 4 log.000001").unwrap())
    }

    fn summarize_event(event: BinlogEvent) -> String {
        match event {
            BinlogEvent::Rows(map, _) => format!("rows of {}.{}", map.database, map.table),
            BinlogEvent::Statement { kind, database, .. } => format!("{kind:?} in {database}"),
            BinlogEvent::Position(position) => position.to_string(),
            BinlogEvent::Undecodable => "undecodable".into(),
            _ => "other".into(),
        }
    }

    /// Parses `events`, which end at the offsets 100, 200 and so on.
    fn parse_events(parser: &mut BinlogParser, events: &[(u8, &[u8])]) -> Vec<String> {
        let mut summaries = Vec::new();
        for (&(event_type, data), next_offset) in events.iter().zip((100..).step_by(100)) {
            let raw = RawEvent { event_type, timestamp: 0, next_offset, is_ignorable: false, data };
            summaries.extend(parser.parse_event(&raw).map(summarize_event));
        }
        summaries
    }

    #[test]
    fn transaction_produces_its_events_and_then_its_position() {
        let mut parser = build_parser();
        assert_eq!(parse_events(&mut parser, &TRANSACTION), TRANSACTION_SUMMARY);
        assert_eq!(parser.latest_transaction().sequence, 1);
        assert_eq!(parser.last_boundary(), BinlogOffset::new("log.000001", 500));
    }

    #[test]
    fn unknown_event_is_undecodable_unless_it_is_ignorable() {
        let position = "binlog1 1 1 50 log.000001";
        for (is_ignorable, expected) in
            [(false, &["undecodable", position][..]), (true, &[position])]
        {
            let raw =
                RawEvent { event_type: 99, timestamp: 0, next_offset: 50, is_ignorable, data: &[] };
            let summaries: Vec<_> = build_parser().parse_event(&raw).map(summarize_event).collect();
            assert_eq!(summaries, expected);
        }
    }

    #[test]
    fn random_events_cause_no_panic_and_do_not_affect_the_next_transaction() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut parser = build_parser();
        let mut undecodable_count = 0;
        for _ in 0..1000 {
            for _ in 0..100 {
                // Small bytes are plausible lengths, so they reach deeper into an event.
                let max_byte = rng.choice([3, 255]).unwrap();
                let data: Vec<u8> = (0..rng.usize(..40)).map(|_| rng.u8(..=max_byte)).collect();
                let raw = RawEvent {
                    event_type: rng.u8(..),
                    timestamp: 0,
                    next_offset: rng.u32(..),
                    is_ignorable: false,
                    data: &data,
                };
                let events = parser.parse_event(&raw);
                undecodable_count +=
                    events.filter(|event| matches!(event, BinlogEvent::Undecodable)).count();
            }
            // The random offsets make the position unpredictable, so the position is not compared.
            let summaries = parse_events(&mut parser, &TRANSACTION);
            assert_eq!(summaries[..2], TRANSACTION_SUMMARY[..2]);
        }
        assert!(undecodable_count > 50_000, "{undecodable_count} events were undecodable");
    }
}
