//! The statistics of one cache.

use crate::metrics::Counter;

/// Declares each count once, for the public snapshot and for the live counters.
macro_rules! declare_counts {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The counts of one cache on this instance, since the cache was built.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
        #[non_exhaustive]
        pub struct Stats {
            /// Reads served by the local tier.
            pub local_hits: u64,
            $($(#[$doc])* pub $name: u64,)*
            /// The current number of entries in the local tier.
            pub entries: u64,
            /// The estimated size of the local tier in bytes.
            pub bytes: u64,
            /// The size of the filter in bytes, or zero while every key passes.
            pub filter_bytes: u64,
        }

        /// Each thread counts its own local hits. The alignment keeps these off a hit's cache lines.
        #[derive(Default)]
        #[repr(align(128))]
        pub(crate) struct CacheCounters {
            $(pub $name: Counter,)*
        }

        impl CacheCounters {
            pub fn to_stats(&self) -> Stats {
                Stats { $($name: self.$name.get(),)* ..Stats::default() }
            }
        }
    };
}

declare_counts! {
    /// Reads served by Redis.
    redis_hits,
    /// Reads served by a load that they started or joined.
    misses,
    /// Reads that the filter reported as absent.
    filtered,
    /// Reads served by the fallback.
    fallbacks,
    /// Reads that returned an error.
    errors,
    /// Local and Redis hits that were marked stale.
    stale_hits,
    /// Keys requested from the origin.
    loads,
    /// Loads of keys that the origin did not have.
    absences,
    /// Reads that waited for a load that another read had started.
    joined,
    /// Loads that ten or more reads joined.
    stampedes,
    /// Reads whose load was rejected for overload or by an open circuit breaker.
    shed,
    /// Calls of the loader. With a batch loader there are fewer calls than `loads`.
    origin_calls,
    /// Background loads, which refresh an entry or reload a hot key.
    refreshes,
    /// Loads that ran without a lease although Redis is configured.
    bypasses,
    /// Keys and tags invalidated through this instance.
    invalidations,
    /// Cached values that the audit compared with the origin's values.
    audits,
    /// Cached values that the audit found to be wrong, and invalidated.
    mismatches,
}
