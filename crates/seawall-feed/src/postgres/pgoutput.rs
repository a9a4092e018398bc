//! Decodes version 1 of PostgreSQL's `pgoutput` protocol. This module performs no I/O.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;

use super::identifier::find_column;
use crate::event::{CapturedTable, ChangeEvent, ClearReason, ColumnValue};

/// The location of a captured column in a relation's tuples.
#[derive(Clone, Copy)]
struct TupleColumn {
    index: usize,
    /// The WAL contains the old value only of a column in the replica identity.
    is_in_identity: bool,
}

/// Maps a relation to a captured table, which is the relation itself or one of its ancestors.
struct TableMapping {
    table_index: usize,
    /// One element for each captured column. `None` if no Relation message has listed the column.
    columns: Vec<Option<TupleColumn>>,
}

#[derive(Clone, Copy)]
enum Datum<'a> {
    Null,
    /// A TOASTed value that an update did not change. The WAL omits such a value.
    UnchangedToast,
    Text(&'a [u8]),
}

pub(super) struct PgOutputDecoder {
    tables: Arc<[CapturedTable]>,
    mappings_by_oid: HashMap<u32, Vec<TableMapping>>,
}

impl PgOutputDecoder {
    /// Each element of `relations` is a relation's oid and an index into `tables`.
    pub fn new(
        tables: Arc<[CapturedTable]>,
        relations: impl IntoIterator<Item = (u32, usize)>,
    ) -> Self {
        let mut mappings_by_oid: HashMap<_, Vec<_>> = HashMap::new();
        for (oid, table_index) in relations {
            let columns = vec![None; tables[table_index].columns.len()];
            mappings_by_oid.entry(oid).or_default().push(TableMapping { table_index, columns });
        }
        Self { tables, mappings_by_oid }
    }

    /// Appends the events of `message` to `events`. A malformed message marks every table as
    /// changed.
    pub fn decode_message(&mut self, message: &[u8], events: &mut Vec<ChangeEvent>) {
        if self.try_decode(&mut MessageCursor { remaining: message }, events).is_none() {
            let all_tables = 0..self.tables.len();
            events.extend(ChangeEvent::for_changed_tables(all_tables, ClearReason::DecodeError));
        }
    }

    fn try_decode(
        &mut self,
        cursor: &mut MessageCursor,
        events: &mut Vec<ChangeEvent>,
    ) -> Option<()> {
        match cursor.read_u8()? {
            b'R' => self.decode_relation(cursor),
            operation @ (b'I' | b'U' | b'D') => self.decode_row_change(operation, cursor, events),
            b'T' => self.decode_truncate(cursor, events),
            // Origin and Type messages change no row.
            b'O' | b'Y' => Some(()),
            _ => None,
        }
    }

    fn decode_relation(&mut self, cursor: &mut MessageCursor) -> Option<()> {
        let Some(mappings) = self.mappings_by_oid.get_mut(&cursor.read_u32()?) else {
            return Some(());
        };
        // If the rest of the message is malformed, the old column indexes must not remain in use.
        for mapping in mappings.iter_mut() {
            mapping.columns.fill(None);
        }
        let _schema_name = cursor.read_string()?;
        let _relation_name = cursor.read_string()?;
        let _replica_identity = cursor.read_u8()?;
        let mut column_names = Vec::new();
        let mut columns = Vec::new();
        for index in 0..cursor.read_u16()?.into() {
            let is_in_identity = cursor.read_u8()? & 1 == 1;
            column_names.push(cursor.read_string()?.to_owned());
            let _type_oid = cursor.read_u32()?;
            let _type_modifier = cursor.read_u32()?;
            columns.push(TupleColumn { index, is_in_identity });
        }
        for mapping in mappings {
            mapping.columns = self.tables[mapping.table_index]
                .columns
                .iter()
                .map(|name| find_column(name, &column_names).map(|index| columns[index]))
                .collect();
        }
        Some(())
    }

