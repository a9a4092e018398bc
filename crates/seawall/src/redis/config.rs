//! The settings of a Redis client.

use std::time::Duration;

use super::keyspace::Keyspace;
use crate::error::{Error, ensure};
use crate::resilience::Breaker;

/// The default `max_staleness`, which also applies to a change feed without Redis.
pub(crate) const DEFAULT_MAX_STALENESS: Duration = Duration::from_secs(5);

/// Which Redis nodes serve reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReadFrom {
    /// Only primaries.
    #[default]
    Primaries,
    /// Replicas too, while they are within `max_staleness` of their primary.
    Replicas,
}

#[derive(Clone)]
pub(crate) struct RedisConfig {
    pub urls: Vec<String>,
    /// PEM text.
    pub ca_certificate: Option<Vec<u8>>,
    /// The PEM texts of a certificate and of its private key.
    pub client_certificate: Option<(Vec<u8>, Vec<u8>)>,
    pub keyspace: Keyspace,
    pub timeout: Duration,
    pub max_staleness: Duration,
    pub read_from: ReadFrom,
    pub breaker: Breaker,
}

impl Default for RedisConfig {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            ca_certificate: None,
            client_certificate: None,
            keyspace: Keyspace::default(),
            timeout: Duration::from_millis(250),
            max_staleness: DEFAULT_MAX_STALENESS,
            read_from: ReadFrom::Primaries,
            breaker: Breaker::REDIS,
        }
    }
}

impl RedisConfig {
    pub(super) fn validate(&self) -> Result<(), Error> {
        let Self { keyspace: Keyspace(prefix), timeout, max_staleness, .. } = self;
        let is_valid = prefix.len() <= 256 && !prefix.contains("{}");
        ensure(is_valid, "prefix", "must be at most 256 bytes, with no empty hash tag `{}`")?;
        let range = Duration::from_millis(1)..=Duration::from_mins(1);
        ensure(range.contains(timeout), "timeout", "must be from 1 ms to 1 minute")?;
        let range = Duration::from_millis(100)..=Duration::from_hours(1);
        ensure(range.contains(max_staleness), "max_staleness", "must be from 100 ms to 1 hour")?;
        self.breaker.validate()
    }

    /// The interval of heartbeats and of topology polls. `max_staleness` must span several.
    pub fn heartbeat_interval(&self) -> Duration {
        (self.max_staleness / 5).min(Duration::from_millis(500))
    }

    /// Opening a connection takes several round trips.
    pub(super) fn connect_timeout(&self) -> Duration {
        (self.timeout * 4).max(Duration::from_secs(1))
    }
}
