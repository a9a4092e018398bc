//! Runs calls to one origin within its limits.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::{Semaphore, SetOnce};
use tokio::time::timeout;
use tracing::{Instrument, debug_span};

use super::bulkhead::{Bulkhead, LoadPriority, QueueSlot};
use super::loader_context::{CallSlot, LoaderContext};
use super::rate_limiter::RateLimiter;
use crate::context::Context;
use crate::error::{BoxError, Declined, Error, ensure, validate_name};
use crate::metrics::{Counter, MetricSource, SampleWriter, new_duration_histogram};
use crate::resilience::{Breaker, CallOutcome, CircuitBreaker, StateTransition};
use crate::time::Timestamp;

/// The default of [`OriginBuilder::timeout`](crate::OriginBuilder::timeout).
pub const DEFAULT_ORIGIN_TIMEOUT: Duration = Duration::from_secs(3);
/// The default of [`OriginBuilder::max_concurrency`](crate::OriginBuilder::max_concurrency).
pub const DEFAULT_MAX_CONCURRENCY: usize = 16;
/// How long a load may wait for a permit and a token.
pub(crate) const QUEUE_TIMEOUT: Duration = Duration::from_secs(1);
/// A timed-out loader keeps its permit, because its query may still run, for this many timeouts.
const TIMEOUTS_BEFORE_DROP: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct OriginConfig {
    pub timeout: Duration,
    pub max_concurrency: usize,
    pub breaker: Breaker,
    pub rate_limit: Option<(u32, u32)>,
    pub replica_lag: Duration,
}

impl OriginConfig {
    pub const DEFAULT: Self = Self {
        timeout: DEFAULT_ORIGIN_TIMEOUT,
        max_concurrency: DEFAULT_MAX_CONCURRENCY,
        breaker: Breaker::ORIGIN,
        rate_limit: None,
        replica_lag: Duration::ZERO,
    };

    fn validate(&self) -> Result<(), Error> {
        let is_valid = !self.timeout.is_zero() && self.timeout <= Duration::from_hours(1);
        ensure(is_valid, "timeout", "must be above 0 and at most 1 hour")?;
        let is_valid = (1..=100_000).contains(&self.max_concurrency);
        ensure(is_valid, "max_concurrency", "must be from 1 to 100,000")?;
        let is_valid = self.replica_lag <= Duration::from_hours(1);
        ensure(is_valid, "replica_lag", "must be at most 1 hour")?;
        self.breaker.validate()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct CallOptions<'a> {
    pub priority: LoadPriority,
    /// The loader that waits for this call. It may be set after the call is queued.
    pub parent: &'a SetOnce<Arc<LoaderContext>>,
    /// The caller's counts of loader calls, and of the keys in those calls.
    pub call_counter: &'a Counter,
    pub key_counter: &'a Counter,
}

pub(crate) struct Loaded<T> {
    pub value: T,
    /// Just before the loader was called. `value` reflects every earlier write.
    pub started_at: Timestamp,
}

/// The limits of one database or service, shared by all caches that use it. Created by
/// [`Seawall::origin`](crate::Seawall::origin).
#[derive(Clone)]
pub struct Origin(Arc<OriginInner>);

struct OriginInner {
    name: Arc<str>,
    config: OriginConfig,
    bulkhead: Arc<Bulkhead>,
    warmup_permits: Semaphore,
    breaker: CircuitBreaker,
    rate_limiter: Option<RateLimiter>,
    /// Successes, failures and timeouts.
    call_counts: [Counter; 3],
    call_durations: Histogram,
}

impl Origin {
    /// Creates the origin of a cache or a stock that was given none, with the default settings.
    pub(crate) fn build_unregistered(context: &Context, name: &str) -> Result<Self, Error> {
        Self::new(context, name, OriginConfig::DEFAULT)
    }

