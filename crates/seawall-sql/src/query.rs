//! [`Query`]: a statement that loads the values of many keys.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::{FutureExt, TryFutureExt};
use seawall::{BoxError, Declined, Key};
use serde::de::DeserializeOwned;

use crate::driver::Driver;
use crate::error::Error;
use crate::key::KeyType;
use crate::query_config::{QueryConfig, Rows};
use crate::template::Template;

const DEFAULT_MAX_BYTES: usize = 32 << 20;

/// The results of one load: each key with its value or its error, in unspecified order.
/// Keys that were not found are omitted.
pub type Found<K, V> = Vec<(K, Result<V, Error>)>;

/// Configures a [`Query`]. Created by [`Database::query`](crate::Database::query) or
/// [`Database::composite_query`](crate::Database::composite_query).
#[must_use]
pub struct QueryBuilder {
    driver: Arc<dyn Driver>,
    /// An invalid template is reported by `prepare`.
    template: Result<Template, Error>,
    key_column: String,
    key_type: KeyType,
    rows: Rows,
    max_bytes: usize,
}

impl QueryBuilder {
    pub(crate) fn new(
        driver: Arc<dyn Driver>,
        template: Result<Template, Error>,
        key_column: String,
    ) -> Self {
        Self {
            driver,
            template,
            key_column,
            key_type: KeyType::default(),
            rows: Rows::default(),
            max_bytes: DEFAULT_MAX_BYTES,
        }
    }

    /// Sets the type that keys are bound as. The default is [`KeyType::Text`]. A composite query
    /// ignores this setting, because each key part has its own type.
    pub fn key_type(mut self, key_type: KeyType) -> Self {
        self.key_type = key_type;
        self
    }

    /// Sets the number of rows per key. The default is [`Rows::One`].
    pub fn rows(mut self, rows: Rows) -> Self {
        self.rows = rows;
        self
    }

    /// Sets the maximum size of a key's JSON. A larger key fails with [`Error::TooLarge`].
    /// The default is 32 MiB.
    pub fn max_bytes(mut self, max_bytes: usize) -> Self {
        self.max_bytes = max_bytes;
        self
    }

    /// Validates the statement and its columns by running the statement with no keys.
    ///
    /// If the database is down or locked, validation is deferred to the first load.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the statement or the key column is invalid.
    pub async fn prepare(self) -> Result<Query, Error> {
        let Self { driver, template, key_column, key_type, rows, max_bytes } = self;
        let template = template?;
        template.ensure_placeholders()?;
        let key_type = if template.is_composite() { KeyType::Text } else { key_type };
        let config = Arc::new(QueryConfig { template, key_column, key_type, rows, max_bytes });
        let query = Query { driver, config, is_validated: Arc::default() };
        query.validate_once().await.or_else(Error::ignore_transient)?;
        Ok(query)
    }
}

/// A validated statement that loads values by key from a [`Database`](crate::Database).
/// Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Query {
    driver: Arc<dyn Driver>,
    config: Arc<QueryConfig>,
    is_validated: Arc<AtomicBool>,
}

