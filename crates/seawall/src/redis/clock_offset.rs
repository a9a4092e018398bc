//! Stored times are on Redis's wall clock, so a host whose own wall clock is wrong does no harm.

use crate::time::Timestamp;

/// Redis's clock minus this host's monotonic clock, in microseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ClockOffset(i64);

impl ClockOffset {
    /// Applies a reading of Redis's clock that was made between `sent_at` and `received_at`.
    /// The offset changes only as far as the reading proves, so a slow reply cannot skew it.
    pub fn observe(&mut self, redis_time: u64, sent_at: Timestamp, received_at: Timestamp) {
        let offset_at = |timestamp: Timestamp| redis_time as i64 - timestamp.as_micros();
        self.0 = self.0.clamp(offset_at(received_at), offset_at(sent_at));
    }

    pub fn to_redis(self, timestamp: Timestamp) -> u64 {
        (timestamp.as_micros() + self.0).try_into().unwrap_or(0)
    }

    pub fn to_local(self, redis_time: u64) -> Timestamp {
        Timestamp::from_micros(i64::try_from(redis_time).unwrap_or(i64::MAX).saturating_sub(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_reply_does_not_change_the_offset_and_conversion_saturates() {
        let micros = Timestamp::from_micros;
        let mut offset = ClockOffset::default();
        offset.observe(5_000_050, micros(0), micros(100));
        offset.observe(5_900_000, micros(1000), micros(901_000));
        assert_eq!(offset.to_local(6_000_000), micros(1_000_050));
        assert_eq!(ClockOffset(-1).to_local(u64::MAX), Timestamp::MAX);
    }
}
