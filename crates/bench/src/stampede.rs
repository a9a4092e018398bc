//! Four processes with 250 callers each read one cold key from an origin with a latency of 20 ms. A
//! `BLPOP` releases all processes together, and each caller's latency is measured from that time.
//! amalgam-cache runs with its Redis lock, and without the lock, where each process loads the key.

use std::convert::Infallible;
use std::process::Stdio;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redis::AsyncCommands;
use seawall::Seawall;
use testkit::{RedisServer, wait_until_blocking};

use crate::process::{apply_scale, build_role_command};
use crate::product::Product;
use crate::report::{compute_quantile, print_heading, print_plain_row, print_row};

const PROCESS_COUNT: usize = 4;
const CALLER_COUNT: usize = 250;
const ROUND_COUNT: u64 = 50;
const ORIGIN_LATENCY: Duration = Duration::from_millis(20);

static LOAD_COUNT: AtomicU32 = AtomicU32::new(0);

async fn load_product(id: u64) -> Product {
    LOAD_COUNT.fetch_add(1, Ordering::Relaxed);
    tokio::time::sleep(ORIGIN_LATENCY).await;
    Product::new(id)
}

/// Runs every round. Prints the latency of each caller in milliseconds, and then the number of
/// loads.
async fn run_callers<F: Future<Output = u64> + Send + 'static>(url: &str, read: impl Fn(u64) -> F) {
    let mut signal_connection = crate::shards::connect(url).await;
    let mut latencies = Vec::new();
    for key in 0..apply_scale(ROUND_COUNT) {
        let () = signal_connection.blpop(format!("go:{key}"), 30.0).await.unwrap();
        let started_at = Instant::now();
        let spawn_caller = |_| {
            let read = read(key);
            tokio::spawn(async move {
                assert_eq!(read.await, key);
                started_at.elapsed().as_secs_f64() * 1e3
            })
        };
        latencies.extend(try_join_all((0..CALLER_COUNT).map(spawn_caller)).await.unwrap());
    }
    latencies.into_iter().for_each(|latency| println!("{latency}"));
    println!("{}", LOAD_COUNT.load(Ordering::Relaxed));
}

/// The entry point of the `stampede` role.
pub async fn run_instance(cache_name: &str, url: &str) {
    match cache_name {
        #[cfg(feature = "baselines")]
        "amalgam, locking" | "amalgam, no lock" => {
            let cache =
                crate::baselines::build_amalgam_cache(url, cache_name.ends_with("locking")).await;
            run_callers(url, |key| {
                crate::baselines::read_amalgam(cache.clone(), key, load_product(key))
            })
            .await
        }
        _ => {
            let cache = Seawall::connect(url)
                .await
                .unwrap()
                .cache("product")
                .loader(async |id| Ok::<_, Infallible>(Some(load_product(id).await)));
            let cache = &*Box::leak(Box::new(cache.build().unwrap()));
            run_callers(url, |key| async move { cache.get(&key).await.unwrap().unwrap().id }).await
        }
    }
}

/// Returns the 99th percentile latency in milliseconds, and the mean number of loads per stampede.
fn measure_stampede(cache_name: &str, redis: &RedisServer) -> (f64, f64) {
    let spawn_process = |_| {
        build_role_command(&["stampede", cache_name, &redis.url()]).stdout(Stdio::piped()).spawn()
    };
    let processes: Vec<_> = (0..PROCESS_COUNT).map(spawn_process).collect();
    let round_count = apply_scale(ROUND_COUNT);
    for key in 0..round_count {
        wait_until_blocking("all processes wait for the start signal", || {
            redis.get_info_field("blocked_clients") == Some(PROCESS_COUNT)
        });
        redis.execute(&[&["RPUSH", &format!("go:{key}")][..], &[""; PROCESS_COUNT]].concat());
        std::thread::sleep(ORIGIN_LATENCY * 2);
    }
    let mut latencies = Vec::new();
    let mut load_count = 0.0;
    for process in processes {
        let output = process.unwrap().wait_with_output().unwrap().stdout;
        let lines = str::from_utf8(&output).unwrap().lines();
        latencies.extend(lines.map(|line| line.parse::<f64>().unwrap()));
        load_count += latencies.pop().unwrap();
    }
    assert_eq!(latencies.len(), PROCESS_COUNT * CALLER_COUNT * round_count as usize);
    (compute_quantile(&mut latencies, 0.99), load_count / round_count as f64)
}

pub fn run(redis: &RedisServer) {
    print_heading("Stampede", "milliseconds");
    let (seawall_p99, load_count) = measure_stampede("Seawall", redis);
    let origin_ms = ORIGIN_LATENCY.as_secs_f64() * 1e3;
    let times = [seawall_p99, origin_ms];
    let overhead_ms = seawall_p99 - origin_ms;
    print_row(
        "99th percentile",
        times,
        "the origin",
        &format!("{overhead_ms:+.1}"),
        "+10",
        overhead_ms <= 10.0 && load_count == 1.0,
    );
    println!("{load_count} loads per stampede");
    for baseline in
        ["amalgam, locking", "amalgam, no lock"].iter().filter(|_| cfg!(feature = "baselines"))
    {
        redis.execute(&["FLUSHALL"]);
        let (baseline_p99, load_count) = measure_stampede(baseline, redis);
        print_plain_row(
            "99th percentile",
            [seawall_p99, baseline_p99],
            &format!("{baseline}: {load_count} loads per stampede"),
        );
    }
}
