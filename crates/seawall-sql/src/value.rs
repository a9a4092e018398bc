//! A driver-independent column value, and its conversion to JSON or to a key.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use uuid::Uuid;

use crate::key::KeyType;

/// A row of a driver's result set.
pub(crate) trait Row {
    /// Decodes the column at `index`. Returns `None` if the value is invalid for its type.
    fn get_value(&self, index: usize) -> Option<Value<'_>>;
}

#[derive(Debug, PartialEq)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i128),
    Float32(f32),
    Float64(f64),
    /// Formatted as a JSON number.
    Decimal(String),
    /// Not yet validated as UTF-8.
    Text(Cow<'a, [u8]>),
    /// Fixed-width text. The trailing spaces are not part of a key.
    PaddedText(&'a [u8]),
    Bytes(&'a [u8]),
    Json(&'a [u8]),
    Array(Vec<Self>),
}

impl Value<'_> {
    #[cfg(feature = "_network")]
    pub fn from_text(text: impl Into<String>) -> Self {
        Self::Text(text.into().into_bytes().into())
    }

    /// Appends the value to `json`. Returns `None` if the value has text that is not UTF-8.
    pub fn write_json(&self, json: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Null => append_json(json, &()),
            Self::Boolean(boolean) => append_json(json, boolean),
            Self::Integer(number) => append_json(json, number),
            Self::Float32(number) if number.is_finite() => append_json(json, number),
            Self::Float32(number) => Self::Float64((*number).into()).write_json(json)?,
            Self::Float64(number) if number.is_finite() => append_json(json, number),
            Self::Float64(number) if number.is_nan() => append_json(json, "NaN"),
            // JSON has no infinity, but 9e999 overflows to infinity when parsed as a float.
            Self::Float64(number) => {
                json.extend(if *number < 0.0 { "-9e999" } else { "9e999" }.bytes())
            }
            Self::Decimal(digits) => json.extend(digits.as_bytes()),
            Self::Text(text) => append_json(json, str::from_utf8(text).ok()?),
            Self::PaddedText(text) => append_json(json, str::from_utf8(text).ok()?),
            Self::Bytes(bytes) => append_json(json, &STANDARD.encode(bytes)),
            Self::Json(text) => json.extend(str::from_utf8(text).ok()?.as_bytes()),
            Self::Array(elements) => {
                json.push(b'[');
                for (index, element) in elements.iter().enumerate() {
                    if index > 0 {
                        json.push(b',');
                    }
                    element.write_json(json)?;
                }
                json.push(b']');
            }
        }
        Some(())
    }

    /// Converts the value to a canonical key. Returns `None` if no key of `key_type` equals it.
    pub fn to_key(&self, key_type: KeyType) -> Option<String> {
        let canonicalize = |text: &[u8]| key_type.canonicalize(str::from_utf8(text).ok()?);
        match (key_type, self) {
            (KeyType::Uuid, Self::Bytes(bytes)) if bytes.len() == 16 => {
                Some(Uuid::from_slice(bytes).ok()?.to_string())
            }
            (_, Self::Text(text)) => canonicalize(text),
            (_, Self::Bytes(bytes)) => canonicalize(bytes),
            (_, Self::PaddedText(text)) => {
                key_type.canonicalize(str::from_utf8(text).ok()?.trim_end_matches(' '))
            }
            (KeyType::Uuid, _) => None,
            (_, Self::Integer(number)) => Some(number.to_string()),
            (KeyType::Integer, Self::Decimal(digits)) => {
                let (integer_part, fraction) = digits.split_once('.').unwrap_or((digits, ""));
                let is_integer = fraction.bytes().all(|digit| digit == b'0');
                key_type.canonicalize(integer_part).filter(|_| is_integer)
            }
            (KeyType::Integer, Self::Float32(number)) => {
                Self::Float64((*number).into()).to_key(key_type)
            }
            (KeyType::Integer, Self::Float64(number)) => {
                (number.fract() == 0.0).then(|| (*number as i128).to_string())
            }
            (
                KeyType::Text,
                Self::Boolean(_) | Self::Float32(_) | Self::Float64(_) | Self::Decimal(_),
            ) => {
                let mut json = Vec::new();
                self.write_json(&mut json)?;
                canonicalize(&json)
            }
            _ => None,
        }
    }
}

pub(crate) fn append_json(json: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    serde_json::to_writer(json, value).expect("writing a scalar to a Vec cannot fail");
}
