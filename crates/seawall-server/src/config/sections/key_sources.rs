//! A cache's `filter` and `warm` tables, each of which names a source of keys.

use std::path::PathBuf;
use std::time::Duration;

use super::origin::OriginUrl;
use crate::config::error::SettingError;
use crate::config::parser::{ConfigNode, Trimmed};

const EXAMPLE_QUERY: &str = r#""SELECT id FROM product""#;

#[derive(Clone, PartialEq)]
pub struct FilterConfig {
    /// The query as written, including surrounding whitespace. This text is part of the
    /// fingerprint of the filter in Redis.
    pub keys_query: String,
    pub false_positive_rate: Option<f64>,
    pub verify_per_second: Option<u32>,
    pub rebuild_every: Option<Duration>,
}

#[derive(Clone, PartialEq)]
pub struct WarmupConfig {
    pub keys: WarmupKeys,
    /// `None` if the warm-up runs only at startup.
    pub interval: Option<Duration>,
}

#[derive(Clone, PartialEq)]
pub enum WarmupKeys {
    Query(String),
    /// A relative path is resolved against the configuration directory.
    File(PathBuf),
}

impl FilterConfig {
    pub(super) fn parse(table: &ConfigNode, origin_url: &OriginUrl) -> Result<Self, SettingError> {
        if let OriginUrl::Http(_) = origin_url {
            return Err(table.error("is for SQL origins, because an HTTP origin cannot list keys"));
        }
        let settings = ["keys", "false_positive_rate", "verify_per_second", "rebuild_every"];
        table.reject_unknown_keys(&settings)?;
        Ok(Self {
            keys_query: table.require("keys", EXAMPLE_QUERY)?,
            false_positive_rate: table.get("false_positive_rate")?,
            verify_per_second: table.get("verify_per_second")?,
            rebuild_every: table.get("rebuild_every")?,
        })
    }
}

impl WarmupConfig {
    pub(super) fn parse(table: &ConfigNode, origin_url: &OriginUrl) -> Result<Self, SettingError> {
        table.reject_unknown_keys(&["keys", "file", "every"])?;
        let keys = match (table.child("keys"), table.child("file"), origin_url) {
            (Some(_), Some(file), _) => return Err(file.error("conflicts with `keys`; remove one")),
            (Some(keys), None, OriginUrl::Http(_)) => {
                return Err(keys.error("is for SQL origins; use `file` with an HTTP origin"));
            }
            (_, None, OriginUrl::Sql(_)) => {
                WarmupKeys::Query(table.require::<Trimmed>("keys", EXAMPLE_QUERY)?.0)
            }
            _ => WarmupKeys::File(table.require::<Trimmed>("file", r#""keys.txt""#)?.0.into()),
        };
        Ok(Self { keys, interval: table.get("every")? })
    }
}
