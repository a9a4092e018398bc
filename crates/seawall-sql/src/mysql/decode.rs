//! Decodes values of MySQL's binary protocol.

use mysql_async::consts::ColumnType::*;
use mysql_async::{Column, Value as WireValue};
use serde::de::IgnoredAny;

use crate::network::datetime::{format_date, format_time};
use crate::value::{Row, Value};

/// The character set id of every column that is not text.
const BINARY_CHARSET: u16 = 63;

pub(super) struct MySqlRow<'a> {
    row: mysql_async::Row,
    /// Whether each text column contains JSON. Columns past the end of the slice do not.
    is_json: &'a [bool],
}

impl<'a> MySqlRow<'a> {
    pub fn new(row: mysql_async::Row, is_json: &'a [bool]) -> Self {
        Self { row, is_json }
    }
}

impl Row for MySqlRow<'_> {
    fn get_value(&self, index: usize) -> Option<Value<'_>> {
        let column = &self.row.columns_ref()[index];
        Some(match *self.row.as_ref(index)? {
            WireValue::NULL => Value::Null,
            WireValue::Int(number) => Value::Integer(number.into()),
            WireValue::UInt(number) => Value::Integer(number.into()),
            WireValue::Float(number) => Value::Float32(number),
            WireValue::Double(number) => Value::Float64(number),
            WireValue::Date(year, month, day, hours, minutes, seconds, micros) => {
                let date = format_date(year.into(), month, day);
                let time = format_time(to_micros(hours.into(), minutes, seconds, micros));
                Value::from_text(match column.column_type() {
                    MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => date,
                    // The session's time zone is UTC.
                    MYSQL_TYPE_TIMESTAMP => format!("{date}T{time}Z"),
                    _ => format!("{date}T{time}"),
                })
            }
            WireValue::Time(is_negative, days, hours, minutes, seconds, micros) => {
                let hours = u64::from(days) * 24 + u64::from(hours);
                let sign = if is_negative { "-" } else { "" };
                let time = format_time(to_micros(hours, minutes, seconds, micros));
                Value::from_text(format!("{sign}{time}"))
            }
            WireValue::Bytes(ref bytes) => match column.column_type() {
                MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
                    decode_decimal(str::from_utf8(bytes).ok()?)
                }
                MYSQL_TYPE_BIT => decode_bits(bytes, column.column_length() as usize),
                MYSQL_TYPE_JSON => Value::Json(bytes),
                // MariaDB truncates long aggregates, and its JSON constraint can be disabled.
                _ if self.is_json.get(index) == Some(&true) => {
                    serde_json::from_slice::<IgnoredAny>(bytes).ok()?;
                    Value::Json(bytes)
                }
                _ if is_text_column(column) => Value::Text(bytes.into()),
                _ => Value::Bytes(bytes),
            },
        })
    }
}

pub(super) fn is_text_column(column: &Column) -> bool {
    column.character_set() != BINARY_CHARSET
}

fn to_micros(hours: u64, minutes: u8, seconds: u8, micros: u32) -> u64 {
    let total_seconds = (hours * 60 + u64::from(minutes)) * 60 + u64::from(seconds);
    total_seconds * 1_000_000 + u64::from(micros)
}

/// Removes the leading zeros of `ZEROFILL`, which are invalid in a JSON number.
fn decode_decimal(text: &str) -> Value<'static> {
    let digits = text.trim_start_matches('0');
    let leading_zero = if digits.is_empty() || digits.starts_with('.') { "0" } else { "" };
    Value::Decimal(format!("{leading_zero}{digits}"))
}

fn decode_bits(bytes: &[u8], bit_count: usize) -> Value<'static> {
    let bits: String = bytes.iter().map(|byte| format!("{byte:08b}")).collect();
    if bit_count == 1 {
        Value::Boolean(bits.ends_with('1'))
    } else {
        Value::from_text(&bits[bits.len().saturating_sub(bit_count)..])
    }
}
