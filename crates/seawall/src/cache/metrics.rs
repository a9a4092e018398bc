//! The statistics and the Prometheus metrics of a cache.

use std::sync::Arc;

use super::read::CacheInner;
use crate::key::Key;
use crate::metrics::{MetricSource, SampleWriter};
use crate::stats::Stats;

/// Apart from [`CacheInner`], which background work can keep after the last handle is dropped.
pub(super) struct CacheMetrics<K: Key, V: Send + Sync>(pub Arc<CacheInner<K, V>>);

pub(super) fn collect_stats<K: Key, V: Send + Sync + 'static>(cache: &CacheInner<K, V>) -> Stats {
    let (local_hits, (entries, bytes)) = cache.store.local_usage();
    let filter_bytes = cache.filter.as_ref().map_or(0, |filter| filter.size_bytes());
    Stats { local_hits, entries, bytes, filter_bytes, ..cache.counters.to_stats() }
}

impl<K: Key, V: Send + Sync + 'static> MetricSource for CacheMetrics<K, V> {
    fn write_samples(&self, writer: &mut SampleWriter) {
        let cache = &self.0;
        let stats = collect_stats(cache);
        for (source, count) in [
            ("local", stats.local_hits),
            ("redis", stats.redis_hits),
            ("origin", stats.misses),
            ("filter", stats.filtered),
            ("fallback", stats.fallbacks),
            ("error", stats.errors),
        ] {
            writer.with_label("source", source).write_counter("reads", "Reads, by source.", count);
        }
        for (name, help, count) in [
            ("stale_reads", "Reads whose result was marked stale.", stats.stale_hits),
            ("joined_reads", "Reads that joined a running load.", stats.joined),
            ("shed_reads", "Reads whose load was rejected to protect the origin.", stats.shed),
            ("stampedes", "Loads that ten or more reads joined.", stats.stampedes),
            ("loads", "Keys requested from the origin.", stats.loads),
            ("absences", "Loads of keys that the origin did not have.", stats.absences),
            ("refreshes", "Loads started in the background.", stats.refreshes),
            ("bypasses", "Loads that ran without a lease in Redis.", stats.bypasses),
            ("invalidations", "Keys and tags invalidated by this instance.", stats.invalidations),
            ("audits", "Cached values compared with the origin.", stats.audits),
            ("audit_mismatches", "Cached values found wrong, and invalidated.", stats.mismatches),
        ] {
            writer.write_counter(name, help, count);
        }
        let pending_count = cache.store.count_pending_invalidations() as u64;
        for (name, help, value) in [
            ("local_entries", "Entries in the local tier.", stats.entries),
            ("local_bytes", "Estimated size of the local tier.", stats.bytes),
            ("filter_bytes", "Size of the filter; zero while all keys pass.", stats.filter_bytes),
            ("hot_keys", "Hot keys.", cache.hot_keys.list().len() as u64),
            ("pending_invalidations", "Invalidations not acknowledged by Redis.", pending_count),
        ] {
            writer.write_gauge(name, help, value as f64);
        }
        let help = "Waits for another instance's load.";
        writer.write_histogram("lease_wait_seconds", help, cache.loads.lease_waits());
    }
}
