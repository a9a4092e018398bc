//! The per-client rate limit.
//!
//! The `governor` crate implements the same algorithm, but its table grows with every new address
//! until the table is swept.

use std::time::{Duration, Instant};

use seawall::TokenBucket;

use super::client_address::ClientAddress;
use super::client_table::ClientTable;
use crate::config::RateLimitConfig;

/// A full table uses about 10 MB. An evicted client starts again with a full burst.
const MAX_CLIENTS: usize = 100_000;

pub struct ClientRateLimiter {
    /// The time in which a client gains one token.
    refill_interval: Duration,
    burst: u32,
    started_at: Instant,
    buckets: ClientTable<ClientAddress, TokenBucket>,
}

impl ClientRateLimiter {
    /// Both values in `config` must be above zero.
    pub fn new(config: RateLimitConfig) -> Self {
        Self {
            refill_interval: Duration::from_secs(1) / config.per_second,
            burst: config.burst,
            started_at: Instant::now(),
            buckets: ClientTable::new(MAX_CLIENTS),
        }
    }

    /// Takes one token of `client`, or returns the time until a token is available.
    pub fn try_acquire(&self, client: ClientAddress, now: Instant) -> Result<(), Duration> {
        let bucket = self.buckets.get_or_insert_default(&client);
        bucket.try_acquire(self.refill_interval, self.burst, now - self.started_at)
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    fn create_client(index: u32) -> ClientAddress {
        IpAddr::V4(index.into()).into()
    }

    #[test]
    fn client_gets_its_burst_and_then_its_rate() {
        let limiter = ClientRateLimiter::new(RateLimitConfig { per_second: 10, burst: 3 });
        let acquire_at = |millis| {
            limiter
                .try_acquire(create_client(1), limiter.started_at + Duration::from_millis(millis))
        };
        assert_eq!([0, 0, 0].map(acquire_at), [Ok(()); 3]);
        assert_eq!(acquire_at(40), Err(Duration::from_millis(60)));
        assert_eq!((41..=1000).filter(|&millis| acquire_at(millis).is_ok()).count(), 10);
        assert_eq!((0..10).filter(|_| acquire_at(60_000).is_ok()).count(), 3);
    }

    #[test]
    fn new_addresses_neither_grow_the_table_nor_evict_an_active_client() {
        let limiter = ClientRateLimiter::new(RateLimitConfig { per_second: 1, burst: 1 });
        let now = limiter.started_at;
        for index in 0..3 * MAX_CLIENTS as u32 {
            assert!(limiter.try_acquire(create_client(index), now).is_ok());
            if index % 100 == 0 {
                assert!(limiter.try_acquire(create_client(0), now).is_err());
            }
        }
        assert!(limiter.buckets.entry_count() <= MAX_CLIENTS + MAX_CLIENTS / 100);
    }
}
