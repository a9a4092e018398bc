//! The operations and faults that a run recorded.

use std::ops::Range;
use std::time::Duration;

use super::fault::Fault;

/// Microseconds since the start of the run. The maximum is 71 minutes.
pub(super) type Micros = u32;

pub(super) fn to_micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().expect("a run must be shorter than 71 minutes")
}

/// Returns the latest version up to `version` in which the row is deleted. Every eighth version is
/// a delete, so the version after it is an insert.
pub(super) fn get_last_deleted_version(version: u32) -> u32 {
    version / 8 * 8
}

pub(super) fn is_deleted(version: u32) -> bool {
    version == get_last_deleted_version(version)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ReadOutcome {
    Fresh,
    Stale,
    Error,
    /// The value of another key, or a result that the origin never stored.
    Invalid,
}

#[derive(Clone, Debug)]
pub(super) struct ReadRecord {
    pub instance_id: u16,
    pub key: u16,
    pub interval: Range<Micros>,
    pub outcome: ReadOutcome,
    pub is_filtered: bool,
    /// For "not found", the latest version that the result can represent.
    pub version: u32,
    /// The time at which the origin read the value.
    pub loaded_at: Micros,
}

#[derive(Clone, Debug)]
pub(super) struct WriteRecord {
    pub instance_id: u16,
    pub key: u16,
    pub version: u32,
    /// From the commit until the invalidation returned.
    pub interval: Range<Micros>,
    pub is_acknowledged: bool,
    /// The invalidation covered every key that has the same `key / key_group_size`.
    pub key_group_size: u16,
}

#[derive(Clone, Debug)]
pub(super) struct LoadRecord {
    pub instance_id: u16,
    pub key: u16,
    pub interval: Range<Micros>,
}

#[derive(Clone, Debug)]
pub(super) struct FaultInterval {
    pub fault: Fault,
    /// From the injection until the deployment was healthy again.
    pub interval: Range<Micros>,
    /// The id of the instance that was paused, or partitioned together with a primary.
    pub isolated_instance: Option<u16>,
}

#[derive(Default)]
pub(super) struct History {
    pub reads: Vec<ReadRecord>,
    pub writes: Vec<WriteRecord>,
    pub loads: Vec<LoadRecord>,
    pub faults: Vec<FaultInterval>,
    /// The stop time of each instance, indexed by id. A restarted instance has a new id.
    pub stop_times: Vec<Micros>,
    /// Whether a change feed invalidated the writes. Entries do not expire in such a run.
    pub has_feed: bool,
}
