//! Steady traffic on two servers during fault injection, to show that their memory use is bounded.
//!
//! The servers use PostgreSQL and a Redis Cluster, with a feed, a cache with a filter and a cache
//! with tags. Rows are continuously inserted, updated and deleted, so keys and tags are always new,
//! and one read in ten requests a missing id. A fault is injected about every 20 s.
//!
//! The local tiers are small enough to fill within the first third of a 30-minute run. Memory is
//! stable if its mean over the last third is within 2% of its mean over the middle third.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use testkit::{Deployment, Peer, Postgres, Topology, wait_until};
use tokio::time::{MissedTickBehavior, interval};

use crate::http::HttpClient;
use crate::process::get_resident_bytes;
use crate::report::{print_maximum_heading, print_maximum_row};
use crate::server::Server;

/// Ten reads start at each interval, unless [`MAX_IN_FLIGHT`] reads are in progress.
const READ_INTERVAL: Duration = Duration::from_millis(33);
const MAX_IN_FLIGHT: usize = 200;

/// The number of live rows. At each write interval, ten rows are inserted, ten updated and ten
/// deleted.
const ROW_COUNT: u64 = 5000;
const WRITE_INTERVAL: Duration = Duration::from_millis(200);

const FAULT_DURATION: Duration = Duration::from_secs(6);
const FAULT_INTERVAL: Duration = Duration::from_secs(12);

const CACHE_CONFIG: &str = "
    [feed.shop]
    origin = 'shop'
    [cache.product]
    origin = 'shop'
    route = '/product/{id}'
    key = { type = 'integer' }
    query = 'SELECT * FROM product WHERE id IN ({keys})'
    key_column = 'id'
    ttl = '1m'
    max_memory = '2MiB'
    filter = { keys = 'SELECT id FROM product' }
    invalidate_on = [{ feed = 'shop', table = 'product', column = 'id' }]
    [cache.variant]
    origin = 'shop'
    route = '/variant/{id}/{size}'
    key = [{ name = 'id', type = 'integer' }, { name = 'size', type = 'integer' }]
    query = 'SELECT *, {size} AS size FROM product WHERE id = {id}'
    ttl = '1m'
    max_memory = '2MiB'
    tags = ['product:{id}']
    invalidate_on = [{ feed = 'shop', table = 'product', tag = 'product:{id}' }]";

#[derive(Default)]
struct SoakState {
    newest_id: AtomicU64,
    success_count: AtomicU64,
    failure_count: AtomicU64,
    incorrect_count: AtomicU64,
    fault_count: AtomicU64,
    is_stopped: AtomicBool,
}

/// Injects a fault at the given primary or at PostgreSQL, and returns when the fault should end.
type FaultFn = fn(&Deployment, usize, &Postgres);

const FAULTS: [FaultFn; 10] = [
    |redis, primary, _| {
        redis.node(primary).kill();
        sleep(FAULT_DURATION);
        redis.node(primary).restart();
    },
    |_, _, postgres| {
        postgres.suspend();
        sleep(FAULT_DURATION);
        postgres.resume();
    },
    |redis, primary, _| {
        redis.node(primary).suspend();
        sleep(FAULT_DURATION);
        redis.node(primary).resume();
    },
    |redis, primary, _| {
        redis.proxy().drop_packets(Peer::Instance(fastrand::u8(..2)), primary);
        sleep(FAULT_DURATION);
    },
    |_, _, postgres| {
        postgres.kill();
        sleep(FAULT_DURATION);
        postgres.restart();
    },
    |redis, primary, _| redis.node(primary).execute(&["FLUSHALL"]),
    |redis, primary, _| redis.fail_over_to(redis.find_replica(primary)),
    |redis, primary, _| {
        redis.node(primary).execute(&["CONFIG", "SET", "maxmemory", "1"]);
        sleep(FAULT_DURATION);
        redis.node(primary).execute(&["CONFIG", "SET", "maxmemory", "0"]);
    },
    |redis, primary, _| {
        redis.isolate_node(primary);
        sleep(FAULT_DURATION);
    },
    |_, _, postgres| {
        let others = "FROM pg_stat_activity WHERE datname = 'shop' AND pid <> pg_backend_pid()";
        postgres.execute(&format!("SELECT pg_terminate_backend(pid) {others}"));
    },
];

