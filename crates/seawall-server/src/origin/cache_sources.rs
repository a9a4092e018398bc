//! Everything that one cache reads from its origin.

use std::sync::Arc;

use seawall::Keys;

use super::connections::Connection;
use super::failure_log::FailureLog;
use super::fingerprint::encode_loader_fingerprint;
use super::http_loader::HttpLoader;
use super::key_sources::{FeedsReady, open_filter_keys, open_warmup_keys};
use super::sql_loader::{SqlLoader, prepare_cache_query};
use crate::config::{CacheConfig, Config, LoaderConfig, SettingError};

pub struct CacheSources {
    pub loader: Loader,
    pub fingerprint: String,
    /// Shared with `loader`.
    pub failure_log: Arc<FailureLog>,
    pub filter_keys: Option<Keys<String>>,
    pub warmup_keys: Option<Keys<String>>,
}

/// A loader logs its own failures, because a stale value or the fallback may hide a failure from
/// every request.
pub enum Loader {
    /// Loads many keys with one query.
    SqlBatch(SqlLoader),
    /// Loads one composite key with each query.
    SqlSingle(SqlLoader),
    Http(Arc<HttpLoader>),
}

impl CacheSources {
    /// Checks the queries and the key file of `cache`, but loads no value and lists no keys.
    pub async fn open(
        config: &Config,
        cache: &CacheConfig,
        connection: &Connection,
        feeds_ready: &FeedsReady,
    ) -> Result<Self, SettingError> {
        let origin = &config.origins[&cache.origin_name];
        let failure_log = Arc::new(FailureLog::for_cache(&cache.name));
        let loader = match (&cache.loader, connection) {
            (LoaderConfig::Sql { .. }, Connection::Sql(database)) => {
                let query = prepare_cache_query(cache, database).await?;
                let loader = SqlLoader::new(query, failure_log.clone());
                if cache.key_schema.is_composite() {
                    Loader::SqlSingle(loader)
                } else {
                    Loader::SqlBatch(loader)
                }
            }
            (LoaderConfig::Http(path), Connection::Http { client, base_url }) => {
                Loader::Http(Arc::new(HttpLoader::new(
                    client.clone(),
                    base_url,
                    path.clone(),
                    cache.max_body_bytes(),
                    origin.timeout,
                    failure_log.clone(),
                )))
            }
            _ => unreachable!("a cache's loader is parsed according to the kind of its origin"),
        };
        let feeds_ready = (!cache.rules.is_empty()).then_some(feeds_ready);
        let config_directory = &config.config_directory;
        Ok(Self {
            loader,
            fingerprint: encode_loader_fingerprint(cache, &origin.url),
            failure_log,
            filter_keys: open_filter_keys(cache, connection, feeds_ready).await?,
            warmup_keys: open_warmup_keys(cache, connection, config_directory, feeds_ready).await?,
        })
    }
}
