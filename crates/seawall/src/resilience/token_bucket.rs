use std::time::Duration;

use crate::time::{AtomicTimestamp, Timestamp};

/// A token bucket in the form of the generic cell rate algorithm: its only state is the time at
/// which it is full again. It gains a token every `interval`, and holds up to `burst` tokens.
#[derive(Debug, Default)]
pub struct TokenBucket(AtomicTimestamp);

impl TokenBucket {
    /// Takes a token. `now` is the time since any instant that is fixed for this bucket.
    ///
    /// # Errors
    /// Returns the time until a token is available. A rejected call takes no token.
    pub fn try_acquire(
        &self,
        interval: Duration,
        burst: u32,
        now: Duration,
    ) -> Result<(), Duration> {
        self.reserve(interval, burst, Duration::ZERO, Timestamp::from_micros(0) + now).map(drop)
    }

    /// Returns the delay until the next token: `Ok`, with the token reserved, if within `max_wait`.
    pub(crate) fn reserve(
        &self,
        interval: Duration,
        burst: u32,
        max_wait: Duration,
        now: Timestamp,
    ) -> Result<Duration, Duration> {
        loop {
            let previous = self.0.get();
            let full_at = previous.max(now) + interval;
            let delay = (full_at - now).saturating_sub(interval.saturating_mul(burst));
            if delay > max_wait {
                return Err(delay);
            } else if self.0.replace_if(|current| current == previous, full_at) {
                return Ok(delay);
            }
        }
    }
}
