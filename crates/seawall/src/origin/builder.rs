use std::sync::Arc;
use std::time::Duration;

use super::executor::{Origin, OriginConfig, OriginRegistry};
use crate::context::Context;
use crate::error::Error;
use crate::resilience::Breaker;

/// Configures an [`Origin`]. Created by [`Seawall::origin`](crate::Seawall::origin).
#[must_use]
pub struct OriginBuilder {
    context: Context,
    registry: Arc<OriginRegistry>,
    name: String,
    config: OriginConfig,
}

impl OriginBuilder {
    pub(crate) fn new(context: Context, registry: Arc<OriginRegistry>, name: String) -> Self {
        Self { context, registry, name, config: OriginConfig::DEFAULT }
    }

    /// Sets how long callers wait for one loader call. The default is 3 s. A loader that times out
    /// counts toward `max_concurrency` until it returns, or is dropped after five times `timeout`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { config: OriginConfig { timeout, ..self.config }, ..self }
    }

    /// Sets the limit on concurrent loader calls on this instance. The default is 16.
    ///
    /// A loader that awaits another cache on this origin delegates its permit to that load, so the
    /// loader should not run a query at the same time.
    pub fn max_concurrency(self, max_concurrency: usize) -> Self {
        Self { config: OriginConfig { max_concurrency, ..self.config }, ..self }
    }

    /// Sets the circuit breaker's settings. The default is [`Breaker::ORIGIN`].
    pub fn breaker(self, breaker: Breaker) -> Self {
        Self { config: OriginConfig { breaker, ..self.config }, ..self }
    }

    /// Limits the total call rate of all instances whose origin has this name, with a token bucket.
    /// While Redis is down, each instance is limited to an equal fraction of the rate.
    pub fn rate_limit(self, per_second: u32, burst: u32) -> Self {
        let rate_limit = Some((per_second, burst));
        Self { config: OriginConfig { rate_limit, ..self.config }, ..self }
    }

    /// Declares that loaders read a replica that may lag by up to `replica_lag`. A value that is
    /// loaded within this time after an invalidation is fresh only until the lag has elapsed.
    pub fn replica_lag(self, replica_lag: Duration) -> Self {
        Self { config: OriginConfig { replica_lag, ..self.config }, ..self }
    }

    /// Creates the origin, or returns this instance's existing origin with the same name.
    ///
    /// # Errors
    /// [`Error::Config`] if a setting is invalid, or differs from that of the existing origin.
    pub fn build(self) -> Result<Origin, Error> {
        self.registry.get_or_create(&self.context, self.name, self.config)
    }
}
