//! Runs one load for each key on this instance, in a task that outlives cancelled callers.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::{Semaphore, SetOnce};
use tokio::time::timeout;
use tracing::{Instrument, debug_span};

use super::lease_wait::LeaseStep;
use super::outcome::{LoadOutcome, LoadRequest, LoadState};
use super::task::LoadExecutor;
use crate::entry::{EntryRef, Source};
use crate::error::Error;
use crate::key::Key;
use crate::origin::{BatchGroup, LoadFn, LoadPriority, Loader, LoaderContext, Origin};
use crate::resilience::{Role, SingleFlight};
use crate::stats::CacheCounters;
use crate::store::{CacheKey, ReadHints, TierRead, TieredStore};
use crate::time::Timestamp;

/// The options of one read, for the load that it may need.
pub(crate) struct LoadOptions<'a, K, V> {
    /// A loader for this read only.
    pub loader: Option<LoadFn<K, V>>,
    /// The keys that a batch loader should receive together with this key.
    pub batch_group: Option<BatchGroup>,
    /// Limits the loads of one `get_many`, so that one call cannot fill the origin's queue.
    pub concurrency_limit: Option<&'a Semaphore>,
    pub is_warmup: bool,
    /// Set by the read's first miss.
    pub deadline: Option<Timestamp>,
}

impl<K, V> Default for LoadOptions<'_, K, V> {
    fn default() -> Self {
        Self {
            loader: None,
            batch_group: None,
            concurrency_limit: None,
            is_warmup: false,
            deadline: None,
        }
    }
}

impl<K, V> LoadOptions<'_, K, V> {
    pub fn to_read_hints(&self) -> ReadHints {
        let is_first_attempt = self.deadline.is_none();
        // A failed speculation would use up this read's own loader or its permit.
        let can_repeat = self.loader.is_none() && self.concurrency_limit.is_none();
        ReadHints {
            uses_admission: is_first_attempt && !self.is_warmup,
            may_speculate: is_first_attempt && can_repeat && LoaderContext::current().is_none(),
        }
    }
}

/// Why a load runs in the background.
pub(crate) enum Refresh {
    /// The entry is stale, or due for refresh-ahead.
    Due,
    /// A hot key needs an entry that is still fresh at this time.
    ExpiresBefore(Timestamp),
    /// A hot key has no fresh entry, so callers are about to wait for this load.
    Missing,
}

/// `None` if the read must start again, because the load may predate an invalidation or was abandoned.
type LoadResult<V> = Result<Option<Arc<EntryRef<V>>>, Error>;

pub(crate) struct LoadCoordinator<K: Key, V: Send + Sync> {
    loads: SingleFlight<K, LoadOutcome<V>, LoadState>,
    loader: Option<Loader<K, V>>,
    executor: Arc<LoadExecutor<K, V>>,
    store: Arc<TieredStore<K, V>>,
    counters: Arc<CacheCounters>,
}

