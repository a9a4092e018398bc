//! Replicates the shared filter's snapshot and log to this instance.

use std::sync::Arc;
use std::time::Duration;

use super::bloom::Bloom;
use super::key_filter::{ActiveFilter, KeyFilter};
use super::store::{FilterStore, HeaderError, LogPage};
use crate::redis::RedisResult;
use crate::time::Timestamp;

/// The minimum age for replacing a filter that has another replication id or another version. The
/// delay is needed because this instance may be the one that is out of date.
const OTHER_REPLICATION_ID_AGE: Duration = Duration::from_secs(1);
const OTHER_VERSION_AGE: Duration = Duration::from_mins(1);

struct FilterReplica {
    id: u64,
    bloom: Arc<Bloom>,
    /// The index and hash of the last applied log entry. Each read repeats it to detect a rollback.
    last_entry: Option<(u64, u64)>,
    added_count: u64,
}

pub(super) struct FilterReplicator<'a> {
    filter: &'a KeyFilter,
    store: &'a FilterStore,
    replica: Option<FilterReplica>,
    next_retry_at: Timestamp,
}

impl<'a> FilterReplicator<'a> {
    pub fn new(filter: &'a KeyFilter, store: &'a FilterStore) -> Self {
        Self { filter, store, replica: None, next_retry_at: Timestamp::MIN }
    }

    pub fn has_replica(&self) -> bool {
        self.replica.is_some()
    }

    /// Applies the log. If a rebuild is due, returns the id of the filter to replace, or 0 for none.
    pub async fn replicate(&mut self) -> RedisResult<Option<u64>> {
        let epoch = self.filter.epoch();
        let config = self.filter.config();
        let (page, is_due) = loop {
            let last_entry = self.replica.as_ref().and_then(|replica| replica.last_entry);
            let start_index = last_entry.map_or(0, |(index, _)| index);
            let page = self.store.read_log(start_index).await?;
            self.replica.take_if(|replica| replica.id != page.id || page.header.is_err());
            if let (None, Ok(header)) = (&self.replica, &page.header) {
                if start_index > 0 {
                    continue;
                }
                let bloom = self.store.read_snapshot(header, config.false_positive_rate).await?;
                let new =
                    |bloom| FilterReplica { id: page.id, bloom, last_entry: None, added_count: 0 };
                self.replica = bloom.map(Arc::new).map(new);
            }
            let Some(replica) = &mut self.replica else {
                self.filter.deactivate();
                let is_due = match page.header {
                    Err(HeaderError::OtherVersion) => page.age >= OTHER_VERSION_AGE,
                    Err(HeaderError::OtherReplicationId) => page.age >= OTHER_REPLICATION_ID_AGE,
                    Err(HeaderError::Missing) | Ok(_) => true,
                };
                break (page, is_due);
            };
            if replica.last_entry.is_some_and(|(_, hash)| page.hashes.first() != Some(&hash)) {
                // A failover rolled the log back without changing the replication id.
                self.replica = None;
                self.filter.reset();
                break (page, false);
            }
            for (index, &hash) in (start_index..).zip(&page.hashes) {
                replica.added_count += u64::from(replica.bloom.insert(hash));
                replica.last_entry = Some((index, hash));
            }
            if page.is_last {
                let LogPage { id, valid_until, .. } = page;
                let active = ActiveFilter { bloom: replica.bloom.clone(), id, valid_until };
                self.filter.activate(epoch, active);
                let is_full = replica.added_count > replica.bloom.spare_capacity();
                let is_due = is_full || page.age > config.rebuild_interval;
                break (page, is_due);
            }
        };
        if self.next_retry_at <= page.sent_at {
            self.next_retry_at = page.sent_at + self.store.poll_interval() / 2;
            self.filter.retry_pending(&page).await?;
        }
        Ok(is_due.then_some(page.id))
    }
}
