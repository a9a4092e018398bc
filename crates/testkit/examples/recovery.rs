//! Measures the recovery times in docs/sizing.md: `cargo run -p testkit --example recovery`.

use std::time::{Duration, Instant};

use seawall::{Cache, Seawall};
use testkit::{Deployment, MockOrigin, Topology, wait_until};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const ROUND_COUNT: usize = 5;
const KEY_COUNT: u64 = 1000;

/// The key whose primary fails. The readers never request this key.
const PROBE_KEY: u64 = KEY_COUNT;

/// The downtime of a standalone server, which has no replica to promote.
const STANDALONE_DOWNTIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Killed,
    Suspended,
}

/// Durations are measured from the injection of the fault.
struct Measurement {
    promotion_time: Duration,
    recovery_time: Duration,
    /// The latency of each read, or `None` for a failed read.
    read_latencies: Vec<Option<Duration>>,
}

/// Waits until Redis acknowledges an invalidation and the next load acquires a lease.
async fn wait_until_redis_used(cache: Cache<u64, u64>) -> Instant {
    wait_until("a load uses Redis", async || {
        let bypass_count = cache.stats().bypasses;
        cache.refresh(&PROBE_KEY).await.is_ok() && cache.stats().bypasses == bypass_count
    })
    .await;
    Instant::now()
}

/// Starts 200 concurrent reads per second until `stop` is cancelled.
async fn run_reads(cache: Cache<u64, u64>, stop: CancellationToken) -> Vec<Option<Duration>> {
    let mut reads = JoinSet::new();
    let mut ticks = tokio::time::interval(Duration::from_millis(5));
    while stop.run_until_cancelled(ticks.tick()).await.is_some() {
        let cache = cache.clone();
        let started_at = Instant::now();
        reads.spawn(async move {
            cache.get(&fastrand::u64(..KEY_COUNT)).await.ok().map(|_| started_at.elapsed())
        });
    }
    reads.join_all().await
}

fn measure_recovery(runtime: &Runtime, topology: Topology, fault: Fault) -> Measurement {
    let redis = Deployment::start_with_production_config(topology);
    let origin = MockOrigin::default();
    origin.set_latency(Duration::from_millis(5));
    let cache = runtime.block_on(async {
        let seawall = Seawall::connect(redis.url(0)).await.expect("invalid Redis URL");
        let cache = seawall.cache("row").loader(move |key| origin.load(key)).build().unwrap();
        wait_until_redis_used(cache.clone()).await;
        cache.warm(0..KEY_COUNT).await.expect("the warm-up failed");
        cache
    });
    let primary = redis.find_key_owner(&format!("row:{PROBE_KEY}"));
    let replica = (topology != Topology::Standalone).then(|| redis.find_replica(primary));
    let stop = CancellationToken::new();
    let reads = runtime.spawn(run_reads(cache.clone(), stop.clone()));

    // The delay is random, so the fault occurs at any point between two pings of Redis.
    std::thread::sleep(Duration::from_millis(fastrand::u64(1000..3000)));
    let node = redis.node(primary);
    let injected_at = Instant::now();
    match fault {
        Fault::Killed => node.kill(),
        Fault::Suspended => node.suspend(),
    }
    match replica {
        Some(replica) => redis.wait_for_promotion(replica),
        None => {
            std::thread::sleep(STANDALONE_DOWNTIME);
            node.restart();
        }
    }
    let promotion_time = injected_at.elapsed();
    let recovery_time = runtime.block_on(wait_until_redis_used(cache)) - injected_at;
    stop.cancel();
    Measurement {
        promotion_time,
        recovery_time,
        read_latencies: runtime.block_on(reads).expect("a read panicked"),
    }
}

/// Formats the median, the minimum and the maximum.
fn format_seconds(times: impl Iterator<Item = Duration>) -> String {
    let mut times: Vec<_> = times.map(|time| time.as_secs_f64()).collect();
    times.sort_by(f64::total_cmp);
    format!("{:.1} s ({:.1} to {:.1})", times[ROUND_COUNT / 2], times[0], times[ROUND_COUNT - 1])
}

fn main() {
    let runtime = Runtime::new().expect("failed to build the runtime");
    println!(
        "| Topology | Primary | New primary | Redis used again | Failed reads | Slowest read |"
    );
    for topology in [Topology::Standalone, Topology::Sentinel, Topology::Cluster] {
        for fault in [Fault::Killed, Fault::Suspended] {
            let rounds = [(); ROUND_COUNT].map(|()| measure_recovery(&runtime, topology, fault));
            let read_latencies: Vec<_> =
                rounds.iter().flat_map(|round| &round.read_latencies).collect();
            println!(
                "| {topology:?} | {fault:?} | {} | {} | {} of {} | {} ms |",
                format_seconds(rounds.iter().map(|round| round.promotion_time)),
                format_seconds(rounds.iter().map(|round| round.recovery_time)),
                read_latencies.iter().filter(|latency| latency.is_none()).count(),
                read_latencies.len(),
                read_latencies.into_iter().flatten().max().map_or(0, Duration::as_millis),
            );
        }
    }
}
