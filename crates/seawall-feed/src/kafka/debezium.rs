//! Decodes Debezium's messages. One message contains the before and after images of one row.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use itertools::Itertools;
use uuid::Uuid;

use super::json::{JsonObject, is_same_identifier, parse_column_value};
use super::table_events::{build_row_events, build_statement_events};
use crate::event::{CapturedTable, ChangeEvent, ClearReason, ColumnValue};
use crate::key_format::format_binary_key;

/// Debezium's placeholder for a large value that an update did not change, as text and as base64.
const UNAVAILABLE_PLACEHOLDERS: [&str; 2] =
    ["\"__debezium_unavailable_value\"", "\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\""];

const DECIMAL_TYPE: &str = "org.apache.kafka.connect.data.Decimal";

/// The maximum number of interpretations of one row image. Above this limit, caches are cleared.
const MAX_IMAGE_CANDIDATES: usize = 16;

/// The key or the value of a Kafka message.
enum Envelope<'a> {
    Tombstone,
    Record { schema: Option<JsonObject<'a>>, payload: JsonObject<'a> },
}

impl<'a> Envelope<'a> {
    /// Accepts JSON with or without the `schema` and `payload` fields.
    fn parse(json: &'a [u8]) -> Option<Self> {
        let Some(object) = serde_json::from_slice::<Option<JsonObject>>(json).ok()? else {
            return Some(Self::Tombstone);
        };
        let payload = object.get_raw("payload");
        Some(match payload.filter(|_| object.len() == 1 || object.contains_field("schema")) {
            Some("null") => Self::Tombstone,
            Some(payload) => Self::Record {
                schema: object.get("schema"),
                payload: JsonObject::parse(payload.as_bytes())?,
            },
            None => Self::Record { schema: None, payload: object },
        })
    }
}

/// Returns `None` if `value` is not a Debezium message.
pub(super) fn decode_message(
    tables: &[CapturedTable],
    key: Option<&[u8]>,
    value: &[u8],
) -> Option<Vec<ChangeEvent>> {
    let Envelope::Record { schema, payload } = Envelope::parse(value)? else {
        return Some(Vec::new());
    };
    let source: JsonObject = payload.get("source").unwrap_or_default();
    let Some(operation) = payload.get::<String>("op") else {
        return decode_control_message(tables, &payload, &source);
    };
    // Operation `m` is a logical message that an application wrote to PostgreSQL's WAL.
    if operation == "m" {
        return Some(Vec::new());
    }
    let table_name = source.get::<String>("table").filter(|name| !name.is_empty())?;
    let clear_reason =
        if operation == "t" { ClearReason::Truncate } else { ClearReason::MissingColumn };
    let change = DebeziumChange {
        operation,
        before: payload.get("before"),
        after: payload.get("after"),
        key: match key.and_then(Envelope::parse) {
            Some(Envelope::Record { payload, .. }) => payload,
            _ => JsonObject::default(),
        },
        column_schemas: schema.and_then(|schema| {
            find_field_schema(&schema.get::<Vec<_>>("fields")?, "after")?.get("fields")
        }),
        is_postgres: source.get_raw("connector") == Some("\"postgresql\""),
    };
    Some(build_row_events(
        tables,
        &[source.get("db"), source.get("schema")],
        &table_name,
        |columns| change.decode_images(columns),
        clear_reason,
    ))
}

/// Decodes a schema change, a heartbeat or a transaction marker.
fn decode_control_message(
    tables: &[CapturedTable],
    payload: &JsonObject,
    source: &JsonObject,
) -> Option<Vec<ChangeEvent>> {
    if payload.contains_field("ddl") || payload.contains_field("tableChanges") {
        let ddl: String = payload.get("ddl").unwrap_or_default();
        let table_name: String = source.get("table").unwrap_or_default();
        return Some(build_statement_events(tables, &format!("{ddl} {table_name}")));
    }
    let is_heartbeat = payload.len() == 1 && payload.contains_field("ts_ms");
    let is_transaction_marker = matches!(payload.get_raw("status"), Some("\"BEGIN\"" | "\"END\""))
        && payload.contains_field("event_count");
    (is_heartbeat || is_transaction_marker).then(Vec::new)
}

fn find_field_schema<'a, 'b>(
    field_schemas: &'b [JsonObject<'a>],
    name: &str,
) -> Option<&'b JsonObject<'a>> {
    field_schemas.iter().find(|schema| {
        schema.get::<String>("field").is_some_and(|field| is_same_identifier(&field, name))
    })
}

#[derive(Clone, Copy)]
enum ImageKind {
    Before,
    After,
}

struct DebeziumChange<'a> {
    /// `c` (create), `r` (snapshot read), `u` (update), `d` (delete) or `t` (truncate).
    operation: String,
    before: Option<JsonObject<'a>>,
    after: Option<JsonObject<'a>>,
    /// The message key, which contains the primary key's columns.
    key: JsonObject<'a>,
    /// The schema of each column, if the message has a schema.
    column_schemas: Option<Vec<JsonObject<'a>>>,
    is_postgres: bool,
}

