//! The settings of a cache that define its request to the origin.

use seawall_sql::Rows;

use super::origin::OriginUrl;
use crate::config::error::SettingError;
use crate::config::parser::{ConfigNode, Trimmed};
use crate::template::{KeySchema, OriginPathTemplate};

#[derive(Clone, PartialEq)]
pub enum LoaderConfig {
    Sql {
        query: String,
        /// `None` for a composite key.
        key_column: Option<String>,
        rows: Rows,
    },
    Http(OriginPathTemplate),
}

impl LoaderConfig {
    pub(super) fn parse(
        cache: &ConfigNode,
        origin_url: &OriginUrl,
        schema: &KeySchema,
    ) -> Result<Self, SettingError> {
        match origin_url {
            OriginUrl::Sql(_) => Self::parse_sql(cache, schema),
            OriginUrl::Http(_) => Self::parse_http(cache, schema),
        }
    }

    fn parse_sql(cache: &ConfigNode, schema: &KeySchema) -> Result<Self, SettingError> {
        if let Some(path) = cache.child("path") {
            return Err(path.error("is for HTTP origins; use `query` with a SQL origin"));
        }
        let example_condition = if schema.is_composite() {
            format!("{0} = {{{0}}}", schema.names()[0])
        } else {
            "id IN ({keys})".into()
        };
        let example = format!(r#""SELECT * FROM product WHERE {example_condition}""#);
        let Trimmed(query) = cache.require("query", &example)?;
        let key_column = if !schema.is_composite() {
            Some(cache.require::<Trimmed>("key_column", r#""id""#)?.0)
        } else if let Some(key_column) = cache.child("key_column") {
            return Err(key_column.error("is not for composite keys; remove it"));
        } else {
            None
        };
        Ok(Self::Sql { query, key_column, rows: cache.get("rows")?.unwrap_or_default() })
    }

    fn parse_http(cache: &ConfigNode, schema: &KeySchema) -> Result<Self, SettingError> {
        let sql_settings = ["query", "key_column", "rows"];
        if let Some(node) = sql_settings.iter().find_map(|key| cache.child(key)) {
            return Err(node.error("is for SQL origins; use `path` with an HTTP origin"));
        }
        let example = format!(r#""/products/{}""#, schema.format_placeholders("/"));
        let Trimmed(path) = cache.require("path", &example)?;
        OriginPathTemplate::parse(&path, schema)
            .map(Self::Http)
            .map_err(|message| cache.error_at("path", message))
    }
}
