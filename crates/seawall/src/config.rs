//! The plain settings of a cache.

use std::time::Duration;

use crate::entry::ExpiryPolicy;
use crate::error::{Error, ensure, validate_name};
use crate::local::Capacity;
use crate::origin::Priority;

/// What a miss does while the Redis node of its key is down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WhenRedisIsDown {
    /// Each instance loads the key itself, within the origin's limits.
    #[default]
    Load,
    /// The origin is not called. Callers get a stale value, the fallback or an error.
    Refuse,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CacheConfig {
    pub name: String,
    pub version: u64,
    pub fingerprint: String,
    pub expiry: ExpiryPolicy,
    pub capacity: Capacity,
    pub max_value: u64,
    pub priority: Priority,
    pub when_redis_is_down: WhenRedisIsDown,
    pub audit_per_second: u32,
    pub warm_every: Option<Duration>,
}

impl CacheConfig {
    pub fn new(name: String) -> Self {
        Self {
            name,
            version: 1,
            fingerprint: String::new(),
            expiry: ExpiryPolicy::DEFAULT,
            capacity: Capacity::Bytes(64 << 20),
            max_value: 1 << 20,
            priority: Priority::Normal,
            when_redis_is_down: WhenRedisIsDown::Load,
            audit_per_second: 0,
            warm_every: None,
        }
    }

    pub fn validate(&self, has_redis: bool) -> Result<(), Error> {
        let ExpiryPolicy { ttl, jitter, local_ttl, refresh_ahead, .. } = self.expiry;
        validate_name(&self.name)?;
        ensure(!ttl.is_zero(), "ttl", "must be longer than zero")?;
        ensure((0.0..1.0).contains(&jitter), "jitter", "must be at least 0 and below 1")?;
        let is_valid = refresh_ahead > 0.0 && refresh_ahead <= 1.0;
        ensure(is_valid, "refresh_ahead", "must be above 0 and at most 1; 1 disables it")?;
        ensure(self.audit_per_second <= 1000, "audit_per_second", "must be at most 1,000")?;
        let is_valid = (1..=256 << 20).contains(&self.max_value);
        ensure(is_valid, "max_value", "must be from 1 byte to 256 MiB")?;
        match self.capacity {
            Capacity::Bytes(size) => ensure(size >= 1024, "max_memory", "must be at least 1 KiB")?,
            Capacity::Entries(count) => ensure(count > 0, "max_entries", "must be at least 1")?,
        }
        let is_valid = self.warm_every.is_none_or(|interval| interval >= Duration::from_secs(1));
        ensure(is_valid, "warm.every", "must be at least 1 second")?;
        let is_valid = has_redis || self.when_redis_is_down == WhenRedisIsDown::Load;
        ensure(is_valid, "when_redis_is_down", "is \"refuse\", but there is no Redis")?;
        ensure(has_redis || !local_ttl.is_zero(), "local_ttl", "is zero, but there is no Redis")
    }
}