    /// `operation` is `I` (insert), `U` (update) or `D` (delete).
    fn decode_row_change(
        &self,
        operation: u8,
        cursor: &mut MessageCursor,
        events: &mut Vec<ChangeEvent>,
    ) -> Option<()> {
        let Some(mappings) = self.mappings_by_oid.get(&cursor.read_u32()?) else { return Some(()) };
        // The tuple type is `N` for a new row, `K` for an old key, and `O` for a complete old row.
        let (old_tuple, new_tuple) = match (operation, cursor.read_u8()?, cursor.read_tuple()?) {
            (b'I' | b'U', b'N', tuple) => (None, Some(tuple)),
            (b'U', b'K' | b'O', tuple) if cursor.read_u8()? == b'N' => {
                (Some(tuple), Some(cursor.read_tuple()?))
            }
            (b'D', b'K' | b'O', tuple) => (Some(tuple), None),
            _ => return None,
        };
        for mapping in mappings {
            for tuple in old_tuple.iter().chain(&new_tuple) {
                let values = mapping.columns.iter().map(|column| {
                    // Outside the replica identity, the old value is unknown. Only an insert has
                    // no old value to invalidate.
                    column
                        .filter(|column| operation == b'I' || column.is_in_identity)
                        .and_then(|column| get_value(tuple, old_tuple.as_deref(), column.index))
                        .unwrap_or(ColumnValue::Unknown)
                });
                let values = values.collect();
                events.push(ChangeEvent::Row { table_index: mapping.table_index, values });
            }
        }
        Some(())
    }

    fn decode_truncate(
        &self,
        cursor: &mut MessageCursor,
        events: &mut Vec<ChangeEvent>,
    ) -> Option<()> {
        let relation_count = cursor.read_u32()?;
        let _options = cursor.read_u8()?;
        for _ in 0..relation_count {
            let mappings = self.mappings_by_oid.get(&cursor.read_u32()?).into_iter().flatten();
            let table_indexes = mappings.map(|mapping| mapping.table_index);
            events.extend(ChangeEvent::for_changed_tables(table_indexes, ClearReason::Truncate));
        }
        Some(())
    }
}

/// Returns the value at `index` in `tuple`. An unchanged TOASTed value comes from `old_tuple`.
fn get_value(tuple: &[Datum], old_tuple: Option<&[Datum]>, index: usize) -> Option<ColumnValue> {
    let datum = match *tuple.get(index)? {
        Datum::UnchangedToast => *old_tuple?.get(index)?,
        datum => datum,
    };
    match datum {
        Datum::Null => Some(ColumnValue::Null),
        Datum::UnchangedToast => None,
        Datum::Text(bytes) => Some(ColumnValue::Text(str::from_utf8(bytes).ok()?.into())),
    }
}

/// Reads the fields of one message. Each method returns `None` if the field is truncated or invalid.
struct MessageCursor<'a> {
    remaining: &'a [u8],
}

