//! `[origin.NAME]`.

use std::time::Duration;

use indexmap::IndexMap;
use seawall::{Breaker, DEFAULT_MAX_CONCURRENCY, DEFAULT_ORIGIN_TIMEOUT};
use url::Url;

use super::breaker::parse_breaker;
use super::server::RateLimitConfig;
use crate::config::error::{SettingError, SettingPath};
use crate::config::parser::{ConfigNode, Trimmed};

const SETTINGS: &[&str] =
    &["url", "timeout", "max_concurrency", "breaker", "rate_limit", "replica_lag"];

#[derive(Clone, PartialEq)]
pub struct OriginConfig {
    pub name: String,
    pub url: OriginUrl,
    pub timeout: Duration,
    pub max_concurrency: usize,
    pub breaker: Breaker,
    pub rate_limit: Option<RateLimitConfig>,
    pub replica_lag: Option<Duration>,
}

#[derive(Clone, PartialEq)]
pub enum OriginUrl {
    Sql(String),
    Http(Url),
}

impl OriginConfig {
    pub fn parse(name: &str, table: &ConfigNode) -> Result<Self, SettingError> {
        table.reject_unknown_keys(SETTINGS)?;
        let Trimmed(url) = table.require("url", r#""sqlite://shop.db""#)?;
        Ok(Self {
            name: name.into(),
            url: OriginUrl::parse(url).map_err(|message| table.error_at("url", message))?,
            timeout: table.get("timeout")?.unwrap_or(DEFAULT_ORIGIN_TIMEOUT),
            max_concurrency: table.get("max_concurrency")?.unwrap_or(DEFAULT_MAX_CONCURRENCY),
            breaker: parse_breaker(table, Breaker::ORIGIN)?,
            rate_limit: table.get("rate_limit")?,
            replica_lag: table.get("replica_lag")?,
        })
    }

    pub fn path(&self) -> SettingPath {
        SettingPath::new("origin").join_key(&self.name)
    }
}

impl OriginUrl {
    fn parse(url: String) -> Result<Self, String> {
        let (scheme, _) = url.split_once(':').unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            // A JDBC URL is accepted here, because the SQL driver's error explains how to fix it.
            "postgres" | "postgresql" | "mysql" | "mariadb" | "sqlite" | "jdbc" => {
                Ok(Self::Sql(url))
            }
            "http" | "https" => {
                let hint = "percent-encode any / ? # in a password";
                let url =
                    Url::parse(&url).map_err(|error| format!("is not a URL ({error}); {hint}"))?;
                if url.query().is_some() || url.fragment().is_some() {
                    return Err(format!(
                        "has a ? or #; put a query string in the cache's `path`, and {hint}"
                    ));
                }
                Ok(Self::Http(url))
            }
            _ => {
                Err("must start with postgres://, mysql://, sqlite://, http:// or https://".into())
            }
        }
    }
}

/// Returns the origin that the `origin` setting of `section` refers to.
pub fn resolve_origin<'a>(
    section: &ConfigNode,
    origins: &'a IndexMap<String, OriginConfig>,
) -> Result<&'a OriginConfig, SettingError> {
    let example = origins.keys().next().map_or("shop", String::as_str);
    let Trimmed(name) = section.require("origin", &format!("\"{example}\""))?;
    origins.get(&name).ok_or_else(|| {
        let alternatives: String =
            origins.keys().map(|known_name| format!(", or use \"{known_name}\"")).collect();
        let name = name.escape_debug();
        section.error_at("origin", format!("is not defined; add [origin.{name}]{alternatives}"))
    })
}
