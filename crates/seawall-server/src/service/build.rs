//! Builds [`Services`] from a [`Config`]. Only this module calls the library's builders.
//!
//! Startup has three steps, so that most errors are reported before the server contacts Redis:
//! [`validate_config`] does no I/O, [`prepare_origins`] contacts the origins, and
//! [`build_services`] contacts Redis and starts background tasks.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use futures_util::future::try_join_all;
use indexmap::IndexMap;
use seawall::{
    BoxError, CacheBuilder, Filter, Finding, KeyRule, Origin, OriginBuilder, RedisBuilder, Seawall,
    Stock, StockBuilder, Usage,
};
use seawall_feed::{Feed, FeedBuilder, Rule, Source};
use seawall_sql::{KeyType, SqlLedger};

use super::cache_service::CacheService;
use super::feeds::Feeds;
use super::rule_validation::{get_keys_query_origin, prepare_rule_keys_query, validate_rules};
use super::services::Services;
use super::stock_service::StockService;
use crate::config::{
    CacheConfig, Config, FeedConfig, FeedSource, FilterConfig, KeyPartRule, OriginConfig,
    RedisConfig, RuleConfig, RuleTarget, SettingError, SettingPath, StockConfig,
};
use crate::origin::{CacheSources, Connections, FeedsReady, Loader, describe_sql_error};
use crate::value::{Cacheability, CachedResponse, ResponseCodec};

type ResponseCacheBuilder = CacheBuilder<String, CachedResponse>;

/// Calls a builder's setter only for a setting that is present, so that the library's default
/// applies otherwise.
trait SetIfSome: Sized {
    fn set_if_some<T>(self, value: Option<T>, setter: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => setter(self, value),
            None => self,
        }
    }
}

impl<B> SetIfSome for B {}

/// Checks `config` against the library's limits, without I/O or background tasks.
pub fn validate_config(config: &Config) -> Result<(), SettingError> {
    if let Some(redis) = &config.redis {
        configure_redis(redis).check().map_err(|error| redis.path().attribute_error(error))?;
    }
    config.origins.values().try_for_each(validate_origin)?;
    for cache in config.caches.values() {
        validate_cache(cache, config.redis.is_some())
            .map_err(|error| cache.path().attribute_error(error))?;
    }
    if config.caches.is_empty() && config.stocks.is_empty() {
        let message = "is missing; add a section such as [cache.product]";
        return Err(SettingPath::new("cache").error(message));
    }
    Ok(())
}

pub fn validate_origin(origin: &OriginConfig) -> Result<(), SettingError> {
    build_origin(origin, &Seawall::local()).map(drop)
}

/// The origin is not open yet, so the loader and the key sources are placeholders that never run.
fn validate_cache(cache: &CacheConfig, has_redis: bool) -> Result<(), seawall::Error> {
    let no_keys = || seawall::Keys::list(|| async { Ok::<_, BoxError>(Vec::new()) });
    configure_cache(cache, &Seawall::local())
        .loader(async |_| Ok::<_, BoxError>(None))
        .set_if_some(cache.filter.as_ref(), |builder, filter| {
            builder.filter(configure_filter(filter, Filter::new(no_keys())))
        })
        .set_if_some(cache.warmup.as_ref(), |builder, warmup| {
            builder.warm(no_keys()).set_if_some(warmup.interval, CacheBuilder::warm_every)
        })
        .validate(has_redis)
}

/// The open origins of a configuration, with checked queries.
pub struct PreparedOrigins {
    connections: Connections,
    /// One item for each cache, in the order of `Config::caches`.
    cache_sources: Vec<CacheSources>,
    feeds_ready: FeedsReady,
}

/// Opens every origin, and checks the queries, key files and rules of every cache. Also returns
/// the warnings about `config`.
pub async fn prepare_origins(
    config: &Config,
) -> Result<(PreparedOrigins, Vec<SettingError>), SettingError> {
    let connections = Connections::open_all(config).await?;
    let feeds_ready = FeedsReady::default();
    let mut cache_sources = Vec::new();
    for cache in config.caches.values() {
        let connection = connections.get(&cache.origin_name).expect("every origin is open");
        cache_sources.push(CacheSources::open(config, cache, connection, &feeds_ready).await?);
    }
    let validations =
        config.caches.values().map(|cache| validate_rules(config, cache, &connections));
    let warnings = try_join_all(validations).await?.into_iter().flatten().collect();
    Ok((PreparedOrigins { connections, cache_sources, feeds_ready }, warnings))
}

