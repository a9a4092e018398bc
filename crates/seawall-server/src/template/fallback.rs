//! A cache's `fallback`: JSON text with placeholders for the parts of the key.

use super::key_schema::KeySchema;
use super::key_template::KeyTemplate;

#[derive(Clone, PartialEq)]
pub struct FallbackTemplate(KeyTemplate);

impl FallbackTemplate {
    pub fn parse(json: &str, schema: &KeySchema) -> Result<Self, String> {
        // Outside a string, JSON never has a letter after `{`, so every placeholder is in a string.
        KeyTemplate::parse_with_literal_braces(json, schema).map(Self)
    }

    /// Returns the JSON for `key`. Each part is escaped, so a key cannot terminate its JSON string.
    pub fn render(&self, key: &str) -> String {
        self.0.render(key, |part| {
            let quoted = serde_json::Value::from(part).to_string();
            quoted[1..quoted.len() - 1].into()
        })
    }
}
