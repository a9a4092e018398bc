//! The configuration file as plain data.
//!
//! Parsing checks syntax, types and references between sections. It builds nothing and opens no
//! connection. `service::build::validate_config` checks the limits that the library defines.

mod error;
mod parser;
mod partial;
mod sections;
mod source_map;
mod warnings;

use std::path::{Path, PathBuf};

pub use error::{ConfigError, SettingError, SettingPath};
use indexmap::IndexMap;
pub use parser::parse_duration;
use parser::{ConfigNode, SourceFile, VariableLookup};
pub use partial::{AdminEndpoint, read_feed_origin};
pub use sections::cache::CacheConfig;
pub use sections::feed::{FeedConfig, FeedSource};
pub use sections::key::KeyPartRule;
pub use sections::key_sources::{FilterConfig, WarmupKeys};
pub use sections::loader::LoaderConfig;
pub use sections::origin::{OriginConfig, OriginUrl};
pub use sections::redis::RedisConfig;
pub use sections::rule::{RuleConfig, RuleTarget};
pub use sections::server::{ListenerConfig, RateLimitConfig, ServerConfig};
pub use sections::stock::StockConfig;
pub use source_map::SourceMap;
pub use warnings::find_cache_warnings;

#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "listen", "client_timeout", "max_connections", "client_rate_limit", "trusted_proxies",
    "admin", "redis", "origin", "cache", "feed", "stock",
];

/// The settings of a server. The maps are keyed by section name and iterate in file order, but
/// equality ignores that order.
///
/// This type holds passwords and tokens, so it does not implement `Debug`.
#[derive(Clone, PartialEq)]
pub struct Config {
    /// The base directory of relative paths.
    pub config_directory: PathBuf,
    pub server: ServerConfig,
    pub redis: Option<RedisConfig>,
    pub origins: IndexMap<String, OriginConfig>,
    pub feeds: IndexMap<String, FeedConfig>,
    pub caches: IndexMap<String, CacheConfig>,
    pub stocks: IndexMap<String, StockConfig>,
}

/// A parsed file: the settings, and their line numbers for error messages.
pub struct ConfigFile {
    pub config: Config,
    pub source_map: SourceMap,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let file = SourceFile::read(path)?;
        let config_directory = path.parent().unwrap_or(path);
        Self::parse(&file.name, config_directory, &file.text, &|name| std::env::var(name))
    }

    /// Parses `text`. Error messages give `file_name` as its location.
    pub fn parse(
        file_name: &str,
        config_directory: &Path,
        text: &str,
        variables: VariableLookup,
    ) -> Result<Self, ConfigError> {
        let (root, source_map) = parser::parse_toml(file_name, text, variables, &|_| true)?;
        let config = Config::parse(&root, config_directory);
        Ok(Self { config: config.map_err(|error| source_map.locate_error(error))?, source_map })
    }
}

impl Config {
    /// Returns every rule that uses the feed `feed_name`, with the cache of the rule.
    pub fn find_feed_rules(
        &self,
        feed_name: &str,
    ) -> impl Iterator<Item = (&CacheConfig, &RuleConfig)> {
        self.caches
            .values()
            .flat_map(|cache| cache.rules.iter().map(move |rule| (cache, rule)))
            .filter(move |(_, rule)| rule.feed_name == feed_name)
    }

    fn parse(root: &ConfigNode, config_directory: &Path) -> Result<Self, SettingError> {
        root.reject_unknown_keys(SETTINGS)?;
        let server = ServerConfig::parse(root)?;
        let redis = root.child("redis").map(|table| RedisConfig::parse(table, config_directory));
        let redis = redis.transpose()?;
        let origins = parse_sections(root, "origin", OriginConfig::parse)?;
        let feeds =
            parse_sections(root, "feed", |name, table| FeedConfig::parse(name, table, &origins))?;
        let caches = parse_sections(root, "cache", |name, table| {
            CacheConfig::parse(name, table, &origins, &feeds)
        })?;
        reject_overlapping_routes(&caches)?;
        let stocks = parse_sections(root, "stock", |name, table| {
            StockConfig::parse(name, table, &origins, &server)
        })?;
        let config_directory = config_directory.into();
        Ok(Self { config_directory, server, redis, origins, feeds, caches, stocks })
    }
}

