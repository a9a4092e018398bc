//! The binary encoding of each column type in a rows event.

use super::byte_reader::ByteReader;

/// The column type codes in a table map event.
pub(super) mod type_code {
    pub const TINY: u8 = 1;
    pub const SHORT: u8 = 2;
    pub const LONG: u8 = 3;
    pub const FLOAT: u8 = 4;
    pub const DOUBLE: u8 = 5;
    pub const TIMESTAMP: u8 = 7;
    pub const LONGLONG: u8 = 8;
    pub const INT24: u8 = 9;
    pub const DATE: u8 = 10;
    pub const TIME: u8 = 11;
    pub const DATETIME: u8 = 12;
    pub const YEAR: u8 = 13;
    pub const NEWDATE: u8 = 14;
    pub const VARCHAR: u8 = 15;
    pub const BIT: u8 = 16;
    pub const TIMESTAMP2: u8 = 17;
    pub const DATETIME2: u8 = 18;
    pub const TIME2: u8 = 19;
    pub const MARIADB_BLOB_COMPRESSED: u8 = 140;
    pub const MARIADB_VARCHAR_COMPRESSED: u8 = 141;
    pub const VECTOR: u8 = 242;
    pub const JSON: u8 = 245;
    pub const NEWDECIMAL: u8 = 246;
    pub const ENUM: u8 = 247;
    pub const SET: u8 = 248;
    pub const BLOB: u8 = 252;
    pub const STRING: u8 = 254;
    pub const GEOMETRY: u8 = 255;
}

/// The encoding of one column's values. Every `size` and `prefix_size` is in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ColumnEncoding {
    Integer {
        size: usize,
    },
    Decimal {
        integer_digits: usize,
        scale: usize,
    },
    Date,
    Enum {
        size: usize,
    },
    /// Text or binary data with a length prefix.
    String {
        prefix_size: usize,
    },
    /// A fixed-size value of a type that cannot be a key.
    OpaqueFixed {
        size: usize,
    },
    /// A length-prefixed value of a type that cannot be a key.
    OpaqueVariable {
        prefix_size: usize,
    },
}

impl ColumnEncoding {
    /// Parses the column type `code`, and consumes the type's bytes of `metadata`. Returns `None`
    /// for an unknown type.
    pub fn parse(code: u8, metadata: &mut ByteReader) -> Option<Self> {
        use type_code::*;

        let mut read_metadata = |width| metadata.read_integer(width);
        Some(match code {
            TINY => Self::Integer { size: 1 },
            SHORT => Self::Integer { size: 2 },
            INT24 => Self::Integer { size: 3 },
            LONG => Self::Integer { size: 4 },
            LONGLONG => Self::Integer { size: 8 },
            DATE | NEWDATE => Self::Date,
            FLOAT | DOUBLE => Self::OpaqueFixed { size: read_metadata(1)? },
            YEAR => Self::OpaqueFixed { size: 1 },
            TIME => Self::OpaqueFixed { size: 3 },
            TIMESTAMP => Self::OpaqueFixed { size: 4 },
            DATETIME => Self::OpaqueFixed { size: 8 },
            // The metadata is the number of fractional digits, which take one byte per pair.
            TIME2 => Self::OpaqueFixed { size: 3 + read_metadata(1)?.div_ceil(2) },
            TIMESTAMP2 => Self::OpaqueFixed { size: 4 + read_metadata(1)?.div_ceil(2) },
            DATETIME2 => Self::OpaqueFixed { size: 5 + read_metadata(1)?.div_ceil(2) },
            BIT => Self::OpaqueFixed { size: read_metadata(1)?.div_ceil(8) + read_metadata(1)? },
            NEWDECIMAL => {
                let precision = read_metadata(1)?;
                let scale = read_metadata(1)?;
                Self::Decimal { integer_digits: precision.checked_sub(scale)?, scale }
            }
            VARCHAR => Self::String { prefix_size: get_prefix_size(read_metadata(2)?) },
            // TEXT columns also have the type BLOB.
            BLOB => Self::String { prefix_size: read_metadata(1)? },
            MARIADB_VARCHAR_COMPRESSED => {
                Self::OpaqueVariable { prefix_size: get_prefix_size(read_metadata(2)?) }
            }
            MARIADB_BLOB_COMPRESSED | VECTOR | GEOMETRY | JSON => {
                Self::OpaqueVariable { prefix_size: read_metadata(1)? }
            }
            // CHAR, ENUM and SET share one code. The first metadata byte is the real type.
            STRING => match (read_metadata(1)? as u8, read_metadata(1)?) {
                (ENUM, size) => Self::Enum { size },
                (SET, size) => Self::OpaqueFixed { size },
                // Two inverted bits of the real type are the high bits of a long CHAR's length.
                (real_type, low_bits) => {
                    let max_length = usize::from(!real_type & 0x30) << 4 | low_bits;
                    Self::String { prefix_size: get_prefix_size(max_length) }
                }
            },
            _ => return None,
        })
    }

    /// Reads one value from `row`, and returns its bytes without the length prefix.
    pub fn read_value<'a>(self, row: &mut ByteReader<'a>) -> Option<&'a [u8]> {
        let length = match self {
            Self::Integer { size } | Self::Enum { size } | Self::OpaqueFixed { size } => size,
            Self::Decimal { integer_digits, scale } => {
                get_decimal_size(integer_digits) + get_decimal_size(scale)
            }
            Self::Date => 3,
            Self::String { prefix_size } | Self::OpaqueVariable { prefix_size } => {
                row.read_integer(prefix_size)?
            }
        };
        row.read_bytes(length)
    }
}

/// Returns the size of the length prefix for a string of at most `max_length` bytes.
fn get_prefix_size(max_length: usize) -> usize {
    if max_length < 256 { 1 } else { 2 }
}

/// Returns the number of bytes that `digit_count` digits of a DECIMAL occupy.
pub(super) fn get_decimal_size(digit_count: usize) -> usize {
    digit_count / 9 * 4 + (digit_count % 9).div_ceil(2)
}
