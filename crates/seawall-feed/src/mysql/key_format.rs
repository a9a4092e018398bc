//! Formats the binary value of a column as the text of a cache key.

use std::fmt::Write;

use encoding_rs::Encoding;
use uuid::Uuid;

use super::byte_reader::ByteReader;
use super::column_encoding::{ColumnEncoding, get_decimal_size};
use crate::key_format::format_binary_key;

/// The conversion from a column's bytes to a key, which depends on the column's SQL type.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum KeyFormat {
    Integer {
        is_signed: bool,
    },
    Decimal,
    Date,
    Enum {
        labels: Vec<String>,
    },
    /// If `charset` is `None`, only ASCII values can be formatted.
    Text {
        charset: Option<&'static Encoding>,
        is_padded: bool,
    },
    /// The binlog omits the trailing zero bytes that pad a BINARY value to `padded_length`.
    Binary {
        padded_length: usize,
    },
    Uuid,
}

impl KeyFormat {
    /// `column_type` and `charset` are values from `information_schema.COLUMNS`. Returns `None` if
    /// the type cannot be a key.
    pub fn from_column_type(column_type: &str, charset: Option<&str>) -> Option<Self> {
        let (type_name, options) = column_type.split_once(['(', ' ']).unwrap_or((column_type, ""));
        Some(match type_name {
            // Such labels are unreliable: the catalog escapes special characters, and writes `?`
            // for a character that needs more than three bytes in UTF-8.
            "enum" if options.contains(['\\', '?']) || options.contains("''") => {
                Self::Enum { labels: Vec::new() }
            }
            "enum" => {
                let labels = options.strip_prefix('\'')?.strip_suffix("')")?;
                Self::Enum { labels: labels.split("','").map(String::from).collect() }
            }
            _ if options.contains("COMPRESSED") => return None,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => {
                Self::Integer { is_signed: !options.contains("unsigned") }
            }
            "decimal" => Self::Decimal,
            "date" => Self::Date,
            "uuid" => Self::Uuid,
            "binary" => Self::Binary { padded_length: options.split(')').next()?.parse().ok()? },
            "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
                Self::Binary { padded_length: 0 }
            }
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => {
                let charset = match charset? {
                    "utf8" | "utf8mb3" | "utf8mb4" => Some(encoding_rs::UTF_8),
                    "latin1" => Some(encoding_rs::WINDOWS_1252),
                    "latin2" => Some(encoding_rs::ISO_8859_2),
                    "cp1251" => Some(encoding_rs::WINDOWS_1251),
                    "gbk" => Some(encoding_rs::GBK),
                    "ucs2" | "utf16" => Some(encoding_rs::UTF_16BE),
                    "utf16le" => Some(encoding_rs::UTF_16LE),
                    // These character sets are not supersets of ASCII.
                    "utf32" | "swe7" => return None,
                    _ => None,
                };
                Self::Text { charset, is_padded: type_name == "char" }
            }
            _ => return None,
        })
    }

    /// Returns whether a column of this type can have `encoding` in the binlog.
    pub fn is_compatible_with(&self, encoding: ColumnEncoding) -> bool {
        matches!(
            (self, encoding),
            (Self::Integer { .. }, ColumnEncoding::Integer { .. })
                | (Self::Decimal, ColumnEncoding::Decimal { .. })
                | (Self::Date, ColumnEncoding::Date)
                | (Self::Enum { .. }, ColumnEncoding::Enum { .. })
                | (
                    Self::Text { .. } | Self::Binary { .. } | Self::Uuid,
                    ColumnEncoding::String { .. } | ColumnEncoding::OpaqueVariable { .. }
                )
        )
    }

    /// Returns whether values that compare equal on the server always have the same key. With a
    /// collation, different text values can compare equal.
    pub fn is_canonical(&self) -> bool {
        !matches!(self, Self::Text { .. } | Self::Enum { .. })
    }

    /// Formats `bytes`, a value in `encoding`. Returns `None` if the value has no text form.
    pub fn format_key(&self, encoding: ColumnEncoding, bytes: &[u8]) -> Option<String> {
        let read_unsigned = || ByteReader::new(bytes).read_integer(bytes.len());
        match (self, encoding) {
            (Self::Integer { is_signed }, ColumnEncoding::Integer { .. }) => {
                let is_negative = *is_signed && *bytes.last()? >= 0x80;
                let mut sign_extended = [if is_negative { 0xff } else { 0 }; 16];
                sign_extended[..bytes.len()].copy_from_slice(bytes);
                Some(i128::from_le_bytes(sign_extended).to_string())
            }
            (Self::Decimal, ColumnEncoding::Decimal { integer_digits, scale }) => {
                format_decimal(bytes, integer_digits, scale)
            }
            (Self::Date, ColumnEncoding::Date) => {
                let date = read_unsigned()?;
                Some(format!("{:04}-{:02}-{:02}", date >> 9, date >> 5 & 15, date & 31))
            }
            (Self::Enum { labels }, ColumnEncoding::Enum { .. }) => {
                labels.get(read_unsigned()?.checked_sub(1)?).cloned()
            }
            (Self::Text { charset, is_padded }, ColumnEncoding::String { .. }) => {
                let charset = charset.or(bytes.is_ascii().then_some(encoding_rs::UTF_8))?;
                let text = charset.decode_without_bom_handling_and_without_replacement(bytes)?;
                Some(if *is_padded { text.trim_end_matches(' ').into() } else { text.into() })
            }
            (Self::Binary { padded_length }, ColumnEncoding::String { .. }) => {
                format_binary_key(pad_with_zeros(bytes, *padded_length))
            }
            (Self::Uuid, ColumnEncoding::String { .. }) => {
                Some(Uuid::from_slice(&pad_with_zeros(bytes, 16)).ok()?.to_string())
            }
            _ => None,
        }
    }
}

fn pad_with_zeros(bytes: &[u8], min_length: usize) -> Vec<u8> {
    let mut padded = bytes.to_vec();
    padded.resize(min_length.max(bytes.len()), 0);
    padded
}

/// Formats a binary DECIMAL. The value consists of big-endian groups of nine digits, with a shorter
/// group at each end. The first bit is inverted, and in a negative value all bits are inverted
/// again.
fn format_decimal(bytes: &[u8], integer_digits: usize, scale: usize) -> Option<String> {
    let is_negative = *bytes.first()? < 0x80;
    let mut magnitude: Vec<u8> =
        bytes.iter().map(|&byte| if is_negative { !byte } else { byte }).collect();
    magnitude[0] ^= 0x80;
    let mut reader = ByteReader::new(&magnitude);
    let mut digits = String::new();
    let full_groups = std::iter::repeat_n(9, integer_digits / 9 + scale / 9);
    let group_widths = [integer_digits % 9].into_iter().chain(full_groups).chain([scale % 9]);
    for width in group_widths.filter(|&width| width > 0) {
        let group_bytes = reader.read_bytes(get_decimal_size(width))?;
        let group = group_bytes.iter().fold(0, |value, &byte| value << 8 | u32::from(byte));
        write!(digits, "{group:0width$}").ok()?;
    }
    let (integer_part, fraction) = digits.split_at_checked(integer_digits)?;
    let sign = if is_negative { "-" } else { "" };
    let point = if scale > 0 { "." } else { "" };
    Some(format!("{sign}{:0>1}{point}{fraction}", integer_part.trim_start_matches('0')))
}