    fn new(context: &Context, name: &str, config: OriginConfig) -> Result<Self, Error> {
        validate_name(name)?;
        config.validate()?;
        let new_limiter = |(rate, burst)| RateLimiter::new(rate, burst, context.redis.clone());
        let inner = Arc::new(OriginInner {
            name: name.into(),
            config,
            bulkhead: Bulkhead::new(config.max_concurrency),
            warmup_permits: Semaphore::new(config.max_concurrency.div_ceil(2)),
            breaker: CircuitBreaker::new(config.breaker),
            rate_limiter: config.rate_limit.map(new_limiter).transpose()?,
            call_counts: Default::default(),
            call_durations: new_duration_histogram(),
        });
        context.metrics.register("origin", name, &inner);
        Ok(Self(inner))
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.0.config.timeout
    }

    pub(crate) fn max_concurrency(&self) -> usize {
        self.0.config.max_concurrency
    }

    pub(crate) fn replica_lag(&self) -> Duration {
        self.0.config.replica_lag
    }

    /// Half of `max_concurrency`, shared by all warm-ups.
    pub(crate) fn warmup_permits(&self) -> &Semaphore {
        &self.0.warmup_permits
    }

    /// Fails immediately if the breaker is open or the queue is full.
    pub(crate) fn try_enqueue(
        &self,
        priority: LoadPriority,
        is_batch: bool,
    ) -> Result<QueueSlot, Error> {
        if let Some(retry_after) = self.0.breaker.retry_after(Timestamp::now()) {
            return Err(self.breaker_error(retry_after));
        }
        self.0.bulkhead.try_enqueue(priority, is_batch).ok_or_else(|| self.overloaded_error())
    }

    /// Runs a call that loads no key, within the same limits as a load.
    pub(crate) async fn run_call<T: Send + 'static>(
        &self,
        call_counter: &Counter,
        future: impl Future<Output = Result<T, BoxError>> + Send + 'static,
    ) -> Result<T, Error> {
        let priority = LoadPriority::Normal;
        let _queue_slot = self.try_enqueue(priority, false)?;
        let key_counter = &Counter::default();
        let options = CallOptions { priority, parent: &SetOnce::new(), call_counter, key_counter };
        let deadline = Timestamp::now() + QUEUE_TIMEOUT;
        let slot = self.acquire_slot(options, deadline).await?;
        Ok(self.call_loader(slot, options, Vec::new(), deadline, future).await?.value)
    }

    /// Runs a long query, such as a key scan, with one permit. It has normal priority, because a
    /// flood would otherwise prevent the filter from being built.
    pub(crate) async fn run_with_permit<T>(&self, query: impl Future<Output = T>) -> T {
        let _permit = self.0.bulkhead.acquire_permit(LoadPriority::Normal).await;
        query.await
    }

    /// Waits for a free permit, or for the permit of a loader that waits for this load.
    pub(super) async fn acquire_slot(
        &self,
        options: CallOptions<'_>,
        deadline: Timestamp,
    ) -> Result<CallSlot, Error> {
        let slot = CallSlot::acquire(&self.0.bulkhead, options.priority, options.parent);
        timeout(deadline.remaining(), slot).await.map_err(|_| self.overloaded_error())
    }

