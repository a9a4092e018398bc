//! Rebuilds the filter when a rebuild is due.
//!
//! No key is missed. If it was invalidated before the build lease was acquired, the scan finds its
//! row, after waiting for `replica_lag`. If it was invalidated later, it is appended to the lease,
//! and starts the new filter's log. If the lease is lost, nothing is published.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::bloom::Bloom;
use super::key_filter::{ActiveFilter, KeyFilter};
use super::replication::FilterReplicator;
use super::store::FilterStore;
use crate::error::BoxError;
use crate::time::Timestamp;

/// The interval between merges of pending keys if there is no Redis.
const MERGE_INTERVAL: Duration = Duration::from_millis(500);
/// The minimum time between reads of the log, however fast the log grows.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(2);
/// How long another instance's build may delay the readiness of this instance.
const READY_TIMEOUT: Duration = Duration::from_secs(10);

type ScanFuture = BoxFuture<'static, Result<Vec<u64>, BoxError>>;

/// Keeps `filter` current, and never returns. `scan` reads the hashes of all the origin's keys.
pub(crate) async fn run_rebuild_loop(
    cache: String,
    filter: Arc<KeyFilter>,
    scan: impl Fn() -> ScanFuture + Send + Sync + 'static,
) {
    let rebuilder = Arc::new(FilterRebuilder { cache, filter, scan: Box::new(scan) });
    match rebuilder.filter.store() {
        Some(store) => rebuilder.run_shared_loop(store).await,
        None => rebuilder.run_local_loop().await,
    }
}

struct FilterRebuilder {
    cache: String,
    filter: Arc<KeyFilter>,
    scan: Box<dyn Fn() -> ScanFuture + Send + Sync>,
}

impl FilterRebuilder {
    async fn run_local_loop(&self) {
        let filter = &self.filter;
        let mut failure_count = 0;
        loop {
            let epoch = filter.epoch();
            let started_at = Timestamp::now();
            let built = self.build_bloom().await.map_err(|error| self.log_failure(error));
            let Ok(bloom) = built.map(Arc::new) else {
                sleep_backoff(started_at, failure_count).await;
                failure_count += 1;
                continue;
            };
            failure_count = 0;
            let active = ActiveFilter { bloom: bloom.clone(), id: 0, valid_until: Timestamp::MAX };
            filter.activate(epoch, active);
            filter.mark_ready();
            let due_at = Timestamp::now() + filter.config().rebuild_interval;
            let mut added_count = 0;
            sleep_backoff(started_at, 0).await;
            while filter.epoch() == epoch
                && Timestamp::now() < due_at
                && added_count <= bloom.spare_capacity()
            {
                filter.wait_for_change(MERGE_INTERVAL).await;
                added_count += filter.merge_pending_keys(&bloom);
            }
        }
    }

    async fn run_shared_loop(self: &Arc<Self>, store: &FilterStore) {
        let ready_deadline = Timestamp::now() + READY_TIMEOUT;
        let mut replicator = FilterReplicator::new(&self.filter, store);
        let mut build: Option<AbortOnDropHandle<bool>> = None;
        let mut failure_count = 0;
        loop {
            let mut has_waited = false;
            if let Some(finished) = build.take_if(|build| build.is_finished()) {
                let was_attempted = finished.await.unwrap_or(true);
                failure_count += u32::from(was_attempted);
                has_waited = was_attempted || ready_deadline < Timestamp::now();
            }
            let result = replicator.replicate().await;
            let due_id = result.inspect_err(|_| self.filter.deactivate()).unwrap_or(None);
            if has_waited || due_id.is_none() || replicator.has_replica() {
                self.filter.mark_ready();
            }
            if due_id.is_none() && replicator.has_replica() {
                failure_count = 0;
            }
            if let Some(filter_id) = due_id.filter(|_| build.is_none()) {
                let task = tokio::spawn(self.clone().rebuild_shared(filter_id, failure_count));
                build = Some(AbortOnDropHandle::new(task));
            }
            sleep(MIN_POLL_INTERVAL).await;
            self.filter.wait_for_change(store.poll_interval()).await;
        }
    }

    /// Replaces the filter and backs off, or returns `false` if another instance is replacing it.
    async fn rebuild_shared(self: Arc<Self>, filter_id: u64, failure_count: u32) -> bool {
        let store = self.filter.store().expect("a shared filter has a store");
        let backoff = sleep_backoff(Timestamp::now(), failure_count);
        let lease = match store.try_acquire_lease(filter_id).await {
            Ok(Some(lease)) => lease,
            Ok(None) => return false,
            Err(error) => {
                self.log_failure(error.into());
                backoff.await;
                return true;
            }
        };
        let interval = self.filter.config().rebuild_interval;
        let result = tokio::select! {
            result = async { Ok(lease.publish(&self.build_bloom().await?, interval).await?) } => result,
            () = lease.renew_until_lost() => Ok(()),
        };
        self.filter.notify_changed();
        result.unwrap_or_else(|error| self.log_failure(error));
        // After a failure the lease is held during the backoff, or other instances would retry at once.
        let renewal = lease.renew_until_lost().then(|()| std::future::pending::<()>());
        select(pin!(backoff), pin!(renewal)).await;
        true
    }

    /// The scan runs in its own task, so that a panic in the user's code becomes an error.
    async fn build_bloom(&self) -> Result<Bloom, BoxError> {
        let started_at = Timestamp::now();
        let hashes = AbortOnDropHandle::new(tokio::spawn((self.scan)())).await??;
        let keys = hashes.len();
        let rate = self.filter.config().false_positive_rate;
        let bloom = tokio::task::spawn_blocking(move || Bloom::from_hashes(&hashes, rate)).await?;
        let elapsed = Timestamp::now() - started_at;
        let bytes = bloom.size_bytes();
        tracing::info!(cache = self.cache, keys, bytes, ?elapsed, "built the filter");
        Ok(bloom)
    }

    fn log_failure(&self, error: BoxError) {
        tracing::warn!(cache = self.cache, error = error.to_string(), "cannot build the filter");
        self.filter.mark_ready();
    }
}

/// Separates scans by the duration of the last scan, or an exponential backoff of up to 64 s.
async fn sleep_backoff(started_at: Timestamp, failure_count: u32) {
    let backoff = Duration::from_secs(1 << failure_count.min(6));
    sleep(backoff.max(Timestamp::now() - started_at)).await;
}
