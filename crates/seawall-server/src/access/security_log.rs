//! Log events that identify a client. An attack must be visible in the log, but must not flood it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use seawall::TokenBucket;

use super::client_address::ClientAddress;
use super::client_table::ClientTable;

/// The manual documents this target, and log filters depend on it.
const LOG_TARGET: &str = "seawall::clients::audit";

/// The number of requests for nonexistent keys, from one client within one [`COUNT_WINDOW`], that
/// is logged as a flood.
const FLOOD_THRESHOLD: u64 = 100;
const COUNT_WINDOW: Duration = Duration::from_secs(1);

/// The minimum time between two lines for the same event, cache and client.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// The rate limit on the lines of one event for all clients together: five lines a second.
const LINE_REFILL_INTERVAL: Duration = Duration::from_millis(200);
const LINE_BURST: u32 = 20;

const MAX_EVENT_COUNTERS: usize = 20_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SecurityEvent {
    /// A request for a key that is not found, is rejected by the filter, or is invalid.
    Flood,
    /// A request above the client's rate limit.
    RateLimited,
    /// A request that was rejected to protect the origin.
    Shed,
}

impl SecurityEvent {
    const COUNT: usize = 3;

    /// The value of the `event` field in the log.
    fn name(self) -> &'static str {
        match self {
            Self::Flood => "flood",
            Self::RateLimited => "rate_limited",
            Self::Shed => "shed",
        }
    }

    fn message(self) -> &'static str {
        match self {
            Self::Flood => "a client requested many nonexistent keys",
            Self::RateLimited => "a client exceeded its rate limit",
            Self::Shed => "a client's request was rejected to protect the origin",
        }
    }

    /// The number of requests within one [`COUNT_WINDOW`] that causes a log line.
    fn threshold(self) -> u64 {
        match self {
            Self::Flood => FLOOD_THRESHOLD,
            Self::RateLimited | Self::Shed => 1,
        }
    }
}

pub struct SecurityLog {
    cache_name: Option<String>,
    started_at: Instant,
    counters: ClientTable<(SecurityEvent, ClientAddress), Mutex<EventCounter>>,
    /// Each event has a separate limit, so that one event cannot suppress another.
    line_limits: [LineLimit; SecurityEvent::COUNT],
}

#[derive(Default)]
struct LineLimit {
    bucket: TokenBucket,
    /// The number of lines that `bucket` has suppressed since the last logged line.
    omitted_count: AtomicU64,
}

impl SecurityLog {
    /// `cache_name` is `None` for the log of requests that address no cache.
    pub fn new(cache_name: Option<&str>) -> Self {
        Self {
            cache_name: cache_name.map(str::to_owned),
            started_at: Instant::now(),
            counters: ClientTable::new(MAX_EVENT_COUNTERS),
            line_limits: Default::default(),
        }
    }

    /// Counts one request, and logs a line if one is due.
    pub fn record_event(&self, event: SecurityEvent, client: ClientAddress) {
        let now = self.started_at.elapsed();
        let counter = self.counters.get_or_insert_default(&(event, client));
        let Some(requests) = counter.lock().record_request(event.threshold(), now) else { return };
        let limit = &self.line_limits[event as usize];
        if limit.bucket.try_acquire(LINE_REFILL_INTERVAL, LINE_BURST, now).is_err() {
            limit.omitted_count.fetch_add(1, Relaxed);
            return;
        }
        let omitted_count = limit.omitted_count.swap(0, Relaxed);
        tracing::warn!(
            target: LOG_TARGET,
            event = event.name(),
            cache = self.cache_name,
            %client,
            requests,
            omitted = (omitted_count > 0).then_some(omitted_count),
            "{}",
            event.message()
        );
    }
}

/// Counts one event of one client. Times are relative to `SecurityLog::started_at`.
#[derive(Default)]
struct EventCounter {
    window_ends_at: Duration,
    window_count: u64,
    unreported_count: u64,
    next_log_at: Duration,
}

impl EventCounter {
    /// If a log line is due, returns the number of requests since the previous line.
    fn record_request(&mut self, threshold: u64, now: Duration) -> Option<u64> {
        if now >= self.window_ends_at {
            self.window_ends_at = now + COUNT_WINDOW;
            self.window_count = 0;
        }
        self.window_count += 1;
        self.unreported_count += 1;
        if self.window_count < threshold || now < self.next_log_at {
            return None;
        }
        self.next_log_at = now + LOG_INTERVAL;
        Some(std::mem::take(&mut self.unreported_count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the `requests` field of each log line.
    fn simulate_requests(interval_millis: u64, request_count: u64) -> Vec<u64> {
        let mut counter = EventCounter::default();
        (0..request_count)
            .map(|index| Duration::from_millis(index * interval_millis))
            .filter_map(|now| counter.record_request(FLOOD_THRESHOLD, now))
            .collect()
    }

    #[test]
    fn flood_is_logged_every_ten_seconds_and_a_low_rate_is_never_logged() {
        assert_eq!(simulate_requests(1, 25_000), [100, 10_000, 10_000]);
        assert!(simulate_requests(20, 25_000).is_empty());
    }
}
