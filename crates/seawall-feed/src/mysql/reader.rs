//! Reads the binlog stream. On a second connection, polls the end of the binlog and the visible
//! commits.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use mysql_async::BinlogStream;
use mysql_async::binlog::EventFlags;
use mysql_async::binlog::events::Event as DriverEvent;
use tokio::time::{sleep, timeout_at};

use super::binlog_event::{BinlogEvent, TransactionId};
use super::catalog::Catalog;
use super::commit_buffer::CommitBuffer;
use super::connection::{
    MySqlConnection, RESPONSE_TIMEOUT, build_timeout_error, convert_driver_error,
};
use super::decoder::BinlogDecoder;
use super::dump::{BinlogDump, build_stream_ended_error, resume_at_position, start_at_end};
use super::parser::{BinlogParser, RawEvent};
use super::position::{BinlogOffset, BinlogPosition};
use super::validation::validate_settings;
use super::visibility::{VisibilityTracker, query_prepared_xids};
use crate::connector::StreamOptions;
use crate::error::Error;
use crate::event::{CapturedTable, ChangeEvent};

/// A batch is complete when it has this many change events.
const MAX_BATCH_SIZE: usize = 4096;

/// The maximum number of additional binlog events that are read between two visibility queries.
const MAX_EVENTS_PER_POLL: usize = 1024;

const MAX_VISIBILITY_POLL_DELAY: Duration = Duration::from_millis(50);

/// The time that a full commit buffer waits for a commit before its rows are discarded. Under
/// constant load, MySQL shows that a commit is visible only through the commits that follow it,
/// and a full buffer cannot read those commits.
const FULL_BUFFER_TIMEOUT: Duration = Duration::from_secs(2);

/// A reader with a large lag needs only a few future watermarks. At this limit, a new watermark
/// replaces the newest pending watermark.
const MAX_PENDING_WATERMARKS: usize = 64;

/// The end of the binlog, at some time after `requested_at`.
struct BinlogEnd {
    requested_at: Instant,
    offset: BinlogOffset,
}

pub(super) struct BinlogReader {
    connection: MySqlConnection,
    stream: BinlogStream,
    tables: Arc<[CapturedTable]>,
    parser: BinlogParser,
    buffer: CommitBuffer,
    visibility: VisibilityTracker,
    decoder: BinlogDecoder,
    /// The last buffered transaction that has a relevant event. Other transactions cause no extra
    /// visibility query.
    awaited_transaction: Option<TransactionId>,
    /// The last time when a buffered event became visible, or when no transaction was awaited.
    last_progress_at: Instant,
    last_received_at: Instant,
    /// The binlog ends that the stream has not reached yet, oldest first.
    pending_watermarks: VecDeque<BinlogEnd>,
    next_end_poll_at: Instant,
    watermark_interval: Duration,
    /// The number of `RESET` statements that the server had executed when the stream opened.
    initial_reset_count: Option<u64>,
}

impl BinlogReader {
    /// Returns the reader, and the reset offset if the reader could not resume.
    pub async fn open(
        mut connection: MySqlConnection,
        options: StreamOptions,
    ) -> Result<(Self, Option<String>), Error> {
        let StreamOptions { tables, resume_offset, watermark_interval, .. } = options;
        let catalog = Catalog::load(&mut connection, &tables).await?;
        let format_warning = validate_settings(&mut connection, &catalog).await?;
        let initial_reset_count = connection.query_reset_count().await?;
        let resumed_dump = match resume_offset.as_deref().and_then(BinlogPosition::parse) {
            Some(position) => resume_at_position(&connection, &position).await?,
            None => None,
        };
        let is_reset = resumed_dump.is_none();
        let BinlogDump { stream, position } = match resumed_dump {
            Some(dump) => dump,
            None => start_at_end(&mut connection).await?,
        };
        let reset_offset = is_reset.then(|| position.to_string());
        let now = Instant::now();
        let mut reader = Self {
            connection,
            stream,
            tables,
            parser: BinlogParser::new(position.clone()),
            buffer: CommitBuffer::default(),
            visibility: VisibilityTracker::default(),
            decoder: BinlogDecoder::new(catalog),
            awaited_transaction: None,
            last_progress_at: now,
            last_received_at: now,
            pending_watermarks: VecDeque::new(),
            next_end_poll_at: now,
            watermark_interval,
            initial_reset_count,
        };
        if is_reset {
            reader.wait_until_start_visible(position).await?;
            // The stream does not contain a schema change between the first catalog load and
            // `position`.
            reader.reload_catalog().await?;
        }
        if let Some(warning) = format_warning {
            tracing::warn!("writes will clear the feed's caches because {warning}");
        }
        Ok((reader, reset_offset))
    }

    /// Waits for the next non-empty batch of change events.
    pub async fn read_batch(&mut self) -> Result<Vec<ChangeEvent>, Error> {
        let mut events = Vec::new();
        loop {
            while events.len() < MAX_BATCH_SIZE
                && let Some(event) = self.buffer.pop_visible_event()
            {
                self.decoder.decode_event(event, &mut events);
                if self.decoder.is_catalog_outdated() {
                    self.reload_catalog().await?;
                }
                self.last_progress_at = Instant::now();
            }
            if !events.is_empty() {
                return Ok(events);
            }
            self.poll_server().await?;
        }
    }

