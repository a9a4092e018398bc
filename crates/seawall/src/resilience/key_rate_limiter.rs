use std::time::Duration;

use parking_lot::Mutex;

use super::token_bucket::TokenBucket;
use crate::time::Timestamp;

const FINGERPRINT_COUNT: usize = 1 << 15;

/// A token bucket that reserves half of its burst for recently requested keys. Real traffic
/// repeats keys and a flood of random keys does not, so a flood cannot take every token.
pub(crate) struct KeyRateLimiter {
    interval: Duration,
    burst: u32,
    bucket: TokenBucket,
    /// Hash prefixes of recent keys. Allocated when the bucket first drops below half.
    fingerprints: Mutex<Vec<u32>>,
}

impl KeyRateLimiter {
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, bucket: TokenBucket::default(), fingerprints: Mutex::default() }
    }

    pub fn try_acquire(&self, hash: u64, now: Timestamp) -> bool {
        let reserve = |burst| self.bucket.reserve(self.interval, burst, Duration::ZERO, now);
        reserve(self.burst / 2).is_ok() || (self.record_key(hash) && reserve(self.burst).is_ok())
    }

    /// Returns whether the key was already recorded.
    fn record_key(&self, hash: u64) -> bool {
        let mut fingerprints = self.fingerprints.lock();
        fingerprints.resize(FINGERPRINT_COUNT, 0);
        let prefix = (hash >> 32) as u32 | 1;
        std::mem::replace(&mut fingerprints[hash as usize % FINGERPRINT_COUNT], prefix) == prefix
    }
}

#[test]
fn flood_is_limited_to_the_rate_and_a_repeated_key_still_gets_a_token() {
    let limiter = KeyRateLimiter::new(Duration::from_millis(10), 200);
    let mut random = fastrand::Rng::with_seed(1);
    let mut granted_count = 0;
    for micros in (0..10_000_000).step_by(100) {
        let now = Timestamp::from_micros(micros);
        granted_count += u32::from(limiter.try_acquire(random.u64(..), now));
        if micros % 1_000_000 == 0 {
            let hash = random.u64(..);
            assert!(limiter.try_acquire(hash, now) || limiter.try_acquire(hash, now));
            granted_count += 1;
        }
    }
    assert!((1000..=1200).contains(&granted_count), "{granted_count}");
}
