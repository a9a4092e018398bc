//! Reads only the settings that a client command needs.
//!
//! The shell that runs the command may lack the server's environment variables, so the other
//! settings are not parsed.

use std::net::SocketAddr;
use std::path::Path;

use super::error::ConfigError;
use super::parser::{ConfigNode, SourceFile, Trimmed, parse_toml};
use super::sections::origin::OriginConfig;
use super::sections::server::{DEFAULT_ADMIN_ADDRESS, parse_admin_section};
use super::source_map::SourceMap;

/// The address and token of a server's admin listener.
pub struct AdminEndpoint {
    pub address: SocketAddr,
    pub token: Option<String>,
}

impl AdminEndpoint {
    /// A setting that is not needed is not read, and has its default value.
    pub fn read(path: &Path, needs_address: bool, needs_token: bool) -> Result<Self, ConfigError> {
        let is_needed = |name: &str| match name {
            "admin.listen" => needs_address,
            "admin.token" => needs_token,
            _ => name == "admin" || name.starts_with("admin."),
        };
        let (root, source_map) = parse_selected_settings(&SourceFile::read(path)?, &is_needed)?;
        let (address, token) =
            parse_admin_section(&root).map_err(|error| source_map.locate_error(error))?;
        Ok(Self { address, token })
    }
}

impl Default for AdminEndpoint {
    fn default() -> Self {
        Self { address: DEFAULT_ADMIN_ADDRESS, token: None }
    }
}

/// Returns the origin of the feed `feed_name`, or `None` if the feed reads from Kafka.
pub fn read_feed_origin(
    path: &Path,
    feed_name: &str,
) -> Result<Option<(OriginConfig, SourceMap)>, ConfigError> {
    let file = SourceFile::read(path)?;
    let (feed, source_map) = parse_section(&file, "feed", feed_name, ["origin", "kafka"])?;
    if feed.child("kafka").is_some() {
        return Ok(None);
    }
    let Trimmed(origin_name) =
        feed.require("origin", r#""shop""#).map_err(|error| source_map.locate_error(error))?;
    let (table, source_map) = parse_section(&file, "origin", &origin_name, ["url", "timeout"])?;
    let origin = OriginConfig::parse(&origin_name, &table)
        .map_err(|error| source_map.locate_error(error))?;
    Ok(Some((origin, source_map)))
}

/// Parses only `keys` of the section `[kind.name]`.
fn parse_section(
    file: &SourceFile,
    kind: &str,
    name: &str,
    keys: [&str; 2],
) -> Result<(ConfigNode, SourceMap), ConfigError> {
    let section_name = format!("{kind}.{name}");
    let setting_names = keys.map(|key| format!("{section_name}.{key}"));
    let is_needed = |name: &str| {
        name == kind || name == section_name || setting_names.iter().any(|needed| needed == name)
    };
    let (root, source_map) = parse_selected_settings(file, &is_needed)?;
    match root.child(kind).and_then(|sections| sections.child(name)) {
        Some(section) => Ok((section.clone(), source_map)),
        None => Err(ConfigError {
            location: file.name.clone(),
            setting: None,
            message: format!("the file has no [{section_name}]"),
        }),
    }
}

fn parse_selected_settings(
    file: &SourceFile,
    is_needed: &dyn Fn(&str) -> bool,
) -> Result<(ConfigNode, SourceMap), ConfigError> {
    parse_toml(&file.name, &file.text, &|name| std::env::var(name), is_needed)
}
