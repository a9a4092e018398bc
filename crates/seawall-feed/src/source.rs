//! The source of a feed's changes, which selects the connector.

use std::sync::Arc;

use seawall::Seawall;
use seawall_sql::Database;

use crate::connector::{Connector, ConsumerIdentity};
use crate::error::Error;
#[cfg(feature = "kafka")]
use crate::kafka::{Kafka, KafkaConnector};
#[cfg(feature = "mysql")]
use crate::mysql::MySqlConnector;
#[cfg(feature = "postgres")]
use crate::postgres::PostgresConnector;
use crate::removal::Removal;

type ConnectorFactory =
    dyn Fn(&ConsumerIdentity) -> Result<Box<dyn Connector>, Error> + Send + Sync;

/// The change log that a feed reads.
#[derive(Clone)]
pub struct Source {
    connector_factory: Arc<ConnectorFactory>,
}

impl Source {
    /// Reads PostgreSQL's logical replication stream, or the binlog of MySQL or MariaDB.
    #[cfg_attr(not(feature = "postgres"), allow(unused_variables))]
    pub fn database(database: &Database) -> Self {
        let database = database.clone();
        Self::from_factory(move |identity| {
            #[cfg(feature = "postgres")]
            if let Some(connector) = PostgresConnector::new(&database, identity) {
                return Ok(Box::new(connector));
            }
            #[cfg(feature = "mysql")]
            if let Some(connector) = MySqlConnector::new(&database) {
                return Ok(Box::new(connector));
            }
            Err(Error::Setup(
                "a feed's origin must be PostgreSQL, MySQL or MariaDB, and seawall-feed must be \
                 built with the cargo feature `postgres` or `mysql`"
                    .into(),
            ))
        })
    }

    /// Reads Kafka topics that Debezium or Canal writes to.
    #[cfg(feature = "kafka")]
    pub fn kafka(kafka: Kafka) -> Self {
        Self::from_factory(move |identity| {
            Ok(Box::new(KafkaConnector::new(&kafka, identity.feed_name)))
        })
    }

    /// Returns the name of each idle replication slot of the feed `feed_name`, and the bytes of
    /// WAL that the slot retains. Only PostgreSQL has replication slots.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Setup`] if `feed_name` is invalid, or if the database is unsupported or
    /// denies access. Returns [`Error::Unavailable`] if the database is unreachable.
    pub async fn idle_slots(&self, feed_name: &str) -> Result<Vec<(String, u64)>, Error> {
        self.create_connector(&Seawall::local(), feed_name)?.list_idle_slots().await
    }

    /// Drops the idle replication slots of the feed `feed_name`, and drops the feed's publication
    /// if no slot remains. Only PostgreSQL stores objects for a feed.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Setup`] if `feed_name` is invalid, or if the database is unsupported or
    /// denies access. Returns [`Error::Unavailable`] if the database is unreachable.
    pub async fn drop_feed(&self, feed_name: &str) -> Result<Removal, Error> {
        self.create_connector(&Seawall::local(), feed_name)?.drop_objects().await
    }

    /// Validates `feed_name` and creates the feed's connector. Opens no connection to the source.
    pub(crate) fn create_connector(
        &self,
        seawall: &Seawall,
        feed_name: &str,
    ) -> Result<Box<dyn Connector>, Error> {
        let has_persistent_offsets = seawall.feed(feed_name).build()?.is_shared();
        (self.connector_factory)(&ConsumerIdentity { feed_name, has_persistent_offsets })
    }

    fn from_factory(
        factory: impl Fn(&ConsumerIdentity) -> Result<Box<dyn Connector>, Error> + Send + Sync + 'static,
    ) -> Self {
        Self { connector_factory: Arc::new(factory) }
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Source").finish_non_exhaustive()
    }
}
