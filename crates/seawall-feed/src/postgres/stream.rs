//! An open replication stream. Produces each change after its commit is visible, and produces
//! watermarks.
//!
//! Once per watermark interval, a probe records the time, queries the end of the WAL, and checks
//! that the table schemas are unchanged. When the stream reaches that end of the WAL, the stream
//! has produced every commit that was visible at the recorded time.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::Stream;
use futures_util::stream::try_unfold;
use pgwire_replication::Lsn;
use tokio::sync::mpsc;
use tokio::time::sleep_until;
use tokio_postgres::types::Type;
use tokio_util::task::AbortOnDropHandle;

use super::catalog::{Relation, load_catalog};
use super::control::{ControlConnection, RESPONSE_TIMEOUT};
use super::error::build_unavailable_error;
use super::pgoutput::PgOutputDecoder;
use super::position::WalPosition;
use super::replication::{ReplicationConnection, WalItem};
use super::slot::{FeedSlots, format_application_name};
use crate::connector::StreamOptions;
use crate::error::Error;
use crate::event::{CapturedTable, ChangeEvent};

/// The maximum number of items in one batch, and also in the queue for the next batch.
const MAX_BATCH_SIZE: usize = 4096;

/// At this limit, a new watermark replaces the newest pending watermark.
const MAX_PENDING_WATERMARKS: usize = 64;

const SLOT_CLEANUP_INTERVAL: Duration = Duration::from_mins(1);

/// A WAL sender that waits only for new WAL or for its client has sent all available changes.
const IS_SENDER_BUSY_SQL: &str = "\
    SELECT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = $1
        AND coalesce(wait_event_type, '') NOT IN ('Activity', 'Client'))";

/// The end of the WAL, at some time after `requested_at`.
struct PendingWatermark {
    requested_at: Instant,
    end_lsn: Lsn,
}

#[derive(PartialEq)]
enum ProbeResult {
    SchemaUnchanged,
    SchemaChanged,
}

pub(super) struct WalStream {
    control: ControlConnection,
    publication_name: String,
    tables: Arc<[CapturedTable]>,
    position: WalPosition,
    item_receiver: mpsc::Receiver<WalItem>,
    receive_task: AbortOnDropHandle<Result<Infallible, Error>>,
    /// The watermarks that `position` has not reached yet, oldest first.
    pending_watermarks: VecDeque<PendingWatermark>,
    watermark_interval: Duration,
    next_probe_at: Instant,
    next_slot_cleanup_at: Instant,
    /// The last time when the server sent an item or had no item to send.
    last_activity_at: Instant,
}

impl WalStream {
    pub fn new(
        control: ControlConnection,
        replication: ReplicationConnection,
        decoder: PgOutputDecoder,
        publication_name: String,
        position: WalPosition,
        options: StreamOptions,
    ) -> Self {
        let StreamOptions { tables, committed_offset, watermark_interval, .. } = options;
        let (item_sender, item_receiver) = mpsc::channel(MAX_BATCH_SIZE);
        let receive_loop =
            replication.run_receive_loop(decoder, position.site_id, committed_offset, item_sender);
        let now = Instant::now();
        Self {
            control,
            publication_name,
            tables,
            position,
            item_receiver,
            receive_task: AbortOnDropHandle::new(tokio::spawn(receive_loop)),
            pending_watermarks: VecDeque::new(),
            watermark_interval,
            next_probe_at: now,
            next_slot_cleanup_at: now,
            last_activity_at: now,
        }
    }

    pub fn into_batches(self) -> impl Stream<Item = Result<Vec<ChangeEvent>, Error>> {
        try_unfold(self, async |mut stream| {
            Ok(stream.read_batch().await?.map(|events| (events, stream)))
        })
    }

