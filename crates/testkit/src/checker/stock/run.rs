//! The configuration and the steps of one stock checker run.

use std::path::Path;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::client::StockClient;
use super::client_pool::ClientPool;
use super::injector::{BURSTS_PER_FAULT, StockFault, StockFaultInjector, query_remaining_units};
use super::invariants::{SaleHistory, StockReport, check_sale};
use super::server_process::ServerProcess;
use crate::database::AnyDatabase;
use crate::deployment::{Deployment, Topology};

const INSTANCE_COUNT: u8 = 4;
const CLIENT_COUNT: usize = 64;

/// The configuration of one stock checker run.
pub struct StockCheckerRun<'a> {
    /// The path of the `seawall` executable.
    pub program: &'a Path,
    /// An empty database for the ledger.
    pub database: &'a AnyDatabase,
    /// The number of units to sell.
    pub units: u64,
    /// The number of distinct orders, excluding duplicates and retries.
    pub order_count: u64,
    /// How many times each kind of fault is injected before all remaining orders are released.
    pub rounds: u64,
    /// The seed of all random choices.
    pub seed: u64,
    /// Whether to remove some commits from the ledger, as a failover to a lagging replica would.
    /// Such a run shows that the checker detects the loss.
    pub loses_commits: bool,
}

impl StockCheckerRun<'_> {
    /// Runs the checker. Calls `on_fault` with each fault before injecting it.
    pub fn run(&self, on_fault: impl Fn(StockFault) + Sync) -> StockReport {
        let redis = Deployment::start(Topology::Cluster);
        let mut servers: Vec<_> = (0..INSTANCE_COUNT)
            .map(|index| {
                ServerProcess::start(self.program, &redis.url(index), &self.database.url())
            })
            .collect();
        servers.iter_mut().for_each(ServerProcess::wait_until_listening);
        let pool =
            &ClientPool::new(servers.iter().map(ServerProcess::port).collect(), self.order_count);
        let mut rng = Rng::with_seed(self.seed);
        let started_at = Instant::now();
        StockClient::new(pool, 0).open_sale(self.units);

        let clients = [(); CLIENT_COUNT].map(|()| StockClient::new(pool, rng.u64(..)));
        let mut injector =
            StockFaultInjector::new(&redis, self.database, pool, &mut servers, rng.fork());
        let mut orders: Vec<_> = scope(|scope| {
            let client_threads = clients.map(|client| scope.spawn(|| client.run_order_loop()));
            let injection =
                scope.spawn(|| self.inject_faults(&mut injector, pool, rng, &on_fault)).join();
            // The clients must also stop after a panic, or the scope would never end.
            pool.stop_clients();
            injection.expect("fault injection panicked");
            client_threads
                .into_iter()
                .flat_map(|thread| thread.join().expect("a client panicked"))
                .collect()
        });
        let has_units = || query_remaining_units(self.database) > 0;
        orders.extend(StockClient::new(pool, 1).buy_remaining_units(has_units));

        let history = SaleHistory {
            total_units: self.units,
            orders,
            count_responses: StockClient::new(pool, 2).fetch_counts(),
            faults: injector.into_history(),
            request_count: pool.request_count(),
            unknown_count: pool.unknown_count(),
            elapsed: started_at.elapsed(),
        };
        check_sale(&history, self.database)
    }

    fn inject_faults(
        &self,
        injector: &mut StockFaultInjector,
        pool: &ClientPool,
        mut rng: Rng,
        on_fault: &impl Fn(StockFault),
    ) {
        let mut faults = StockFault::list_for_database(self.database);
        // An order has 1.4 units on average, so all bursts request about 70% of the stock.
        let burst_size = self.units / 2 / (self.rounds * faults.len() as u64 * BURSTS_PER_FAULT);
        for _ in 0..self.rounds {
            rng.shuffle(&mut faults);
            for &fault in &faults {
                on_fault(fault);
                injector.run_fault(fault, burst_size);
            }
        }
        if self.loses_commits {
            self.database.execute(
                "DELETE FROM seawall_order WHERE number <= 10; \
                 UPDATE seawall_sale SET sold = sold - 50",
            );
        }
        pool.release_orders(self.order_count);
        for &fault in faults.iter().cycle().take_while(|_| !pool.is_idle()) {
            on_fault(fault);
            injector.run_fault(fault, 0);
            sleep(Duration::from_millis(rng.u64(..3000)));
        }
    }
}