/// Connects to Redis, builds every cache and stock, and starts every feed.
///
/// An incorrect Redis password is an error, but an unreachable Redis is not.
pub async fn build_services(
    config: &Config,
    prepared: PreparedOrigins,
) -> Result<Services, SettingError> {
    let PreparedOrigins { connections, cache_sources, feeds_ready } = prepared;
    let seawall = match &config.redis {
        Some(redis) => {
            let result = configure_redis(redis).connect().await;
            result.map_err(|error| redis.path().attribute_error(error))?
        }
        None => Seawall::local(),
    };
    let mut origins = HashMap::new();
    for (name, origin) in &config.origins {
        origins.insert(name.as_str(), build_origin(origin, &seawall)?);
    }
    let mut caches = IndexMap::new();
    for (cache, sources) in config.caches.values().zip(cache_sources) {
        let service = build_cache(cache, sources, &origins[cache.origin_name.as_str()], &seawall)?;
        caches.insert(cache.name.clone(), Arc::new(service));
    }
    let stocks = build_stocks(config, &connections, &origins, &seawall).await?;
    let feed_builders = try_join_all(config.feeds.values().map(async |feed| {
        let builder = configure_feed(config, feed, &connections, &caches, &seawall).await?;
        Ok::<_, SettingError>((feed, builder))
    }));
    let feeds = Feeds::start(feed_builders.await?, feeds_ready).await?;
    Ok(Services::new(seawall, caches, stocks, feeds))
}

/// Checks that the Redis deployment supports the features that `config` uses.
pub async fn inspect_redis(config: &Config, redis: &RedisConfig) -> Vec<Finding> {
    let usage = Usage {
        caches: config.caches.keys().cloned().collect(),
        filter: config.caches.values().any(|cache| cache.filter.is_some()),
        rate_limit: config.origins.values().any(|origin| origin.rate_limit.is_some()),
        stock: !config.stocks.is_empty(),
    };
    configure_redis(redis).inspect(&usage).await
}

fn configure_redis(redis: &RedisConfig) -> RedisBuilder {
    let (first_url, other_urls) = redis.seed_urls.split_first().expect("`url` is not empty");
    other_urls
        .iter()
        .fold(Seawall::redis(first_url), RedisBuilder::seed)
        .set_if_some(redis.prefix.as_ref(), RedisBuilder::prefix)
        .set_if_some(redis.timeout, RedisBuilder::timeout)
        .set_if_some(redis.max_staleness, RedisBuilder::max_staleness)
        .set_if_some(redis.read_from, RedisBuilder::read_from)
        .breaker(redis.breaker)
        .set_if_some(redis.ca_certificate_pem.as_deref(), RedisBuilder::ca_certificate)
        .set_if_some(redis.client_identity.clone(), |builder, identity| {
            builder.client_certificate(identity.certificate_pem, identity.key_pem)
        })
}

fn build_origin(origin: &OriginConfig, seawall: &Seawall) -> Result<Origin, SettingError> {
    seawall
        .origin(&origin.name)
        .timeout(origin.timeout)
        .max_concurrency(origin.max_concurrency)
        .breaker(origin.breaker)
        .set_if_some(origin.replica_lag, OriginBuilder::replica_lag)
        .set_if_some(origin.rate_limit, |builder, limit| {
            builder.rate_limit(limit.per_second, limit.burst)
        })
        .build()
        .map_err(|error| origin.path().attribute_error(error))
}

