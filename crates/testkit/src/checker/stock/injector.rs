//! Injects each [`StockFault`] while orders are in progress.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::client_pool::ClientPool;
use super::server_process::ServerProcess;
use crate::database::AnyDatabase;
use crate::deployment::Deployment;

/// The number of order bursts that are released before, during and after each fault.
pub(super) const BURSTS_PER_FAULT: u64 = 6;

/// A fault during a sale, including the recovery from it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StockFault {
    /// A Redis primary is killed, and restarted after its replica is promoted.
    KillPrimary,
    /// `FLUSHALL` on every primary.
    Flush,
    /// An instance receives SIGKILL and is restarted.
    KillInstance,
    /// See [`AnyDatabase::terminate_connections`].
    TerminateConnections,
    /// The database server is killed and restarted.
    CrashDatabase,
}

impl StockFault {
    pub(super) fn list_for_database(database: &AnyDatabase) -> Vec<Self> {
        let mut faults =
            vec![Self::KillPrimary, Self::Flush, Self::KillInstance, Self::TerminateConnections];
        if database.server().is_some() {
            faults.push(Self::CrashDatabase);
        }
        faults
    }
}

pub(super) struct StockFaultRecord {
    pub fault: StockFault,
    /// Whether units remained after the recovery.
    pub is_before_sellout: bool,
}

pub(super) fn query_remaining_units(database: &AnyDatabase) -> i64 {
    let rows = database.query("SELECT total - sold - held FROM seawall_sale");
    rows[0][0].parse().expect("the remaining units are not an integer")
}

pub(super) struct StockFaultInjector<'a> {
    redis: &'a Deployment,
    database: &'a AnyDatabase,
    pool: &'a ClientPool,
    servers: &'a mut [ServerProcess],
    rng: Rng,
    history: Vec<StockFaultRecord>,
}

impl<'a> StockFaultInjector<'a> {
    pub fn new(
        redis: &'a Deployment,
        database: &'a AnyDatabase,
        pool: &'a ClientPool,
        servers: &'a mut [ServerProcess],
        rng: Rng,
    ) -> Self {
        Self { redis, database, pool, servers, rng, history: Vec::new() }
    }

    /// Releases bursts of `burst_size` orders between the steps of `fault`, so that every step
    /// occurs while orders are in progress.
    pub fn run_fault(&mut self, fault: StockFault, burst_size: u64) {
        let redis = self.redis;
        let primaries = redis.list_primaries();
        let server_index = self.rng.usize(..self.servers.len());
        let primary = *self.rng.choice(&primaries).expect("the cluster has no primary");
        let mut release_bursts = |burst_count| {
            self.pool.release_orders(burst_count * burst_size);
            sleep(Duration::from_micros(self.rng.u64(2000..15_000)));
        };
        match fault {
            StockFault::KillPrimary => {
                let replica = redis.find_replica(primary);
                release_bursts(2);
                redis.node(primary).kill();
                release_bursts(2);
                redis.wait_for_promotion(replica);
                release_bursts(2);
                redis.node(primary).restart();
                redis.wait_until_healthy();
            }
            StockFault::Flush => {
                release_bursts(3);
                // A node that was just demoted rejects the command, and replicates its primary.
                let flushed_count = primaries
                    .iter()
                    .filter(|&&node| redis.node(node).try_query::<()>(&["FLUSHALL"]).is_ok())
                    .count();
                assert!(flushed_count > 0, "every primary rejected FLUSHALL");
                release_bursts(3);
            }
            StockFault::KillInstance => {
                release_bursts(4);
                self.servers[server_index].restart();
                release_bursts(2);
                self.servers[server_index].wait_until_listening();
            }
            StockFault::TerminateConnections => {
                for _ in 0..3 {
                    release_bursts(2);
                    self.database.terminate_connections();
                }
            }
            StockFault::CrashDatabase => {
                release_bursts(BURSTS_PER_FAULT);
                self.database.restart();
            }
        }
        if burst_size > 0 {
            self.pool.wait_until_idle();
        }
        let is_before_sellout = query_remaining_units(self.database) > 0;
        self.history.push(StockFaultRecord { fault, is_before_sellout });
    }

    pub fn into_history(self) -> Vec<StockFaultRecord> {
        self.history
    }
}
