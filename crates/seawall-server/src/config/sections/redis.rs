//! `[redis]`.

use std::path::Path;
use std::time::Duration;

use seawall::{Breaker, ReadFrom};

use super::breaker::parse_breaker;
use crate::config::error::{SettingError, SettingPath};
use crate::config::parser::{ConfigNode, FromNode, Trimmed};

#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "url", "prefix", "timeout", "max_staleness", "read_from", "breaker",
    "ca_certificate", "client_certificate", "client_key",
];

#[derive(Clone, PartialEq)]
pub struct RedisConfig {
    /// Never empty.
    pub seed_urls: Vec<String>,
    pub prefix: Option<String>,
    pub timeout: Option<Duration>,
    pub max_staleness: Option<Duration>,
    pub read_from: Option<ReadFrom>,
    pub breaker: Breaker,
    pub ca_certificate_pem: Option<String>,
    pub client_identity: Option<ClientIdentity>,
}

/// A TLS client certificate and its private key.
#[derive(Clone, PartialEq)]
pub struct ClientIdentity {
    pub certificate_pem: String,
    pub key_pem: String,
}

impl RedisConfig {
    pub fn parse(table: &ConfigNode, config_directory: &Path) -> Result<Self, SettingError> {
        table.reject_unknown_keys(SETTINGS)?;
        let SeedUrls(seed_urls) = table.require("url", r#""redis://127.0.0.1:6379""#)?;
        Ok(Self {
            seed_urls,
            prefix: table.get("prefix")?,
            timeout: table.get("timeout")?,
            max_staleness: table.get("max_staleness")?,
            read_from: table.get("read_from")?,
            breaker: parse_breaker(table, Breaker::REDIS)?,
            ca_certificate_pem: read_pem_file(table, "ca_certificate", config_directory)?,
            client_identity: read_client_identity(table, config_directory)?,
        })
    }

    pub fn path(&self) -> SettingPath {
        SettingPath::new("redis")
    }
}

/// One URL, or a non-empty list of URLs.
struct SeedUrls(Vec<String>);

impl FromNode for SeedUrls {
    fn from_node(node: &ConfigNode) -> Result<Self, SettingError> {
        if node.items().is_empty() {
            return Err(node.error("is empty; list at least one node"));
        }
        node.items().iter().map(String::from_node).collect::<Result<_, _>>().map(Self)
    }
}

fn read_client_identity(
    table: &ConfigNode,
    config_directory: &Path,
) -> Result<Option<ClientIdentity>, SettingError> {
    let certificate = read_pem_file(table, "client_certificate", config_directory)?;
    let key = read_pem_file(table, "client_key", config_directory)?;
    let missing_setting = match (certificate, key) {
        (Some(certificate_pem), Some(key_pem)) => {
            return Ok(Some(ClientIdentity { certificate_pem, key_pem }));
        }
        (None, None) => return Ok(None),
        (Some(_), None) => "client_key",
        (None, Some(_)) => "client_certificate",
    };
    let message = "is missing; set both `client_certificate` and `client_key`, or neither";
    Err(table.error_at(missing_setting, message))
}

fn read_pem_file(
    table: &ConfigNode,
    key: &str,
    config_directory: &Path,
) -> Result<Option<String>, SettingError> {
    let Some(Trimmed(path)) = table.get(key)? else { return Ok(None) };
    let cause = match std::fs::read_to_string(config_directory.join(path)) {
        Ok(pem) if pem.contains("-----BEGIN ") => return Ok(Some(pem)),
        Ok(_) => "the file has no BEGIN line".into(),
        Err(error) => error.to_string(),
    };
    // The message omits the path, because a user may have pasted the private key as the path.
    Err(table.error_at(key, format!("must be the path of a PEM file: {cause}")))
}