impl DebeziumChange<'_> {
    /// Returns `None` for a truncate, and for any other change that may affect any row.
    fn decode_images(&self, columns: &[String]) -> Option<Vec<Vec<ColumnValue>>> {
        let image_kinds: &[ImageKind] = match self.operation.as_str() {
            "c" | "r" => &[ImageKind::After],
            "u" => &[ImageKind::Before, ImageKind::After],
            "d" => &[ImageKind::Before],
            _ => return None,
        };
        let mut images = Vec::new();
        for image_kind in image_kinds {
            let decode_column = |column: &String| {
                let json = match image_kind {
                    ImageKind::Before => self.get_old_value(column),
                    ImageKind::After => self.get_new_value(column),
                };
                json.map_or(vec![ColumnValue::Unknown], |json| self.decode_candidates(column, json))
            };
            let mut candidates = columns.iter().map(decode_column).multi_cartesian_product();
            images.extend(candidates.by_ref().take(MAX_IMAGE_CANDIDATES));
            if candidates.next().is_some() {
                return None;
            }
        }
        Some(images)
    }

    fn get_old_value(&self, column: &str) -> Option<&str> {
        let before_value = self.before.as_ref().and_then(|before| before.get_raw(column));
        // Debezium reports a change to the primary key as a delete and an insert, so the message
        // key also contains the old values of its columns.
        before_value.filter(|json| !self.is_placeholder(column, json)).or(self.key.get_raw(column))
    }

    fn get_new_value(&self, column: &str) -> Option<&str> {
        let json = self.after.as_ref()?.get_raw(column)?;
        if UNAVAILABLE_PLACEHOLDERS.contains(&json) {
            self.get_old_value(column)
        } else {
            Some(json)
        }
    }

    /// Returns whether `json`, the value of `column` in the before image, may be a placeholder.
    fn is_placeholder(&self, column: &str, json: &str) -> bool {
        // Unless the replica identity is FULL, PostgreSQL logs only the key of a deleted row, and
        // Debezium fills the other columns with default values.
        let default = self.find_column_schema(column).and_then(|schema| schema.get_raw("default"));
        let is_default = matches!(json, "null" | "0" | "\"\"") || Some(json) == default;
        UNAVAILABLE_PLACEHOLDERS.contains(&json)
            || (self.is_postgres && self.operation == "d" && is_default)
    }

    fn find_column_schema(&self, column: &str) -> Option<&JsonObject<'_>> {
        find_field_schema(self.column_schemas.as_ref()?, column)
    }

    /// Returns each value of `column` that `json` may encode.
    fn decode_candidates(&self, column: &str, json: &str) -> Vec<ColumnValue> {
        // An object is a PostgreSQL NUMERIC that has no declared scale.
        if let Some(number) = JsonObject::parse(json.as_bytes()) {
            let text = decode_variable_scale_decimal(&number);
            return vec![text.map_or(ColumnValue::Unknown, ColumnValue::Text)];
        }
        let value = parse_column_value(json);
        if let Some(schema) = self.find_column_schema(column)
            && value != ColumnValue::Null
        {
            return vec![decode_typed_value(schema, json, value)];
        }
        // Without a schema, text that is valid base64 may also be a DECIMAL or a binary UUID.
        let decoded = decode_base64(json)
            .and_then(|bytes| format_uuid(&bytes).or_else(|| format_decimal(&bytes, 0)));
        std::iter::once(value).chain(decoded.map(ColumnValue::Text)).collect()
    }
}

/// Decodes `json` according to `schema`. Returns `plain_value` if the type needs no decoding.
fn decode_typed_value(schema: &JsonObject, json: &str, plain_value: ColumnValue) -> ColumnValue {
    let physical_type = schema.get::<String>("type");
    let logical_type = schema.get::<String>("name");
    let text = match (physical_type.as_deref(), logical_type.as_deref()) {
        (_, Some(DECIMAL_TYPE)) if json.starts_with('"') => {
            decode_fixed_scale_decimal(schema, json)
        }
        (_, Some(DECIMAL_TYPE)) => (!json.contains(['e', 'E'])).then(|| json.into()),
        (Some("bytes"), _) => decode_base64(json).and_then(format_binary_key),
        // Dates and times are encoded as numbers of days or microseconds, which are not keys.
        (_, Some(name)) if name.contains(".time.") || name.starts_with("org.") => None,
        _ => return plain_value,
    };
    text.map_or(ColumnValue::Unknown, ColumnValue::Text)
}

fn decode_fixed_scale_decimal(schema: &JsonObject, json: &str) -> Option<String> {
    let scale: String = schema.get::<JsonObject>("parameters")?.get("scale")?;
    format_decimal(&decode_base64(json)?, scale.parse().ok()?)
}

fn decode_variable_scale_decimal(number: &JsonObject) -> Option<String> {
    format_decimal(&decode_base64(number.get_raw("value")?)?, number.get("scale")?)
}

/// Decodes a JSON string that contains base64.
fn decode_base64(json: &str) -> Option<Vec<u8>> {
    STANDARD.decode(serde_json::from_str::<String>(json).ok()?).ok()
}

fn format_uuid(bytes: &[u8]) -> Option<String> {
    Uuid::from_slice(bytes).ok().map(|uuid| uuid.to_string())
}

/// Formats `bytes`, a big-endian two's complement integer, with `scale` fractional digits.
fn format_decimal(bytes: &[u8], scale: u8) -> Option<String> {
    let mut sign_extended = [if *bytes.first()? < 0x80 { 0 } else { 0xff }; 16];
    sign_extended[16_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    let unscaled = i128::from_be_bytes(sign_extended);
    let scale = usize::from(scale);
    let digits = format!("{:0width$}", unscaled.unsigned_abs(), width = scale + 1);
    let (integer_part, fraction) = digits.split_at(digits.len() - scale);
    let sign = if unscaled < 0 { "-" } else { "" };
    let point = if scale > 0 { "." } else { "" };
    Some(format!("{sign}{integer_part}{point}{fraction}"))
}
