//! A cache's `path`: inserts an untrusted key into an origin URL without path traversal.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::key_schema::KeySchema;
use super::key_template::KeyTemplate;

/// Every character except the unreserved characters of RFC 3986.
const ENCODE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, PartialEq)]
pub struct OriginPathTemplate(KeyTemplate);

impl OriginPathTemplate {
    pub fn parse(text: &str, schema: &KeySchema) -> Result<Self, String> {
        if !text.starts_with('/') {
            return Err("must start with /; the host belongs in the origin's `url`".into());
        }
        let has_every_part = |path: &KeyTemplate| {
            schema.names().iter().all(|name| path.template().names().contains(name))
        };
        let Some(template) = KeyTemplate::parse(text, schema).ok().filter(has_every_part) else {
            let plural = if schema.is_composite() { "s" } else { "" };
            let expected = schema.format_placeholders(", ");
            return Err(format!(
                "must have the route's placeholder{plural}, {expected}, and no other"
            ));
        };
        if text.contains('#') {
            return Err("has a #, but a URL fragment is not sent; write the # as %23".into());
        }
        Ok(Self(template))
    }

    pub fn render(&self, key: &str) -> String {
        self.0.render(key, encode_path_segment)
    }

    /// Whether `key` would address another resource. An empty part would remove a path segment.
    pub fn is_path_traversal(&self, key: &str) -> bool {
        let schema = self.0.schema();
        if schema.is_composite() {
            schema.split_key(key).iter().any(|part| part.is_empty() || has_dot_segment(part))
        } else {
            has_dot_segment(key)
        }
    }
}

impl fmt::Display for OriginPathTemplate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Percent-encodes `text` as one segment of a URL path.
pub fn encode_path_segment(text: &str) -> String {
    utf8_percent_encode(text, ENCODE_SET).to_string()
}

/// Whether `key` is or contains a dot segment. URL parsers resolve a dot segment even if the dots
/// are percent-encoded, and an origin that decodes `%2F` first resolves an embedded dot segment.
fn has_dot_segment(key: &str) -> bool {
    key.split(['/', '\\']).any(|segment| matches!(segment, "." | ".."))
}
