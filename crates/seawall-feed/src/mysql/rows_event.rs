//! Parses table map events and rows events.
//!
//! The driver's parser is unsuitable: it decodes every column of a row, including JSON, guesses
//! the signedness of integers, and does not support MariaDB's compressed events. A feed only needs
//! the byte range of each value.

use std::borrow::Cow;

use super::byte_reader::{Bitmap, ByteReader, decompress_data};
use super::column_encoding::{ColumnEncoding, type_code};

/// Describes the table of the rows events that follow. A table map has no column names.
#[derive(Debug)]
pub(super) struct TableMap {
    pub table_id: usize,
    pub database: String,
    pub table: String,
    /// Empty if any column has an unknown type.
    pub columns: Vec<ColumnEncoding>,
    pub json_column_count: usize,
}

impl TableMap {
    pub fn parse(data: &[u8]) -> Option<Self> {
        let mut reader = ByteReader::new(data);
        let table_id = reader.read_integer(6)?;
        let _flags = reader.read_bytes(2)?;
        let database = reader.read_identifier()?;
        let table = reader.read_identifier()?;
        let type_codes = reader.read_length_prefixed_bytes()?;
        let mut metadata = ByteReader::new(reader.read_length_prefixed_bytes()?);
        let columns = type_codes
            .iter()
            .map(|&code| ColumnEncoding::parse(code, &mut metadata))
            .collect::<Option<_>>()
            .unwrap_or_default();
        let json_column_count = type_codes.iter().filter(|&&code| code == type_code::JSON).count();
        Some(Self { table_id, database, table, columns, json_column_count })
    }
}

/// The undecoded value of one column in a row image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RawValue<'a> {
    /// The row image does not include the column.
    Omitted,
    Null,
    Bytes(&'a [u8]),
}

#[derive(Clone, Copy, PartialEq)]
enum RowOperation {
    Insert,
    Update,
    Delete,
}

#[derive(Clone, Copy, PartialEq)]
enum RowsLayout {
    V1,
    /// Has a variable-length extra header.
    V2,
    /// Like `V2`, and JSON values in the after image may be diffs.
    PartialJson,
    /// Like `V1`, with rows that MariaDB compressed.
    Compressed,
}

#[derive(Clone, Copy)]
pub(super) struct RowsEventType {
    operation: RowOperation,
    layout: RowsLayout,
}

impl RowsEventType {
    /// Returns `None` if `event_type` is not the type code of a rows event.
    pub fn from_code(event_type: u8) -> Option<Self> {
        use RowOperation::{Delete, Insert, Update};

        let (operation, layout) = match event_type {
            23 => (Insert, RowsLayout::V1),
            24 => (Update, RowsLayout::V1),
            25 => (Delete, RowsLayout::V1),
            30 => (Insert, RowsLayout::V2),
            31 => (Update, RowsLayout::V2),
            32 => (Delete, RowsLayout::V2),
            39 => (Update, RowsLayout::PartialJson),
            166 => (Insert, RowsLayout::Compressed),
            167 => (Update, RowsLayout::Compressed),
            168 => (Delete, RowsLayout::Compressed),
            _ => return None,
        };
        Some(Self { operation, layout })
    }
}

/// An event that contains inserted, updated or deleted rows.
pub(super) struct RowsEvent {
    event_type: RowsEventType,
    data: Vec<u8>,
}

impl RowsEvent {
    pub fn new(event_type: RowsEventType, data: Vec<u8>) -> Self {
        Self { event_type, data }
    }

    pub fn size_bytes(&self) -> usize {
        self.data.len()
    }

