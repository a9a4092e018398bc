//! Validates a cache's `invalidate_on` rules against its query and the database catalog.
//!
//! A missing or incorrect rule leaves values stale without any error at run time. The catalog
//! checks are skipped if the catalog query times out, and for SQLite, which has no such catalog.

use std::time::Duration;

use futures_util::TryStreamExt;
use seawall_sql::{Database, KeyQuery, KeyType};

use crate::config::{
    CacheConfig, Config, LoaderConfig, RuleConfig, RuleTarget, SettingError, find_cache_warnings,
};
use crate::origin::{Connections, describe_sql_error};

/// Selects the names that are tables. A name that may be a view is excluded, because the query
/// does not show the tables that the view reads.
const TABLES_QUERY: &str = "\
    SELECT LOWER(table_name) FROM information_schema.tables WHERE LOWER(table_name) IN ({keys})
    GROUP BY LOWER(table_name) HAVING COUNT(CASE WHEN table_type LIKE '%VIEW' THEN 1 END) = 0";

/// Selects `name:type` for each column of a table.
const COLUMNS_QUERY: &str = "\
    SELECT LOWER(CONCAT(column_name, ':', data_type)) FROM information_schema.columns
    WHERE LOWER(table_name) IN ({keys})";

/// Returns all warnings about `cache`, or an error for a rule that cannot work. An origin that is
/// not in `connections` is skipped.
pub async fn validate_rules(
    config: &Config,
    cache: &CacheConfig,
    connections: &Connections,
) -> Result<Vec<SettingError>, SettingError> {
    let get_catalog = |origin_name: &str| {
        let database = connections.get_database(origin_name)?;
        Some(Catalog { database, timeout: config.origins[origin_name].timeout })
    };
    let mut warnings = find_cache_warnings(cache);
    if let Some(catalog) = get_catalog(&cache.origin_name) {
        warnings.extend(find_tables_without_rules(cache, &catalog).await);
    }
    for rule in &cache.rules {
        if let Some(catalog) = config.feeds[&rule.feed_name].origin_name().and_then(get_catalog) {
            warnings.extend(validate_column_type(cache, rule, &catalog).await?);
        }
    }
    Ok(warnings)
}

/// Returns the name of the origin that runs the `keys` query of `rule`.
///
/// The feed's origin is preferred, because the cache's origin may be a replica that has not yet
/// applied the change.
pub fn get_keys_query_origin<'a>(
    config: &'a Config,
    cache: &'a CacheConfig,
    rule: &RuleConfig,
) -> &'a str {
    config.feeds[&rule.feed_name].origin_name().unwrap_or(&cache.origin_name)
}

/// Prepares the `keys` query of `rule`, if the rule has one.
pub async fn prepare_rule_keys_query(
    rule: &RuleConfig,
    database: Option<&Database>,
) -> Result<Option<KeyQuery>, SettingError> {
    let Some(sql) = &rule.keys_query else { return Ok(None) };
    let path = rule.path.join("keys");
    let database =
        database.ok_or_else(|| path.error("needs the feed or the cache to have a SQL origin"))?;
    let query = database.related_keys(sql, &rule.key_types).await;
    query.map(Some).map_err(|error| path.error(describe_sql_error(error)))
}

async fn find_tables_without_rules(
    cache: &CacheConfig,
    catalog: &Catalog<'_>,
) -> Vec<SettingError> {
    let LoaderConfig::Sql { query, .. } = &cache.loader else { return Vec::new() };
    if cache.rules.is_empty() {
        return Vec::new();
    }
    let mut tables = catalog.database.find_table_names(query).unwrap_or_default();
    tables
        .retain(|table| cache.rules.iter().all(|rule| normalize_identifier(&rule.table) != *table));
    if tables.is_empty() {
        return Vec::new();
    }
    let create_warning = |table| {
        cache.path().join("invalidate_on").error(format!(
            "has no rule for table `{table}`, which the query reads, so writes to `{table}` are \
             not visible until values expire; add a rule"
        ))
    };
    catalog.query(TABLES_QUERY, tables).await.into_iter().map(create_warning).collect()
}

/// Compares the type of the key with the type of the rule's column, if that column is used
/// directly as an integer or UUID key.
async fn validate_column_type(
    cache: &CacheConfig,
    rule: &RuleConfig,
    catalog: &Catalog<'_>,
) -> Result<Option<SettingError>, SettingError> {
    let (RuleTarget::Key { columns }, None) = (&rule.target, &rule.keys_query) else {
        return Ok(None);
    };
    let (key_type, key_description) = match cache.key_schema.types() {
        [KeyType::Integer] => (KeyType::Integer, "integers"),
        [KeyType::Uuid] => (KeyType::Uuid, "UUIDs"),
        _ => return Ok(None),
    };
    let table = normalize_identifier(&rule.table);
    let column = normalize_identifier(&columns[0]);
    let catalog_rows = catalog.query(COLUMNS_QUERY, vec![table.clone()]).await;
    let column_types: Vec<_> = catalog_rows
        .iter()
        .filter_map(|row| row.strip_prefix(&column)?.strip_prefix(':'))
        .collect();
    // If several schemas have a table with this name, the column is ambiguous.
    let [column_type] = column_types[..] else { return Ok(None) };
    let mismatch = rule.path.join("column").error(format!(
        "is used as the key, but `{table}.{column}` is {column_type} and the keys are \
         {key_description}; name the column that contains the key, or add a `keys` query"
    ));
    match (key_type, column_type.split(' ').next().unwrap_or_default()) {
        (_, "boolean" | "date" | "datetime" | "time" | "timestamp")
        | (KeyType::Integer, "uuid")
        | (KeyType::Uuid, "tinyint" | "smallint" | "mediumint" | "int" | "integer" | "bigint") => {
            Err(mismatch)
        }
        // Only a warning, because a text column may contain digits.
        (KeyType::Integer, "char" | "character" | "text" | "varchar") => Ok(Some(mismatch)),
        _ => Ok(None),
    }
}

/// Returns a table or column name in lower case, without schema and quotes.
fn normalize_identifier(identifier: &str) -> String {
    let unqualified = identifier.rsplit('.').next().unwrap_or_default();
    unqualified.trim().trim_matches(['"', '`']).to_lowercase()
}

struct Catalog<'a> {
    database: &'a Database,
    timeout: Duration,
}

impl Catalog<'_> {
    /// Runs `sql` with `tables` as `{keys}`. Returns no rows on an error or a timeout.
    async fn query(&self, sql: &str, tables: Vec<String>) -> Vec<String> {
        let rows = async {
            let query = self.database.related_keys(sql, KeyType::Text).await?;
            query.stream_for(tables).try_collect().await
        };
        tokio::time::timeout(self.timeout, rows).await.ok().and_then(Result::ok).unwrap_or_default()
    }
}