    /// Returns `None` after a schema change. Logical replication has no message for a schema
    /// change, so the stream ends, and the connector handles the change when the stream reopens.
    async fn read_batch(&mut self) -> Result<Option<Vec<ChangeEvent>>, Error> {
        let mut items = Vec::new();
        let mut events = tokio::select! {
            biased;
            () = sleep_until(self.next_probe_at.into()) => {
                if self.run_probe().await? == ProbeResult::SchemaChanged {
                    return Ok(None);
                }
                Vec::new()
            }
            _ = self.item_receiver.recv_many(&mut items, MAX_BATCH_SIZE) => {
                self.process_items(items).await?
            }
        };
        let lsn = self.position.lsn;
        while let Some(reached) = self.pending_watermarks.pop_front_if(|next| next.end_lsn <= lsn) {
            events.push(ChangeEvent::Watermark(reached.requested_at));
        }
        Ok(Some(events))
    }

    /// Waits until the transactions in `items` are visible, and returns their events.
    async fn process_items(&mut self, items: Vec<WalItem>) -> Result<Vec<ChangeEvent>, Error> {
        // `items` is empty only if the channel is closed, which means that the receive task failed.
        if items.is_empty() {
            let Err(error) = (&mut self.receive_task).await.expect("the receive task panicked");
            return Err(error);
        }
        let mut events = Vec::new();
        let mut xids = Vec::new();
        for item in items {
            match item {
                WalItem::Transaction { xid } => xids.push(xid),
                WalItem::Change(event) => events.push(event),
                WalItem::Progress(lsn) => self.position.lsn = self.position.lsn.max(lsn),
            }
        }
        self.control.wait_until_visible(xids).await?;
        events.push(ChangeEvent::Offset(self.position.to_string()));
        self.last_activity_at = Instant::now();
        Ok(events)
    }

    /// Queues a watermark for the current end of the WAL, unless a table's schema has changed.
    async fn run_probe(&mut self) -> Result<ProbeResult, Error> {
        let requested_at = Instant::now();
        let wal_end = self.control.query_wal_end().await?;
        if self.has_schema_changed().await? {
            return Ok(ProbeResult::SchemaChanged);
        }
        match self.pending_watermarks.front() {
            None => self.last_activity_at = requested_at,
            // The server flushes the WAL promptly only at a commit, and an idle server may have no
            // commit for a long time. Allocating a transaction id forces a commit.
            Some(oldest) if wal_end.flush_lsn < oldest.end_lsn => {
                self.control.execute("SELECT txid_current()").await?;
                self.last_activity_at = requested_at;
            }
            Some(_) => self.ensure_sender_is_responsive().await?,
        }
        self.pending_watermarks.truncate(MAX_PENDING_WATERMARKS - 1);
        self.pending_watermarks
            .push_back(PendingWatermark { requested_at, end_lsn: wal_end.insert_lsn });
        if self.next_slot_cleanup_at <= requested_at {
            FeedSlots::load(&self.control, &self.publication_name)
                .await?
                .drop_lagging_slots()
                .await;
            self.next_slot_cleanup_at = requested_at + SLOT_CLEANUP_INTERVAL;
        }
        self.next_probe_at = Instant::now() + self.watermark_interval;
        Ok(ProbeResult::SchemaUnchanged)
    }

    async fn has_schema_changed(&self) -> Result<bool, Error> {
        let hierarchies = load_catalog(&self.control, &self.publication_name, &self.tables).await?;
        Ok(hierarchies.iter().zip(&self.position.schema_hashes).any(|(hierarchy, hash)| {
            hierarchy.compute_schema_hash() != *hash
                || hierarchy.list_data_relations().any(Relation::has_invalid_identity)
        }))
    }

    /// Fails if the stream has been inactive for [`RESPONSE_TIMEOUT`], unless the WAL sender is
    /// busy. The sender sends nothing while it decodes WAL that has no captured change.
    async fn ensure_sender_is_responsive(&mut self) -> Result<(), Error> {
        if self.last_activity_at.elapsed() <= RESPONSE_TIMEOUT || !self.item_receiver.is_empty() {
            return Ok(());
        }
        let application_name = format_application_name(self.position.site_id);
        let row =
            self.control.query_one(IS_SENDER_BUSY_SQL, &[(&application_name, Type::TEXT)]).await?;
        if !row.get::<_, bool>(0) {
            return Err(build_unavailable_error(format!(
                "the replication stream sent no message for {} s",
                RESPONSE_TIMEOUT.as_secs()
            )));
        }
        self.last_activity_at = Instant::now();
        Ok(())
    }
}
