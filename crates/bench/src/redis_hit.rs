//! Reads of JSON products that are in Redis but not in the local tier, on one server and on a
//! Cluster.
//!
//! Every cache has a local capacity of 1% of the keys, and the tasks read all keys in sequence, so
//! a read finds its key neither in memory nor in flight. Redis's hit count confirms this.
//!
//! The baselines are the crates in `baselines`, and moka in front of redis-rs, with and without
//! request coalescing. Bare redis-rs only reads and decodes. It shows the upper bound, and is the
//! baseline for a single caller. Redis also needs a core, so every candidate runs on one and on two
//! worker threads, and the better median is used.

use std::sync::Arc;

use redis::AsyncCommands;
use seawall::Seawall;
use tokio::runtime::Builder;

use crate::candidate::{Candidate, TASK_COUNT, TTL, fill_redis, get_key_count, get_local_capacity};
use crate::product::{Product, create_product_cache_builder};
use crate::report::{measure_medians_over, print_cost_row, print_heading, print_rate_row};
use crate::shards::{self, Shards};

async fn build_seawall_candidate(url: &str) -> Candidate {
    let cache = create_product_cache_builder(&Seawall::connect(url).await.unwrap())
        .ttl(TTL)
        .max_entries(get_local_capacity())
        .build()
        .unwrap();
    cache.warm(0..get_key_count()).await.unwrap();
    Candidate::new("Seawall", cache, async |cache, key| {
        let found = cache.get(&key).await.unwrap().unwrap();
        assert!(found.source() != seawall::Source::Origin);
        found.id
    })
}

async fn fetch_product(redis: &(impl AsyncCommands + Clone), key: u64) -> Product {
    let json: String = redis.clone().get(format!("peer:{key}")).await.unwrap();
    serde_json::from_str(&json).unwrap()
}

/// Returns bare redis-rs, and then the two moka candidates.
async fn build_redis_rs_candidates(
    redis: impl AsyncCommands + Clone + Sync + 'static,
) -> [Candidate; 3] {
    fill_redis(async |key| {
        let json = serde_json::to_vec(&Product::new(key)).unwrap();
        let () = redis.clone().set_ex(format!("peer:{key}"), json, TTL.as_secs()).await.unwrap();
    })
    .await;
    let build_tiers = || {
        let moka = moka::future::Cache::<u64, Arc<Product>>::builder().time_to_live(TTL);
        (moka.max_capacity(get_local_capacity()).build(), redis.clone())
    };
    [
        Candidate::new("bare redis-rs", redis.clone(), async |redis, key| {
            fetch_product(redis, key).await.id
        }),
        Candidate::new("moka + redis-rs", build_tiers(), async |(moka, redis), key| {
            if let Some(product) = moka.get(&key).await {
                return product.id;
            }
            let product = Arc::new(fetch_product(redis, key).await);
            moka.insert(key, product.clone()).await;
            product.id
        }),
        Candidate::new("moka, coalesced", build_tiers(), async |(moka, redis), key| {
            moka.get_with(key, async { Arc::new(fetch_product(redis, key).await) }).await.id
        }),
    ]
}

/// Returns Seawall, bare redis-rs, and then the baselines.
async fn build_candidates(url: &str, is_cluster: bool) -> Vec<Candidate> {
    let mut candidates = vec![build_seawall_candidate(url).await];
    candidates.extend(if is_cluster {
        build_redis_rs_candidates(shards::connect_to_cluster(url).await).await
    } else {
        build_redis_rs_candidates(shards::connect(url).await).await
    });
    #[cfg(feature = "baselines")]
    if !is_cluster {
        candidates.extend(crate::baselines::build_candidates(url).await);
    }
    candidates
}

/// Measures the first `count` candidates on both runtimes and prints their rates. Returns the name
/// and the better rate of each candidate.
async fn compare_candidates(
    candidates_by_runtime: &[Vec<Candidate>; 2],
    count: usize,
    task_count: u64,
    redis: &Shards,
) -> Vec<(&'static str, f64)> {
    let rates = measure_medians_over(7, async || {
        let mut rates = Vec::new();
        for candidate in candidates_by_runtime.iter().flat_map(|candidates| &candidates[..count]) {
            rates.push(candidate.measure_rate(task_count, redis).await);
        }
        rates
    })
    .await;
    let select_better_rate = |index: usize| {
        let name = candidates_by_runtime[0][index].name();
        let one_thread = rates[index];
        let two_threads = rates[count + index];
        println!(
            "  {name:<20}{one_thread:>8.1} thousand per second on 1 thread,\
             {two_threads:>8.1} on 2 threads"
        );
        (name, one_thread.max(two_threads))
    };
    (0..count).map(select_better_rate).collect()
}

async fn measure_topology(topology: &str, redis: Shards) {
    let build_runtime =
        |threads| Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let runtimes = [1, 2].map(|threads| build_runtime(threads).unwrap());
    let url = redis.url();
    let is_cluster = redis.is_cluster();
    let candidates_by_runtime = runtimes.each_ref().map(|runtime| {
        tokio::task::block_in_place(|| runtime.block_on(build_candidates(&url, is_cluster)))
    });

    print_heading(&format!("Redis hit, {topology}"), "thousand reads per second");
    let count = candidates_by_runtime[0].len();
    let rates = compare_candidates(&candidates_by_runtime, count, TASK_COUNT, &redis).await;
    let (baseline, baseline_rate) =
        *rates[2..].iter().max_by(|left, right| left.1.total_cmp(&right.1)).unwrap();
    print_rate_row("256 tasks", [rates[0].1, baseline_rate], baseline, 2.0);
    println!(
        "  bare redis-rs reaches {:.2}x the rate of that baseline",
        rates[1].1 / baseline_rate
    );

    print_heading(&format!("Redis hit, {topology}"), "mean microseconds");
    let rates = compare_candidates(&candidates_by_runtime, 2, 1, &redis).await;
    print_cost_row("one caller", [1e3 / rates[0].1, 1e3 / rates[1].1], rates[1].0, 1.15);
    runtimes.into_iter().for_each(|runtime| runtime.shutdown_background());
}

pub async fn run() {
    measure_topology("standalone", Shards::start_standalone()).await;
    measure_topology("Cluster", Shards::start_cluster()).await;
    if cfg!(feature = "baselines") {
        println!("multi-tier-cache, amalgam-cache and oxcache do not support Redis Cluster");
    } else {
        println!("built without the feature `baselines`, so three baselines were skipped");
    }
}
