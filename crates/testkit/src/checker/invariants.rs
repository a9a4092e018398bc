//! Checks a history against the invariants. This module performs no I/O.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::Hash;
use std::ops::Range;
use std::time::Duration;

use super::config::{FAULT_DURATION, MAX_CONCURRENCY, MAX_STALENESS, ORIGIN_TIMEOUT, TTL};
use super::fault::Fault;
use super::history::{
    FaultInterval, History, LoadRecord, Micros, ReadOutcome, ReadRecord, WriteRecord, to_micros,
};

/// The origin timeout plus the lease, the queue timeout, a margin and the Redis timeouts.
const MAX_READ_LATENCY: Duration =
    ORIGIN_TIMEOUT.saturating_add(Duration::from_secs(2 + 1 + 1 + 1));

/// The time allowed for reconnecting and retrying after the deployment is healthy again.
const RECOVERY_TIME: Duration = Duration::from_secs(2);

/// A guarantee from docs/guarantees.md.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invariant {
    /// Before the first fault, a key is loaded again only after an invalidation.
    SingleLoad,
    /// An instance never returns a value older than its own invalidation, even marked as stale.
    ReadYourWrites,
    /// No instance returns an invalidated value as fresh after `max_staleness`.
    BoundedStaleness,
    /// No instance runs more than `max_concurrency` loads concurrently.
    BoundedConcurrency,
    /// Every value comes from the origin, no error is returned as "not found", and no value is
    /// fresh after its TTL.
    ValidResults,
    /// Every read completes within its deadline.
    BoundedLatency,
}

/// The violations of one invariant.
#[derive(Debug)]
pub struct Violation {
    /// The number of violations.
    pub count: usize,
    /// The first violation, and the last fault before it.
    pub first_example: String,
}

/// The result of a checker run.
#[derive(Debug, Default)]
pub struct CheckerReport {
    /// The number of injected faults.
    pub fault_count: usize,
    /// The number of reads that returned a result or an error.
    pub read_count: usize,
    /// The number of reads that returned a value marked as stale.
    pub stale_count: usize,
    /// The number of reads that returned an error.
    pub error_count: usize,
    /// The number of reads that the filter rejected as "not found".
    pub filtered_count: usize,
    /// The number of writes.
    pub write_count: usize,
    /// The number of origin calls.
    pub load_count: usize,
    /// The violated invariants.
    pub violations: BTreeMap<Invariant, Violation>,
}

impl fmt::Display for CheckerReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} faults, {} reads ({} stale, {} errors, {} filtered), {} writes, {} loads, \
             {} invariants violated",
            self.fault_count,
            self.read_count,
            self.stale_count,
            self.error_count,
            self.filtered_count,
            self.write_count,
            self.load_count,
            self.violations.len()
        )?;
        for (invariant, Violation { count, first_example }) in &self.violations {
            write!(f, "\n  {invariant:?}, {count} times; first: {first_example}")?;
        }
        Ok(())
    }
}

/// For each scope, the writes in order of the time from which reads must observe them. Versions
/// increase within a scope.
struct MinVersions<'a, Scope>(HashMap<Scope, Vec<(Micros, &'a WriteRecord)>>);

impl<'a, Scope: Hash + Eq> MinVersions<'a, Scope> {
    fn new(writes: impl Iterator<Item = (Scope, Micros, &'a WriteRecord)>) -> Self {
        let mut by_scope = HashMap::<_, Vec<_>>::new();
        for (scope, deadline, write) in writes {
            by_scope.entry(scope).or_default().push((deadline, write));
        }
        for writes in by_scope.values_mut() {
            writes.sort_by_key(|&(deadline, _)| deadline);
            writes.dedup_by(|(_, later), (_, earlier)| later.version <= earlier.version);
        }
        Self(by_scope)
    }

    /// Returns the write that `read` had to observe but did not.
    fn find_missed_write(&self, scope: Scope, read: &ReadRecord) -> Option<&'a WriteRecord> {
        let writes = self.0.get(&scope)?;
        let visible_count = writes.partition_point(|&(deadline, _)| deadline < read.interval.start);
        let &(_, latest) = writes[..visible_count].last()?;
        (read.version < latest.version).then_some(latest)
    }
}

fn overlaps(left: &Range<Micros>, right: &Range<Micros>) -> bool {
    left.start <= right.end && right.start <= left.end
}

/// Returns the last fault that started at or before `time`.
fn find_last_fault(history: &History, time: Micros) -> Option<&FaultInterval> {
    let started_count = history.faults.partition_point(|fault| fault.interval.start <= time);
    history.faults[..started_count].last()
}