impl<K: Key, V: Send + Sync + 'static> LoadCoordinator<K, V> {
    pub fn new(
        executor: LoadExecutor<K, V>,
        loader: Option<Loader<K, V>>,
        store: Arc<TieredStore<K, V>>,
        counters: Arc<CacheCounters>,
    ) -> Self {
        Self { loads: SingleFlight::new(), loader, executor: Arc::new(executor), store, counters }
    }

    pub fn origin(&self) -> &Origin {
        self.executor.origin()
    }

    pub fn lease_waits(&self) -> &Histogram {
        self.executor.lease_waits()
    }

    pub fn is_batched(&self) -> bool {
        self.loader.as_ref().is_some_and(Loader::is_batch)
    }

    /// The options of `count` keys that are read together: one batch, or else loads limited by `limit`.
    pub fn build_group_options<'a>(
        &self,
        count: usize,
        limit: &'a Semaphore,
    ) -> Vec<LoadOptions<'a, K, V>> {
        let group = self.is_batched().then(BatchGroup::default);
        let concurrency_limit = group.is_none().then_some(limit);
        let build =
            |_| LoadOptions { batch_group: group.clone(), concurrency_limit, ..Default::default() };
        (0..count).map(build).collect()
    }

    /// A load's own lease writes cause invalidation messages too, so a message does not cancel it.
    pub fn mark_dirty(&self, key: &K) {
        self.loads.mark_dirty(key);
    }

    /// Prevents the running load of `key`, or with `None` of every key, from storing or being joined.
    pub fn cancel_loads(&self, key: Option<&K>) {
        match key {
            Some(key) => self.loads.forget(key),
            None => self.loads.forget_all(),
        }
    }

    /// Starts a load that the caller does not wait for, unless one is running.
    pub fn spawn_refresh(
        &self,
        key: &CacheKey<K>,
        read: &TierRead<V>,
        options: &mut LoadOptions<K, V>,
        refresh: Refresh,
    ) {
        options.batch_group = None;
        let (priority, refresh_before) = match refresh {
            Refresh::Due => (LoadPriority::Background, None),
            Refresh::ExpiresBefore(deadline) => (LoadPriority::Background, Some(deadline)),
            Refresh::Missing => (self.priority(), None),
        };
        if let Role::Leader(leader) = self.loads.join_or_start(&key.key, |_| false) {
            let request = LoadRequest::new(key, leader, priority, refresh_before);
            let step = LeaseStep::after_read(read, request.started_at);
            self.counters.refreshes.add(self.spawn_load(request, step, options).is_ok().into());
        }
    }

    /// Starts or joins the load of `key`, which `read` missed, and waits for it until the read's deadline.
    pub async fn load_or_join(
        &self,
        key: &CacheKey<K>,
        read: &TierRead<V>,
        options: &mut LoadOptions<'_, K, V>,
    ) -> LoadResult<V> {
        let _permit = match options.concurrency_limit {
            Some(limit) => limit.acquire().await.ok(),
            None => None,
        };
        let now = Timestamp::now();
        let remaining = *options.deadline.get_or_insert(now + self.executor.max_wait()) - now;
        let timeout_error = || Err(self.origin().timeout_error());
        if remaining.is_zero() {
            return timeout_error();
        }
        let result = timeout(remaining, self.wait_for_load(key, read, options, now)).await;
        if let Ok(Err(Error::Overloaded { .. } | Error::BreakerOpen { .. })) = &result {
            self.counters.shed.add(usize::from(!options.is_warmup));
            if let (Some(remote), Some(Ok(entry))) = (self.store.remote(), &read.remote) {
                Box::pin(remote.untrack_missing_key(&key.redis_key, entry)).await;
            }
        }
        result.unwrap_or_else(|_| timeout_error())
    }

    async fn wait_for_load(
        &self,
        key: &CacheKey<K>,
        read: &TierRead<V>,
        options: &mut LoadOptions<'_, K, V>,
        requested_at: Timestamp,
    ) -> LoadResult<V> {
        let parent = LoaderContext::current();
        if parent.as_ref().is_some_and(|parent| parent.is_loading(self.executor.get_load_id(key))) {
            return Err(Error::Cycle(self.store.config().name.clone()));
        }
        let priority = if options.is_warmup { LoadPriority::Low } else { self.priority() };
        let mut role = self.loads.join_or_start(&key.key, |state| state.has_lost_lease(read));
        let mut step = LeaseStep::after_read(read, requested_at);
        loop {
            let (call, is_leader) = match &role {
                Role::Leader(leader) => (leader.call().clone(), true),
                Role::Follower(call) => (call.clone(), false),
            };
            if let Some(parent) = &parent {
                call.state().parent().set(parent.clone()).ok();
            }
            if let Role::Leader(leader) = role {
                // Another load may have completed since `read`.
                if self.store.read_local(key, requested_at).get_fresh(requested_at).is_some() {
                    return Ok(None);
                }
                match self.spawn_load(LoadRequest::new(key, leader, priority, None), step, options)
                {
                    Err(_) if read.is_speculative() => return Ok(None),
                    result => result?,
                }
            } else if read.is_speculative() {
                return Ok(None);
            } else {
                self.counters.joined.add(1);
                self.counters.stampedes.add(call.state().count_follower().into());
                options.batch_group = None;
            }
            return match call.wait_for_result().await {
                Some(LoadOutcome::Private(_)) if !is_leader => {
                    (role, step) =
                        (Role::Leader(self.loads.start_private(&key.key)), LeaseStep::Skip);
                    continue;
                }
                Some(LoadOutcome::Private(entry)) => {
                    Ok(Some(EntryRef::new(entry.clone(), Source::Origin, false)))
                }
                // A follower that joined late cannot use a value that may predate an invalidation.
                Some(LoadOutcome::Shared { entry, source, window }) => {
                    let stalls_at = self.store.watermarks().entry_stalls_at(entry.loaded_at());
                    let is_valid = is_leader
                        || window.contains(requested_at, Some(entry)) && requested_at < stalls_at;
                    Ok(is_valid.then(|| EntryRef::new(entry.clone(), *source, false)))
                }
                Some(LoadOutcome::Failed(error)) => Err(error.clone()),
                Some(LoadOutcome::Abandoned) if is_leader && !read.is_speculative() => {
                    Err(self.origin().overloaded_error())
                }
                Some(LoadOutcome::Abandoned) | None => Ok(None),
            };
        }
    }

    /// Fails at once if the origin's queue is full or its circuit breaker is open.
    fn spawn_load(
        &self,
        request: LoadRequest<K, V>,
        step: LeaseStep,
        options: &mut LoadOptions<K, V>,
    ) -> Result<(), Error> {
        let load = self.take_load_fn(options)?;
        let is_batch = matches!(load, LoadFn::Batch(..));
        let queue_slot = self.origin().try_enqueue(request.priority, is_batch)?;
        let may_abandon = request.priority > self.priority();
        let executor = self.executor.clone();
        let task = async move {
            let result =
                AssertUnwindSafe(executor.run_load(&request, step, load)).catch_unwind().await;
            let outcome = match result {
                Ok(LoadOutcome::Failed(Error::Overloaded { .. })) if may_abandon => {
                    LoadOutcome::Abandoned
                }
                Ok(outcome) => outcome,
                Err(_) => LoadOutcome::Failed(Error::loader("the codec or `store_if` panicked")),
            };
            drop(queue_slot);
            request.leader.complete(|| outcome);
        };
        let span = debug_span!("load", cache = self.store.config().name).or_current();
        tokio::spawn(task.instrument(span));
        Ok(())
    }

    /// Loads `key` at background priority, without a lease, and stores nothing.
    pub async fn load_uncached(&self, key: &CacheKey<K>) -> Result<Option<V>, Error> {
        let load = self.take_load_fn(&mut LoadOptions::default())?;
        let priority = LoadPriority::Background;
        let _queue_slot = self.origin().try_enqueue(priority, self.is_batched())?;
        Ok(self.executor.call_origin(key, load, priority, &SetOnce::new()).await?.value)
    }

    fn priority(&self) -> LoadPriority {
        self.store.config().priority.into()
    }

    fn take_load_fn(&self, options: &mut LoadOptions<K, V>) -> Result<LoadFn<K, V>, Error> {
        let get_default = || Some(self.loader.as_ref()?.to_load_fn(options.batch_group.take()));
        let load = options.loader.take().or_else(get_default);
        load.ok_or_else(|| Error::config("loader", "is not set; set it, or read with `get_with`"))
    }
}