    /// Runs the loader in its own task, so callers get a result by the timeout even if the loader
    /// panics, hangs or blocks its thread.
    pub(super) async fn call_loader<T: Send + 'static>(
        &self,
        slot: CallSlot,
        options: CallOptions<'_>,
        load_ids: Vec<u64>,
        deadline: Timestamp,
        future: impl Future<Output = Result<T, BoxError>> + Send + 'static,
    ) -> Result<Loaded<T>, Error> {
        let OriginInner { name, config, breaker, rate_limiter, .. } = &*self.0;
        if let Some(limiter) = rate_limiter {
            let can_wait = options.priority == LoadPriority::Normal;
            let max_wait = if can_wait { deadline.remaining() } else { Duration::ZERO };
            limiter.acquire_token(name, max_wait).await.ok_or_else(|| self.overloaded_error())?;
        }
        let started_at = Timestamp::now();
        let permit =
            breaker.try_acquire_permit(started_at).map_err(|delay| self.breaker_error(delay))?;
        options.call_counter.add(1);
        options.key_counter.add(load_ids.len());

        let span = debug_span!("origin_call", origin = &**name, keys = load_ids.len()).or_current();
        let future = timeout(config.timeout * TIMEOUTS_BEFORE_DROP, future);
        let future = LoaderContext::scope(slot, load_ids, options.parent.get().cloned(), future);
        let result = match timeout(config.timeout, tokio::spawn(future.instrument(span))).await {
            Ok(Ok(Ok(result))) => result.map_err(Error::loader),
            Ok(Err(panic)) => Err(Error::loader(panic)),
            Ok(Ok(Err(_))) | Err(_) => Err(self.timeout_error()),
        };
        let now = Timestamp::now();
        let (count_index, outcome) = match &result {
            Ok(_) => (0, Some(CallOutcome::Success)),
            Err(Error::Timeout { .. }) => (2, Some(CallOutcome::Failure)),
            Err(error) => (1, is_origin_failure(error).then_some(CallOutcome::Failure)),
        };
        self.0.call_counts[count_index].add(1);
        self.0.call_durations.observe((now - started_at).as_secs_f64());
        match outcome.and_then(|outcome| breaker.record(&permit, outcome, now)) {
            Some(StateTransition::Opened) => tracing::warn!(origin = &**name, "the breaker opened"),
            Some(StateTransition::Closed) => tracing::info!(origin = &**name, "the breaker closed"),
            None => {}
        }
        result.map(|value| Loaded { value, started_at })
    }

    pub(crate) fn timeout_error(&self) -> Error {
        Error::Timeout { origin: self.0.name.clone() }
    }

    pub(crate) fn overloaded_error(&self) -> Error {
        Error::Overloaded { origin: self.0.name.clone() }
    }

    fn breaker_error(&self, retry_after: Duration) -> Error {
        Error::BreakerOpen { origin: self.0.name.clone(), retry_after }
    }
}

/// An origin that declines a request is responding, and a usage error is not the origin's failure.
fn is_origin_failure(error: &Error) -> bool {
    let Error::Loader(cause) = error else { return error.is_transient() };
    !cause.is::<Declined>() && cause.downcast_ref().is_none_or(Error::is_transient)
}

impl std::fmt::Debug for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Origin").field(&self.0.name).finish()
    }
}

impl MetricSource for OriginInner {
    fn write_samples(&self, writer: &mut SampleWriter) {
        for (outcome, count) in ["ok", "failed", "timeout"].into_iter().zip(&self.call_counts) {
            let mut writer = writer.with_label("outcome", outcome);
            writer.write_counter("origin_calls", "Origin calls, by outcome.", count.get());
        }
        writer.write_histogram("origin_call_seconds", "Call duration.", &self.call_durations);
        let (running, queued) = self.bulkhead.usage();
        let limit = self.config.max_concurrency as f64;
        writer.write_gauge("origin_running", "Calls in progress.", running as f64);
        writer.write_gauge("origin_queued", "Loads queued for a permit.", queued as f64);
        writer.write_gauge("origin_max_concurrency", "Limit on concurrent calls.", limit);
        let is_open = self.breaker.is_open(Timestamp::now());
        writer.write_flag("origin_breaker_open", "1 while only probes may run.", is_open);
    }
}

/// The live origins of one instance, by name.
#[derive(Default)]
pub(crate) struct OriginRegistry(Mutex<foldhash::HashMap<String, Weak<OriginInner>>>);

impl OriginRegistry {
    pub(super) fn get_or_create(
        &self,
        context: &Context,
        name: String,
        config: OriginConfig,
    ) -> Result<Origin, Error> {
        let mut origins = self.0.lock();
        origins.retain(|_, origin| origin.strong_count() > 0);
        if let Some(inner) = origins.get(&name).and_then(Weak::upgrade) {
            let message = "is used by an origin with different settings; clone that origin";
            return ensure(inner.config == config, "name", message).map(|()| Origin(inner));
        }
        let origin = Origin::new(context, &name, config)?;
        origins.insert(name, Arc::downgrade(&origin.0));
        Ok(origin)
    }
}
