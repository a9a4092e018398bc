//! The faults that the checker can inject.

use crate::deployment::Topology;

/// A fault, including the recovery from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A primary is killed and later restarted.
    KillPrimary,
    /// A primary is suspended, so its connections stay open.
    SuspendPrimary,
    /// All packets between one instance and a primary are lost.
    PacketLoss,
    /// A primary and one instance are partitioned from the other nodes, which fail over.
    IsolatePrimary,
    /// A primary is killed while its replica lags.
    LaggingFailover,
    /// An operator promotes a replica.
    PlannedFailover,
    /// A primary restarts from an old snapshot, and the instances restart too.
    OldSnapshot,
    /// Slots migrate between primaries.
    Reshard,
    /// `FLUSHALL` on a primary.
    Flush,
    /// The filter's Redis keys are deleted one at a time.
    FilterLoss,
    /// Foreign data evicts entries under `allkeys-lru`.
    Eviction,
    /// A primary rejects writes because it is out of memory.
    OutOfMemory,
    /// An instance's thread is paused.
    PausedInstance,
    /// Loads take about as long as the origin timeout.
    SlowOrigin,
    /// Loads fail.
    FailingOrigin,
    /// A primary is suspended while loads fail, so only stale values are available.
    RedisAndOriginOutage,
    /// The feed's leader is killed, and a new instance starts.
    KilledConsumer,
    /// The feed's leader is paused until another instance becomes the leader.
    PausedConsumer,
    /// The database terminates every connection.
    TerminatedConnections,
    /// The database is killed and restarted.
    DatabaseRestart,
    /// The database is suspended, so its connections stay open.
    SuspendedDatabase,
}

impl Fault {
    /// The faults that require a run with a change feed.
    pub const FEED_FAULTS: [Self; 5] = [
        Self::KilledConsumer,
        Self::PausedConsumer,
        Self::TerminatedConnections,
        Self::DatabaseRestart,
        Self::SuspendedDatabase,
    ];

    /// Returns the faults that apply to `topology`, excluding [`Self::FEED_FAULTS`].
    pub fn list_for_topology(topology: Topology) -> Vec<Self> {
        let mut faults = vec![
            Self::KillPrimary,
            Self::SuspendPrimary,
            Self::PacketLoss,
            Self::OldSnapshot,
            Self::Flush,
            Self::Eviction,
            Self::OutOfMemory,
            Self::PausedInstance,
            Self::SlowOrigin,
            Self::FailingOrigin,
            Self::RedisAndOriginOutage,
            Self::FilterLoss,
        ];
        if topology != Topology::Standalone {
            faults.extend([Self::IsolatePrimary, Self::LaggingFailover, Self::PlannedFailover]);
        }
        if topology == Topology::Cluster {
            faults.push(Self::Reshard);
        }
        faults
    }
}
