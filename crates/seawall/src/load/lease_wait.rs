//! The instance that acquires a key's lease loads the key. The others wait, and share its outcome.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;
use tokio::time::timeout;
use tracing::{Span, debug_span};

use super::outcome::{LoadOutcome, LoadRequest};
use crate::entry::Source;
use crate::error::Error;
use crate::key::Key;
use crate::origin::{LoadFn, LoadPriority, Origin};
use crate::redis::{RedisError, RedisResult};
use crate::remote::{Lease, LeaseOutcome, ReadMode, RemoteEntry, RemoteTier};
use crate::store::{TierRead, TieredStore, ValidityWindow};
use crate::time::Timestamp;

/// How often a waiter reads another instance's lease, with and without invalidation messages.
const TRACKED_POLL_INTERVAL: Duration = Duration::from_millis(250);
const UNTRACKED_POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) enum LeaseStep {
    Read,
    /// A read found no lease on the key.
    Acquire {
        entry: Arc<RemoteEntry>,
        keeps_value: bool,
    },
    /// The read failed.
    Fail(RedisError),
    /// The load is private, so it needs no lease.
    Skip,
}

impl LeaseStep {
    pub fn after_read<V>(read: &TierRead<V>, now: Timestamp) -> Self {
        match &read.remote {
            Some(Ok(entry))
                if entry.active_lease(now).is_none() && !entry.is_owned_by_other_version(now) =>
            {
                Self::Acquire { entry: entry.clone(), keeps_value: read.entry.is_some() }
            }
            Some(Err(error)) => Self::Fail(error.clone()),
            _ => Self::Read,
        }
    }
}

pub(super) enum LeaseResult<V> {
    Acquired(Box<Lease>),
    Bypass,
    Completed(LoadOutcome<V>),
}

/// Records the duration of a wait for other instances, however the wait ends.
struct LeaseWaitTimer<'a> {
    started_at: Timestamp,
    histogram: &'a Histogram,
    _span: Span,
}

impl<'a> LeaseWaitTimer<'a> {
    fn start(histogram: &'a Histogram, started_at: Timestamp) -> Self {
        Self { started_at, histogram, _span: debug_span!("lease_wait") }
    }
}

impl Drop for LeaseWaitTimer<'_> {
    fn drop(&mut self) {
        self.histogram.observe((Timestamp::now() - self.started_at).as_secs_f64());
    }
}

pub(super) struct LeaseWaiter<'a, K: Key, V: Send + Sync> {
    pub store: &'a TieredStore<K, V>,
    pub remote: &'a Arc<RemoteTier>,
    pub origin: &'a Origin,
    pub request: &'a LoadRequest<K, V>,
    pub histogram: &'a Histogram,
    pub deadline: Timestamp,
}

impl<K: Key, V: Send + Sync + 'static> LeaseWaiter<'_, K, V> {
    pub async fn acquire_lease_or_wait(
        self,
        mut step: LeaseStep,
        load: &mut LoadFn<K, V>,
    ) -> RedisResult<LeaseResult<V>> {
        let LoadRequest { key, leader, priority, .. } = self.request;
        let mut holder_token = None;
        let mut timer = None;
        while Timestamp::now() < self.deadline {
            let mode = match step {
                LeaseStep::Read => ReadMode::Tracked,
                LeaseStep::Fail(error) => return Err(error),
                LeaseStep::Skip => return Ok(LeaseResult::Bypass),
                LeaseStep::Acquire { entry, keeps_value } => {
                    if let Some(lease) =
                        Lease::try_acquire(self.remote, &key.redis_key, &entry, keeps_value).await?
                    {
                        leader.call().state().record_lease(lease.token());
                        return Ok(LeaseResult::Acquired(lease));
                    } else if entry.is_speculative() {
                        return Ok(LeaseResult::Completed(LoadOutcome::Abandoned));
                    }
                    // A key that seemed missing may hold foreign data, which only an unmerged read detects.
                    if entry.is_missing() { ReadMode::Unmerged } else { ReadMode::Tracked }
                }
            };
            let read = Box::pin(self.store.read_primary(self.remote, key, leader, mode)).await;
            let entry = read.remote.clone().expect("`read_primary` reads Redis")?;
            let now = Timestamp::now();
            let holder_outcome = holder_token.and_then(|token| entry.lease_outcome(token));
            if let Some(result) = self.check_holder_outcome(&read, holder_outcome, now) {
                return Ok(result);
            } else if entry.is_owned_by_other_version(now) {
                return Ok(LeaseResult::Bypass);
            }
            step = LeaseStep::after_read(&read, now);
            let Some((token, expires_at)) = entry.active_lease(now) else { continue };
            if *priority == LoadPriority::Background {
                return Ok(LeaseResult::Completed(LoadOutcome::Abandoned));
            }
            if let LoadFn::Batch(_, group) = load {
                *group = None;
            }
            holder_token = Some(token);
            timer.get_or_insert_with(|| LeaseWaitTimer::start(self.histogram, now));
            let gets_messages = entry.is_tracked() && !leader.is_forgotten();
            let interval =
                if gets_messages { TRACKED_POLL_INTERVAL } else { UNTRACKED_POLL_INTERVAL };
            timeout(interval.min(expires_at - now), leader.wait_for_change()).await.ok();
        }
        Ok(LeaseResult::Completed(LoadOutcome::Failed(self.origin.timeout_error())))
    }

    /// `None` if this instance must still load. Waiters share the holder's failure, instead of
    /// calling the origin one after another.
    fn check_holder_outcome(
        &self,
        read: &TierRead<V>,
        outcome: Option<LeaseOutcome>,
        now: Timestamp,
    ) -> Option<LeaseResult<V>> {
        let LoadRequest { priority, started_at, refresh_before, .. } = *self.request;
        let usable = match (priority, outcome) {
            (LoadPriority::Background, _) => read.get_fresh(now).filter(|entry| {
                let expires_soon = entry.allows_stale() && entry.fresh_until() < refresh_before;
                !expires_soon && !entry.is_refresh_due(now)
            }),
            (_, Some(LeaseOutcome::Filled)) => read.get_fresh(started_at),
            _ => read.get_fresh(now),
        };
        Some(LeaseResult::Completed(match (usable, outcome) {
            (Some(entry), _) => {
                let valid_until = read.window.valid_until.min(read.fresh_until);
                let window = ValidityWindow { valid_until, ..read.window };
                LoadOutcome::Shared { entry: entry.clone(), source: Source::Redis, window }
            }
            (_, Some(LeaseOutcome::Failed)) => LoadOutcome::Failed(Error::loader(
                "another instance ran the loader, and has the cause",
            )),
            (_, Some(LeaseOutcome::TimedOut)) => LoadOutcome::Failed(self.origin.timeout_error()),
            (_, Some(LeaseOutcome::Unstorable)) => return Some(LeaseResult::Bypass),
            (_, Some(LeaseOutcome::Filled | LeaseOutcome::Released) | None) => return None,
        }))
    }
}
