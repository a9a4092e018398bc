//! The Redis faults that a scenario can inject.

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// Sends `FLUSHALL` to the primary.
    Flush,
    KillPrimary,
    /// Restarts the killed primary from its append-only file.
    RestartPrimary,
    /// Stops replication, so that the replica misses the primary's later writes.
    DisconnectReplica,
    PromoteReplica,
}

pub struct ScheduledFault {
    /// Milliseconds after the first request, on the request schedule.
    pub offset_ms: u64,
    pub fault: Fault,
}

pub const FLUSH: &[ScheduledFault] = &[ScheduledFault { offset_ms: 500, fault: Fault::Flush }];

pub const RESTART: &[ScheduledFault] = &[
    ScheduledFault { offset_ms: 500, fault: Fault::KillPrimary },
    ScheduledFault { offset_ms: 1500, fault: Fault::RestartPrimary },
];

pub const FAILOVER: &[ScheduledFault] = &[
    ScheduledFault { offset_ms: 250, fault: Fault::DisconnectReplica },
    ScheduledFault { offset_ms: 500, fault: Fault::KillPrimary },
    ScheduledFault { offset_ms: 1500, fault: Fault::PromoteReplica },
];
