//! The connection pool of each origin.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use seawall_sql::Database;
use url::Url;

use super::http_loader::build_http_client;
use super::sql_error::attribute_sql_error;
use crate::config::{Config, OriginConfig, OriginUrl, SettingError};

/// A driver's timeout exceeds the origin's `timeout` by this margin. If the driver timed out first,
/// callers on all instances would get a loader error instead of a timeout error.
const DRIVER_TIMEOUT_MARGIN: Duration = Duration::from_millis(50);

/// The pool that all caches and stocks of one origin share.
pub enum Connection {
    Sql(Database),
    Http { client: reqwest::Client, base_url: Url },
}

impl Connection {
    /// A relative path in the origin's URL is resolved against `config_directory`.
    pub async fn open(
        origin: &OriginConfig,
        config_directory: &Path,
    ) -> Result<Self, SettingError> {
        let timeout = origin.timeout + DRIVER_TIMEOUT_MARGIN;
        match &origin.url {
            OriginUrl::Sql(url) => Database::at(url)
                .relative_to(config_directory)
                .timeout(timeout)
                .max_connections(origin.max_concurrency)
                .open()
                .await
                .map(Self::Sql)
                .map_err(|error| attribute_sql_error(&origin.path(), error)),
            OriginUrl::Http(url) => build_http_client(url, timeout, origin.max_concurrency)
                .map(|client| Self::Http { client, base_url: url.clone() })
                .map_err(|error| {
                    origin.path().join("url").error(format!("cannot be used: {error:#}"))
                }),
        }
    }

    /// `None` for an HTTP origin.
    pub fn database(&self) -> Option<&Database> {
        match self {
            Self::Sql(database) => Some(database),
            Self::Http { .. } => None,
        }
    }
}

/// Connections by origin name.
#[derive(Default)]
pub struct Connections(HashMap<String, Connection>);

impl Connections {
    /// Opens every origin of `config`. An unreachable database is only a warning.
    pub async fn open_all(config: &Config) -> Result<Self, SettingError> {
        let mut connections = Self::default();
        for (name, origin) in &config.origins {
            let connection = Connection::open(origin, &config.config_directory).await?;
            if let Some(database) = connection.database()
                && let Err(error) = database.ping().await
            {
                tracing::warn!(
                    "origin `{name}` is unreachable, so its queries will be checked when they \
                     first run: {error}"
                );
            }
            connections.insert(name, connection);
        }
        Ok(connections)
    }

    pub fn insert(&mut self, origin_name: &str, connection: Connection) {
        self.0.insert(origin_name.into(), connection);
    }

    pub fn get(&self, origin_name: &str) -> Option<&Connection> {
        self.0.get(origin_name)
    }

    /// `None` if the origin is HTTP or has no connection.
    pub fn get_database(&self, origin_name: &str) -> Option<&Database> {
        self.get(origin_name)?.database()
    }
}
