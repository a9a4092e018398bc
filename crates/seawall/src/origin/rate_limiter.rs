//! A token bucket in Redis, shared by all instances. While Redis is down, each instance divides
//! the rate by the number of instances that recently used the bucket.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use crate::error::{Error, ensure};
use crate::redis::{RedisClient, build_script};
use crate::resilience::TokenBucket;
use crate::time::Timestamp;

pub(super) struct RateLimiter {
    redis: Option<RedisClient>,
    interval: Duration,
    burst: u32,
    instance_count: AtomicU32,
    local: TokenBucket,
}

impl RateLimiter {
    pub fn new(per_second: u32, burst: u32, redis: Option<RedisClient>) -> Result<Self, Error> {
        let settings = [("rate_limit.per_second", per_second), ("rate_limit.burst", burst)];
        for (setting, value) in settings {
            ensure((1..=1_000_000).contains(&value), setting, "must be from 1 to 1,000,000")?;
        }
        let interval = Duration::from_secs(1) / per_second;
        let local = TokenBucket::default();
        Ok(Self { redis, interval, burst, instance_count: 1.into(), local })
    }

    /// Waits for a token, or returns `None` immediately if the wait would exceed `max_wait`.
    pub async fn acquire_token(&self, origin: &str, max_wait: Duration) -> Option<()> {
        let delay = match self.reserve_shared(origin, max_wait).await {
            Some(micros) => Duration::from_micros(micros.try_into().ok()?),
            None => self.reserve_local(max_wait, Timestamp::now())?,
        };
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        Some(())
    }

    /// The delay in microseconds, which is -1 if above `max_wait`. `None` if Redis is unavailable.
    async fn reserve_shared(&self, origin: &str, max_wait: Duration) -> Option<i64> {
        let redis = self.redis.as_ref()?;
        let key = redis.keyspace().rate_limit_key(origin);
        let [interval, max_wait] = [self.interval, max_wait].map(|time| time.as_secs_f64() * 1e6);
        let mut script = build_script(include_str!("rate_limit.lua"), &[&key]);
        script.arg((redis.instance_id(), interval, self.burst, max_wait));
        let ((delay, count), _) = redis.execute::<(i64, u32)>(&key, &script).await.ok()?;
        self.instance_count.store(count.max(1), Ordering::Relaxed);
        Some(delay)
    }

    fn reserve_local(&self, max_wait: Duration, now: Timestamp) -> Option<Duration> {
        let count = self.instance_count.load(Ordering::Relaxed);
        self.local.reserve(self.interval * count, (self.burst / count).max(1), max_wait, now).ok()
    }
}

#[test]
fn without_redis_an_instance_uses_its_fraction_of_the_rate() {
    let limiter = RateLimiter::new(100, 20, None).unwrap();
    limiter.instance_count.store(4, Ordering::Relaxed);
    let times = (0..10_000).map(|millis| Timestamp::from_micros(millis * 1000));
    assert_eq!(times.filter_map(|now| limiter.reserve_local(Duration::ZERO, now)).count(), 5 + 249);
}
