//! A filter of ten million keys, and a flood of one million random missing keys among regular
//! reads.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use futures_util::stream;
use seawall::{Cache, CacheBuilder, Filter, Keys, Seawall, Source};
use testkit::RedisServer;

use crate::product::{Product, sample_zipf};
use crate::report::{print_maximum_heading, print_maximum_row};

const ROW_COUNT: u64 = 10_000_000;
const FLOOD_SIZE: usize = 1_000_000;

/// Regular reads request this many keys. A tenth of them fit in the local tier, and about half in
/// Redis.
const POPULAR_KEY_COUNT: u64 = 50_000;
const REDIS_BYTES: u64 = 20 << 20;

/// The number of missing keys for each regular read.
const FLOOD_RATIO: usize = 5;

async fn connect_cache_builder(redis: &RedisServer) -> CacheBuilder<u64, Product> {
    let cache = Seawall::connect(redis.url()).await.unwrap().cache("product");
    cache.max_entries(POPULAR_KEY_COUNT / 10).batch_loader(async |ids: Vec<u64>| {
        Ok::<_, Infallible>(
            ids.into_iter().filter(|&id| id < ROW_COUNT).map(|id| (id, Product::new(id))),
        )
    })
}

/// Returns the hit ratios of regular reads in percent: for the local tier, and for both tiers.
async fn measure_hit_ratios(cache: &Cache<u64, Product>, seed: u64, has_flood: bool) -> [f64; 2] {
    let regular_keys = sample_zipf(POPULAR_KEY_COUNT, FLOOD_SIZE / FLOOD_RATIO, seed);
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut hits = [0.0; 2];
    for regular_keys in regular_keys.chunks(40) {
        let missing_keys = (0..regular_keys.len() * FLOOD_RATIO * usize::from(has_flood))
            .map(|_| rng.u64(ROW_COUNT..));
        let keys: Vec<_> = regular_keys.iter().copied().chain(missing_keys).collect();
        for found in cache.get_many(&keys).await.unwrap().into_iter().flatten() {
            hits[0] += f64::from(found.source() == Source::Local);
            hits[1] += f64::from(found.source() != Source::Origin);
        }
    }
    hits.map(|hits| 100.0 * hits / regular_keys.len() as f64)
}

/// Prints the decrease of each hit ratio during the flood, and returns the flood's duration in
/// seconds.
async fn measure_flood(redis: &RedisServer, cache: &Cache<u64, Product>, case: &str) -> f64 {
    redis.enable_lru_eviction(REDIS_BYTES);
    for seed in 0..3 {
        measure_hit_ratios(cache, seed, false).await;
    }
    let baseline = measure_hit_ratios(cache, 3, false).await;
    let started_at = Instant::now();
    let flooded = measure_hit_ratios(cache, 4, true).await;
    for (tier, decrease) in
        [("local", baseline[0] - flooded[0]), ("overall", baseline[1] - flooded[1])]
    {
        print_maximum_row(&format!("{case}: loss of {tier} hit ratio, points"), decrease, 2.0);
    }
    started_at.elapsed().as_secs_f64()
}

pub async fn run(redis: &RedisServer) {
    print_maximum_heading("Filter and flood");
    static SCAN_COUNT: AtomicU32 = AtomicU32::new(0);
    let all_keys = Keys::stream(|| {
        SCAN_COUNT.fetch_add(1, Ordering::Relaxed);
        stream::iter((0..ROW_COUNT).map(Ok::<_, Infallible>))
    });
    let started_at = Instant::now();
    let first = connect_cache_builder(redis).await.filter(Filter::new(all_keys)).build().unwrap();
    first.ready().await;
    let build_time = started_at.elapsed();

    let failing_keys = Keys::list(async || Err("a second instance must not scan"));
    let started_at = Instant::now();
    let second = connect_cache_builder(redis)
        .await
        .filter(Filter::new(failing_keys).verify_per_second(0))
        .build()
        .unwrap();
    second.ready().await;
    let fetch_time = started_at.elapsed();
    assert_eq!(second.stats().filter_bytes, first.stats().filter_bytes);
    print_maximum_row("size, MB", second.stats().filter_bytes as f64 / 1e6, 16.0);

    let mut rng = fastrand::Rng::with_seed(9);
    let count_redis_operations = || {
        redis.get_info_field::<f64>("keyspace_misses").unwrap()
            + redis.get_command_count("set") as f64
    };
    let missing_keys: Vec<_> = (0..FLOOD_SIZE).map(|_| rng.u64(ROW_COUNT..)).collect();
    let initial_count = count_redis_operations();
    second.get_many(&missing_keys).await.unwrap();
    let false_positives = FLOOD_SIZE as u64 - second.stats().filtered;
    print_maximum_row(
        "false positives, percent",
        100.0 * false_positives as f64 / FLOOD_SIZE as f64,
        1.1,
    );
    // A false positive costs at most a read, a lease and a fill. A filtered key costs no command.
    print_maximum_row(
        "Redis misses and writes per false positive",
        (count_redis_operations() - initial_count) / false_positives as f64,
        3.1,
    );
    drop(second);

    let seconds = measure_flood(redis, &first, "filter").await;
    let excess_loads = first.stats().absences as f64 - 100.0 * seconds;
    print_maximum_row(
        "filter: flood loads beyond verification, percent",
        100.0 * excess_loads / FLOOD_SIZE as f64,
        1.5,
    );
    println!("{} rebuilds after Redis evicted the filter", SCAN_COUNT.load(Ordering::Relaxed) - 1);
    let unfiltered_redis = RedisServer::start();
    measure_flood(
        &unfiltered_redis,
        &connect_cache_builder(&unfiltered_redis).await.build().unwrap(),
        "no filter",
    )
    .await;
    println!(
        "built and published in {build_time:.2?}; fetched by a second instance in {fetch_time:.2?}"
    );
}