fn build_cache(
    config: &CacheConfig,
    sources: CacheSources,
    origin: &Origin,
    seawall: &Seawall,
) -> Result<CacheService, SettingError> {
    let CacheSources { loader, fingerprint, failure_log, filter_keys, warmup_keys } = sources;
    let builder = configure_cache(config, seawall)
        .origin(origin)
        .fingerprint(fingerprint)
        .set_if_some(config.filter.as_ref().zip(filter_keys), |builder, (filter, keys)| {
            builder.filter(configure_filter(filter, Filter::new(keys)))
        })
        .set_if_some(config.warmup.as_ref().zip(warmup_keys), |builder, (warmup, keys)| {
            builder.warm(keys).set_if_some(warmup.interval, CacheBuilder::warm_every)
        });
    let builder = match loader {
        Loader::SqlBatch(loader) => builder.try_batch_loader(move |keys| loader.load_batch(keys)),
        Loader::SqlSingle(loader) => builder.loader(move |key| loader.load_one(key)),
        Loader::Http(loader) => builder
            .store_if(|response| response.cacheability() == Cacheability::Shared)
            .loader(move |key| loader.clone().load(key)),
    };
    let cache = builder.build().map_err(|error| config.path().attribute_error(error))?;
    Ok(CacheService::new(config, cache, failure_log))
}

/// Applies the settings that do not depend on the origin.
fn configure_cache(config: &CacheConfig, seawall: &Seawall) -> ResponseCacheBuilder {
    let options = &config.options;
    let tags = (!config.tags.is_empty()).then(|| config.tags.clone());
    seawall
        .cache_with_codec(&config.name, ResponseCodec)
        .key(build_key_rule(config))
        .set_if_some(options.version, CacheBuilder::version)
        .set_if_some(options.ttl, CacheBuilder::ttl)
        .set_if_some(options.jitter, CacheBuilder::jitter)
        .set_if_some(options.local_ttl, CacheBuilder::local_ttl)
        .set_if_some(options.absent_ttl, CacheBuilder::absent_ttl)
        .set_if_some(options.refresh_ahead, CacheBuilder::refresh_ahead)
        .set_if_some(options.serve_stale, CacheBuilder::serve_stale)
        .set_if_some(options.stale_if_error, CacheBuilder::stale_if_error)
        .set_if_some(options.priority, CacheBuilder::priority)
        .set_if_some(options.when_redis_is_down, CacheBuilder::when_redis_is_down)
        .set_if_some(options.max_memory, CacheBuilder::max_memory)
        .set_if_some(options.max_entries, CacheBuilder::max_entries)
        .set_if_some(options.max_value, CacheBuilder::max_value)
        .set_if_some(options.audit_per_second, CacheBuilder::audit_per_second)
        .set_if_some(config.fallback.clone(), |builder: ResponseCacheBuilder, fallback| {
            builder.fallback(move |key| CachedResponse::from_json(fallback.render(key).into()))
        })
        .set_if_some(tags, |builder, tags| {
            builder.tags(move |key| tags.iter().map(|tag| tag.render(key)).collect::<Vec<_>>())
        })
}

fn configure_filter(config: &FilterConfig, filter: Filter<String>) -> Filter<String> {
    filter
        .fingerprint(&config.keys_query)
        .set_if_some(config.false_positive_rate, Filter::false_positive_rate)
        .set_if_some(config.verify_per_second, Filter::verify_per_second)
        .set_if_some(config.rebuild_every, Filter::rebuild_every)
}

fn build_key_rule(cache: &CacheConfig) -> KeyRule {
    match &cache.key_rules[..] {
        [rule] => build_key_part_rule(rule),
        rules => {
            let rules = rules.iter().map(build_key_part_rule);
            KeyRule::parts(cache.key_schema.names().iter().zip(rules))
        }
    }
}

fn build_key_part_rule(rule: &KeyPartRule) -> KeyRule {
    let base_rule = match rule.key_type {
        KeyType::Text => KeyRule::text(),
        KeyType::Integer => KeyRule::integer(),
        KeyType::Uuid => KeyRule::uuid(),
    };
    base_rule
        .set_if_some(rule.min, KeyRule::min)
        .set_if_some(rule.max, KeyRule::max)
        .set_if_some(rule.max_length, KeyRule::max_length)
        .set_if_some(rule.pattern.as_deref(), KeyRule::pattern)
}

