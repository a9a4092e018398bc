//! Converts keys to parameters that suit the key column's type.

use mysql_async::consts::ColumnType::{MYSQL_TYPE_STRING, MYSQL_TYPE_VAR_STRING};
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn, Row, Value};
use uuid::fmt::{Hyphenated, Simple};

use super::decode::is_text_column;
use crate::key::{KeyType, list_representations, parse_uuid};
use crate::network::connection::KeyEncoding;
use crate::template::{Argument, Template};

#[derive(Clone, Copy)]
pub(super) enum KeyColumnType {
    /// Integer keys are bound as integers. MariaDB may compare a number with text as floats,
    /// which makes adjacent large integers equal.
    Numeric,
    /// Longer keys are not bound, because one such key in a list causes a table scan in MySQL.
    BoundedString { max_length: usize },
    /// Keys are bound as text, which can use an index on a column of any type.
    Other,
}

impl KeyColumnType {
    pub fn from_columns(columns: &[Column], key_column: Option<&str>) -> Self {
        let Some(key_column) = key_column else { return Self::Other };
        let column = columns.iter().find(|column| column.name_str() == key_column).or_else(|| {
            columns.iter().find(|column| column.name_str().eq_ignore_ascii_case(key_column))
        });
        let Some(column) = column else { return Self::Other };
        match column.column_type() {
            column_type if column_type.is_numeric_type() => Self::Numeric,
            MYSQL_TYPE_STRING | MYSQL_TYPE_VAR_STRING => {
                let bytes_per_char = if is_text_column(column) { 4 } else { 1 };
                Self::BoundedString { max_length: column.column_length() as usize / bytes_per_char }
            }
            _ => Self::Other,
        }
    }

    /// Whether this type omits keys that a column of type `current` can store.
    pub fn is_narrower_than(self, current: Self) -> bool {
        let Self::BoundedString { max_length } = self else { return false };
        match current {
            Self::BoundedString { max_length: current_length } => max_length < current_length,
            Self::Numeric | Self::Other => true,
        }
    }

    /// Returns a parameter for each representation of `key` that the column may store.
    pub fn build_parameters(self, key: &str, encoding: KeyEncoding) -> Vec<Value> {
        match (self, encoding) {
            (_, KeyEncoding::UuidBytes) => {
                parse_uuid(key, None).map(|uuid| uuid.into_bytes().into()).into_iter().collect()
            }
            (Self::Numeric, KeyEncoding::Text(Some(KeyType::Integer))) => {
                let number = key.parse().map(Value::Int).or_else(|_| key.parse().map(Value::UInt));
                number.into_iter().collect()
            }
            (_, KeyEncoding::Text(key_type)) => {
                let max_length = match self {
                    Self::BoundedString { max_length } => max_length,
                    Self::Numeric | Self::Other => usize::MAX,
                };
                list_representations(key, key_type)
                    .into_iter()
                    .filter(|text| text.chars().count() <= max_length)
                    .map(Into::into)
                    .collect()
            }
        }
    }
}

impl From<Argument> for Value {
    fn from(argument: Argument) -> Self {
        match argument {
            Argument::Null => Self::NULL,
            Argument::Integer(number) => Self::Int(number),
            Argument::Unsigned(number) => Self::UInt(number),
            Argument::Text(text) => text.into(),
            Argument::UuidBytes(uuid) => uuid.into_bytes().into(),
        }
    }
}

/// Removes and returns the hyphenated UUIDs in `values`, if a list that contains them would keep
/// MySQL from using an index. The caller binds each in its own statement, which uses the index.
///
/// A related-keys statement does not select the column that `values` are compared with, so only
/// the query plan suggests that the column is too short. That is not enough evidence to skip a
/// value.
pub(super) async fn extract_overlong_uuids(
    conn: &mut Conn,
    template: &Template,
    values: &mut Vec<Value>,
) -> Vec<Value> {
    let has_hyphenated_length =
        |value: &Value| matches!(value, Value::Bytes(bytes) if bytes.len() == Hyphenated::LENGTH);
    let mut explain_indexes = async |value_length: usize| {
        let sql = template.render_sql(2, |number| format!("'{number:0value_length$}'"));
        let plan: Vec<Row> = conn.query(format!("EXPLAIN FORMAT=TRADITIONAL {sql}")).await.ok()?;
        Some(plan.iter().map(|step| step.get::<Value, _>("key")).collect::<Vec<_>>())
    };
    let is_column_too_short = values.iter().any(has_hyphenated_length)
        && explain_indexes(Simple::LENGTH).await != explain_indexes(Hyphenated::LENGTH).await;
    values.extract_if(.., |value| is_column_too_short && has_hyphenated_length(value)).collect()
}
