//! Sums read rates over instances. Redis's clock is divided into periods. In the middle of a period,
//! each instance adds its rates to that period's sorted set, and reads the previous period's set.

use std::time::Duration;

use crate::redis::{RedisClient, RedisResult};
use crate::time::Timestamp;

/// The interval at which rates are measured and exchanged.
pub(crate) const PERIOD: Duration = Duration::from_millis(500);
const PERIOD_MICROS: u64 = PERIOD.as_micros() as u64;
pub(super) const MAX_HOT_KEYS: usize = 100;
/// The sets rotate through these keys, and expire in half a rotation. Redis tracks a key from a read
/// until a write, so a new key for each period would fill its tracking table while a cache is idle.
const KEY_COUNT: usize = 6;

pub(crate) struct HotKeyStore {
    redis: RedisClient,
    keys: [String; KEY_COUNT],
}

impl HotKeyStore {
    pub fn new(redis: &RedisClient, cache: &str) -> Self {
        let keys = std::array::from_fn(|index| redis.keyspace().read_rates_key(cache, index));
        Self { redis: redis.clone(), keys }
    }

    /// Adds this instance's reads per second by key text, and returns the highest total rates.
    pub async fn exchange_rates(&self, rates: &[(String, u64)]) -> RedisResult<Vec<(String, f64)>> {
        let index = (self.read_redis_time()? / PERIOD_MICROS) as usize % KEY_COUNT;
        let previous = &self.keys[(index + KEY_COUNT - 1) % KEY_COUNT];
        let mut commands = redis::pipe();
        commands.cmd("ZRANGE").arg((previous, 0, MAX_HOT_KEYS - 1, "REV", "WITHSCORES"));
        for (key, rate) in rates {
            commands.cmd("ZINCRBY").arg((&self.keys[index], rate, key));
        }
        if !rates.is_empty() {
            commands.cmd("PEXPIRE").arg((&self.keys[index], 3 * PERIOD_MICROS / 1000));
        }
        Ok(self.redis.execute(previous, &commands).await?.0)
    }

    /// The time until the middle of the next period.
    pub fn next_exchange_delay(&self) -> Option<Duration> {
        let elapsed_micros = self.read_redis_time().ok()? % PERIOD_MICROS;
        Some(Duration::from_micros(PERIOD_MICROS * 3 / 2 - elapsed_micros))
    }

    fn read_redis_time(&self) -> RedisResult<u64> {
        Ok(self.redis.node_status(&self.keys[0])?.clock.to_redis(Timestamp::now()))
    }
}