impl<'a> MessageCursor<'a> {
    fn read_bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.remaining.split_off(..length)
    }

    fn read_u8(&mut self) -> Option<u8> {
        self.remaining.split_off_first().copied()
    }

    fn read_u16(&mut self) -> Option<u16> {
        self.read_bytes(2)?.try_into().ok().map(u16::from_be_bytes)
    }

    fn read_u32(&mut self) -> Option<u32> {
        self.read_bytes(4)?.try_into().ok().map(u32::from_be_bytes)
    }

    /// Reads a NUL-terminated UTF-8 string.
    fn read_string(&mut self) -> Option<&'a str> {
        let text = CStr::from_bytes_until_nul(self.remaining).ok()?.to_str().ok()?;
        self.read_bytes(text.len() + 1)?;
        Some(text)
    }

    fn read_tuple(&mut self) -> Option<Vec<Datum<'a>>> {
        let column_count = self.read_u16()?;
        (0..column_count).map(|_| self.read_datum()).collect()
    }

    fn read_datum(&mut self) -> Option<Datum<'a>> {
        match self.read_u8()? {
            b'n' => Some(Datum::Null),
            b'u' => Some(Datum::UnchangedToast),
            b't' => {
                let length = self.read_u32()?;
                self.read_bytes(length as usize).map(Datum::Text)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::ColumnValue::{Null, Text, Unknown};

    /// Relation 7 has the column `id`, which is the replica identity, and the column `brand`.
    const RELATION: &[u8] =
        b"R\0\0\0\x07public\0product\0d\0\x02\x01id\0\0\0\0\x17\0\0\0\0\0brand\0\0\0\0\x17\0\0\0\0";
    const INSERT: &[u8] = b"I\0\0\0\x07N\0\x02t\0\0\0\x011n";
    const UPDATE: &[u8] = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02ut\0\0\0\x019";
    const DELETE: &[u8] = b"D\0\0\0\x07K\0\x02t\0\0\0\x011n";
    const TRUNCATE: &[u8] = b"T\0\0\0\x02\0\0\0\0\x08\0\0\0\x07";

    const DECODE_ERROR: ChangeEvent =
        ChangeEvent::TableChanged { table_index: 0, reason: ClearReason::DecodeError };

    fn decode_messages(messages: &[&[u8]]) -> Vec<ChangeEvent> {
        let columns = vec!["id".into(), "brand".into()];
        let tables = Arc::new([CapturedTable { name: "product".into(), columns }]);
        let mut decoder = PgOutputDecoder::new(tables, [(7, 0)]);
        let mut events = Vec::new();
        for message in messages {
            decoder.decode_message(message, &mut events);
        }
        events
    }

    fn build_row(id: &str, brand: ColumnValue) -> ChangeEvent {
        ChangeEvent::Row { table_index: 0, values: vec![Text(id.into()), brand] }
    }

    /// Returns each valid message, with the events that the message produces after [`RELATION`].
    /// `brand` is not in the replica identity, so only the insert has a known `brand`.
    fn build_valid_messages() -> [(&'static [u8], Vec<ChangeEvent>); 5] {
        let truncate = ChangeEvent::TableChanged { table_index: 0, reason: ClearReason::Truncate };
        [
            (RELATION, vec![]),
            (INSERT, vec![build_row("1", Null)]),
            (UPDATE, vec![build_row("1", Unknown), build_row("1", Unknown)]),
            (DELETE, vec![build_row("1", Unknown)]),
            (TRUNCATE, vec![truncate]),
        ]
    }

    #[test]
    fn valid_message_is_decoded_and_each_of_its_prefixes_is_rejected() {
        for (message, expected) in build_valid_messages() {
            assert_eq!(decode_messages(&[RELATION, message]), expected);
            for length in 0..message.len() {
                assert_eq!(decode_messages(&[RELATION, &message[..length]]), [DECODE_ERROR]);
            }
        }
    }

    #[test]
    fn random_text_values_round_trip() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let values: [String; 2] =
                std::array::from_fn(|_| (0..rng.usize(..300)).map(|_| rng.char(..)).collect());
            let mut insert = b"I\0\0\0\x07N\0\x02".to_vec();
            for value in &values {
                insert.push(b't');
                insert.extend((value.len() as u32).to_be_bytes());
                insert.extend(value.bytes());
            }
            let [id, brand] = values;
            assert_eq!(decode_messages(&[RELATION, &insert]), [build_row(&id, Text(brand))]);
        }
    }

    #[test]
    fn corrupt_message_causes_no_panic_and_does_not_lose_the_next_change() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (message, _) in build_valid_messages() {
            let mut accepted_count = 0;
            let mut rejected_count = 0;
            for _ in 0..2000 {
                let mut corrupt = message.to_vec();
                corrupt[rng.usize(..message.len())] = rng.u8(..);
                let events = decode_messages(&[RELATION, &corrupt, UPDATE]);
                // The update must invalidate key 1, or report an unknown key, which causes a clear.
                let [.., ChangeEvent::Row { values, .. }] = &events[..] else {
                    panic!("the update after {corrupt:?} was lost: {events:?}");
                };
                assert!(
                    [Text("1".into()), Unknown].contains(&values[0]),
                    "{corrupt:?}: {events:?}"
                );
                if events.contains(&DECODE_ERROR) {
                    rejected_count += 1;
                } else {
                    accepted_count += 1;
                }
            }
            // The inputs must exercise the success path as well as the error path.
            assert!(accepted_count > 100, "{accepted_count} variants of {message:?} were accepted");
            assert!(rejected_count > 100, "{rejected_count} variants of {message:?} were rejected");
        }
    }
}
