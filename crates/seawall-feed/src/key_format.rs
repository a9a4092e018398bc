//! Converts a column value from its representation in the log to its representations as a key.
//!
//! Logs have too little type information: PostgreSQL may report only a domain, and a Kafka message
//! may have no schema. The conversions therefore depend only on the text. A conversion that does
//! not apply to the column's type costs one unnecessary invalidation.

use uuid::Uuid;

/// Returns `text`, followed by each other key that `text` may represent.
pub(crate) fn generate_key_candidates(text: &str) -> impl Iterator<Item = String> {
    let conversions = [
        strip_padding,
        strip_zero_fraction,
        convert_boolean,
        convert_timestamp,
        decode_binary_as_text,
        decode_binary_as_uuid,
    ];
    let alternatives = conversions.into_iter().filter_map(|convert| convert(text));
    std::iter::once(text.to_owned()).chain(alternatives)
}

/// Removes the trailing spaces of a `char(n)` value.
fn strip_padding(text: &str) -> Option<String> {
    Some(text.strip_suffix(' ')?.trim_end_matches(' ').into())
}

/// Converts a decimal such as `70.00` to the integer `70`.
fn strip_zero_fraction(text: &str) -> Option<String> {
    text.trim_end_matches('0').strip_suffix('.').map(Into::into)
}

/// Converts PostgreSQL's `t` and `f` to `true` and `false`.
fn convert_boolean(text: &str) -> Option<String> {
    matches!(text, "t" | "f").then(|| (text == "t").to_string())
}

/// Converts PostgreSQL's `2024-02-29 12:00:00+00` to ISO 8601.
fn convert_timestamp(text: &str) -> Option<String> {
    let (date, time) = text.split_once(' ').filter(|(_, time)| time.get(2..3) == Some(":"))?;
    Some(format!("{date}T{}", time.replace("+00", "Z")))
}

/// Decodes PostgreSQL's `\x6162`, or 16 bytes that were formatted as a UUID, as UTF-8.
fn decode_binary_as_text(text: &str) -> Option<String> {
    let bytes = match text.strip_prefix("\\x") {
        Some(hex_digits) => hex::decode(hex_digits).ok()?,
        None => Uuid::try_parse(text).ok()?.into_bytes().into(),
    };
    String::from_utf8(bytes).ok()
}

/// Converts a 16-byte PostgreSQL `bytea` value to a UUID.
fn decode_binary_as_uuid(text: &str) -> Option<String> {
    Some(Uuid::try_parse(text.strip_prefix("\\x")?).ok()?.to_string())
}

/// Formats a binary value as a UUID if the value has 16 bytes, and otherwise as UTF-8 text.
/// [`generate_key_candidates`] reverses the UUID conversion, in case the 16 bytes are text.
#[cfg(any(feature = "kafka", feature = "mysql"))]
pub(crate) fn format_binary_key(bytes: Vec<u8>) -> Option<String> {
    match Uuid::from_slice(&bytes) {
        Ok(uuid) => Some(uuid.to_string()),
        Err(_) => String::from_utf8(bytes).ok(),
    }
}
