//! What a load and its callers exchange: its request, its state and its outcome.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use tokio::sync::SetOnce;

use crate::entry::{Entry, Source};
use crate::error::Error;
use crate::key::Key;
use crate::origin::{LoadPriority, LoaderContext};
use crate::resilience::Leader;
use crate::store::{CacheKey, TierRead, ValidityWindow};
use crate::time::Timestamp;

/// Followers of one load that count as a stampede.
const STAMPEDE_FOLLOWER_COUNT: u32 = 10;

type LoadLeader<K, V> = Leader<K, LoadOutcome<V>, LoadState>;

pub(super) struct LoadRequest<K: Key, V> {
    pub key: CacheKey<K>,
    pub leader: LoadLeader<K, V>,
    pub priority: LoadPriority,
    pub started_at: Timestamp,
    /// A refresh is still needed if another instance stores an entry that expires before this time.
    pub refresh_before: Timestamp,
}

impl<K: Key, V> LoadRequest<K, V> {
    pub fn new(
        key: &CacheKey<K>,
        leader: LoadLeader<K, V>,
        priority: LoadPriority,
        refresh_before: Option<Timestamp>,
    ) -> Self {
        let refresh_before = refresh_before.unwrap_or(Timestamp::MIN);
        Self { key: key.clone(), leader, priority, started_at: Timestamp::now(), refresh_before }
    }
}

pub(super) enum LoadOutcome<V> {
    Shared {
        entry: Entry<V>,
        source: Source,
        window: ValidityWindow,
    },
    /// `store_if` rejected the value, so only the caller that started the load gets it.
    Private(Entry<V>),
    Failed(Error),
    /// A refresh or a warm-up yielded to other work, or an assumed miss was wrong. Followers must read again.
    Abandoned,
}

#[derive(Default)]
pub(super) struct LoadState {
    /// The lease token, and when it was acquired.
    lease: OnceLock<(u64, Timestamp)>,
    /// A loader that waits for this load.
    parent: SetOnce<Arc<LoaderContext>>,
    follower_count: AtomicU32,
}

impl LoadState {
    pub fn parent(&self) -> &SetOnce<Arc<LoaderContext>> {
        &self.parent
    }

    pub fn record_lease(&self, token: u64) {
        self.lease.set((token, Timestamp::now())).ok();
    }

    /// Whether `read` shows that the fill will be rejected, so that joining this load is useless.
    pub fn has_lost_lease<V>(&self, read: &TierRead<V>) -> bool {
        let (Some(&(token, acquired_at)), Some(Ok(entry))) = (self.lease.get(), &read.remote)
        else {
            return false;
        };
        acquired_at <= entry.sent_at && !entry.is_leased_to(token)
    }

    /// Returns `true` for the follower that makes this load a stampede.
    pub fn count_follower(&self) -> bool {
        self.follower_count.fetch_add(1, Ordering::Relaxed) + 1 == STAMPEDE_FOLLOWER_COUNT
    }
}
