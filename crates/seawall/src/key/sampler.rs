//! Finds the most frequently read keys without counting every read.
//!
//! Each thread samples one read after a random gap, and credits the key with the complete gap,
//! which is unbiased. Gaps grow with the thread's read rate, so light traffic is counted exactly.

use std::cell::Cell;
use std::time::Duration;

use parking_lot::Mutex;

use crate::time::Timestamp;

/// The target time between two samples of one thread.
const TARGET_INTERVAL: Duration = Duration::from_micros(500);
/// Bounds the number of reads that a thread leaves unsampled after a burst.
const MAX_MEAN_GAP: u32 = 1024;
/// A key with more than `1 / SUMMARY_CAPACITY` of the samples is never evicted.
const SUMMARY_CAPACITY: usize = 1024;
/// A key with fewer samples may have been sampled by chance.
const MIN_SAMPLES: u32 = 4;

/// One thread's countdown to its next sample.
pub(crate) struct SampleCountdown {
    remaining: Cell<u32>,
    gap: Cell<u32>,
    started_at: Cell<Timestamp>,
}

impl Default for SampleCountdown {
    fn default() -> Self {
        Self { remaining: Cell::new(1), gap: Cell::new(1), started_at: Cell::new(Timestamp::MIN) }
    }
}

impl SampleCountdown {
    /// Counts a read, and returns whether to sample the read.
    #[inline]
    pub fn count_read(&self) -> bool {
        self.remaining.replace(self.remaining.get() - 1) == 1
    }

    /// Starts the next gap, and returns the number of reads in the previous gap.
    pub fn restart(&self, now: Timestamp) -> u32 {
        let scale = TARGET_INTERVAL.div_duration_f64(now - self.started_at.replace(now)).min(4.0);
        let mean_gap = ((f64::from(self.gap.get()) * scale) as u32).clamp(1, MAX_MEAN_GAP);
        // Random, so that a periodic access pattern cannot bias the samples.
        self.remaining.set(fastrand::u32(1..2 * mean_gap));
        self.gap.replace(self.remaining.get())
    }
}

#[derive(Default)]
struct KeyCounts {
    read_count: u64,
    sample_count: u32,
    credit: u32,
}

/// A Misra-Gries summary: when it is full, every key loses one credit, and is evicted at zero.
pub(crate) struct FrequencySummary<K>(Mutex<foldhash::HashMap<K, KeyCounts>>);

impl<K: Clone + Eq + std::hash::Hash> FrequencySummary<K> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn record(&self, key: K, read_count: u32) {
        let mut summary = self.0.lock();
        if summary.len() >= SUMMARY_CAPACITY {
            summary.values_mut().for_each(|counts| counts.credit -= 1);
            summary.retain(|_, counts| counts.credit > 0);
        }
        let counts = summary.entry(key).or_default();
        counts.read_count += u64::from(read_count);
        counts.sample_count = counts.sample_count.saturating_add(1);
        counts.credit = counts.credit.saturating_add(1);
    }

    /// All keys sampled since the last [`Self::take_frequent`], frequent or not.
    pub fn keys(&self) -> Vec<K> {
        self.0.lock().keys().cloned().collect()
    }

    /// Empties the summary, and returns the read count of each frequent key.
    pub fn take_frequent(&self) -> Vec<(K, u64)> {
        let mut summary = std::mem::take(&mut *self.0.lock());
        summary.retain(|_, counts| counts.sample_count >= MIN_SAMPLES);
        summary.into_iter().map(|(key, counts)| (key, counts.read_count)).collect()
    }
}

#[test]
fn periodic_key_among_millions_of_unique_keys_is_estimated_within_20_percent() {
    fastrand::seed(1);
    let countdown = SampleCountdown::default();
    let summary = FrequencySummary::new();
    for index in (0..4_000_000).filter(|_| countdown.count_read()) {
        let read_count = countdown.restart(Timestamp::from_micros(index / 10));
        summary.record(if index % 8 == 0 { 0 } else { index }, read_count);
        assert!(summary.0.lock().len() <= SUMMARY_CAPACITY);
    }
    std::assert_matches!(summary.take_frequent()[..], [(0, 400_000..600_000)]);
}
