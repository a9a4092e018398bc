//! Injects each [`Fault`] and recovers from it.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::config::{FAULT_DURATION, HOT_KEY_COUNT, INSTANCE_COUNT, KEY_COUNT, MAX_STALENESS};
use super::database::OriginDatabase;
use super::fault::Fault;
use super::history::FaultInterval;
use super::instance::Instance;
use super::recorder::Recorder;
use crate::deployment::{Deployment, Topology};
use crate::fault_proxy::Peer;

/// The time within which another instance becomes the feed's leader.
const LEADER_ELECTION_TIME: Duration = Duration::from_secs(3);

pub(super) struct FaultInjector<'a> {
    deployment: &'a Deployment,
    database: Option<&'a OriginDatabase>,
    recorder: &'a Recorder,
    rng: Rng,
    instances: Vec<Instance>,
    start_instance: &'a mut dyn FnMut(u8) -> Instance,
}

impl<'a> FaultInjector<'a> {
    pub fn new(
        deployment: &'a Deployment,
        database: Option<&'a OriginDatabase>,
        recorder: &'a Recorder,
        rng: Rng,
        instances: Vec<Instance>,
        start_instance: &'a mut dyn FnMut(u8) -> Instance,
    ) -> Self {
        Self { deployment, database, recorder, rng, instances, start_instance }
    }

    /// Injects `fault` at a random primary and instance, waits for recovery and records the fault.
    pub fn run_fault(&mut self, fault: Fault) {
        let started_at = self.recorder.now();
        let primary = self.choose_primary();
        let instance = self.rng.u8(..INSTANCE_COUNT);
        self.inject_fault(fault, primary, instance);
        self.deployment.proxy().clear_faults();
        self.deployment.wait_until_healthy();
        let isolates_instance =
            matches!(fault, Fault::IsolatePrimary | Fault::PausedInstance | Fault::PausedConsumer);
        self.recorder.record_fault(FaultInterval {
            fault,
            interval: started_at..self.recorder.now(),
            isolated_instance: isolates_instance
                .then(|| self.instances[usize::from(instance)].id()),
        });
        // The delay is random, so that some faults occur while the instances are still recovering.
        sleep(Duration::from_millis(self.rng.u64(500..2000)));
    }

    fn choose_primary(&mut self) -> usize {
        self.rng.choice(self.deployment.list_primaries()).expect("the deployment has no primary")
    }

