//! A template whose placeholders are all parts of one key schema.

use std::fmt;

use seawall::Template;

use super::key_schema::KeySchema;

#[derive(Clone)]
pub struct KeyTemplate {
    template: Template,
    schema: KeySchema,
}

impl KeyTemplate {
    /// Fails on an unknown placeholder, and on a brace outside a placeholder.
    pub fn parse(text: &str, schema: &KeySchema) -> Result<Self, String> {
        let parsed = Self::parse_with_literal_braces(text, schema)?;
        if parsed.template.has_unmatched_brace() {
            return Err(format_mismatch("an unmatched brace", schema));
        }
        Ok(parsed)
    }

    /// Like [`Self::parse`], but a brace outside a placeholder is literal text, as in JSON.
    pub fn parse_with_literal_braces(text: &str, schema: &KeySchema) -> Result<Self, String> {
        let template = Template::new(text);
        if let Some(name) = template.names().iter().find(|name| schema.find_index(name).is_none()) {
            return Err(format_mismatch(&format!("{{{name}}}"), schema));
        }
        Ok(Self { template, schema: schema.clone() })
    }

    pub fn template(&self) -> &Template {
        &self.template
    }

    pub fn schema(&self) -> &KeySchema {
        &self.schema
    }

    /// Replaces each placeholder with `escape` of its part of `key`, which must be a valid key.
    pub fn render(&self, key: &str, escape: impl Fn(&str) -> String) -> String {
        let parts = self.schema.split_key(key);
        let indexes = self.template.names().iter().filter_map(|name| self.schema.find_index(name));
        self.template.fill(indexes.map(|index| escape(&parts[index])))
    }
}

impl PartialEq for KeyTemplate {
    fn eq(&self, other: &Self) -> bool {
        self.template.texts() == other.template.texts()
            && self.template.names() == other.template.names()
            && self.schema == other.schema
    }
}

/// Writes the source text of the template.
impl fmt::Display for KeyTemplate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.template.fmt(formatter)
    }
}

fn format_mismatch(found: &str, schema: &KeySchema) -> String {
    format!("has {found}, but the route's placeholders are {}", schema.format_placeholders(", "))
}