fn was_isolated(fault: &FaultInterval, instance_id: u16, interval: &Range<Micros>) -> bool {
    fault.isolated_instance == Some(instance_id) && overlaps(&fault.interval, interval)
}

/// Returns the time from which no instance may return a value older than `write` as fresh.
///
/// An invalidation that failed, or that was sent to an isolated primary, takes effect when its
/// instance can reach Redis again. If the instance stopped before that time, there is no deadline.
fn compute_visibility_deadline(history: &History, write: &WriteRecord) -> Option<Micros> {
    let used_isolated_primary = find_last_fault(history, write.interval.end).is_some_and(|fault| {
        fault.fault == Fault::IsolatePrimary
            && was_isolated(fault, write.instance_id, &write.interval)
    });
    let mut delivered_at = write.interval.end;
    if !write.is_acknowledged || used_isolated_primary {
        delivered_at += to_micros(RECOVERY_TIME);
        for fault in &history.faults {
            if fault.interval.start <= delivered_at {
                delivered_at = delivered_at.max(fault.interval.end + to_micros(RECOVERY_TIME));
            }
        }
        if history.stop_times[usize::from(write.instance_id)] < delivered_at {
            return None;
        }
    }
    Some(delivered_at + to_micros(MAX_STALENESS))
}

/// Returns pairs of consecutive loads of one key, before the first fault and before any expiry,
/// where no invalidation accounts for the second load.
fn find_duplicate_loads(history: &History) -> Vec<(&LoadRecord, &LoadRecord)> {
    let first_fault_at = history.faults.first().map_or(Micros::MAX, |fault| fault.interval.start);
    let cutoff = first_fault_at.min(to_micros(TTL / 2));
    let mut loads: Vec<_> =
        history.loads.iter().filter(|load| load.interval.start < cutoff).collect();
    loads.sort_by_key(|load| (load.key, load.interval.start));
    let count_prior_invalidations = |load: &LoadRecord| {
        let invalidates_load = |write: &&WriteRecord| {
            write.key / write.key_group_size == load.key / write.key_group_size
                && write.interval.start <= load.interval.start
        };
        history.writes.iter().filter(invalidates_load).count()
    };
    loads
        .chunk_by(|left, right| left.key == right.key)
        .filter_map(|loads| {
            let index =
                (1..loads.len()).find(|&index| count_prior_invalidations(loads[index]) < index)?;
            Some((loads[index - 1], loads[index]))
        })
        .collect()
}

/// Returns the loads that started while their instance already ran [`MAX_CONCURRENCY`] loads.
fn find_excess_loads(history: &History) -> Vec<&LoadRecord> {
    let mut loads: Vec<_> = history.loads.iter().collect();
    loads.sort_by_key(|load| load.interval.start);
    let mut end_times_by_instance = HashMap::<_, Vec<Micros>>::new();
    loads.retain(|load| {
        let end_times = end_times_by_instance.entry(load.instance_id).or_default();
        end_times.retain(|&end| end > load.interval.start);
        end_times.push(load.interval.end);
        end_times.len() > MAX_CONCURRENCY
    });
    loads
}

fn find_violations(history: &History) -> BTreeMap<Invariant, Violation> {
    let mut violations = BTreeMap::new();
    let mut record_violation = |invariant, time: Micros, example: &dyn fmt::Debug| {
        let violation = violations.entry(invariant).or_insert_with(|| Violation {
            count: 0,
            first_example: format!("{example:?} after {:?}", find_last_fault(history, time)),
        });
        violation.count += 1;
    };
    let local_versions = MinVersions::new(
        history
            .writes
            .iter()
            .map(|write| ((write.instance_id, write.key), write.interval.end, write)),
    );
    let global_versions = MinVersions::new(history.writes.iter().filter_map(|write| {
        Some((write.key, compute_visibility_deadline(history, write)?, write))
    }));
    // The TTL starts when a load completes, and a paused instance delays that completion.
    let max_fresh_age = to_micros(TTL + ORIGIN_TIMEOUT + FAULT_DURATION);

    for read in &history.reads {
        let Range { start, end } = read.interval;
        if end - start > to_micros(MAX_READ_LATENCY)
            && !history
                .faults
                .iter()
                .any(|fault| was_isolated(fault, read.instance_id, &read.interval))
        {
            record_violation(Invariant::BoundedLatency, start, read);
        }
        if read.outcome == ReadOutcome::Error {
            continue;
        }
        let is_fresh = read.outcome == ReadOutcome::Fresh;
        let is_expired = !history.has_feed && start > read.loaded_at + max_fresh_age;
        if read.outcome == ReadOutcome::Invalid || (is_fresh && is_expired) {
            record_violation(Invariant::ValidResults, start, read);
        } else if let Some(write) =
            local_versions.find_missed_write((read.instance_id, read.key), read)
        {
            record_violation(Invariant::ReadYourWrites, start, &(read, write));
        } else if is_fresh && let Some(write) = global_versions.find_missed_write(read.key, read) {
            record_violation(Invariant::BoundedStaleness, start, &(read, write));
        }
    }
    // A cache with a feed reloads keys until the feed has started, and the feed then clears it.
    if !history.has_feed {
        for (first, second) in find_duplicate_loads(history) {
            record_violation(Invariant::SingleLoad, second.interval.start, &(first, second));
        }
    }
    for load in find_excess_loads(history) {
        record_violation(Invariant::BoundedConcurrency, load.interval.start, load);
    }
    violations
}

