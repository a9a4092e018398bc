//! The origin from which an instance loads row versions.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use seawall::{BoxError, Cache, Seawall};
use seawall_feed::{Feed, Rule, Source};
use seawall_sql::{Database, KeyQuery, KeyType, Query};
use serde::Deserialize;

use super::config::{KEY_COUNT, MAX_CONCURRENCY, TTL};
use super::history::is_deleted;
use super::recorder::Recorder;

/// On a busy machine, connecting can take longer than the origin timeout and must still succeed.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) enum VersionedOrigin {
    Memory(Arc<Recorder>),
    Sql { database: Database, row_query: Query, key_query: KeyQuery },
}

#[derive(Deserialize)]
struct VersionRow {
    version: u32,
}

impl VersionedOrigin {
    /// Connects to `database_url` if it is set, and otherwise reads the recorder's versions.
    pub async fn open(database_url: Option<String>, recorder: Arc<Recorder>) -> Self {
        let Some(url) = database_url else { return Self::Memory(recorder) };
        let database = Database::at(url)
            .timeout(CONNECT_TIMEOUT)
            .max_connections(MAX_CONCURRENCY)
            .open()
            .await
            .expect("failed to open the database");
        let row_query = database
            .query("SELECT * FROM versioned WHERE id IN ({keys})", "id")
            .key_type(KeyType::Integer)
            .prepare()
            .await
            .expect("failed to prepare the row query");
        let key_query = database
            .keys("SELECT id FROM versioned", KeyType::Integer)
            .await
            .expect("failed to prepare the key query");
        Self::Sql { database, row_query, key_query }
    }

    /// With a feed, the TTL exceeds any run, so that expiry cannot hide a lost invalidation.
    pub fn ttl(&self) -> Duration {
        match self {
            Self::Memory(_) => TTL,
            Self::Sql { .. } => Duration::from_hours(24),
        }
    }

    /// Starts the change feed of a SQL origin.
    pub async fn start_feed<V: Send + Sync + 'static>(
        &self,
        seawall: &Seawall,
        cache: &Cache<u16, V>,
    ) -> Option<Feed> {
        let Self::Sql { database, .. } = self else { return None };
        let feed = Feed::builder(seawall, "versions", Source::database(database))
            .invalidate(cache, Rule::new("versioned", "id"))
            .start()
            .await
            .expect("failed to start the feed");
        Some(feed)
    }

    /// Returns `None` if the row is deleted.
    pub async fn load_version(&self, key: u16) -> Result<Option<u32>, BoxError> {
        match self {
            Self::Memory(recorder) => {
                Ok(Some(recorder.get_version(key)).filter(|&version| !is_deleted(version)))
            }
            Self::Sql { row_query, .. } => {
                match row_query.load_as::<_, VersionRow>(vec![key]).await?.pop() {
                    Some((_, row)) => Ok(Some(row?.version)),
                    None => Ok(None),
                }
            }
        }
    }

    /// Returns the keys of the rows that exist.
    pub async fn list_keys(&self) -> Result<Vec<u16>, BoxError> {
        match self {
            Self::Memory(recorder) => {
                Ok((0..KEY_COUNT).filter(|&key| !is_deleted(recorder.get_version(key))).collect())
            }
            Self::Sql { key_query, .. } => Ok(key_query.stream::<u16>().try_collect().await?),
        }
    }
}