    /// Calls `visit_row` with the before image and the after image of each row. Returns `None` if
    /// the event is malformed or does not match `table_map`.
    pub fn for_each_row(
        &self,
        table_map: &TableMap,
        mut visit_row: impl FnMut(Option<&[RawValue]>, Option<&[RawValue]>),
    ) -> Option<()> {
        let RowsEventType { operation, layout } = self.event_type;
        // The first 8 bytes are the table id and the flags.
        let mut header = ByteReader::new(self.data.get(8..)?);
        if matches!(layout, RowsLayout::V2 | RowsLayout::PartialJson) {
            // The length of the extra header includes the 2 bytes of the length itself.
            let extra_length = header.read_integer(2)?;
            header.read_bytes(extra_length.checked_sub(2)?)?;
        }
        let column_count = header.read_packed_integer()?;
        if column_count != table_map.columns.len() {
            return None;
        }
        let before_columns = match operation {
            RowOperation::Insert => None,
            _ => Some(header.read_bitmap(column_count)?),
        };
        let after_columns = match operation {
            RowOperation::Delete => None,
            _ => Some(header.read_bitmap(column_count)?),
        };
        let row_data = match layout {
            RowsLayout::Compressed => Cow::Owned(decompress_data(header.remaining())?),
            _ => Cow::Borrowed(header.remaining()),
        };
        let mut rows = ByteReader::new(&row_data);
        loop {
            let previous_length = rows.remaining().len();
            let before = match before_columns {
                Some(columns) => Some(read_image(&mut rows, table_map, columns)?),
                None => None,
            };
            // A bitmap marks the JSON values that are diffs. A diff has the same length prefix as
            // a complete value, so the bitmap can be skipped.
            if layout == RowsLayout::PartialJson && rows.read_packed_integer()? & 1 == 1 {
                rows.read_bitmap(table_map.json_column_count)?;
            }
            let after = match after_columns {
                Some(columns) => Some(read_image(&mut rows, table_map, columns)?),
                None => None,
            };
            visit_row(before.as_deref(), after.as_deref());
            match rows.remaining().len() {
                0 => return Some(()),
                // A row with no columns consumes no input, so the loop would never end.
                length if length == previous_length => return None,
                _ => {}
            }
        }
    }
}

