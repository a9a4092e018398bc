//! The entry point, from which caches, origins, feeds and stocks are built.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cache::{CacheBuilder, CacheNames};
use crate::codec::{Codec, Json};
use crate::context::Context;
use crate::error::Error;
use crate::feed::FeedBuilder;
use crate::key::Key;
use crate::metrics::Metrics;
use crate::origin::{OriginBuilder, OriginRegistry};
use crate::redis::{
    Connector, Finding, Keyspace, ReadFrom, RedisClient, RedisConfig, Usage, inspect_deployment,
};
use crate::remote::InvalidationRetrier;
use crate::resilience::Breaker;
use crate::stock::StockBuilder;
use crate::stock::ledger::Ledger;

/// One instance: its Redis connections, if any, and its caches.
///
/// Create one when the program starts. Clones share all state. The connections close when the
/// instance and everything that was built from it are dropped.
#[derive(Clone)]
pub struct Seawall {
    context: Context,
    origins: Arc<OriginRegistry>,
    cache_names: Arc<CacheNames>,
    retrier: Option<Arc<InvalidationRetrier>>,
}

impl Seawall {
    fn new(context: Context) -> Self {
        let build_retrier = |client| Arc::new(InvalidationRetrier::new(client));
        let retrier = context.redis.clone().map(build_retrier);
        Self { context, origins: Arc::default(), cache_names: Arc::default(), retrier }
    }

    /// An instance without Redis. Its caches have only the local tier.
    pub fn local() -> Self {
        Self::new(Context::default())
    }

    /// An instance that uses the Redis at `url`, with default settings.
    ///
    /// ```text
    /// redis://host:6379               standalone, or one node of a Cluster
    /// redis://a:6379,b:6379           several seed nodes
    /// rediss://user:password@host/2   TLS, an ACL user and a database
    /// redis+sentinel://a:26379,b:26379/mymaster
    /// ```
    ///
    /// # Errors
    /// As [`RedisBuilder::connect`].
    pub async fn connect(url: impl Into<String>) -> Result<Self, Error> {
        Self::redis(url).connect().await
    }

    /// As [`Seawall::connect`], but returns a builder for other settings.
    pub fn redis(url: impl Into<String>) -> RedisBuilder {
        RedisBuilder(RedisConfig::default()).seed(url)
    }

    /// Returns a builder for a cache whose values are stored as JSON in Redis. Instances share the
    /// entries of caches with the same `name`, which is up to 128 letters, digits, `_` and `-`.
    pub fn cache<K, V>(&self, name: impl Into<String>) -> CacheBuilder<K, V>
    where
        K: Key,
        V: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        self.cache_with_codec(name, Json)
    }

    /// As [`Seawall::cache`], with another encoding.
    pub fn cache_with_codec<K: Key, V: Send + Sync + 'static>(
        &self,
        name: impl Into<String>,
        codec: impl Codec<V>,
    ) -> CacheBuilder<K, V> {
        let Self { context, cache_names, retrier, .. } = self.clone();
        CacheBuilder::new(context, cache_names, retrier, name.into(), Box::new(codec))
    }

    /// Returns a builder for the limits of a database or service, which caches can share.
    pub fn origin(&self, name: impl Into<String>) -> OriginBuilder {
        OriginBuilder::new(self.context.clone(), self.origins.clone(), name.into())
    }

    /// Returns a builder for a change feed. Instances share the feed of one `name`.
    #[doc(hidden)]
    pub fn feed(&self, name: impl Into<String>) -> FeedBuilder {
        FeedBuilder::new(self.context.clone(), name.into())
    }

    /// Returns a builder for a stock of items. Instances share the stock of one `name` in one `ledger`.
    pub fn stock(&self, name: impl Into<String>, ledger: impl Ledger) -> StockBuilder {
        StockBuilder::new(self.context.clone(), name.into(), Arc::new(ledger))
    }

    /// The Prometheus metrics of this instance and of everything that is built from it, now or later.
    pub fn metrics(&self) -> Metrics {
        Metrics::new(self.context.metrics.clone(), self.context.redis.clone())
    }

    /// Waits until Redis has acknowledged every invalidation that failed or was cancelled. Call it
    /// before the program exits, or those invalidations are lost.
    ///
    /// # Errors
    /// [`Error::Redis`] if an invalidation is still pending after `timeout`.
    pub async fn drain(&self, timeout: Duration) -> Result<(), Error> {
        let Some(retrier) = &self.retrier else { return Ok(()) };
        let acknowledged = self.context.spawner.resume_during(retrier.wait_until_acknowledged());
        let result = tokio::time::timeout(timeout, acknowledged).await;
        result.map_err(|_| Error::Redis("some invalidations are not acknowledged yet".into()))
    }
}

impl std::fmt::Debug for Seawall {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Seawall").field("redis", &self.retrier.is_some()).finish_non_exhaustive()
    }
}

/// Configures the connections to Redis. Made by [`Seawall::redis`].
#[must_use]
pub struct RedisBuilder(RedisConfig);

impl RedisBuilder {
    /// Adds the URL of another seed node, in case the first one is down.
    pub fn seed(mut self, url: impl Into<String>) -> Self {
        self.0.urls.push(url.into());
        self
    }

    /// The text before every Redis key. Empty by default.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self(RedisConfig { keyspace: Keyspace(prefix.into()), ..self.0 })
    }

    /// How long a command may take before the read continues without Redis. 250 ms by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self(RedisConfig { timeout, ..self.0 })
    }

    /// The longest that another instance can serve an invalidated value as fresh while Redis
    /// fails. 5 s by default.
    pub fn max_staleness(self, max_staleness: Duration) -> Self {
        Self(RedisConfig { max_staleness, ..self.0 })
    }

    /// Which nodes serve reads. Primaries by default.
    pub fn read_from(self, read_from: ReadFrom) -> Self {
        Self(RedisConfig { read_from, ..self.0 })
    }

    /// The circuit breaker of each node. [`Breaker::REDIS`] by default.
    pub fn breaker(self, breaker: Breaker) -> Self {
        Self(RedisConfig { breaker, ..self.0 })
    }

    /// The certificate authorities to trust over TLS, as PEM, instead of the system's.
    #[cfg(feature = "tls")]
    pub fn ca_certificate(self, pem: impl Into<Vec<u8>>) -> Self {
        Self(RedisConfig { ca_certificate: Some(pem.into()), ..self.0 })
    }

    /// The certificate and private key to present over TLS, as PEM.
    #[cfg(feature = "tls")]
    pub fn client_certificate(self, pem: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        Self(RedisConfig { client_certificate: Some((pem.into(), key.into())), ..self.0 })
    }

    /// Validates the settings without connecting.
    ///
    /// # Errors
    /// [`Error::Config`] for the first invalid setting.
    pub fn check(&self) -> Result<(), Error> {
        Connector::new(&self.0).map(drop)
    }

    /// Checks every primary: tracking, the ACL, eviction, replicas, slot coverage, and other
    /// programs' keys under the caches' names. It ends within 25 s, and writes only the tracking
    /// probe, a key that expires after a second.
    pub async fn inspect(self, usage: &Usage) -> Vec<Finding> {
        inspect_deployment(self.0, usage).await
    }

    /// Makes a first connection attempt. If Redis is down, caches work without it until it is back.
    ///
    /// # Errors
    /// [`Error::Config`] for an invalid setting, password or database.
    pub async fn connect(self) -> Result<Seawall, Error> {
        let context = Context::default();
        let redis = Some(RedisClient::connect(self.0, context.spawner.clone()).await?);
        Ok(Seawall::new(Context { redis, ..context }))
    }
}
