//! Checks the queries, the key file and the rules of a cache.

use seawall::{Finding, Severity};

use super::context::{CheckContext, MAX_CHECK_TIMEOUT};
use super::report::create_finding;
use crate::config::{CacheConfig, LoaderConfig, WarmupKeys};
use crate::origin::{Connection, check_warmup_file, prepare_cache_query, prepare_key_query};
use crate::service::validate_rules;

pub async fn check_cache(context: &CheckContext<'_>, cache: &CacheConfig) -> Vec<Finding> {
    let subject = cache.path().to_string();
    let (query, filter, warmup, rules) = tokio::join!(
        check_query(context, cache, &subject),
        check_filter(context, cache, &subject),
        check_warmup(context, cache, &subject),
        check_rules(context, cache, &subject),
    );
    [query, filter, warmup].into_iter().flatten().chain(rules).collect()
}

async fn check_query(
    context: &CheckContext<'_>,
    cache: &CacheConfig,
    subject: &str,
) -> Option<Finding> {
    let LoaderConfig::Sql { key_column, .. } = &cache.loader else { return None };
    let description =
        if key_column.is_some() { "`query` with its `key_column`" } else { "`query`" };
    let check = async |connection: &Connection| {
        let database = connection.database().expect("a cache with a query has a SQL origin");
        // Preparing succeeds if the connection fails, but loading zero keys reports the failure.
        prepare_cache_query(cache, database).await?.load::<String>(Vec::new()).await?;
        Ok(())
    };
    Some(context.check_on_origin(subject, description, &cache.origin_name, check).await)
}

async fn check_filter(
    context: &CheckContext<'_>,
    cache: &CacheConfig,
    subject: &str,
) -> Option<Finding> {
    let sql = cache.filter.as_ref()?.keys_query.trim();
    Some(check_key_query(context, cache, subject, "filter", sql).await)
}

async fn check_warmup(
    context: &CheckContext<'_>,
    cache: &CacheConfig,
    subject: &str,
) -> Option<Finding> {
    Some(match &cache.warmup.as_ref()?.keys {
        WarmupKeys::Query(sql) => check_key_query(context, cache, subject, "warm", sql).await,
        WarmupKeys::File(path) => {
            let result = check_warmup_file(cache, &context.config().config_directory.join(path));
            context.describe_result(subject, "`warm`", result.map_err(Into::into))
        }
    })
}

async fn check_key_query(
    context: &CheckContext<'_>,
    cache: &CacheConfig,
    subject: &str,
    table_name: &str,
    sql: &str,
) -> Finding {
    let check = async |connection: &Connection| {
        Ok(prepare_key_query(cache, table_name, sql, connection).await?.check().await?)
    };
    context.check_on_origin(subject, &format!("`{table_name}`"), &cache.origin_name, check).await
}

async fn check_rules(
    context: &CheckContext<'_>,
    cache: &CacheConfig,
    subject: &str,
) -> Vec<Finding> {
    let validation = validate_rules(context.config(), cache, context.connections());
    match tokio::time::timeout(MAX_CHECK_TIMEOUT, validation).await {
        Ok(Ok(warnings)) => warnings
            .into_iter()
            .map(|warning| context.describe_setting_error(Severity::Warning, subject, warning))
            .collect(),
        Ok(Err(error)) => vec![context.describe_setting_error(Severity::Error, subject, error)],
        Err(_) => {
            let text = "the rules could not be checked; look for a lock on the database catalog";
            vec![create_finding(Severity::Warning, subject, text)]
        }
    }
}