/// Also creates the ledger tables in each reachable database.
async fn build_stocks(
    config: &Config,
    connections: &Connections,
    origins: &HashMap<&str, Origin>,
    seawall: &Seawall,
) -> Result<IndexMap<String, StockService>, SettingError> {
    let mut stocks = IndexMap::new();
    // The stocks of one origin share its limits, so they also share one pool of ledger connections.
    let mut ledgers = HashMap::new();
    for (name, stock_config) in &config.stocks {
        let origin_name = stock_config.origin_name.as_str();
        let ledger = match ledgers.entry(origin_name) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let database = connections.get_database(origin_name).expect("a ledger is in SQL");
                entry.insert(database.ledger().await.map_err(|error| {
                    config.origins[origin_name].path().join("url").error(describe_sql_error(error))
                })?)
            }
        };
        let stock = build_stock(stock_config, ledger.clone(), &origins[origin_name], seawall)?;
        if stock_config.order_token.is_some() && config.server.admin_token.is_none() {
            tracing::warn!(
                "`stock.{name}.token` protects only orders, so any local process can restock or \
                 close a sale; also set `admin.token`"
            );
        }
        stocks.insert(name.clone(), StockService::new(stock_config, stock));
    }
    Ok(stocks)
}

/// Checks the settings of a stock, without a call to `ledger`.
pub fn validate_stock(
    stock: &StockConfig,
    origin: &OriginConfig,
    ledger: SqlLedger,
) -> Result<(), SettingError> {
    let seawall = Seawall::local();
    build_stock(stock, ledger, &build_origin(origin, &seawall)?, &seawall).map(drop)
}

fn build_stock(
    stock: &StockConfig,
    ledger: SqlLedger,
    origin: &Origin,
    seawall: &Seawall,
) -> Result<Stock, SettingError> {
    seawall
        .stock(&stock.name, ledger)
        .origin(origin)
        .set_if_some(stock.segments, StockBuilder::segments)
        .build()
        .map_err(|error| stock.path().attribute_error(error))
}

/// Returns `None` if the origin of `feed` is not in `connections`.
pub fn build_feed_source(feed: &FeedConfig, connections: &Connections) -> Option<Source> {
    match &feed.source {
        FeedSource::Origin(name) => connections.get_database(name).map(Source::database),
        #[cfg(feature = "kafka")]
        FeedSource::Kafka(config) => {
            use seawall_feed::Kafka;

            let mut kafka = Kafka::new(&config.brokers, &config.topics, config.format)
                .set_if_some(config.group.as_ref(), Kafka::group);
            for (name, value) in &config.properties {
                kafka = kafka.property(name, value);
            }
            Some(Source::kafka(kafka))
        }
    }
}

/// Adds the rules of every cache that uses `feed`.
async fn configure_feed(
    config: &Config,
    feed: &FeedConfig,
    connections: &Connections,
    caches: &IndexMap<String, Arc<CacheService>>,
    seawall: &Seawall,
) -> Result<FeedBuilder, SettingError> {
    let source = build_feed_source(feed, connections).expect("a feed's origin is SQL and is open");
    let mut builder = Feed::builder(seawall, &feed.name, source);
    for (cache, rule) in config.find_feed_rules(&feed.name) {
        let database = connections.get_database(get_keys_query_origin(config, cache, rule));
        let keys_query = prepare_rule_keys_query(rule, database).await?;
        let rule = build_feed_rule(rule).set_if_some(keys_query, Rule::keys);
        builder = builder.invalidate(caches[&cache.name].cache(), rule);
    }
    Ok(builder)
}

/// Checks that `source` provides the changes that the rules of `feed` need. Changes nothing.
pub async fn check_feed_source(
    config: &Config,
    feed: &FeedConfig,
    source: Source,
) -> Result<(), seawall_feed::Error> {
    // The rules target an empty cache, because a configured cache would start its filter and
    // warm-up.
    let seawall = Seawall::local();
    let empty_cache = seawall
        .cache::<String, ()>("check")
        .loader(async |_| Ok::<_, BoxError>(None))
        .build()
        .expect("the default settings are valid");
    let mut builder = Feed::builder(&seawall, &feed.name, source);
    for (_, rule) in config.find_feed_rules(&feed.name) {
        builder = builder.invalidate(&empty_cache, build_feed_rule(rule));
    }
    builder.check().await
}

/// Omits the `keys` query, which needs a database.
fn build_feed_rule(rule: &RuleConfig) -> Rule {
    match &rule.target {
        RuleTarget::Key { columns } => Rule::composite(&rule.table, columns),
        RuleTarget::Tag { template } => Rule::tag(&rule.table, template),
    }
}
