//! Replays access traces from a cold start, with a weight of one for every entry. At each capacity,
//! the baseline is the better of an exact LRU and quick_cache.
//!
//! Seawall's admission filter rejects only keys that are in Redis, so Redis is filled with all keys
//! first.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{FOREVER, Seawall};
use testkit::RedisServer;

use crate::report::{print_heading, print_row};

const CAPACITIES: [u64; 7] = [300, 600, 1200, 1250, 2500, 4096, 10_000];

pub fn read_trace(path: &Path) -> Result<Vec<u64>, String> {
    let format_error = |reason: String| format!("invalid trace {}: {reason}", path.display());
    let file = std::fs::File::open(path).map_err(|error| format_error(error.to_string()))?;
    let mut text = Vec::new();
    lzma_rs::xz_decompress(&mut BufReader::new(file), &mut text)
        .map_err(|error| format_error(format!("not a complete xz file ({error})")))?;
    let text = String::from_utf8_lossy(&text);
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let parse_key = |(line, line_number): (&str, u64)| {
        line.parse()
            .map_err(|_| format_error(format!("line {line_number} is not an unsigned integer")))
    };
    let keys: Vec<u64> =
        lines.filter(|(line, _)| !line.is_empty()).map(parse_key).collect::<Result<_, _>>()?;
    if keys.is_empty() { Err(format_error("the file has no keys".into())) } else { Ok(keys) }
}

async fn count_seawall_hits(
    [seawall, other]: &[Seawall; 2],
    keys: &[u64],
    distinct_keys: &BTreeSet<u64>,
    capacity: u64,
) -> u64 {
    let [cache, other] = [seawall, other].map(|seawall| {
        let cache = seawall.cache::<u64, ()>(format!("of-{capacity}")).max_entries(capacity);
        cache.ttl(FOREVER).loader(async |_| Ok::<_, Infallible>(Some(()))).build().unwrap()
    });
    other.warm(distinct_keys.iter().copied()).await.unwrap();
    for key in keys {
        cache.get(key).await.unwrap();
    }
    assert!(cache.stats().entries <= capacity && cache.stats().misses == 0);
    cache.stats().local_hits
}

/// Replays all capacities concurrently, so that they share round trips to Redis.
async fn replay_trace(keys: Arc<Vec<u64>>) -> Vec<u64> {
    let redis = RedisServer::start();
    // The timeout is long, because each replay blocks the others during its setup.
    let connect = || Seawall::redis(redis.url()).timeout(Duration::from_secs(30)).connect();
    let instances = [connect().await.unwrap(), connect().await.unwrap()];
    let distinct_keys: BTreeSet<_> = keys.iter().copied().collect();
    join_all(
        CAPACITIES.map(|capacity| count_seawall_hits(&instances, &keys, &distinct_keys, capacity)),
    )
    .await
}

fn count_quick_cache_hits(keys: &[u64], capacity: u64) -> u64 {
    let cache = quick_cache::sync::Cache::new(capacity as usize);
    let is_hit = |&&key: &&u64| cache.get(&key).ok_or_else(|| cache.insert(key, ())).is_ok();
    keys.iter().filter(is_hit).count() as u64
}

fn count_lru_hits(keys: &[u64], capacity: u64) -> u64 {
    let mut cache = lru::LruCache::new((capacity as usize).try_into().unwrap());
    keys.iter().filter(|&&key| cache.put(key, ()).is_some()).count() as u64
}

pub async fn run(traces: &[PathBuf]) {
    print_heading("Hit ratio", "percent");
    if traces.is_empty() {
        println!("not measured: no trace was given");
    }
    for path in traces {
        let keys = Arc::new(read_trace(path).unwrap());
        let hit_counts = tokio::spawn(replay_trace(keys.clone())).await.unwrap();
        for (capacity, seawall_hits) in CAPACITIES.into_iter().zip(hit_counts) {
            let quick = (count_quick_cache_hits(&keys, capacity), "quick_cache");
            let (baseline_hits, baseline) = quick.max((count_lru_hits(&keys, capacity), "LRU"));
            let hits = [seawall_hits, baseline_hits];
            let ratios = hits.map(|hits| 100.0 * hits as f64 / keys.len() as f64);
            let label = format!("{}, {capacity} entries", path.file_name().unwrap().display());
            let difference = ratios[0] - ratios[1];
            print_row(
                &label,
                ratios,
                baseline,
                &format!("{difference:+.2}"),
                "-0.5",
                difference >= -0.5,
            );
        }
    }
}