impl Query {
    async fn validate_once(&self) -> Result<(), Error> {
        if !self.is_validated.load(Ordering::Relaxed) {
            self.driver.clone().validate_query(self.config.clone()).await?;
            self.is_validated.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Loads the JSON of `keys`. A key that is invalid for the query's [`KeyType`] is not found.
    ///
    /// The future resolves only after the database has stopped executing the query, so a cache's
    /// `max_concurrency` bounds the queries that are really running.
    ///
    /// # Errors
    ///
    /// The future fails if the statement fails, times out or fails its deferred validation.
    /// An error that affects only one key is returned with that key, in [`Found`].
    pub fn load<K: Key>(
        &self,
        keys: Vec<K>,
    ) -> impl Future<Output = Result<Found<K, Vec<u8>>, Error>> + Send + use<K> {
        let query = self.clone();
        async move {
            query.validate_once().await?;
            let Self { driver, config, .. } = query;
            let (canonical_keys, key_groups): (Vec<_>, Vec<_>) =
                group_by_canonical_key(&config, keys)?.into_iter().unzip();
            let results = driver.load_keys(config, canonical_keys).await?;
            let mut found = Vec::with_capacity(key_groups.len());
            for (keys, result) in key_groups.into_iter().zip(results) {
                if let Some(result) = result.transpose() {
                    let results = std::iter::repeat_n(result, keys.len());
                    found.extend(keys.into_iter().zip(results));
                }
            }
            Ok(found)
        }
    }

    /// Like [`load`](Self::load), but deserializes each key's JSON into `V`: a struct with a
    /// field per column, or a `Vec` of such structs under [`Rows::Many`].
    ///
    /// # Errors
    ///
    /// As for [`load`](Self::load). A key whose JSON does not match `V` is returned with
    /// [`Error::Deserialize`].
    pub fn load_as<K: Key, V: DeserializeOwned>(
        &self,
        keys: Vec<K>,
    ) -> impl Future<Output = Result<Found<K, V>, Error>> + Send + use<K, V> {
        self.load(keys).map_ok(move |found| {
            found.into_iter().map(|(key, json)| (key, json.and_then(deserialize_json))).collect()
        })
    }

    /// Loads the JSON of one key, with the signature of a cache's `loader`. Prefer this method
    /// for composite keys: a batch would run their statements sequentially within one timeout.
    ///
    /// # Errors
    ///
    /// The boxed error is an [`Error`]. An error that affects only `key` is wrapped in
    /// [`Declined`], so that it does not count toward the origin's circuit breaker.
    pub fn load_one<K: Key>(
        &self,
        key: K,
    ) -> impl Future<Output = Result<Option<Vec<u8>>, BoxError>> + Send + use<K> {
        self.load(vec![key]).map(take_single_value)
    }

    /// Like [`load_one`](Self::load_one), but deserializes the JSON into `V`.
    ///
    /// # Errors
    ///
    /// As for [`load_one`](Self::load_one), and [`Error::Deserialize`] if the JSON does not
    /// match `V`.
    pub fn load_one_as<K: Key, V: DeserializeOwned>(
        &self,
        key: K,
    ) -> impl Future<Output = Result<Option<V>, BoxError>> + Send + use<K, V> {
        self.load_as(vec![key]).map(take_single_value)
    }

    /// Returns the text parts of a composite key that the statement uses, but never as
    /// `column = {part}`. Keys that differ in these parts may match the same rows, so the keys
    /// that a row affects cannot be derived from the row's values.
    pub fn loose_parts(&self) -> &[String] {
        self.config.template.bindings().map_or(&[], |bindings| bindings.inexact_parts())
    }
}

/// Groups the distinct `keys` by canonical form, such as `007` and `7` for an integer key.
/// Keys that are invalid for the key type are dropped.
fn group_by_canonical_key<K: Key>(
    config: &QueryConfig,
    keys: Vec<K>,
) -> Result<HashMap<String, Vec<K>>, Error> {
    let mut groups: HashMap<String, Vec<K>> = HashMap::with_capacity(keys.len());
    for key in keys {
        let mut text = String::new();
        key.write(&mut text);
        if let Some(bindings) = config.template.bindings() {
            bindings.validate_part_count(&text)?;
        }
        if let Some(canonical_key) = config.key_type.canonicalize(&text) {
            let group = groups.entry(canonical_key).or_default();
            if !group.contains(&key) {
                group.push(key);
            }
        }
    }
    Ok(groups)
}

fn deserialize_json<V: DeserializeOwned>(json: Vec<u8>) -> Result<V, Error> {
    serde_json::from_slice(&json).map_err(|error| Error::Deserialize(error.to_string()))
}

fn take_single_value<K, V>(found: Result<Found<K, V>, Error>) -> Result<Option<V>, BoxError> {
    let result = found?.pop().map(|(_, result)| result);
    result.transpose().map_err(|error| Declined(error.into()).into())
}
