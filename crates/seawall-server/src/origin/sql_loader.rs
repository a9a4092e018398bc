//! Loads values from a SQL origin.
//!
//! An empty array is returned as "not found", so the cache stores a negative entry. Stored as
//! values, a flood of empty arrays would evict real entries, and the filter would treat their keys
//! as existing.

use std::sync::Arc;

use seawall::BoxError;
use seawall_sql::{Database, Error, Query};

use super::failure_log::FailureLog;
use super::sql_error::attribute_sql_error;
use crate::config::{CacheConfig, LoaderConfig, SettingError};
use crate::value::{CachedResponse, EMPTY_JSON_ARRAY};

pub struct SqlLoader {
    query: Query,
    failure_log: Arc<FailureLog>,
}

impl SqlLoader {
    pub(super) fn new(query: Query, failure_log: Arc<FailureLog>) -> Self {
        Self { query, failure_log }
    }

    /// Returns a result for each key that has rows.
    pub fn load_batch(
        &self,
        keys: Vec<String>,
    ) -> impl Future<
        Output = Result<
            impl Iterator<Item = (String, Result<CachedResponse, Error>)> + use<>,
            Error,
        >,
    > + use<> {
        let load = self.query.load(keys.clone());
        let failure_log = self.failure_log.clone();
        async move {
            let mut results = load.await.inspect_err(|error| failure_log.log(&keys, error))?;
            if let Some((key, Err(error))) = results.iter().find(|(_, json)| json.is_err()) {
                failure_log.log(&[key], error);
            }
            results.retain(|(_, json)| json.as_deref() != Ok(EMPTY_JSON_ARRAY));
            Ok(results.into_iter().map(|(key, json)| (key, json.map(CachedResponse::from_json))))
        }
    }

    pub fn load_one(
        &self,
        key: String,
    ) -> impl Future<Output = Result<Option<CachedResponse>, BoxError>> + use<> {
        let load = self.query.load_one(key.clone());
        let failure_log = self.failure_log.clone();
        async move {
            let json = load.await.inspect_err(|error| failure_log.log(&[key], error))?;
            Ok(json.filter(|json| json != EMPTY_JSON_ARRAY).map(CachedResponse::from_json))
        }
    }
}

/// Prepares the `query` of `cache`. If `database` is unreachable, the query is accepted, and is
/// checked by the first load.
///
/// # Panics
///
/// Panics if `cache` has an HTTP origin.
pub async fn prepare_cache_query(
    cache: &CacheConfig,
    database: &Database,
) -> Result<Query, SettingError> {
    let LoaderConfig::Sql { query: sql, key_column, rows } = &cache.loader else {
        panic!("cache `{}` has no SQL query", cache.name);
    };
    let schema = &cache.key_schema;
    let builder = match key_column {
        Some(column) => database.query(sql, column).key_type(schema.types()[0]),
        None => database.composite_query(sql, schema.names().iter().zip(schema.types().to_vec())),
    };
    let query = builder.rows(*rows).max_bytes(cache.max_body_bytes()).prepare().await;
    let query = query.map_err(|error| attribute_sql_error(&cache.path(), error))?;
    reject_rules_on_inexact_parts(cache, &query)?;
    Ok(query)
}

/// A feed derives a key from the text stored in a row. If the query also matches that row by other
/// text, such as a `LIKE` pattern, the feed would not invalidate the keys with the other text.
fn reject_rules_on_inexact_parts(cache: &CacheConfig, query: &Query) -> Result<(), SettingError> {
    for rule in &cache.rules {
        if let Some(part) = rule.part_names.iter().find(|part| query.loose_parts().contains(part)) {
            return Err(rule.path.error(format!(
                "would miss keys whose {{{part}}} matches a row without being equal to its \
                 column; write column = {{{part}}} in the query, or use a tag without {{{part}}}"
            )));
        }
    }
    Ok(())
}
