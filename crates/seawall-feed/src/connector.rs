//! The interface that the PostgreSQL, MySQL and Kafka source connectors implement.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use tokio::sync::watch;

use crate::error::Error;
use crate::event::{CapturedTable, ChangeEvent};
use crate::removal::Removal;

/// Identifies the feed that a connector is created for.
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) struct ConsumerIdentity<'a> {
    pub feed_name: &'a str,
    /// Whether offsets are stored in Redis, and therefore outlive this process.
    pub has_persistent_offsets: bool,
}

/// The arguments of [`Connector::open_stream`].
pub(crate) struct StreamOptions {
    pub tables: Arc<[CapturedTable]>,
    /// The offset to resume from.
    pub resume_offset: Option<String>,
    /// The latest committed offset. The source may discard its log before this offset.
    #[cfg_attr(not(any(feature = "kafka", feature = "postgres")), allow(dead_code))]
    pub committed_offset: watch::Receiver<Option<String>>,
    /// The interval at which a stream without lag produces [`ChangeEvent::Watermark`], whether
    /// the source is idle or busy.
    pub watermark_interval: Duration,
}

/// An open stream of change events.
pub(crate) struct ChangeStream {
    /// The offset where the stream starts, if `resume_offset` was missing, invalid or no longer
    /// available. Every commit before this offset is already visible, so clearing the caches
    /// covers those commits.
    pub reset_offset: Option<String>,
    /// Batches of at most a few thousand events. The consumer reopens the stream after an error,
    /// and also after the end of the stream, which is not an error.
    pub batches: BoxStream<'static, Result<Vec<ChangeEvent>, Error>>,
}

/// Reads the change log of one source.
pub(crate) trait Connector: Send + Sync + 'static {
    /// Checks that the source can capture changes to `tables`. Does not modify the source.
    fn validate_source<'a>(
        &'a self,
        tables: &'a [CapturedTable],
    ) -> BoxFuture<'a, Result<(), Error>>;

    /// Creates the database objects that the connector needs, and starts reading the log.
    fn open_stream(&self, options: StreamOptions) -> BoxFuture<'_, Result<ChangeStream, Error>>;

    /// Drops idle replication slots that could fill the source's disk. An open stream drops such
    /// slots without this call.
    fn drop_lagging_slots(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async { Ok(()) })
    }

    /// Returns the name of each idle replication slot, and the bytes of log that the slot retains.
    fn list_idle_slots(&self) -> BoxFuture<'_, Result<Vec<(String, u64)>, Error>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    /// Drops the database objects that [`Connector::open_stream`] created, except those in use.
    fn drop_objects(&self) -> BoxFuture<'_, Result<Removal, Error>> {
        Box::pin(async { Ok(Removal::default()) })
    }
}
