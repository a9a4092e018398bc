//! The one clock of this crate: monotonic time as a number that fits in an atomic.
//!
//! In a build that enables Tokio's `test-util` feature, the clock is Tokio's, so expiry follows
//! `tokio::time::pause` and `advance`. The choice is made at compile time and costs other builds nothing.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

/// Whether `tokio::time::pause` exists. A crate cannot test another crate's features, so this uses
/// name resolution: Tokio's `pause`, which returns `()`, shadows the local one if it is there.
#[allow(dead_code, unused_imports)]
const TOKIO_CAN_PAUSE: bool = {
    const fn returns_unit<T>(_: fn() -> T) -> bool {
        size_of::<T>() == 0
    }
    fn pause() -> u8 {
        0
    }
    {
        use tokio::time::*;
        returns_unit(pause)
    }
};

/// Nanoseconds on a monotonic clock. Arithmetic saturates, so `Duration::MAX` never elapses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timestamp(i64);

impl Timestamp {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub fn now() -> Self {
        #[cfg(target_os = "linux")]
        if !TOKIO_CAN_PAUSE {
            return Self(linux::read_precise());
        }
        static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
        let (start, now) = (*START, tokio::time::Instant::now().into_std());
        // A paused clock can be earlier than `start`. One of the differences saturates to zero.
        Self(to_nanos(now - start) - to_nanos(start - now))
    }

    /// A cheap upper bound of [`Timestamp::now`]: what is fresh at this time is fresh.
    #[inline]
    pub fn now_coarse() -> Self {
        #[cfg(target_os = "linux")]
        if !TOKIO_CAN_PAUSE {
            return Self(linux::read_upper_bound());
        }
        Self::now()
    }

    pub fn from_micros(micros: i64) -> Self {
        Self(micros.saturating_mul(1000))
    }

    #[cfg(test)]
    pub fn from_secs(seconds: i64) -> Self {
        Self::from_micros(seconds * 1_000_000)
    }

    pub fn as_micros(self) -> i64 {
        self.0 / 1000
    }

    pub fn saturating_sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(to_nanos(duration)))
    }

    /// The time from now until this timestamp, or zero if it has passed.
    pub fn remaining(self) -> Duration {
        self - Self::now()
    }
}

fn to_nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(to_nanos(duration)))
    }
}

impl Sub for Timestamp {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

/// A duration in four bytes, rounded down by up to two parts in ten million.
#[derive(Clone, Copy)]
pub(crate) struct CompactDuration(f32);

impl CompactDuration {
    pub fn between(start: Timestamp, end: Timestamp) -> Self {
        Self((end.0.saturating_sub(start.0) as f32).next_down())
    }
}

impl Add<CompactDuration> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, duration: CompactDuration) -> Self {
        Self(self.0.saturating_add(duration.0 as i64))
    }
}

/// The default is [`Timestamp::MIN`].
#[derive(Debug)]
pub(crate) struct AtomicTimestamp(AtomicI64);

impl Default for AtomicTimestamp {
    fn default() -> Self {
        Self::new(Timestamp::MIN)
    }
}

impl AtomicTimestamp {
    pub fn new(timestamp: Timestamp) -> Self {
        Self(AtomicI64::new(timestamp.0))
    }

    #[inline]
    pub fn get(&self) -> Timestamp {
        Timestamp(self.0.load(Ordering::Acquire))
    }

    pub fn set(&self, timestamp: Timestamp) {
        self.0.store(timestamp.0, Ordering::SeqCst);
    }

    /// Raises the value to at least `timestamp`, and returns the previous value.
    pub fn advance(&self, timestamp: Timestamp) -> Timestamp {
        Timestamp(self.0.fetch_max(timestamp.0, Ordering::SeqCst))
    }

    /// Sets the value to `next` if it is not after `now`. One of concurrent callers gets `true`.
    pub fn advance_if_due(&self, now: Timestamp, next: Timestamp) -> bool {
        self.replace_if(|current| current <= now, next)
    }

    pub fn replace_if(&self, predicate: impl Fn(Timestamp) -> bool, next: Timestamp) -> bool {
        let update = |current| predicate(Timestamp(current)).then_some(next.0);
        self.0.try_update(Ordering::SeqCst, Ordering::SeqCst, update).is_ok()
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use rustix::time::{ClockId, clock_gettime};

    /// Two kernel ticks at the slowest setting. The coarse clock lags by up to one tick.
    const COARSE_LAG_NANOS: i64 = 20_000_000;

    #[inline]
    fn read_clock(clock: ClockId) -> i64 {
        let time = clock_gettime(clock);
        time.tv_sec * 1_000_000_000 + time.tv_nsec
    }

    pub fn read_precise() -> i64 {
        read_clock(ClockId::Monotonic)
    }

    #[inline]
    pub fn read_upper_bound() -> i64 {
        read_clock(ClockId::MonotonicCoarse) + COARSE_LAG_NANOS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Test builds use Tokio's clock everywhere else.
    #[cfg(target_os = "linux")]
    #[test]
    fn coarse_clock_is_a_close_upper_bound_of_the_precise_clock() {
        for _ in 0..10_000 {
            let (before, bound, after) =
                (linux::read_precise(), linux::read_upper_bound(), linux::read_precise());
            assert!((before..=after + 20_000_000).contains(&bound));
        }
    }

    #[test]
    fn compact_duration_rounds_down_slightly() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let length = random.i64(..) >> random.u32(1..64);
            let start = Timestamp(random.i64(..) >> 4);
            let end = Timestamp(start.0 + length);
            let error = end.0 - (start + CompactDuration::between(start, end)).0;
            assert!((0..=1 + length.abs() / 5_000_000).contains(&error), "{error} of {length}");
        }
    }

    #[test]
    fn compact_duration_until_max_lasts_for_centuries() {
        for start in [Timestamp(-1 << 55), Timestamp::now()] {
            let end = start + CompactDuration::between(start, Timestamp::MAX);
            assert!(end.remaining() > Duration::from_hours(200 * 365 * 24));
        }
    }
}