    /// Waits until every commit before `start_position` is visible.
    async fn wait_until_start_visible(
        &mut self,
        start_position: BinlogPosition,
    ) -> Result<(), Error> {
        let start = self.parser.latest_transaction();
        self.buffer.push_event(start, BinlogEvent::Position(start_position));
        while !self.buffer.is_visible(start) {
            self.await_latest_transaction();
            self.poll_server().await?;
        }
        Ok(())
    }

    async fn reload_catalog(&mut self) -> Result<(), Error> {
        self.decoder.replace_catalog(Catalog::load(&mut self.connection, &self.tables).await?);
        // The new catalog may make buffered events relevant, and it invalidates older watermarks.
        self.await_latest_transaction();
        self.next_end_poll_at = Instant::now();
        Ok(())
    }

    fn await_latest_transaction(&mut self) {
        self.awaited_transaction = Some(self.parser.latest_transaction());
    }

    fn is_waiting_for_commit(&self) -> bool {
        self.buffer.is_full()
            || self.awaited_transaction.is_some_and(|awaited| !self.buffer.is_visible(awaited))
    }

    /// Waits for binlog events or for the next poll time, then updates the watermarks and the
    /// visibility of the buffered transactions.
    async fn poll_server(&mut self) -> Result<(), Error> {
        // A commit usually becomes visible almost immediately. The delay grows with the wait, so
        // that a commit that waits for a replica causes few queries.
        let poll_delay = (self.last_progress_at.elapsed() / 4).min(MAX_VISIBILITY_POLL_DELAY);
        if !self.is_waiting_for_commit() {
            self.receive_events(self.next_end_poll_at).await?;
            self.last_progress_at = Instant::now();
        } else if !self.buffer.is_full() {
            self.receive_events(Instant::now() + poll_delay).await?;
        } else if self.last_progress_at.elapsed() < FULL_BUFFER_TIMEOUT {
            sleep(poll_delay).await;
        } else {
            self.buffer.discard_rows();
            self.await_latest_transaction();
        }
        let is_end_poll_due = Instant::now() >= self.next_end_poll_at;
        if is_end_poll_due {
            self.poll_binlog_end().await?;
        }
        let boundary = self.parser.last_boundary();
        while let Some(end) = self.pending_watermarks.pop_front_if(|end| end.offset <= boundary) {
            self.buffer_event(BinlogEvent::Watermark(end.requested_at));
        }
        if is_end_poll_due || self.is_waiting_for_commit() {
            self.poll_visibility().await?;
        }
        Ok(())
    }

    /// Waits until `deadline` for one event, then reads the events that have already arrived.
    async fn receive_events(&mut self, deadline: Instant) -> Result<(), Error> {
        let Ok(first_event) = timeout_at(deadline.into(), self.stream.next()).await else {
            let has_timed_out = self.last_received_at.elapsed() > RESPONSE_TIMEOUT;
            return if has_timed_out { Err(build_timeout_error()) } else { Ok(()) };
        };
        self.last_received_at = Instant::now();
        self.handle_stream_item(first_event)?;
        for _ in 0..MAX_EVENTS_PER_POLL {
            if self.buffer.is_full() {
                break;
            }
            let Some(event) = self.stream.next().now_or_never() else { break };
            self.handle_stream_item(event)?;
        }
        Ok(())
    }

    fn handle_stream_item(
        &mut self,
        item: Option<mysql_async::Result<DriverEvent>>,
    ) -> Result<(), Error> {
        let driver_event =
            item.ok_or_else(build_stream_ended_error)?.map_err(convert_driver_error)?;
        let header = driver_event.header();
        let raw_event = RawEvent {
            event_type: header.event_type_raw(),
            timestamp: header.timestamp(),
            next_offset: header.log_pos(),
            is_ignorable: header.flags().contains(EventFlags::LOG_EVENT_IGNORABLE_F),
            data: driver_event.data(),
        };
        for event in self.parser.parse_event(&raw_event) {
            self.buffer_event(event);
        }
        Ok(())
    }

    fn buffer_event(&mut self, event: BinlogEvent) {
        if self.decoder.is_relevant(&event) {
            self.await_latest_transaction();
        }
        self.buffer.push_event(self.parser.latest_transaction(), event);
    }

    /// Queries the end of the binlog, and queues a watermark for that offset.
    async fn poll_binlog_end(&mut self) -> Result<(), Error> {
        let requested_at = Instant::now();
        let status = self.connection.query_binlog_status().await?;
        let offset = BinlogOffset::new(&status.file, status.offset);
        // MariaDB does not notify its replicas of a binlog reset. Reopening the stream determines
        // whether the position is still valid.
        if offset < self.parser.last_boundary()
            || self.connection.query_reset_count().await? != self.initial_reset_count
        {
            return Err(Error::Unavailable("the binlog may have been reset".into()));
        }
        self.pending_watermarks.truncate(MAX_PENDING_WATERMARKS - 1);
        self.pending_watermarks.push_back(BinlogEnd { requested_at, offset });
        self.next_end_poll_at = requested_at + self.watermark_interval;
        Ok(())
    }

    async fn poll_visibility(&mut self) -> Result<(), Error> {
        let Some(commits) = self.visibility.query_visible_commits(&mut self.connection).await?
        else {
            return Ok(());
        };
        // MariaDB advances its snapshot position past an `XA COMMIT` before the storage engine has
        // executed the commit.
        let prepared_xids = if self.connection.server().is_mariadb && self.buffer.has_xa_commit() {
            query_prepared_xids(&mut self.connection).await?
        } else {
            HashSet::new()
        };
        self.buffer.update_visibility(commits, self.parser.latest_transaction(), &prepared_xids);
        Ok(())
    }
}
