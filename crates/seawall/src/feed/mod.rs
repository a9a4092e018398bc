//! Coordinates a change feed across instances.
//!
//! A silent feed can mean either no writes or no consumer. So one instance holds the [`Leadership`],
//! reads the feed, and publishes a watermark: every write before that time has been invalidated.
//! On every instance, a subscribed cache is fresh for at most `max_staleness` after the watermark.

mod leadership;
mod offsets;
mod state;
mod store;

use std::sync::Arc;
use std::time::Duration;

pub use leadership::Leadership;
use state::CoordinatorInner;

use crate::cache::{Cache, FeedSubscription};
use crate::context::Context;
use crate::error::{Error, validate_name};
use crate::key::Key;
use crate::spawner::TaskGuard;

/// Configures a [`FeedCoordinator`]. Created by [`Seawall::feed`](crate::Seawall::feed).
#[must_use]
pub struct FeedBuilder {
    context: Context,
    name: String,
    subscriptions: Vec<FeedSubscription>,
}

impl FeedBuilder {
    pub(crate) fn new(context: Context, name: String) -> Self {
        Self { context, name, subscriptions: Vec::new() }
    }

    /// Limits the freshness of `cache` to `max_staleness` after this feed's watermark. `rules`
    /// identifies the invalidation rules: if it changes, the cache is cleared once. The order of
    /// these calls defines the `cache_index` of [`Leadership`].
    pub fn subscribe_cache<K: Key, V: Send + Sync + 'static>(
        mut self,
        cache: &Cache<K, V>,
        rules: &str,
    ) -> Self {
        self.subscriptions.push(cache.subscribe_to_feed(rules));
        self
    }

    /// Creates the coordinator, which starts to poll the leader's watermark.
    ///
    /// # Errors
    /// [`Error::Config`] if the feed's name is invalid.
    pub fn build(self) -> Result<FeedCoordinator, Error> {
        let Self { context, name, subscriptions } = self;
        validate_name(&name)?;
        let inner = Arc::new(CoordinatorInner::new(context.redis.as_ref(), &name, subscriptions));
        context.metrics.register("feed", &name, &inner);
        let polled = inner.clone();
        let poller = context.spawner.supervise(move || polled.clone().run_poll_loop(name.clone()));
        Ok(FeedCoordinator { inner, _poller: Arc::new(poller) })
    }
}

/// The leader election, offset and watermark of one change feed, for the `seawall-feed` crate.
#[derive(Clone)]
pub struct FeedCoordinator {
    inner: Arc<CoordinatorInner>,
    _poller: Arc<TaskGuard>,
}

impl FeedCoordinator {
    /// Waits until this instance is the leader. A leader that crashes is replaced within 3 s.
    pub async fn acquire_leadership(&self) -> Leadership {
        Leadership::acquire(self.inner.clone()).await
    }

    /// The age of the watermark, or `None` until the feed has first caught up.
    pub fn lag(&self) -> Option<Duration> {
        self.inner.lag()
    }

    /// Whether Redis stores the offset. Without Redis, the offset is lost when this process exits.
    pub fn is_shared(&self) -> bool {
        self.inner.store.is_some()
    }

    /// Whether the lag is unknown or exceeds `max_staleness`.
    pub fn is_stalled(&self) -> bool {
        self.inner.is_stalled()
    }
}

/// `seawall_feed::Feed` delegates to this implementation.
impl std::fmt::Debug for FeedCoordinator {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Feed").field("lag", &self.lag()).finish_non_exhaustive()
    }
}
