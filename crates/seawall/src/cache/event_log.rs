//! Logs floods, stampedes and load shedding.

use std::time::Duration;

use crate::resilience::LogThrottle;
use crate::stats::Stats;

/// Absent keys a second that count as a flood.
const FLOOD_RATE: f64 = 1000.0;

/// Reads in one period that joined a load, to count as a stampede.
const STAMPEDE_READ_COUNT: u64 = 100;

#[derive(Default)]
pub(super) struct TrafficEventLogger {
    previous: Stats,
    flood: LogThrottle,
    stampede: LogThrottle,
    shed: LogThrottle,
}

impl TrafficEventLogger {
    /// Compares `stats` with those of the last call, `period` ago.
    pub fn log_events(&mut self, cache: &str, stats: Stats, period: Duration) {
        let old = std::mem::replace(&mut self.previous, stats);
        let (filtered, absences) = (stats.filtered - old.filtered, stats.absences - old.absences);
        let is_flood = (filtered + absences) as f64 >= FLOOD_RATE * period.as_secs_f64();
        if is_flood && self.flood.try_acquire() {
            tracing::warn!(event = "flood", cache, filtered, absences, ?period, "many absent keys");
        }
        let (joined, loads) = (stats.joined - old.joined, stats.loads - old.loads);
        if joined >= STAMPEDE_READ_COUNT && self.stampede.try_acquire() {
            tracing::info!(event = "stampede", cache, joined, loads, ?period, "reads coalesced");
        }
        let shed = stats.shed - old.shed;
        if shed > 0 && self.shed.try_acquire() {
            tracing::warn!(event = "shed", cache, shed, ?period, "loads were rejected");
        }
    }
}