pub(super) fn check_history(history: &History) -> CheckerReport {
    let count_reads = |outcome| history.reads.iter().filter(|read| read.outcome == outcome).count();
    CheckerReport {
        fault_count: history.faults.len(),
        read_count: history.reads.len(),
        stale_count: count_reads(ReadOutcome::Stale),
        error_count: count_reads(ReadOutcome::Error),
        filtered_count: history.reads.iter().filter(|read| read.is_filtered).count(),
        write_count: history.writes.len(),
        load_count: history.loads.len(),
        violations: find_violations(history),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Micros = 1_000_000;

    fn list_violated(history: History) -> Vec<Invariant> {
        let history = History { stop_times: vec![Micros::MAX; 2], ..history };
        find_violations(&history).into_keys().collect()
    }

    /// Builds a read of version 1 of key 0.
    fn build_read(instance_id: u16, interval: Range<Micros>, outcome: ReadOutcome) -> ReadRecord {
        ReadRecord {
            instance_id,
            key: 0,
            interval,
            outcome,
            is_filtered: false,
            version: 1,
            loaded_at: 0,
        }
    }

    #[test]
    fn outdated_read_is_classified_by_instance_and_time() {
        let check_read = |instance_id, time, outcome| {
            let writes = vec![WriteRecord {
                instance_id: 0,
                key: 0,
                version: 2,
                interval: 0..10,
                is_acknowledged: true,
                key_group_size: 1,
            }];
            let reads = vec![build_read(instance_id, time..time, outcome)];
            list_violated(History { writes, reads, ..History::default() })
        };
        assert_eq!(check_read(0, 5, ReadOutcome::Fresh), []);
        assert_eq!(check_read(0, 11, ReadOutcome::Stale), [Invariant::ReadYourWrites]);
        assert_eq!(check_read(1, SECOND, ReadOutcome::Fresh), []);
        assert_eq!(check_read(1, 2 * SECOND, ReadOutcome::Stale), []);
        assert_eq!(check_read(1, 2 * SECOND, ReadOutcome::Fresh), [Invariant::BoundedStaleness]);
    }

    #[test]
    fn slow_expired_and_invalid_reads_are_violations() {
        let check_read = |interval, outcome| {
            let reads = vec![build_read(0, interval, outcome)];
            list_violated(History { reads, ..History::default() })
        };
        assert_eq!(check_read(0..6 * SECOND, ReadOutcome::Fresh), [Invariant::BoundedLatency]);
        assert_eq!(check_read(0..6 * SECOND, ReadOutcome::Error), [Invariant::BoundedLatency]);
        let after_ttl = 20 * SECOND..20 * SECOND;
        assert_eq!(check_read(after_ttl, ReadOutcome::Fresh), [Invariant::ValidResults]);
        assert_eq!(check_read(0..1, ReadOutcome::Invalid), [Invariant::ValidResults]);
    }

    #[test]
    fn duplicate_and_excess_loads_are_violations() {
        let check_loads = |keys: &[u16]| {
            let loads = keys
                .iter()
                .map(|&key| LoadRecord { instance_id: 0, key, interval: 0..10 })
                .collect();
            list_violated(History { loads, ..History::default() })
        };
        assert_eq!(check_loads(&[1, 2, 3, 4]), []);
        assert_eq!(check_loads(&[1, 1]), [Invariant::SingleLoad]);
        assert_eq!(check_loads(&[1, 2, 3, 4, 5]), [Invariant::BoundedConcurrency]);
    }
}