/// Reads one row image, which contains the columns that are set in `included_columns`.
fn read_image<'a>(
    rows: &mut ByteReader<'a>,
    table_map: &TableMap,
    included_columns: Bitmap,
) -> Option<Vec<RawValue<'a>>> {
    let column_indexes =
        (0..table_map.columns.len()).filter(|&index| included_columns.is_set(index));
    let null_bitmap = rows.read_bitmap(column_indexes.clone().count())?;
    let mut image = vec![RawValue::Omitted; table_map.columns.len()];
    for (null_index, column_index) in column_indexes.enumerate() {
        image[column_index] = if null_bitmap.is_set(null_index) {
            RawValue::Null
        } else {
            RawValue::Bytes(table_map.columns[column_index].read_value(rows)?)
        };
    }
    Some(image)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::super::key_format::KeyFormat;
    use super::*;

    /// The table map of `shop.t (INT, VARCHAR(20), DECIMAL(12,2), DATE, ENUM)`.
    const TABLE_MAP: &[u8] =
        b"\x01\0\0\0\0\0\0\0\x04shop\0\x01t\0\x05\x03\x0f\xf6\x0a\xfe\x06\x14\0\x0c\x02\xf7\x01\0";

    /// One row image of that table, with the values [`IMAGE_KEYS`].
    const IMAGE: &[u8] = b"\0\x07\0\0\0\x02ab\x80\0\0\0\x0c\x32\x22\xd0\x0f\x01";
    const IMAGE_KEYS: [&str; 5] = ["7", "ab", "12.50", "2024-01-02", "a"];

    /// Returns the type code, the data and the image count of a valid event of every type.
    fn build_valid_events() -> [(u8, Vec<u8>, usize); 10] {
        let compress = |rows: &[u8]| {
            let header = vec![0x81, rows.len() as u8];
            let mut encoder = flate2::write::ZlibEncoder::new(header, flate2::Compression::fast());
            encoder.write_all(rows).unwrap();
            encoder.finish().unwrap()
        };
        let build_event = |code, header: &[u8], rows: &[u8], image_count| {
            (code, [b"\x01\0\0\0\0\0\0\0", header, rows].concat(), image_count)
        };
        let two_images = IMAGE.repeat(2);
        [
            build_event(23, b"\x05\x1f", IMAGE, 1),
            build_event(24, b"\x05\x1f\x1f", &two_images, 2),
            build_event(25, b"\x05\x1f", &two_images, 2),
            build_event(30, b"\x02\0\x05\x1f", IMAGE, 1),
            build_event(31, b"\x03\0x\x05\x1f\x1f", &two_images, 2),
            build_event(32, b"\x02\0\x05\x1f", IMAGE, 1),
            build_event(39, b"\x02\0\x05\x1f\x1f", &[IMAGE, b"\x01", IMAGE].concat(), 2),
            build_event(166, b"\x05\x1f", &compress(IMAGE), 1),
            build_event(167, b"\x05\x1f\x1f", &compress(&two_images), 2),
            build_event(168, b"\x05\x1f", &compress(IMAGE), 1),
        ]
    }

    /// Formats every value of every image with the first key format that accepts the value.
    fn decode_keys(table_map: &[u8], event_type: u8, data: &[u8]) -> Option<Vec<String>> {
        let table_map = TableMap::parse(table_map)?;
        let formats = ["int", "varchar(20)", "decimal(12,2)", "date", "enum('a')", "binary(16)"]
            .map(|column_type| KeyFormat::from_column_type(column_type, Some("latin1")).unwrap());
        let event = RowsEvent::new(RowsEventType::from_code(event_type).unwrap(), data.into());
        let mut keys = Vec::new();
        event.for_each_row(&table_map, |before, after| {
            for image in before.into_iter().chain(after) {
                for (value, &encoding) in image.iter().zip(&table_map.columns) {
                    let RawValue::Bytes(bytes) = value else { continue };
                    keys.extend(
                        formats.iter().find_map(|format| format.format_key(encoding, bytes)),
                    );
                }
            }
        })?;
        Some(keys)
    }

    #[test]
    fn every_event_type_decodes_to_its_values() {
        for (event_type, data, image_count) in build_valid_events() {
            let keys = decode_keys(TABLE_MAP, event_type, &data);
            assert_eq!(keys.unwrap_or_default(), IMAGE_KEYS.repeat(image_count), "{event_type}");
        }
    }

    #[test]
    fn truncated_event_is_rejected() {
        for (event_type, data, _) in build_valid_events() {
            // The last 4 bytes of a compressed event are only the zlib checksum.
            for removed_count in if event_type < 166 { [1, 8] } else { [7, 8] } {
                let truncated = &data[..data.len() - removed_count];
                assert_eq!(decode_keys(TABLE_MAP, event_type, truncated), None, "{event_type}");
            }
        }
    }

    #[test]
    fn corrupt_events_cause_no_panic_and_produce_bounded_output() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (event_type, valid_data, _) in build_valid_events() {
            let mut decoded_count = 0;
            let mut rejected_count = 0;
            for _ in 0..5000 {
                let mut table_map = TABLE_MAP.to_vec();
                let mut data = valid_data.clone();
                for _ in 0..rng.usize(1..6) {
                    let bytes = if rng.bool() { &mut table_map } else { &mut data };
                    let index = rng.usize(..bytes.len());
                    match rng.u8(..4) {
                        0 => bytes.truncate(index + 1),
                        1 => bytes.extend((0..index).map(|_| rng.u8(..))),
                        _ => bytes[index] = rng.u8(..),
                    }
                }
                match decode_keys(&table_map, event_type, &data) {
                    Some(keys) => {
                        assert!(keys.len() <= data.len() * 8, "{} keys", keys.len());
                        decoded_count += usize::from(!keys.is_empty());
                    }
                    None => rejected_count += 1,
                }
            }
            // The inputs must exercise the success path as well as the error path.
            assert!(decoded_count > 250, "{decoded_count} events of type {event_type} decoded");
            assert!(rejected_count > 250, "{rejected_count} events of type {event_type} rejected");
        }
    }
}