fn run_fault_loop(state: &SoakState, redis: &Deployment, postgres: &Postgres) {
    for fault in FAULTS.iter().cycle().take_while(|_| !state.is_stopped.load(Relaxed)) {
        sleep(FAULT_INTERVAL);
        fault(redis, fastrand::choice(redis.list_primaries()).unwrap(), postgres);
        redis.proxy().clear_faults();
        redis.wait_until_healthy();
        state.fault_count.fetch_add(1, Relaxed);
    }
}

fn format_insert(first: u64, last: u64) -> String {
    format!(
        "INSERT INTO product SELECT id, 0, repeat('kettle ', 20 + id % 100)
         FROM generate_series({first}, {last}) id ON CONFLICT DO NOTHING"
    )
}

fn run_write_loop(state: &SoakState, postgres: &Postgres) {
    let mut session = postgres.try_connect();
    while !state.is_stopped.load(Relaxed) {
        sleep(WRITE_INTERVAL);
        let newest_id = state.newest_id.load(Relaxed);
        let updated_id = newest_id - fastrand::u64(10..ROW_COUNT / 5);
        let writes = format!(
            "{}; DELETE FROM product WHERE id <= {};
             UPDATE product SET version = version + 1
             WHERE id BETWEEN {updated_id} AND {updated_id} + 9",
            format_insert(newest_id + 1, newest_id + 10),
            newest_id + 10 - ROW_COUNT
        );
        if session.as_ref().is_ok_and(|session| session.try_query(&writes).is_ok()) {
            state.newest_id.store(newest_id + 10, Relaxed);
        } else {
            session = postgres.try_connect();
        }
    }
}

