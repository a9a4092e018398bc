//! Decodes Canal's flat messages. One message contains many rows, and every value is a string.

use uuid::Uuid;

use super::json::{JsonObject, parse_column_value};
use super::table_events::{build_row_events, build_statement_events};
use crate::event::{CapturedTable, ChangeEvent, ClearReason, ColumnValue};
use crate::key_format::format_binary_key;

/// Returns `None` if `payload` is not a Canal message.
pub(super) fn decode_message(tables: &[CapturedTable], payload: &[u8]) -> Option<Vec<ChangeEvent>> {
    let message = JsonObject::parse(payload)?;
    let operation = message.get::<String>("type")?.to_ascii_uppercase();
    let table_name = message.get::<String>("table").unwrap_or_default();
    let is_row_change = matches!(operation.as_str(), "INSERT" | "UPDATE" | "DELETE");
    if message.get("isDdl") == Some(true) || !is_row_change {
        let sql: String = message.get("sql")?;
        return Some(build_statement_events(tables, &format!("{sql} {table_name}")));
    }
    if table_name.is_empty() {
        return None;
    }
    Some(build_row_events(
        tables,
        &[message.get("database")],
        &table_name,
        |columns| decode_images(&message, columns, operation == "UPDATE"),
        ClearReason::MissingColumn,
    ))
}

fn decode_images(
    message: &JsonObject,
    columns: &[String],
    is_update: bool,
) -> Option<Vec<Vec<ColumnValue>>> {
    let rows: Vec<JsonObject> = message.get("data")?;
    let types_by_name: JsonObject = message.get("mysqlType").unwrap_or_default();
    let column_types: Vec<String> =
        columns.iter().map(|name| types_by_name.get(name).unwrap_or_default()).collect();
    let decode_image = |row: &JsonObject, overrides: Option<&JsonObject>| {
        let values = columns.iter().zip(&column_types).map(|(name, column_type)| {
            let json = overrides.and_then(|values| values.get_raw(name)).or(row.get_raw(name));
            json.map_or(ColumnValue::Unknown, |json| decode_value(json, column_type))
        });
        values.collect()
    };
    let mut images: Vec<_> = rows.iter().map(|row| decode_image(row, None)).collect();
    if is_update {
        // Each element of `old` contains only the columns that changed.
        let old_rows = message.get::<Vec<JsonObject>>("old")?;
        if old_rows.len() != rows.len() {
            return None;
        }
        images.extend(rows.iter().zip(&old_rows).map(|(row, old)| decode_image(row, Some(old))));
    }
    Some(images)
}

fn decode_value(json: &str, column_type: &str) -> ColumnValue {
    let value = parse_column_value(json);
    let Some(text) = value.as_text() else { return value };
    let key = if column_type.starts_with("enum") {
        // Canal writes the index of an ENUM value, not the label.
        None
    } else if column_type.ends_with("binary(16)") || column_type == "uuid" {
        let uuid = decode_bytes(text).and_then(|bytes| Uuid::from_slice(&bytes).ok());
        uuid.or(text.parse().ok()).map(|uuid| uuid.to_string())
    } else if column_type.contains("binary") || column_type.ends_with("blob") {
        decode_bytes(text).and_then(format_binary_key)
    } else {
        return value;
    };
    key.map_or(ColumnValue::Unknown, ColumnValue::Text)
}

/// Canal writes each byte of a binary value as one Latin-1 character.
fn decode_bytes(text: &str) -> Option<Vec<u8>> {
    text.chars().map(|character| u8::try_from(character).ok()).collect()
}
