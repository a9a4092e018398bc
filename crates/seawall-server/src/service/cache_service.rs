//! One cache with its key checks, failure log and security log.

use std::sync::Arc;

use futures_util::future::join_all;
use seawall::{Answer, Cache, Error, HotKey, Source};
use seawall_sql::Rows;

use super::error::ServiceError;
use crate::access::{ClientAddress, SecurityEvent, SecurityLog};
use crate::config::{CacheConfig, LoaderConfig};
use crate::origin::FailureLog;
use crate::template::{OriginPathTemplate, TagTemplate, describe_tags};
use crate::value::{Cacheability, CachedResponse, EMPTY_JSON_ARRAY};

pub struct CacheService {
    cache: Cache<String, CachedResponse>,
    has_composite_keys: bool,
    tags: Vec<TagTemplate>,
    /// Set if the origin is HTTP, where keys become part of a URL.
    origin_path: Option<OriginPathTemplate>,
    /// Served for a key that is not found. Set only with `rows = "many"`.
    empty_array: Option<CachedResponse>,
    failure_log: Arc<FailureLog>,
    security_log: SecurityLog,
}

/// The result of a successful read.
pub struct Lookup<'a> {
    answer: Answer<CachedResponse>,
    empty_array: Option<&'a CachedResponse>,
}

impl Lookup<'_> {
    /// Returns the response to serve, or `None` for "not found".
    pub fn response(&self) -> Option<&CachedResponse> {
        get_existing_value(&self.answer).or(self.empty_array)
    }

    pub fn source(&self) -> Source {
        self.answer.source()
    }

    pub fn is_stale(&self) -> bool {
        self.answer.is_stale()
    }
}

impl CacheService {
    pub(super) fn new(
        config: &CacheConfig,
        cache: Cache<String, CachedResponse>,
        failure_log: Arc<FailureLog>,
    ) -> Self {
        let origin_path = match &config.loader {
            LoaderConfig::Http(path) => Some(path.clone()),
            LoaderConfig::Sql { .. } => None,
        };
        let has_many_rows = matches!(config.loader, LoaderConfig::Sql { rows: Rows::Many, .. });
        Self {
            cache,
            has_composite_keys: config.key_schema.is_composite(),
            tags: config.tags.clone(),
            origin_path,
            empty_array: has_many_rows.then(|| CachedResponse::from_json(EMPTY_JSON_ARRAY.into())),
            failure_log,
            security_log: SecurityLog::new(Some(&config.name)),
        }
    }

    pub(super) fn cache(&self) -> &Cache<String, CachedResponse> {
        &self.cache
    }

    pub fn has_composite_keys(&self) -> bool {
        self.has_composite_keys
    }

    pub fn security_log(&self) -> &SecurityLog {
        &self.security_log
    }

    pub(super) async fn wait_until_ready(&self) {
        self.cache.ready().await;
    }

