use std::time::Duration;

use crate::error::{Error, ensure};
use crate::key::{KeyRule, Keys};

/// A Bloom filter of the keys that exist, for [`CacheBuilder::filter`](crate::CacheBuilder::filter).
///
/// One instance builds the filter and shares it through Redis. Invalidating a key adds the key, so
/// invalidate after each insert. While the filter is unbuilt or may be incomplete, all keys pass.
#[derive(Clone)]
#[must_use]
pub struct Filter<K> {
    pub(crate) keys: Keys<K>,
    pub(crate) config: FilterConfig,
}

#[derive(Clone)]
pub(crate) struct FilterConfig {
    pub fingerprint: String,
    pub false_positive_rate: f64,
    pub verify_per_second: u32,
    pub rebuild_interval: Duration,
}

impl<K> Filter<K> {
    /// Creates a filter from `keys`, which must return every key that the origin has.
    pub fn new(keys: Keys<K>) -> Self {
        let config = FilterConfig {
            fingerprint: String::new(),
            false_positive_rate: 0.01,
            verify_per_second: 100,
            rebuild_interval: Duration::from_hours(1),
        };
        Self { keys, config }
    }

    /// Sets text that identifies the key source, such as its query. A filter that was built with
    /// different text is not used.
    pub fn fingerprint(self, text: impl Into<String>) -> Self {
        Self { config: FilterConfig { fingerprint: text.into(), ..self.config }, ..self }
    }

    /// Sets the fraction of absent keys that pass. The default is 0.01, which takes 1.3 bytes per
    /// key. Each reduction by a factor of ten takes 0.66 bytes more.
    pub fn false_positive_rate(self, rate: f64) -> Self {
        Self { config: FilterConfig { false_positive_rate: rate, ..self.config }, ..self }
    }

    /// Sets how many rejected keys per second each instance still looks up, to find rows that were
    /// inserted without an invalidation. The default is 100.
    pub fn verify_per_second(self, per_second: u32) -> Self {
        Self { config: FilterConfig { verify_per_second: per_second, ..self.config }, ..self }
    }

    /// Sets the interval between rebuilds, which remove deleted keys. The default is 1 hour. The
    /// filter is also rebuilt when it has grown by 10%.
    pub fn rebuild_every(self, interval: Duration) -> Self {
        Self { config: FilterConfig { rebuild_interval: interval, ..self.config }, ..self }
    }
}

impl FilterConfig {
    pub fn validate(&self) -> Result<(), Error> {
        let is_valid = (1e-6..=0.5).contains(&self.false_positive_rate);
        ensure(is_valid, "filter.false_positive_rate", "must be from 0.000001 to 0.5")?;
        let is_valid = self.verify_per_second <= 1_000_000;
        ensure(is_valid, "filter.verify_per_second", "must be at most 1,000,000")?;
        let is_valid = self.rebuild_interval >= Duration::from_secs(1);
        ensure(is_valid, "filter.rebuild_every", "must be at least 1 second")
    }

    /// Includes `rule`, because a scan skips the keys that violate the rule.
    pub(super) fn fingerprint_input(&self, rule: &KeyRule) -> String {
        format!("{} {} {}", self.false_positive_rate, rule.fingerprint_input(), self.fingerprint)
    }
}
