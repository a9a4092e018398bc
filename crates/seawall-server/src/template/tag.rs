//! A cache's `tags`: renders the tags of a key, and canonicalizes a tag from a request.

use std::fmt;

use regex_lite::Regex;
use seawall::{KeyRule, Template};
use seawall_sql::KeyType;

use super::key_schema::KeySchema;
use super::key_template::KeyTemplate;

const MAX_TEMPLATE_BYTES: usize = 256;

const INTEGER_GROUP: &str = "([+-]?[0-9]+)";
const UUID_GROUP: &str = "([[:xdigit:]]{8}(?:-?[[:xdigit:]]{4}){3}-?[[:xdigit:]]{12})";
const TEXT_GROUP: &str = "((?s:.+))";

/// One item of `tags`.
///
/// Key parts are inserted without escaping. If the tags of two keys collide, an invalidation
/// causes an unnecessary load, but never leaves a stale value.
#[derive(Clone)]
pub struct TagTemplate {
    template: KeyTemplate,
    /// Has one capture group for each placeholder.
    pattern: Regex,
    /// The rule that canonicalizes each placeholder. Text is already canonical, and has `None`.
    rules: Vec<Option<KeyRule>>,
}

impl TagTemplate {
    pub fn parse(text: &str, schema: &KeySchema) -> Result<Self, String> {
        if !(1..=MAX_TEMPLATE_BYTES).contains(&text.len()) {
            return Err(format!("must each have 1 to {MAX_TEMPLATE_BYTES} bytes"));
        }
        let template = KeyTemplate::parse(text, schema)?;
        let key_types =
            template.template().names().iter().filter_map(|name| schema.find_type(name));
        let (groups, rules): (Vec<_>, Vec<_>) = key_types
            .map(|key_type| match key_type {
                KeyType::Integer => (INTEGER_GROUP, Some(KeyRule::integer())),
                KeyType::Uuid => (UUID_GROUP, Some(KeyRule::uuid())),
                KeyType::Text => (TEXT_GROUP, None),
            })
            .unzip();
        let literals = template.template().texts().iter();
        let pattern: String = literals
            .zip(groups.into_iter().chain([r"\z"]))
            .map(|(literal, group)| regex_lite::escape(literal) + group)
            .collect();
        let pattern = Regex::new(&format!(r"\A{pattern}")).expect("literals are short and escaped");
        Ok(Self { template, pattern, rules })
    }

    pub fn placeholder_names(&self) -> &[String] {
        self.template.template().names()
    }

    /// Whether `other` differs from this template only in the names of its placeholders.
    pub fn has_same_literals(&self, other: &Template) -> bool {
        self.template.template().texts() == other.texts()
    }

    pub fn render(&self, key: &str) -> String {
        self.template.render(key, str::to_owned)
    }

    /// Returns `tag` with each part in canonical form, or `None` if `tag` does not match.
    pub fn canonicalize(&self, tag: &str) -> Option<String> {
        let captures = self.pattern.captures(tag)?;
        let parts = captures.iter().skip(1).flatten().zip(&self.rules);
        let parts = parts.map(|(part, rule)| match rule {
            Some(rule) => rule.canonical(part.as_str()).ok(),
            None => Some(part.as_str().into()),
        });
        Some(self.template.template().fill(parts.collect::<Option<Vec<_>>>()?))
    }
}

/// `pattern` and `rules` are derived from `template`.
impl PartialEq for TagTemplate {
    fn eq(&self, other: &Self) -> bool {
        self.template == other.template
    }
}

impl fmt::Display for TagTemplate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.template.fmt(formatter)
    }
}

/// Lists `tags` for an error message about a tag that matches no template.
pub fn describe_tags(tags: &[TagTemplate]) -> String {
    if tags.is_empty() {
        return "the cache has no `tags`".into();
    }
    let templates: Vec<_> = tags.iter().map(TagTemplate::to_string).collect();
    format!("the cache's tags are {}", templates.join(", "))
}
