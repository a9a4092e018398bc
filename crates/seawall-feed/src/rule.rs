//! Rules, which map a changed row to the keys or tags to invalidate.

use itertools::Itertools;
use seawall::{KeyRule, Parts, Template};
use seawall_sql::KeyQuery;

use crate::error::Error;
use crate::fingerprint::encode_rule;
use crate::key_format::generate_key_candidates;

/// Maps a table to a cache: when a row changes, the feed invalidates the key or tag that the row's
/// columns contain.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule {
    table: String,
    columns: Vec<String>,
    key_query: Option<KeyQuery>,
    tag_template: Option<Template>,
}

impl Rule {
    /// Creates a rule that invalidates the key in `column`. `table` has the form `product` or
    /// `shop.product`.
    ///
    /// If an update changes `column`, both the old key and the new key are invalidated. NULL
    /// invalidates no key.
    pub fn new(table: impl Into<String>, column: impl Into<String>) -> Self {
        Self::composite(table, [column])
    }

    /// Creates a rule for a tuple key. `columns` contain the parts of the key, in order.
    pub fn composite(
        table: impl Into<String>,
        columns: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let columns = columns.into_iter().map(|column| column.into().trim().into()).collect();
        Self { table: table.into().trim().into(), columns, key_query: None, tag_template: None }
    }

    /// Creates a rule that invalidates a [tag](seawall::CacheBuilder::tags). `template` has a
    /// column name in each placeholder, as in `user:{author}`.
    ///
    /// Integers and UUIDs are formatted as Rust's `Display` formats them, regardless of how the
    /// database stores them. If the cache has no tags, the cache is cleared instead.
    pub fn tag(table: impl Into<String>, template: &str) -> Self {
        let template = Template::new(template);
        let rule = Self::composite(table, template.names());
        Self { tag_template: Some(template), ..rule }
    }

    /// Sets a key query, for a joined table. The column's values are then the parameters of
    /// `query`, which selects the keys to invalidate. For a [`tag`](Self::tag) rule, `query`
    /// selects one column, whose values fill the tag's placeholder.
    ///
    /// Create `query` with [`Database::related_keys`](seawall_sql::Database::related_keys) on the
    /// primary. If `query` fails, or returns more than 100,000 keys for one batch of changes, the
    /// cache is cleared.
    pub fn keys(self, query: KeyQuery) -> Self {
        Self { key_query: Some(query), ..self }
    }

    pub(crate) fn table(&self) -> &str {
        &self.table
    }

    pub(crate) fn columns(&self) -> &[String] {
        &self.columns
    }

    pub(crate) fn key_query(&self) -> Option<&KeyQuery> {
        self.key_query.as_ref()
    }

    pub(crate) fn tag_template(&self) -> Option<&Template> {
        self.tag_template.as_ref()
    }

    /// Returns text that differs between any two rules that invalidate different keys.
    pub(crate) fn encode_fingerprint_input(&self) -> String {
        let key_query_sql = self.key_query().map(KeyQuery::sql);
        let tag_literals = self.tag_template().map(Template::texts);
        encode_rule(&self.table, &self.columns, key_query_sql.as_deref(), tag_literals)
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let message = match &self.tag_template {
            Some(template) if template.has_unmatched_brace() => {
                "has a brace in its tag that is not part of a {column} placeholder"
            }
            None if self.columns.is_empty() => "needs at least one column",
            _ if self.columns.len() != 1 && self.key_query.is_some() => {
                "has a `keys` query, so the rule must have exactly one column"
            }
            _ => return Ok(()),
        };
        Err(Error::Setup(format!("the rule for table `{}` {message}", self.table)))
    }

    /// Returns each key, tag or key query parameter that a row may represent. `values` has the
    /// row's text for each of the rule's columns.
    pub(crate) fn compute_targets(&self, values: &[&str]) -> Vec<String> {
        if let [value] = values
            && (self.tag_template.is_none() || self.key_query.is_some())
        {
            return generate_key_candidates(value).collect();
        }
        let format_target = |parts: Vec<String>| match &self.tag_template {
            Some(template) => template.fill(parts),
            None => Parts(parts).to_string(),
        };
        let candidates = values.iter().map(|value| self.generate_part_candidates(value));
        candidates.multi_cartesian_product().map(format_target).collect()
    }

    /// Returns the representations of `value` as one part of a composite key or of a tag.
    fn generate_part_candidates(&self, value: &str) -> Vec<String> {
        let mut candidates: Vec<String> = generate_key_candidates(value).collect();
        // A cache canonicalizes a key with its `KeyRule`, but compares tags verbatim.
        if self.tag_template.is_some() {
            for key_rule in [KeyRule::integer(), KeyRule::uuid()] {
                let canonical_forms: Vec<String> = candidates
                    .iter()
                    .filter_map(|candidate| key_rule.canonical(candidate).ok())
                    .map(String::from)
                    .collect();
                candidates.extend(canonical_forms);
            }
        }
        candidates.sort();
        candidates.dedup();
        candidates
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fingerprint_input_matches_release_0_1_0() {
        for (rule, expected) in [
            (Rule::new(" product ", " id"), r#"("product", ["id"], None, None)"#),
            (Rule::composite("shop.t", ["a", "b"]), r#"("shop.t", ["a", "b"], None, None)"#),
            (Rule::tag("t", "u:{b}/{a}"), r#"("t", ["b", "a"], None, Some(["u:", "/", ""]))"#),
        ] {
            assert_eq!(rule.encode_fingerprint_input(), expected);
        }
    }

    #[test]
    fn invalid_rule_is_rejected() {
        for (rule, expected) in [
            (Rule::tag("t", "user:{id"), "has a brace in its tag"),
            (Rule::composite("t", Vec::<String>::new()), "needs at least one column"),
        ] {
            let message = rule.validate().unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
        assert_eq!(Rule::tag("t", "constant").validate(), Ok(()));
    }
}