    fn database(&self) -> &'a OriginDatabase {
        self.database.expect("this fault requires a run with a change feed")
    }

    fn inject_fault(&mut self, fault: Fault, primary: usize, instance: u8) {
        let deployment = self.deployment;
        let proxy = deployment.proxy();
        let server = deployment.node(primary);
        let replica = (deployment.topology() != Topology::Standalone)
            .then(|| deployment.find_replica(primary));
        let wait_past_failover = || {
            if let Some(replica) = replica {
                deployment.wait_for_promotion(replica);
            }
            sleep(FAULT_DURATION);
        };
        match fault {
            Fault::KillPrimary | Fault::LaggingFailover => {
                if let Some(replica) = replica
                    && fault == Fault::LaggingFailover
                {
                    proxy.drop_packets(Peer::Node(replica), primary);
                    sleep(FAULT_DURATION);
                }
                server.kill();
                wait_past_failover();
                server.restart();
            }
            Fault::SuspendPrimary | Fault::RedisAndOriginOutage => {
                self.recorder.set_origin_failing(fault == Fault::RedisAndOriginOutage);
                server.suspend();
                wait_past_failover();
                server.resume();
                self.recorder.set_origin_failing(false);
            }
            Fault::PacketLoss => {
                proxy.drop_packets(Peer::Instance(instance), primary);
                sleep(FAULT_DURATION);
            }
            Fault::IsolatePrimary => {
                deployment.isolate_node(primary);
                for node in (0..deployment.nodes().len()).filter(|&node| node != primary) {
                    proxy.drop_packets(Peer::Instance(instance), node);
                }
                wait_past_failover();
            }
            Fault::PlannedFailover => {
                deployment.fail_over_to(replica.expect("this fault requires a replica"));
            }
            Fault::OldSnapshot => {
                server.execute(&["SAVE"]);
                sleep(FAULT_DURATION);
                // New instances have no invalidations to replay, so only the replication id
                // protects them from the restored entries.
                self.instances.clear();
                server.restart();
                self.instances = (0..INSTANCE_COUNT).map(&mut *self.start_instance).collect();
                sleep(FAULT_DURATION);
            }
            Fault::Reshard => self.migrate_slots(primary),
            Fault::Flush => server.execute(&["FLUSHALL"]),
            Fault::FilterLoss => {
                for key_kind in ["log", "claim", "draft", "snapshot"].repeat(3) {
                    let key = format!("@seawall:{{filter-row}}:{key_kind}:row");
                    deployment.node(deployment.find_key_owner(&key)).execute(&["DEL", &key]);
                    sleep(Duration::from_millis(self.rng.u64(..400)));
                }
            }
            Fault::Eviction => {
                server.enable_lru_eviction(100_000);
                let value = "x".repeat(8000);
                for index in 0..200 {
                    // In a Cluster, two thirds of these commands fail with a redirect.
                    let key = format!("filler:{index}");
                    server.try_query::<()>(&["SET", &key, &value, "EX", "5"]).ok();
                    sleep(FAULT_DURATION / 200);
                }
                server.execute(&["CONFIG", "SET", "maxmemory", "0"]);
            }
            Fault::OutOfMemory => {
                server.execute(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
                server.execute(&["CONFIG", "SET", "maxmemory", "1"]);
                sleep(FAULT_DURATION);
                server.execute(&["CONFIG", "SET", "maxmemory", "0"]);
            }
            Fault::PausedInstance => self.pause_instance(instance, FAULT_DURATION),
            Fault::SlowOrigin => {
                self.recorder.set_origin_slow(true);
                sleep(FAULT_DURATION);
                self.recorder.set_origin_slow(false);
            }
            Fault::FailingOrigin => {
                self.recorder.set_origin_failing(true);
                sleep(FAULT_DURATION);
                self.recorder.set_origin_failing(false);
            }
            Fault::KilledConsumer => {
                self.make_feed_leader(instance);
                self.instances.remove(instance.into());
                self.instances.insert(instance.into(), (self.start_instance)(instance));
                sleep(LEADER_ELECTION_TIME);
            }
            Fault::PausedConsumer => {
                self.make_feed_leader(instance);
                self.pause_instance(instance, LEADER_ELECTION_TIME + FAULT_DURATION);
            }
            Fault::TerminatedConnections => self.database().terminate_connections(),
            Fault::DatabaseRestart => self.database().server().restart(),
            Fault::SuspendedDatabase => {
                self.database().server().suspend();
                sleep(FAULT_DURATION);
                self.database().server().resume();
            }
        }
    }

    fn pause_instance(&self, instance: u8, duration: Duration) {
        self.instances[usize::from(instance)].pause(duration);
        sleep(duration);
    }

    /// Stops all other instances, and restarts them after `instance` has become the feed's leader.
    fn make_feed_leader(&mut self, instance: u8) {
        let mut leader = Some(self.instances.remove(instance.into()));
        self.instances.clear();
        sleep(LEADER_ELECTION_TIME);
        self.instances = (0..INSTANCE_COUNT)
            .map(|index| {
                leader
                    .take_if(|_| index == instance)
                    .unwrap_or_else(|| (self.start_instance)(index))
            })
            .collect();
        sleep(MAX_STALENESS);
    }

    /// Migrates the slots of hot keys, of cold keys and of Seawall's internal keys on `primary`.
    fn migrate_slots(&mut self, primary: usize) {
        let mut keys: Vec<String> = self.deployment.node(primary).query(&["KEYS", "@seawall:*"]);
        for key_count in [HOT_KEY_COUNT, KEY_COUNT].repeat(8) {
            keys.push(format!("row:{}", self.rng.u16(..key_count)));
        }
        for key in keys {
            let target = self.choose_primary();
            self.deployment.migrate_slot(&key, target, Duration::from_millis(self.rng.u64(..200)));
        }
    }
}