async fn read_random_product(state: &SoakState, client: &HttpClient) {
    // New rows are the most popular.
    let age = (fastrand::f64().powi(3) * ROW_COUNT as f64) as u64;
    let existing_id = state.newest_id.load(Relaxed) - age;
    let id = if fastrand::u8(..10) == 0 { fastrand::u64(1 << 40..1 << 50) } else { existing_id };
    let path = if fastrand::bool() {
        format!("/product/{id}")
    } else {
        format!("/variant/{id}/{}", fastrand::u8(..3))
    };
    let counter = match client.get(&path).await {
        Ok((200, body)) if body.starts_with(format!(r#"{{"id":{id},"#).as_bytes()) => {
            &state.success_count
        }
        // A row may be missing only if it is new or about to be deleted.
        Ok((404, _))
            if id != existing_id || !(ROW_COUNT / 10..ROW_COUNT / 10 * 9).contains(&age) =>
        {
            &state.success_count
        }
        Ok((502..=504, _)) => &state.failure_count,
        _ => &state.incorrect_count,
    };
    counter.fetch_add(1, Relaxed);
}

async fn run_read_loop(state: Arc<SoakState>, clients: Arc<[HttpClient; 2]>) {
    let mut ticks = interval(READ_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while !state.is_stopped.load(Relaxed) {
        ticks.tick().await;
        for index in (0..10).take_while(|_| Arc::strong_count(&clients) < MAX_IN_FLIGHT) {
            let state = state.clone();
            let clients = clients.clone();
            tokio::spawn(async move { read_random_product(&state, &clients[index % 2]).await });
        }
    }
}

/// Samples for one minute, prints a line, and returns each server's mean resident megabytes.
fn sample_one_minute(state: &SoakState, servers: &[Server; 2], minute: u32) -> [f64; 2] {
    let mut means = [0.0; 2];
    for _ in 0..60 {
        sleep(Duration::from_secs(1));
        for (mean, server) in means.iter_mut().zip(servers) {
            *mean += get_resident_bytes(server.pid()) / 60e6;
        }
    }
    let [first, second] = means;
    let harness = get_resident_bytes(std::process::id()) / 1e6;
    let [success_count, failure_count, fault_count] =
        [&state.success_count, &state.failure_count, &state.fault_count]
            .map(|counter| counter.load(Relaxed));
    println!(
        "{minute:>6}{first:>10.2}{second:>10.2}{harness:>10.2}\
         {success_count:>10}{failure_count:>10}{fault_count:>10}"
    );
    means
}

pub async fn run(minutes: u32) {
    let redis = Deployment::start(Topology::Cluster);
    let postgres = Postgres::start();
    postgres.execute("CREATE TABLE product (id bigint PRIMARY KEY, version int, description text)");
    postgres.execute(&format_insert(1, ROW_COUNT));
    let start_server = async |instance| {
        let redis = redis.url(instance);
        let postgres = postgres.url();
        let config =
            format!("[redis]\nurl = '{redis}'\n[origin.shop]\nurl = '{postgres}'{CACHE_CONFIG}");
        Server::start(&config, |serve| serve).await
    };
    let servers = [start_server(0).await, start_server(1).await];
    let clients =
        Arc::new(servers.each_ref().map(|server| HttpClient::new(server.port(), MAX_IN_FLIGHT)));
    let state = Arc::new(SoakState { newest_id: ROW_COUNT.into(), ..SoakState::default() });

    println!("\nSoak (resident MB, and cumulative counts)");
    let titles = ["server 1", "server 2", "harness", "succeeded", "failed", "faults"];
    println!("minute{}", titles.map(|title| format!("{title:>10}")).concat());
    tokio::spawn(run_read_loop(state.clone(), clients.clone()));
    let means = std::thread::scope(|scope| {
        let _stop_guard = StopGuard(&state);
        let injector = scope.spawn(|| run_fault_loop(&state, &redis, &postgres));
        scope.spawn(|| run_write_loop(&state, &postgres));
        let minutes = (1..=minutes).take_while(|_| !injector.is_finished());
        minutes.map(|minute| sample_one_minute(&state, &servers, minute)).collect::<Vec<_>>()
    });

    assert_eq!(state.incorrect_count.load(Relaxed), 0, "incorrect responses or connection errors");
    let [success_count, failure_count] =
        [&state.success_count, &state.failure_count].map(|counter| counter.load(Relaxed) as f64);
    print_maximum_heading("Soak: reads");
    print_maximum_row(
        "failed during faults, percent",
        100.0 * failure_count / (success_count + failure_count),
        20.0,
    );
    let id = state.newest_id.load(Relaxed);
    print_maximum_heading("Soak: growth from the middle third to the last");
    for (index, (server, client)) in servers.iter().zip(clients.iter()).enumerate() {
        server.wait_for_feed_and_filter().await;
        for path in [format!("/product/{id}"), format!("/variant/{id}/0")] {
            let old_body = client.wait_for_body(&path).await;
            postgres.execute(&format!("UPDATE product SET version = version + 1 WHERE id = {id}"));
            wait_until("the write is visible", async || {
                client.wait_for_body(&path).await != old_body
            })
            .await;
        }
        let mut thirds = means.rchunks(means.len() / 3);
        let mut sum_next_third =
            || thirds.next().unwrap().iter().map(|mean| mean[index]).sum::<f64>();
        print_maximum_row(
            &format!("server {}, percent", index + 1),
            100.0 * (sum_next_third() / sum_next_third() - 1.0),
            2.0,
        );
    }
}

/// Stops the traffic and the faults on drop, including during a panic.
struct StopGuard<'a>(&'a SoakState);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.is_stopped.store(true, Relaxed);
    }
}
