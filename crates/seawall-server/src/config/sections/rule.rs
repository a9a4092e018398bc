//! One item of a cache's `invalidate_on`.

use indexmap::IndexMap;
use seawall::Template;
use seawall_sql::KeyType;

use super::feed::FeedConfig;
use crate::config::error::{SettingError, SettingPath};
use crate::config::parser::{ConfigNode, FromNode, Trimmed};
use crate::template::{KeySchema, TagTemplate, describe_tags};

#[derive(Clone, PartialEq)]
pub struct RuleConfig {
    pub path: SettingPath,
    pub feed_name: String,
    pub table: String,
    pub target: RuleTarget,
    /// The `keys` setting: a query that maps a column of a changed row to keys or tag values.
    pub keys_query: Option<String>,
    /// The names of the key parts whose values come from a changed row or from `keys_query`.
    pub part_names: Vec<String>,
    /// The types of the columns that `keys_query` selects.
    pub key_types: Vec<KeyType>,
}

/// What a rule invalidates when a row changes.
#[derive(Clone, PartialEq)]
pub enum RuleTarget {
    /// The key that consists of these columns.
    Key { columns: Vec<String> },
    /// The tag that this template renders. The placeholders are column names.
    Tag { template: String },
}

impl RuleConfig {
    pub(super) fn parse(
        rule: &ConfigNode,
        feeds: &IndexMap<String, FeedConfig>,
        schema: &KeySchema,
        tags: &[TagTemplate],
    ) -> Result<Self, SettingError> {
        rule.reject_unknown_keys(&["feed", "table", "column", "keys", "tag"])?;
        let Trimmed(feed_name) = rule.require("feed", r#""shop""#)?;
        if !feeds.contains_key(&feed_name) {
            let message = format!("is not defined; add [feed.{}]", feed_name.escape_debug());
            return Err(rule.error_at("feed", message));
        }
        let Trimmed(table) = rule.require("table", r#""product""#)?;
        let keys_query = rule.get("keys")?.map(|Trimmed(sql)| sql);
        let has_keys_query = keys_query.is_some();
        let (target, part_names) = if let Some(Trimmed(template)) = rule.get("tag")? {
            let part_names = resolve_tag_parts(rule, &template, tags, has_keys_query)?;
            (RuleTarget::Tag { template }, part_names)
        } else {
            let columns = parse_columns(rule, schema, has_keys_query)?;
            (RuleTarget::Key { columns }, schema.names().to_vec())
        };
        let mut key_types: Vec<_> =
            part_names.iter().filter_map(|name| schema.find_type(name)).collect();
        if has_keys_query && matches!(target, RuleTarget::Tag { .. }) {
            key_types.dedup();
            if key_types.len() > 1 {
                let message = "matches tags whose parts have different types; give those tags \
                               different literal text";
                return Err(rule.error_at("tag", message));
            }
        }
        let path = rule.path().clone();
        Ok(Self { path, feed_name, table, target, keys_query, part_names, key_types })
    }
}

/// Returns the key parts in every tag of the cache that `rule_tag` matches. A rule's tag matches
/// a cache's tag if the two differ only in their placeholders: columns instead of key parts.
fn resolve_tag_parts(
    rule: &ConfigNode,
    rule_tag: &str,
    cache_tags: &[TagTemplate],
    has_keys_query: bool,
) -> Result<Vec<String>, SettingError> {
    if let Some(column) = rule.child("column") {
        return Err(column.error("conflicts with `tag`, which names its own columns; remove one"));
    }
    let template = Template::new(rule_tag);
    if has_keys_query && template.names().len() != 1 {
        return Err(rule.error_at("tag", "must name one column, whose values are passed to `keys`"));
    }
    let matching_tags: Vec<_> =
        cache_tags.iter().filter(|tag| tag.has_same_literals(&template)).collect();
    if matching_tags.is_empty() {
        let message = "must be one of the cache's tags, with a column in each placeholder";
        return Err(rule.error_at("tag", format!("{message}; {}", describe_tags(cache_tags))));
    }
    Ok(matching_tags.into_iter().flat_map(TagTemplate::placeholder_names).cloned().collect())
}

fn parse_columns(
    rule: &ConfigNode,
    schema: &KeySchema,
    has_keys_query: bool,
) -> Result<Vec<String>, SettingError> {
    let columns = rule.child_items("column");
    if has_keys_query || !schema.is_composite() {
        match columns.len() {
            0 => return Err(rule.error_at("column", r#"is missing; add column = "id""#)),
            1 => {}
            _ => return Err(rule.error_at("column", "must be one column")),
        }
    } else if columns.len() != schema.names().len() {
        let message = format!(
            "must list a column for each part of the key, as in {:?}; or use `tag` instead",
            schema.names()
        );
        return Err(rule.error_at("column", message));
    }
    columns.iter().map(|column| Ok(Trimmed::from_node(column)?.0)).collect()
}
