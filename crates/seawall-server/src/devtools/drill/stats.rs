//! The measurements of one run.

use std::time::Duration;

use super::origin_load::OriginLoad;
use super::workload::SALE_UNITS;

/// The result of a request that did not fail.
pub enum RequestOutcome {
    /// A current read, an invalidated write, or an order rejected because the item is sold out.
    Completed,
    /// A read returned a version older than a write that some instance had invalidated.
    Stale {
        /// Whether the reading instance had invalidated a newer version itself.
        violates_read_your_writes: bool,
    },
    Sold,
}

#[derive(Clone, Default)]
pub struct RunStats {
    pub request_count: usize,
    pub origin_load: OriginLoad,
    pub error_count: u64,
    pub stale_read_count: u64,
    /// Stale reads on the instance that had invalidated the write.
    pub read_your_writes_violations: u64,
    /// Rows that some instance still served stale after the last request.
    pub stale_row_count: u64,
    /// Orders that were reported to the buyer as accepted.
    pub units_sold: u64,
    pub p50_latency: Duration,
    pub p99_latency: Duration,
    pub max_latency: Duration,
    pub elapsed: Duration,
    pub instance_count: usize,
    /// The origin's `max_concurrency` on each instance.
    pub max_concurrency: usize,
}

impl RunStats {
    pub fn record_result(&mut self, result: anyhow::Result<RequestOutcome>) {
        match result {
            Ok(RequestOutcome::Completed) => {}
            Ok(RequestOutcome::Stale { violates_read_your_writes }) => {
                self.stale_read_count += 1;
                self.read_your_writes_violations += u64::from(violates_read_your_writes);
            }
            Ok(RequestOutcome::Sold) => self.units_sold += 1,
            Err(_) => self.error_count += 1,
        }
    }

    /// # Panics
    ///
    /// Panics if `latencies` is empty.
    pub fn record_latencies(&mut self, mut latencies: Vec<Duration>) {
        latencies.sort();
        let get_percentile = |percent: usize| latencies[(latencies.len() - 1) * percent / 100];
        self.p50_latency = get_percentile(50);
        self.p99_latency = get_percentile(99);
        self.max_latency = get_percentile(100);
    }

    pub fn units_oversold(&self) -> u64 {
        self.units_sold.saturating_sub(SALE_UNITS)
    }
}
