//! `[cache.NAME]`.

use std::time::Duration;

use bytesize::ByteSize;
use indexmap::IndexMap;
use seawall::{MAX_TAGS, Priority, WhenRedisIsDown};

use super::fallback::parse_fallback;
use super::feed::FeedConfig;
use super::key::{KeyPartRule, parse_key};
use super::key_sources::{FilterConfig, WarmupConfig};
use super::loader::LoaderConfig;
use super::origin::{OriginConfig, resolve_origin};
use super::rule::RuleConfig;
use crate::config::error::{SettingError, SettingPath};
use crate::config::parser::{ConfigNode, FromNode, Trimmed, Ttl};
use crate::template::{FallbackTemplate, KeySchema, Route, TagTemplate};

#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "origin", "route", "key", "query", "key_column", "rows", "path", "tags", "version",
    "ttl", "jitter", "local_ttl", "absent_ttl", "refresh_ahead", "serve_stale", "stale_if_error",
    "priority", "when_redis_is_down", "fallback", "filter", "warm", "invalidate_on",
    "max_memory", "max_entries", "max_value", "browser_ttl", "cdn_ttl", "audit_per_second",
];

/// The library rejects a key with more tags.
/// The size limit of a response body, unless `max_value` is larger.
const DEFAULT_MAX_BODY_BYTES: u64 = 32 << 20;

#[derive(Clone, PartialEq)]
pub struct CacheConfig {
    pub name: String,
    pub origin_name: String,
    pub route: Route,
    pub key_schema: KeySchema,
    /// One rule for each part of `key_schema`.
    pub key_rules: Vec<KeyPartRule>,
    pub tags: Vec<TagTemplate>,
    pub loader: LoaderConfig,
    pub filter: Option<FilterConfig>,
    pub warmup: Option<WarmupConfig>,
    pub rules: Vec<RuleConfig>,
    pub fallback: Option<FallbackTemplate>,
    pub browser_ttl: Option<Duration>,
    pub cdn_ttl: Option<Duration>,
    pub options: CacheOptions,
}

/// The settings that are passed unchanged to the `CacheBuilder` method of the same name.
#[derive(Clone, PartialEq)]
pub struct CacheOptions {
    pub version: Option<u64>,
    pub ttl: Option<Duration>,
    pub jitter: Option<f64>,
    pub local_ttl: Option<Duration>,
    pub absent_ttl: Option<Duration>,
    pub refresh_ahead: Option<f64>,
    pub serve_stale: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    pub priority: Option<Priority>,
    pub when_redis_is_down: Option<WhenRedisIsDown>,
    pub max_memory: Option<u64>,
    pub max_entries: Option<u64>,
    pub max_value: Option<u64>,
    pub audit_per_second: Option<u32>,
}

impl CacheConfig {
    pub fn parse(
        name: &str,
        table: &ConfigNode,
        origins: &IndexMap<String, OriginConfig>,
        feeds: &IndexMap<String, FeedConfig>,
    ) -> Result<Self, SettingError> {
        table.reject_unknown_keys(SETTINGS)?;
        let origin = resolve_origin(table, origins)?;
        let Trimmed(route) = table.require("route", r#""/api/product/{id}""#)?;
        let route = Route::parse(&route).map_err(|message| table.error_at("route", message))?;
        let (key_schema, key_rules) = parse_key(table, &route, &origin.url)?;
        let tags = parse_tags(table, &key_schema)?;
        let loader = LoaderConfig::parse(table, &origin.url, &key_schema)?;
        let filter = table.child("filter").map(|node| FilterConfig::parse(node, &origin.url));
        let warmup = table.child("warm").map(|node| WarmupConfig::parse(node, &origin.url));
        let rules = table.child_items("invalidate_on").iter();
        let rules = rules.map(|node| RuleConfig::parse(node, feeds, &key_schema, &tags));
        let fallback = table.child("fallback").map(|node| parse_fallback(node, &key_schema));
        Ok(Self {
            name: name.into(),
            origin_name: origin.name.clone(),
            filter: filter.transpose()?,
            warmup: warmup.transpose()?,
            rules: rules.collect::<Result<_, _>>()?,
            fallback: fallback.transpose()?,
            browser_ttl: parse_whole_seconds(table, "browser_ttl")?,
            cdn_ttl: parse_whole_seconds(table, "cdn_ttl")?,
            options: CacheOptions::parse(table)?,
            route,
            key_schema,
            key_rules,
            tags,
            loader,
        })
    }

    pub fn path(&self) -> SettingPath {
        SettingPath::new("cache").join_key(&self.name)
    }

    /// The size limit of a response body. A body above `max_value` is served but not stored.
    pub fn max_body_bytes(&self) -> usize {
        let bytes = self.options.max_value.unwrap_or(0).max(DEFAULT_MAX_BODY_BYTES);
        bytes.try_into().unwrap_or(usize::MAX)
    }
}

impl CacheOptions {
    fn parse(table: &ConfigNode) -> Result<Self, SettingError> {
        if table.child("max_memory").is_some() && table.child("max_entries").is_some() {
            return Err(table.error_at("max_entries", "conflicts with `max_memory`; remove one"));
        }
        let get_ttl = |key| table.get(key).map(|ttl| ttl.map(|Ttl(duration)| duration));
        let get_bytes = |key| table.get(key).map(|size| size.map(|ByteSize(bytes)| bytes));
        Ok(Self {
            version: table.get("version")?,
            ttl: get_ttl("ttl")?,
            jitter: table.get("jitter")?,
            local_ttl: get_ttl("local_ttl")?,
            absent_ttl: get_ttl("absent_ttl")?,
            refresh_ahead: table.get("refresh_ahead")?,
            serve_stale: get_ttl("serve_stale")?,
            stale_if_error: get_ttl("stale_if_error")?,
            priority: table.get("priority")?,
            when_redis_is_down: table.get("when_redis_is_down")?,
            max_memory: get_bytes("max_memory")?,
            max_entries: table.get("max_entries")?,
            max_value: get_bytes("max_value")?,
            audit_per_second: table.get("audit_per_second")?,
        })
    }
}

fn parse_tags(table: &ConfigNode, schema: &KeySchema) -> Result<Vec<TagTemplate>, SettingError> {
    let items = table.child_items("tags");
    if items.len() > MAX_TAGS {
        return Err(table.error_at("tags", format!("must list at most {MAX_TAGS} tags")));
    }
    let parse_tag = |item: &ConfigNode| {
        let Trimmed(text) = Trimmed::from_node(item)?;
        TagTemplate::parse(&text, schema).map_err(|message| item.error(message))
    };
    items.iter().map(parse_tag).collect()
}

fn parse_whole_seconds(table: &ConfigNode, key: &str) -> Result<Option<Duration>, SettingError> {
    let duration: Option<Duration> = table.get(key)?;
    if duration.is_some_and(|duration| duration.subsec_nanos() != 0) {
        return Err(table.error_at(key, "must be whole seconds, as Cache-Control requires"));
    }
    Ok(duration)
}
