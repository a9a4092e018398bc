//! The background task of a feed: acquires leadership, reads the change stream and applies the
//! invalidations.
//!
//! Batching uses no timer. While the consumer applies one batch, the next batch accumulates in the
//! connector's bounded buffer, so the batch size grows with the load.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use futures_util::stream::TryChunksError;
use futures_util::{StreamExt, TryStreamExt};
use seawall::{FeedCoordinator, Leadership};
use seawall_sql::{Error as SqlError, KeyQuery};
use tokio::time::sleep;

use crate::clear_log::ClearLog;
use crate::connector::{Connector, StreamOptions};
use crate::error::Error;
use crate::event::ClearReason;
use crate::last_error::LastError;
use crate::mapper::{EventMapper, InvalidationBatch, ResolvedRule};

const MIN_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);

/// The interval between checks for lagging replication slots while the feed is stalled.
const SLOT_CLEANUP_INTERVAL: Duration = Duration::from_secs(5);

/// The number of rows from a key query that are invalidated together.
const KEY_QUERY_CHUNK_SIZE: usize = 4096;

/// The maximum number of rows from a key query for one batch. Above this limit, a clear is faster
/// and delays other changes less.
const MAX_KEY_QUERY_ROWS: usize = 100_000;

pub(crate) struct FeedConsumer {
    coordinator: FeedCoordinator,
    connector: Box<dyn Connector>,
    mapper: EventMapper,
    clear_log: ClearLog,
    last_error: Arc<LastError>,
}

impl FeedConsumer {
    pub fn new(
        feed_name: &str,
        coordinator: FeedCoordinator,
        connector: Box<dyn Connector>,
        mapper: EventMapper,
        last_error: Arc<LastError>,
    ) -> Self {
        Self { coordinator, connector, mapper, clear_log: ClearLog::new(feed_name), last_error }
    }

    /// Runs until the task is aborted.
    pub async fn run(self) {
        tokio::join!(self.run_election_loop(), self.run_slot_cleanup_loop());
    }

    /// An open stream drops lagging slots itself. While Redis is down or a table is missing, no
    /// stream opens, and without this loop the source would retain its log without limit.
    async fn run_slot_cleanup_loop(&self) {
        loop {
            sleep(SLOT_CLEANUP_INTERVAL).await;
            if self.coordinator.is_stalled() {
                self.connector.drop_lagging_slots().await.ok();
            }
        }
    }

    async fn run_election_loop(&self) {
        let mut retry_delay = MIN_RETRY_DELAY;
        loop {
            let leadership = self.coordinator.acquire_leadership().await;
            let result = tokio::select! {
                result = self.consume_stream(&leadership, &mut retry_delay) => result,
                () = leadership.wait_until_lost() => {
                    Err(Error::Unavailable("the feed's leader lease was not renewed in Redis".into()))
                }
            };
            // Release the lease before the delay: another instance may be able to reach the source.
            drop(leadership);
            if let Err(error) = result {
                self.last_error.record_error(error);
            }
            sleep(retry_delay).await;
            retry_delay = MAX_RETRY_DELAY.min(retry_delay * 2);
        }
    }

    /// Opens the change stream and consumes it to its end. Resets `retry_delay` at each watermark.
    async fn consume_stream(
        &self,
        leadership: &Leadership,
        retry_delay: &mut Duration,
    ) -> Result<(), Error> {
        let committed_offset = leadership.committed_offset();
        let resume_offset = committed_offset.borrow().clone();
        let options = StreamOptions {
            tables: self.mapper.tables().clone(),
            resume_offset,
            committed_offset,
            watermark_interval: leadership.poll_interval(),
        };
        let mut stream = self.connector.open_stream(options).await?;
        if stream.reset_offset.is_some() {
            self.clear_log.record_clear(None, ClearReason::OffsetReset);
        }
        leadership.begin(stream.reset_offset).await;
        while let Some(events) = stream.batches.next().await {
            let batch = self.mapper.map_events(events?);
            let has_watermark = batch.watermark.is_some();
            self.apply_batch(leadership, batch).await?;
            if has_watermark {
                *retry_delay = MIN_RETRY_DELAY;
            }
        }
        Ok(())
    }

    async fn apply_batch(
        &self,
        leadership: &Leadership,
        batch: InvalidationBatch,
    ) -> Result<(), Error> {
        join_all(batch.caches_to_clear.into_iter().map(|index| leadership.clear_cache(index)))
            .await;
        for (table_index, reason) in batch.clear_reasons {
            self.clear_log.record_clear(Some(&self.mapper.tables()[table_index].name), reason);
        }
        let invalidations = std::iter::zip(self.mapper.rules(), batch.targets_by_rule)
            .filter(|(_, targets)| !targets.is_empty())
            .map(|(rule, targets)| {
                self.apply_rule(leadership, rule, targets.into_iter().collect())
            });
        try_join_all(invalidations).await?;
        if let Some(offset) = batch.offset {
            leadership.record_offset(offset);
        }
        if let Some(watermark) = batch.watermark {
            leadership.record_watermark(watermark);
        }
        Ok(())
    }

    /// Invalidates `targets`, which are the keys, tags or key query parameters of one rule.
    async fn apply_rule(
        &self,
        leadership: &Leadership,
        resolved: &ResolvedRule,
        targets: Vec<String>,
    ) -> Result<(), Error> {
        if let Some(query) = resolved.rule().key_query() {
            return self.invalidate_query_results(leadership, resolved, query, targets).await;
        }
        if resolved.rule().tag_template().is_some() {
            leadership.invalidate_tags(resolved.cache_index(), targets).await;
        } else {
            leadership.invalidate_keys(resolved.cache_index(), targets).await;
        }
        Ok(())
    }

    /// Runs `query` with `parameters`, and invalidates the keys or tags that the query selects.
    /// Clears the cache if the query fails or returns too many rows.
    async fn invalidate_query_results(
        &self,
        leadership: &Leadership,
        resolved: &ResolvedRule,
        query: &KeyQuery,
        parameters: Vec<String>,
    ) -> Result<(), Error> {
        let rule = resolved.rule();
        let cache_index = resolved.cache_index();
        let mut chunks =
            pin!(query.stream_for::<String>(parameters).try_chunks(KEY_QUERY_CHUNK_SIZE));
        let mut row_count = 0;
        loop {
            match chunks.next().await {
                None => return Ok(()),
                Some(Ok(rows)) if row_count + rows.len() > MAX_KEY_QUERY_ROWS => {
                    self.clear_log.record_clear(Some(rule.table()), ClearReason::TooManyRows);
                    break;
                }
                Some(Ok(rows)) => {
                    row_count += rows.len();
                    if let Some(template) = rule.tag_template() {
                        let tags = rows.iter().map(|value| template.fill([value])).collect();
                        leadership.invalidate_tags(cache_index, tags).await;
                    } else {
                        leadership.invalidate_keys(cache_index, rows).await;
                    }
                }
                // The change is read again after the stream reopens. A clear would remove the
                // stale values, which are the only values to serve while the origin is unreachable.
                Some(Err(TryChunksError(_, error @ SqlError::Unreachable(_)))) => {
                    return Err(error.into());
                }
                Some(Err(TryChunksError(_, error))) => {
                    self.last_error.record_error(Error::Unavailable(format!(
                        "a cache was cleared because the `keys` query for table `{}` failed: \
                         {error}",
                        rule.table()
                    )));
                    break;
                }
            }
        }
        leadership.clear_cache(cache_index).await;
        Ok(())
    }
}
