//! A sale's units in Redis, spread over keys in different slots.
//!
//! The counts are only a hint: a repeated order deducts twice, and a failover undoes deductions. So
//! a segment expires after a second, and is refilled from the ledger's last count.

use crate::redis::{RedisClient, build_script};

const SEGMENT_TTL_MILLIS: u64 = 1000;

pub(super) struct Segments {
    redis: RedisClient,
    stock: String,
    count: i64,
}

impl Segments {
    pub fn new(redis: &RedisClient, stock: &str, count: u16) -> Self {
        Self { redis: redis.clone(), stock: stock.into(), count: count.into() }
    }

    /// Deducts up to `requested` units, from a random segment onward. A Redis error grants them all.
    pub async fn deduct(&self, sale_id: i64, available: i64, requested: i64) -> i64 {
        let first_index = fastrand::i64(0..self.count);
        let mut missing = requested;
        for index in (first_index..self.count).chain(0..first_index) {
            let key = self.redis.keyspace().segment_key(&self.stock, sale_id, index);
            let initial_units = available / self.count + i64::from(index < available % self.count);
            let mut script = build_script(include_str!("segment.lua"), &[&key]);
            script.arg(initial_units).arg(missing).arg(SEGMENT_TTL_MILLIS);
            missing -= self.redis.execute(&key, &script).await.map_or(missing, |(units, _)| units);
            if missing <= 0 {
                break;
            }
        }
        requested - missing
    }
}
