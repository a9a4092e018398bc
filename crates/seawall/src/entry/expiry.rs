//! The expiry rules. No I/O and no clock.

use std::time::Duration;

use crate::time::Timestamp;

/// A `ttl`, `serve_stale` or `stale_if_error` that never ends.
pub const FOREVER: Duration = Duration::MAX;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Expiry {
    pub loaded_at: Timestamp,
    /// From this time, a read starts a refresh.
    pub refresh_at: Timestamp,
    pub fresh_until: Timestamp,
    /// When a local entry must be read from Redis again, fresh or not.
    pub revalidate_at: Timestamp,
    /// False for a negative entry, and for a value that may come from a lagging replica.
    pub allows_stale: bool,
}

impl Expiry {
    pub fn unlimited(loaded_at: Timestamp) -> Self {
        let [refresh_at, fresh_until, revalidate_at] = [Timestamp::MAX; 3];
        Self { loaded_at, refresh_at, fresh_until, revalidate_at, allows_stale: false }
    }
}

/// The cache settings of the same names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ExpiryPolicy {
    pub ttl: Duration,
    pub jitter: f64,
    pub local_ttl: Duration,
    pub absent_ttl: Duration,
    pub refresh_ahead: f64,
    pub serve_stale: Duration,
    pub stale_if_error: Duration,
}

/// The cast saturates at 584 years, which never elapse on a [`Timestamp`].
fn scale_duration(duration: Duration, factor: f64) -> Duration {
    Duration::from_nanos((duration.as_secs_f64() * 1e9 * factor).round() as u64)
}

impl ExpiryPolicy {
    pub const DEFAULT: Self = Self {
        ttl: Duration::from_mins(5),
        jitter: 0.1,
        local_ttl: FOREVER,
        absent_ttl: Duration::from_secs(30),
        refresh_ahead: 0.8,
        serve_stale: Duration::ZERO,
        stale_if_error: Duration::from_mins(5),
    };

    pub fn get_ttl(&self, is_negative: bool) -> Duration {
        if is_negative { self.absent_ttl.min(self.ttl) } else { self.ttl }
    }

    /// `lag_until` is set if the load may have read a lagging replica. `random` is from 0 to 1.
    pub fn compute_load_expiry(
        &self,
        is_negative: bool,
        lag_until: Option<Timestamp>,
        random: f64,
        now: Timestamp,
    ) -> Expiry {
        let fresh_until =
            now + scale_duration(self.get_ttl(is_negative), 1.0 - self.jitter * random);
        Expiry {
            loaded_at: now,
            refresh_at: Timestamp::MIN,
            fresh_until: fresh_until.min(lag_until.unwrap_or(Timestamp::MAX)),
            revalidate_at: Timestamp::MAX,
            allows_stale: !is_negative && lag_until.is_none(),
        }
    }

    /// Bounds `expiry` by this instance's settings, whichever instance loaded the entry.
    pub fn bound_local_expiry(&self, expiry: Expiry, is_negative: bool, now: Timestamp) -> Expiry {
        let Expiry { loaded_at, allows_stale, .. } = expiry;
        let fresh_until = expiry.fresh_until.min(loaded_at + self.get_ttl(is_negative));
        let refresh_at = loaded_at + scale_duration(fresh_until - loaded_at, self.refresh_ahead);
        let refresh_at =
            if allows_stale { refresh_at.max(expiry.refresh_at) } else { Timestamp::MAX };
        let revalidate_at = expiry.revalidate_at.min(now + self.local_ttl);
        Expiry { fresh_until, refresh_at, revalidate_at, ..expiry }
    }

    /// How long after it expires a value may replace a failed load.
    pub fn error_window(&self) -> Duration {
        self.serve_stale.max(self.stale_if_error)
    }

    /// When an entry can no longer be served, fresh or stale.
    pub fn usable_until(&self, fresh_until: Timestamp, allows_stale: bool) -> Timestamp {
        fresh_until + if allows_stale { self.error_window() } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: ExpiryPolicy = ExpiryPolicy::DEFAULT;
    const AT: fn(i64) -> Timestamp = Timestamp::from_secs;

    #[test]
    fn jitter_only_shortens_the_ttl() {
        let get_end = |random| POLICY.compute_load_expiry(false, None, random, AT(0)).fresh_until;
        assert_eq!([0.0, 0.5, 1.0].map(get_end), [300, 285, 270].map(AT));
    }

    #[test]
    fn local_entry_keeps_its_load_time_and_gets_this_instances_limits() {
        let expiry = POLICY.compute_load_expiry(false, None, 0.0, AT(0));
        let (ttl, local_ttl) = (Duration::from_secs(100), Duration::from_secs(5));
        let local =
            ExpiryPolicy { ttl, local_ttl, ..POLICY }.bound_local_expiry(expiry, false, AT(70));
        let deadlines = [local.revalidate_at, local.refresh_at, local.fresh_until];
        assert_eq!(deadlines, [75, 80, 100].map(AT));
    }

    #[test]
    fn negative_entries_and_lagging_reads_are_never_served_stale() {
        for (is_negative, lag_until) in [(true, None), (false, Some(AT(30)))] {
            let expiry = POLICY.compute_load_expiry(is_negative, lag_until, 0.0, AT(0));
            assert_eq!(POLICY.usable_until(expiry.fresh_until, expiry.allows_stale), AT(30));
        }
    }

    #[test]
    fn forever_does_not_overflow() {
        let policy = ExpiryPolicy { ttl: FOREVER, serve_stale: FOREVER, ..POLICY };
        let loaded = policy.compute_load_expiry(false, None, 0.7, AT(9));
        let expiry = policy.bound_local_expiry(loaded, false, AT(9));
        assert_eq!(policy.usable_until(expiry.fresh_until, true), Timestamp::MAX);
        assert!(expiry.refresh_at > AT(100 * 365 * 24 * 3600));
    }
}