    /// Reads `key` through the cache. `resolve_client` is called only to record a security event,
    /// so a hit does not pay for identifying the client.
    pub async fn get(
        &self,
        key: &[u8],
        resolve_client: impl FnOnce() -> ClientAddress,
    ) -> Result<Lookup<'_>, ServiceError> {
        let result = match self.decode_key(key) {
            Ok(key) => self.cache.lookup(key).await,
            Err(error) => Err(error),
        };
        if let Some(event) = classify_security_event(&result) {
            self.security_log.record_event(event, resolve_client());
        }
        match result {
            Ok(answer) => Ok(Lookup { answer, empty_array: self.empty_array.as_ref() }),
            Err(error) => {
                if !matches!(error, Error::InvalidKey(_)) {
                    self.failure_log.log(&[String::from_utf8_lossy(key)], &error);
                }
                Err(error.into())
            }
        }
    }

    /// Invalidates `key`, and `alternative_key` if the request has a second interpretation. An
    /// extra invalidation is harmless. Fails with the error of `key` only if neither key is valid.
    pub async fn invalidate_key(
        &self,
        key: &[u8],
        alternative_key: Option<&str>,
    ) -> Result<(), ServiceError> {
        let alternative_key = alternative_key.filter(|alternative| {
            alternative.as_bytes() != key && self.validate_key(alternative.as_bytes()).is_ok()
        });
        let key = match self.validate_key(key) {
            Ok(key) => Some(key),
            Err(_) if alternative_key.is_some() => None,
            Err(error) => return Err(error.into()),
        };
        let keys: Vec<_> = key.into_iter().chain(alternative_key).collect();
        self.cache.invalidate_many(keys).await.map_err(ServiceError::from_invalidation_error)
    }

    /// [`ServiceError::InvalidKey`] names the first invalid key, and means that all valid keys were
    /// invalidated.
    pub async fn invalidate_keys(&self, keys: Vec<String>) -> Result<(), ServiceError> {
        let (valid_keys, validation_result) = self.retain_valid_keys(keys);
        let result = self.cache.invalidate_many(&valid_keys).await;
        result.map_err(ServiceError::from_invalidation_error).and(validation_result)
    }

    /// [`ServiceError::InvalidKey`] names the first invalid key, and means that all valid keys were
    /// loaded.
    pub async fn warm_keys(&self, keys: Vec<String>) -> Result<(), ServiceError> {
        let (valid_keys, validation_result) = self.retain_valid_keys(keys);
        self.cache.warm(valid_keys).await?;
        validation_result
    }

    /// Invalidates `tag`, and its canonical form under each template that `tag` matches.
    pub async fn invalidate_tag(&self, tag: &str) -> Result<(), ServiceError> {
        let mut tags: Vec<_> =
            self.tags.iter().filter_map(|template| template.canonicalize(tag)).collect();
        if tags.is_empty() {
            return Err(ServiceError::InvalidTag(describe_tags(&self.tags)));
        }
        // A text part may contain the template's separators, so the match may have split the tag
        // at the wrong position.
        tags.push(tag.into());
        tags.sort();
        tags.dedup();
        let results = join_all(tags.iter().map(|tag| self.cache.invalidate_tag(tag))).await;
        results
            .into_iter()
            .collect::<Result<(), _>>()
            .map_err(ServiceError::from_invalidation_error)
    }

    pub async fn clear(&self) -> Result<(), ServiceError> {
        self.cache.clear().await.map_err(ServiceError::from_invalidation_error)
    }

    pub fn get_hot_keys(&self) -> Vec<HotKey<String>> {
        self.cache.hot()
    }

    /// Applies the server's checks. A lookup then applies the cache's key rule.
    fn decode_key<'a>(&self, key: &'a [u8]) -> Result<&'a str, Error> {
        let key = str::from_utf8(key).map_err(|_| Error::InvalidKey("not valid UTF-8".into()))?;
        if self.origin_path.as_ref().is_some_and(|path| path.is_path_traversal(key)) {
            return Err(Error::InvalidKey("contains a dot segment or an empty part".into()));
        }
        Ok(key)
    }

    /// Applies the server's checks and the cache's key rule.
    fn validate_key<'a>(&self, key: &'a [u8]) -> Result<&'a str, Error> {
        let key = self.decode_key(key)?;
        self.cache.check_key(key)?;
        Ok(key)
    }

    /// Returns the valid keys, and the error of the first invalid key.
    fn retain_valid_keys(&self, mut keys: Vec<String>) -> (Vec<String>, Result<(), ServiceError>) {
        let mut first_error = None;
        keys.retain(|key| {
            let Err(error) = self.validate_key(key.as_bytes()) else { return true };
            first_error
                .get_or_insert_with(|| ServiceError::InvalidKey(format!("{key:?}: {error}")));
            false
        });
        (keys, first_error.map_or(Ok(()), Err))
    }
}

fn get_existing_value(answer: &Answer<CachedResponse>) -> Option<&CachedResponse> {
    answer.value().filter(|response| response.cacheability() != Cacheability::PrivateNotFound)
}

fn classify_security_event(
    result: &Result<Answer<CachedResponse>, Error>,
) -> Option<SecurityEvent> {
    match result {
        Ok(answer) => get_existing_value(answer).is_none().then_some(SecurityEvent::Flood),
        Err(Error::InvalidKey(_)) => Some(SecurityEvent::Flood),
        Err(Error::Overloaded { .. } | Error::BreakerOpen { .. } | Error::Redis(_)) => {
            Some(SecurityEvent::Shed)
        }
        Err(_) => None,
    }
}
