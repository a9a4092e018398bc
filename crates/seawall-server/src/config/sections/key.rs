//! A cache's `key`: one table, or a list of named parts.

use seawall_sql::KeyType;

use super::origin::OriginUrl;
use crate::config::error::SettingError;
use crate::config::parser::{ConfigNode, NodeValue, Trimmed};
use crate::template::{KeySchema, Route};

const MAX_PARTS: usize = 8;

const RULE_SETTINGS: &[&str] = &["type", "min", "max", "max_length", "pattern"];

/// The constraints on one part of a key.
#[derive(Clone, Default, PartialEq)]
pub struct KeyPartRule {
    pub key_type: KeyType,
    pub min: Option<i128>,
    pub max: Option<i128>,
    pub max_length: Option<usize>,
    pub pattern: Option<String>,
}

impl KeyPartRule {
    fn parse(table: &ConfigNode, origin_url: &OriginUrl) -> Result<Self, SettingError> {
        let mut rule = Self {
            key_type: table.get("type")?.unwrap_or_default(),
            min: table.get::<i64>("min")?.map(i128::from),
            max: table.get::<i64>("max")?.map(i128::from),
            max_length: table.get("max_length")?,
            pattern: table.get("pattern")?,
        };
        // A SQL driver binds a signed or unsigned 64-bit integer.
        if let (KeyType::Integer, OriginUrl::Sql(_)) = (rule.key_type, origin_url) {
            rule.min.get_or_insert(i64::MIN.into());
            rule.max.get_or_insert(u64::MAX.into());
        }
        Ok(rule)
    }
}

/// Returns the schema of the cache's keys, and one rule for each part.
pub fn parse_key(
    cache: &ConfigNode,
    route: &Route,
    origin_url: &OriginUrl,
) -> Result<(KeySchema, Vec<KeyPartRule>), SettingError> {
    let placeholders: Vec<_> = route.placeholder_names().collect();
    match cache.child("key") {
        Some(key) if matches!(key.value(), NodeValue::List(_)) => {
            parse_composite_key(key, &placeholders, origin_url)
        }
        _ => parse_single_key(cache, &placeholders, origin_url),
    }
}

fn parse_single_key(
    cache: &ConfigNode,
    placeholders: &[&str],
    origin_url: &OriginUrl,
) -> Result<(KeySchema, Vec<KeyPartRule>), SettingError> {
    let &[name] = placeholders else {
        let parts: Vec<_> =
            placeholders.iter().map(|name| format!(r#"{{ name = "{name}" }}"#)).collect();
        let message = format!("must list the route's placeholders: [{}]", parts.join(", "));
        return Err(cache.error_at("key", message));
    };
    let rule = match cache.child("key") {
        Some(key) if key.entries().is_err() => {
            return Err(key.error(r#"must be a table, such as { type = "integer" }"#));
        }
        Some(key) => {
            key.reject_unknown_keys(RULE_SETTINGS)?;
            KeyPartRule::parse(key, origin_url)?
        }
        None => KeyPartRule::default(),
    };
    let mut schema = KeySchema::default();
    schema.add_part(name.into(), rule.key_type);
    Ok((schema, vec![rule]))
}

fn parse_composite_key(
    key: &ConfigNode,
    placeholders: &[&str],
    origin_url: &OriginUrl,
) -> Result<(KeySchema, Vec<KeyPartRule>), SettingError> {
    if !(2..=MAX_PARTS).contains(&key.items().len()) {
        let hint = r#"a single key is a table, such as { type = "integer" }"#;
        return Err(key.error(format!("must list 2 to {MAX_PARTS} parts; {hint}")));
    }
    let mut schema = KeySchema::default();
    let mut rules = Vec::new();
    for part in key.items() {
        part.reject_unknown_keys(&[&["name"], RULE_SETTINGS].concat())?;
        let Trimmed(name) = part.require("name", r#""user""#)?;
        if schema.find_index(&name).is_some() {
            return Err(part.error_at("name", "duplicates the name of an earlier part; rename one"));
        }
        if !placeholders.contains(&name.as_str()) {
            let message = format!(
                "is `{}`, but the route's placeholders are named {}",
                name.escape_debug(),
                placeholders.join(", ")
            );
            return Err(part.error_at("name", message));
        }
        let rule = KeyPartRule::parse(part, origin_url)?;
        schema.add_part(name, rule.key_type);
        rules.push(rule);
    }
    if let Some(name) = placeholders.iter().find(|name| schema.find_index(name).is_none()) {
        let message =
            format!(r#"has no part for the route's {{{name}}}; add {{ name = "{name}" }}"#);
        return Err(key.error(message));
    }
    Ok((schema, rules))
}
