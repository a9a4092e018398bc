//! Warnings about combinations of settings that are valid but usually unintended.

use regex_lite::Regex;
use seawall::FOREVER;
use seawall_sql::Rows;

use super::error::SettingError;
use super::sections::cache::CacheConfig;
use super::sections::loader::LoaderConfig;

/// Matches an outermost `LIMIT` of more than one row.
const MULTI_ROW_LIMIT: &str = r"(?i)\blimit\s+(\d+\s*,\s*)?([2-9]|\d\d)([^(),]|\([^()]*\))*$";

pub fn find_cache_warnings(cache: &CacheConfig) -> Vec<SettingError> {
    let mut warnings = Vec::new();
    let mut add_warning = |key, message: &str| warnings.push(cache.path().join(key).error(message));
    if let LoaderConfig::Sql { query, key_column: None, rows } = &cache.loader {
        let multi_row_limit = Regex::new(MULTI_ROW_LIMIT).expect("the pattern is valid");
        if *rows == Rows::One && multi_row_limit.is_match(query) {
            add_warning("rows", r#"is "one", but the query's LIMIT is above 1; add rows = "many""#);
        }
        for name in cache.key_schema.names() {
            if !query.contains(&format!("{{{name}}}")) {
                let message =
                    format!("has no {{{name}}}, so every value of `{name}` returns the same rows");
                add_warning("query", &message);
            }
        }
    }
    let repeats_warmup = cache.warmup.as_ref().is_some_and(|warmup| warmup.interval.is_some());
    if repeats_warmup && cache.options.ttl == Some(FOREVER) && cache.rules.is_empty() {
        add_warning(
            "ttl",
            "is \"forever\", so `warm.every` refreshes no value; to refresh in the background, \
             use a short ttl with serve_stale = \"forever\"",
        );
    }
    warnings
}
