//! The configuration and the steps of one checker run.

use std::sync::Arc;
use std::thread::{sleep, spawn};
use std::time::Duration;

use fastrand::Rng;

use super::config::{INSTANCE_COUNT, MAX_STALENESS};
use super::database::{DatabaseEngine, OriginDatabase};
use super::fault::Fault;
use super::injector::FaultInjector;
use super::instance::{Instance, InstanceConfig};
use super::invariants::{CheckerReport, check_history};
use super::recorder::Recorder;
use crate::deployment::{Deployment, Topology};
use crate::fault_proxy::FaultProxy;

/// A disabled mechanism. A run with a mutation shows that the checker detects the resulting bug.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mutation {
    /// A fill succeeds even after its lease was revoked.
    UnfencedFills,
    /// Local entries stay valid for one hour after the last heartbeat.
    UnboundedStaleness,
    /// Instances never receive a primary's replication id.
    HiddenReplicationId,
    /// Invalidated keys are not appended to the filter's log in Redis.
    SkippedFilterLog,
    /// Redis acknowledges invalidations but deletes no key.
    SkippedDeletes,
}

impl Mutation {
    /// The patterns are text from `INFO` or from the library's Lua scripts, and must be updated
    /// together with those scripts.
    fn add_rewrites(self, proxy: &FaultProxy) {
        match self {
            Self::UnfencedFills => proxy.disable_fencing(),
            Self::UnboundedStaleness => {}
            Self::HiddenReplicationId => proxy.add_rewrite("master_replid:", "master_hidden:"),
            Self::SkippedFilterLog => {
                proxy.add_rewrite("if id ~= '' and hashes", "if id == 00 and hashes");
            }
            Self::SkippedDeletes => proxy.add_rewrite("'DEL', key)\nif lag", "'TTL', key)\nif lag"),
        }
    }
}

/// The configuration of one checker run.
pub struct CheckerRun {
    /// The Redis topology.
    pub topology: Topology,
    /// The seed of all random choices.
    pub seed: u64,
    /// The faults to inject, in order.
    pub faults: Vec<Fault>,
    /// Whether the cache has tags instead of a filter. Half of the writes then invalidate a tag.
    pub uses_tags: bool,
    /// The mechanism to disable, if any.
    pub mutation: Option<Mutation>,
    /// If set, writes go to a database of this engine, and only its change feed invalidates them.
    pub feed_engine: Option<DatabaseEngine>,
}

impl CheckerRun {
    /// Creates a run with `fault_count` faults, in which all applicable faults are equally frequent.
    pub fn new(
        topology: Topology,
        feed_engine: Option<DatabaseEngine>,
        seed: u64,
        fault_count: usize,
    ) -> Self {
        let mut rng = Rng::with_seed(seed);
        let shuffle_faults = || {
            let mut faults = Fault::list_for_topology(topology);
            if feed_engine.is_some() {
                faults.extend(Fault::FEED_FAULTS);
            }
            rng.shuffle(&mut faults);
            faults
        };
        let faults = std::iter::repeat_with(shuffle_faults).flatten().take(fault_count).collect();
        Self { topology, seed, faults, uses_tags: false, mutation: None, feed_engine }
    }

    /// Runs the checker. Calls `on_fault` with each fault and its index before injecting it.
    pub fn run(&self, mut on_fault: impl FnMut(usize, Fault)) -> CheckerReport {
        let deployment = Deployment::start(self.topology);
        if let Some(mutation) = self.mutation {
            mutation.add_rewrites(deployment.proxy());
        }
        let max_staleness = match self.mutation {
            Some(Mutation::UnboundedStaleness) => Duration::from_hours(1),
            _ => MAX_STALENESS,
        };
        let recorder = Arc::new(Recorder::new(self.feed_engine.is_some()));
        let database =
            self.feed_engine.map(|engine| Arc::new(OriginDatabase::start(engine, &recorder)));
        let mut rng = Rng::with_seed(self.seed);
        let mut instance_seeds = rng.fork();
        let mut start_instance = |index| {
            let config = InstanceConfig {
                redis_url: deployment.url(index),
                database_url: database.as_ref().map(|database| database.server().url()),
                max_staleness,
                uses_tags: self.uses_tags,
                seed: instance_seeds.u64(..),
            };
            Instance::start(config, recorder.clone())
        };
        let instances = (0..INSTANCE_COUNT).map(&mut start_instance).collect();
        // The writer thread stops when this guard is dropped, including during a panic.
        let writer_guard = Arc::new(());
        let writer = database.clone().map(|database| {
            let recorder = recorder.clone();
            let rng = rng.fork();
            let guard = Arc::downgrade(&writer_guard);
            spawn(move || database.run_write_loop(&recorder, rng, || guard.strong_count() == 0))
        });
        let mut injector = FaultInjector::new(
            &deployment,
            database.as_deref(),
            &recorder,
            rng,
            instances,
            &mut start_instance,
        );

        sleep(2 * MAX_STALENESS);
        for (index, &fault) in self.faults.iter().enumerate() {
            on_fault(index, fault);
            injector.run_fault(fault);
        }
        sleep(2 * MAX_STALENESS);

        drop(injector);
        drop(writer_guard);
        if let Some(writer) = writer {
            writer.join().expect("the writer thread panicked");
        }
        check_history(&recorder.take_history())
    }
}
