//! A JSON object that is parsed one level at a time, so that numbers keep all their digits and
//! columns without a rule are never decoded.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::event::ColumnValue;

#[derive(Default, Deserialize)]
pub(super) struct JsonObject<'a>(#[serde(borrow)] BTreeMap<String, &'a RawValue>);

impl<'a> JsonObject<'a> {
    pub fn parse(json: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }

    /// Returns the JSON text of the field `name`. Without an exact match, ignores case and quotes.
    pub fn get_raw(&self, name: &str) -> Option<&'a str> {
        let raw_value = self.0.get(name).or_else(|| {
            self.0.iter().find(|(field, _)| is_same_identifier(field, name)).map(|(_, raw)| raw)
        })?;
        Some(raw_value.get())
    }

    /// Deserializes the field `name`. Returns `None` if the field is missing, null or not a `T`.
    pub fn get<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.get_raw(name)?).ok()
    }

    pub fn contains_field(&self, name: &str) -> bool {
        self.get_raw(name).is_some()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

/// Parses a null, a string or an integer of any size. Any other JSON value is unknown.
pub(super) fn parse_column_value(json: &str) -> ColumnValue {
    if json == "null" {
        ColumnValue::Null
    } else if json.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit()) {
        ColumnValue::Text(json.into())
    } else {
        serde_json::from_str(json).map_or(ColumnValue::Unknown, ColumnValue::Text)
    }
}

/// Compares two SQL identifiers, ignoring quotes and ASCII case.
pub(super) fn is_same_identifier(left: &str, right: &str) -> bool {
    left.trim_matches(['`', '"']).eq_ignore_ascii_case(right.trim_matches(['`', '"']))
}