/// Parses each `[KIND.NAME]` section, where `KIND` is `kind`.
fn parse_sections<T>(
    root: &ConfigNode,
    kind: &str,
    parse_section: impl Fn(&str, &ConfigNode) -> Result<T, SettingError>,
) -> Result<IndexMap<String, T>, SettingError> {
    let Some(parent) = root.child(kind) else { return Ok(IndexMap::new()) };
    let sections = parent
        .entries()
        .ok()
        .filter(|sections| sections.iter().all(|(_, table)| table.entries().is_ok()))
        .ok_or_else(|| {
            parent.error(format!("needs a name for each section, as in [{kind}.shop]"))
        })?;
    sections.iter().map(|(name, table)| Ok((name.clone(), parse_section(name, table)?))).collect()
}

fn reject_overlapping_routes(caches: &IndexMap<String, CacheConfig>) -> Result<(), SettingError> {
    for (index, cache) in caches.values().enumerate() {
        let mut earlier_caches = caches.values().take(index);
        if let Some(other) = earlier_caches.find(|other| other.route.overlaps(&cache.route)) {
            let message = format!("matches paths of `cache.{}.route`; change one", other.name);
            return Err(cache.path().join("route").error(message));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::env::VarError;

    use super::*;

    const ORIGINS: &str = "[origin.shop]\nurl = 'sqlite://shop.db'\n[feed.shop]\norigin = 'shop'\n";
    const WEB: &str = "[origin.web]\nurl = 'http://127.0.0.1:1'
        [cache.page]\norigin = 'web'\nroute = '/page/{id}'\npath = '/{id}'\n";
    const PRODUCT: &str = "[cache.product]
        ttl = '1m'
        origin = 'shop'
        route = '/product/{id}'
        key = { type = 'integer', min = 1 }
        query = 'SELECT * FROM product WHERE id IN ({keys})'
        key_column = 'id'
        tags = ['product:{id}']
        fallback = { id = '{id}' }
        invalidate_on = [
            { feed = 'shop', table = 'product', column = 'id' },
            { feed = 'shop', table = 'review', column = 'product_id' },
        ]\n";

    fn parse_text(text: &str) -> ConfigFile {
        ConfigFile::parse("test.toml", Path::new(""), text, &|_| Err(VarError::NotPresent)).unwrap()
    }

    #[test]
    fn moving_lines_and_sections_changes_only_the_source_map() {
        let original = parse_text(&format!("{ORIGINS}{PRODUCT}{WEB}"));
        let product = PRODUCT.replace("ttl = '1m'\n", "") + "ttl = '60s'\n";
        let moved = parse_text(&format!("# Comment\n{WEB}{product}{ORIGINS}"));
        assert!(original.config == moved.config);
        assert!(original.config == original.config.clone());

        let locate_ttl = |file: &ConfigFile| {
            let error = file.config.caches["product"].path().join("ttl").error("is invalid");
            file.source_map.locate_error(error).to_string()
        };
        assert_eq!(locate_ttl(&original), "test.toml:6: `cache.product.ttl` is invalid");
        assert_eq!(locate_ttl(&moved), "test.toml:20: `cache.product.ttl` is invalid");
    }

    #[test]
    fn changing_a_setting_changes_only_its_section() {
        let text = format!("{ORIGINS}{PRODUCT}{WEB}");
        let original = parse_text(&text).config;
        for (old, new) in [
            ("'1m'", "'2m'"),
            ("min = 1", "min = 2"),
            ("/product/", "/item/"),
            ("product:{id}", "item:{id}"),
            ("id = '{id}'", "sku = '{id}'"),
            ("'product_id'", "'item_id'"),
        ] {
            let changed = parse_text(&text.replace(old, new)).config;
            assert!(changed.caches["product"] != original.caches["product"], "{new}");
            assert!(changed.caches["page"] == original.caches["page"], "{new}");
        }
    }

    #[test]
    fn error_for_a_missing_setting_has_the_line_of_the_enclosing_list_item() {
        let file = parse_text(&format!("{ORIGINS}{PRODUCT}"));
        let error = file.config.caches["product"].rules[1].path.join("keys").error("is missing");
        assert_eq!(
            file.source_map.locate_error(error).to_string(),
            "test.toml:16: `cache.product.invalidate_on.keys` is missing"
        );
    }
}
