//! Cases that vary the number of caches, entries, connections and instances.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use seawall::{Cache, Seawall, Source};
use testkit::RedisServer;

use super::measurement::{Costs, connect_instance, measure_micros, wait_until_empty};
use crate::http::{self, HttpClient};
use crate::http_origin::start_origin;
use crate::process::{get_cpu_seconds, get_resident_bytes};
use crate::product::{Product, create_product_cache_builder};
use crate::report::measure_medians_over;
use crate::server::{Server, format_http_config};

fn get_own_resident_bytes() -> f64 {
    get_resident_bytes(std::process::id())
}

/// Returns the cost of each of `count` caches or instances while there are no reads.
async fn measure_idle_costs(redis: &RedisServer, count: u64) -> Costs {
    const SAMPLE_SECONDS: f64 = 3.0;
    let read_totals = || {
        let [commands, bytes] = ["total_commands_processed", "total_net_output_bytes"]
            .map(|field| redis.query::<redis::InfoDict>(&["INFO", "stats"]).get(field).unwrap());
        [commands, bytes, get_cpu_seconds(std::process::id()) * 1e6]
    };
    // Waits for the previous reads to expire from the hot key lists.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let initial = read_totals();
    tokio::time::sleep(Duration::from_secs_f64(SAMPLE_SECONDS)).await;
    let rates = read_totals()
        .into_iter()
        .zip(initial)
        .map(|(end, start)| (end - start) / SAMPLE_SECONDS / count as f64);
    let labels =
        ["idle: Redis commands per second", "idle: bytes from Redis", "idle: µs of CPU time"];
    labels.into_iter().zip(rates).collect()
}

pub async fn measure_caches(redis: &RedisServer, count: u64) -> Costs {
    let seawall = connect_instance(redis).await;
    let mut caches = Vec::new();
    let initial = get_own_resident_bytes();
    let start = measure_micros(count, async {
        for index in 0..count {
            let cache = seawall
                .cache::<u64, u64>(format!("cache{index}"))
                .loader(move |key| async move { Ok::<_, Infallible>(Some(index + key)) });
            caches.push(cache.build().unwrap());
        }
        join_all(caches.iter().map(Cache::ready)).await;
    })
    .await;
    let cycle = measure_micros(count, async {
        for (index, cache) in (0..).zip(&caches) {
            cache.invalidate(&7).await.unwrap();
            assert_eq!(*cache.get(&7).await.unwrap().unwrap(), index + 7);
        }
    })
    .await;
    let scrape =
        async || vec![measure_micros(count, async { drop(seawall.metrics().to_string()) }).await];
    let mut costs = vec![
        ("build until ready, µs per cache", start),
        ("an invalidation and a load", cycle),
        ("kB resident", (get_own_resident_bytes() - initial) / 1e3 / count as f64),
        ("a scrape of metrics, µs", measure_medians_over(5, scrape).await[0]),
    ];
    costs.extend(measure_idle_costs(redis, count).await);
    drop((caches, seawall));

    let config = format_http_config(&redis.url(), start_origin().await, count);
    let started_at = Instant::now();
    let server = Server::start(&config, |serve| serve).await;
    costs.push((
        "server: start until ready, µs",
        started_at.elapsed().as_secs_f64() * 1e6 / count as f64,
    ));
    HttpClient::new(server.port(), 1).wait_for_body("/product/7").await;
    costs.push(("server: kB resident", get_resident_bytes(server.pid()) / 1e3 / count as f64));
    costs
}

/// Measures a cache without Redis, with integer keys and values.
pub async fn measure_entries(count: u64) -> Costs {
    let initial = get_own_resident_bytes();
    // The spare capacity allows for shards that fill unevenly.
    let cache = Seawall::local()
        .cache::<u64, u64>("number")
        .max_entries(count + count / 10)
        .batch_loader(async |keys: Vec<u64>| {
            Ok::<_, Infallible>(keys.into_iter().map(|key| (key, !key)))
        })
        .ttl(Duration::from_hours(1))
        .build()
        .unwrap();
    let mut max_batch_time = Duration::ZERO;
    let load = measure_micros(count, async {
        for first in (0..count).step_by(1000) {
            let keys: Vec<_> = (first..count.min(first + 1000)).collect();
            let started_at = Instant::now();
            cache.get_many(&keys).await.unwrap();
            max_batch_time = max_batch_time.max(started_at.elapsed());
        }
    })
    .await;
    assert_eq!(cache.stats().entries, count);
    let bytes = (get_own_resident_bytes() - initial) / count as f64;
    let hit = measure_micros(1_000_000, async {
        for key in (0..1_000_000).map(|_| fastrand::u64(..count)) {
            let found = cache.get(&key).await.unwrap().unwrap();
            assert_eq!((*found, found.source()), (!key, Source::Local));
        }
    })
    .await;
    vec![
        ("load, µs per entry", load),
        ("the slowest 1,000 loads, ms", max_batch_time.as_secs_f64() * 1e3),
        ("bytes resident", bytes),
        ("a hit on a random key, µs", hit),
        (
            "clear, µs per entry",
            measure_micros(count, async { cache.clear().await.unwrap() }).await,
        ),
    ]
}

pub async fn measure_connections(redis: &RedisServer, count: u64) -> Costs {
    let config = format_http_config(&redis.url(), start_origin().await, 1);
    let server = Server::start(&config, |serve| serve).await;
    let body = HttpClient::new(server.port(), 1).wait_for_body("/product/7").await;
    let initial = get_resident_bytes(server.pid());
    let clients: Vec<_> = (0..count).map(|_| HttpClient::new(server.port(), 1)).collect();
    let first = measure_micros(count, async {
        for client in &clients {
            assert_eq!(client.get("/product/7").await.unwrap(), (200, body.clone()));
        }
    })
    .await;
    let memory = (get_resident_bytes(server.pid()) - initial) / 1e3 / count as f64;
    drop(clients);
    let mut wrk = http::build_wrk_command(server.port(), "/product/7", count, 4);
    vec![
        ("connecting and a first hit, µs", first),
        ("kB resident per connection", memory),
        ("a hit with all connections busy, µs", 1e6 / http::run_wrk(&mut wrk).requests_per_second),
    ]
}

/// The instances share this process, and each has its own connections.
pub async fn measure_instances(redis: &RedisServer, count: u64) -> Costs {
    let mut caches: Vec<Cache<u64, Product>> = Vec::new();
    let start = measure_micros(count, async {
        for _ in 0..count {
            caches.push(
                create_product_cache_builder(&connect_instance(redis).await).build().unwrap(),
            );
            caches.last().unwrap().ready().await;
        }
    })
    .await;
    let mut keys = 0..;
    let round_count = 200;
    let times = measure_medians_over(round_count, async || {
        let key = keys.next().unwrap();
        let read = async |cache: &Cache<_, Product>| {
            assert_eq!(cache.get(&key).await.unwrap().unwrap().id, key);
        };
        let cold =
            measure_micros(count, async { drop(join_all(caches.iter().map(read)).await) }).await;
        let invalidate = measure_micros(count, async {
            caches[0].invalidate(&key).await.unwrap();
            wait_until_empty(&caches);
        });
        vec![cold, invalidate.await]
    })
    .await;
    let loads: u64 = caches.iter().map(|cache| cache.stats().loads).sum();
    assert_eq!(loads, round_count as u64, "each cold key must be loaded once");
    let mut costs = vec![
        ("start, µs per instance", start),
        ("all instances read one cold key", times[0]),
        ("an invalidation on all instances", times[1]),
    ];
    costs.extend(measure_idle_costs(redis, count).await);
    costs
}
