//! Reads of keys that are in the local tier. Seawall is connected to Redis, so each hit also checks
//! the validity of the connection.

use std::hint::black_box;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use seawall::Seawall;
use testkit::RedisServer;
use tokio::runtime::Handle;

use crate::product::{Product, create_product_cache_builder, sample_zipf};
use crate::report::{measure_medians, print_heading, print_rate_row};

const KEY_COUNT: u64 = 10_000;
const ROUND_DURATION: Duration = Duration::from_millis(250);

/// Returns millions of reads per second, with one thread for each list of keys.
fn measure_rate(key_lists: &[Vec<u64>], read: impl AsyncFn(u64) -> u64 + Sync) -> f64 {
    let runtime = Handle::current();
    let barrier = Barrier::new(key_lists.len());
    let read_keys = async |keys: &[u64]| {
        barrier.wait();
        let started_at = Instant::now();
        let mut read_count = 0;
        for chunk in keys.chunks(4096).cycle().take_while(|_| started_at.elapsed() < ROUND_DURATION)
        {
            for &key in chunk {
                assert_eq!(read(black_box(key)).await, key);
            }
            read_count += chunk.len();
        }
        read_count as f64 / started_at.elapsed().as_secs_f64() / 1e6
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = key_lists
            .iter()
            .map(|keys| scope.spawn(|| runtime.block_on(read_keys(keys))))
            .collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}

pub async fn run(redis: &RedisServer) {
    let cache = create_product_cache_builder(&Seawall::connect(redis.url()).await.unwrap())
        .build()
        .unwrap();
    let quick = quick_cache::sync::Cache::new(4 * KEY_COUNT as usize);
    let moka = moka::sync::Cache::builder()
        .max_capacity(4 * KEY_COUNT)
        .time_to_live(Duration::from_secs(300))
        .build();
    cache.get_many(&(0..KEY_COUNT).collect::<Vec<_>>()).await.unwrap();
    for key in 0..KEY_COUNT {
        quick.insert(key, Arc::new(Product::new(key)));
        moka.insert(key, Arc::new(Product::new(key)));
    }

    print_heading("Local hit", "million reads per second");
    for (distribution, key_lists) in [
        ("Zipf", [sample_zipf(KEY_COUNT, 1 << 18, 1), sample_zipf(KEY_COUNT, 1 << 18, 2)]),
        ("one key", [vec![7; 4096], vec![7; 4096]]),
    ] {
        let [seawall_2, quick_2, seawall_1, quick_1, moka_1] = measure_medians(async || {
            let read_seawall = async |key| cache.get(&key).await.unwrap().unwrap().id;
            let read_quick = async |key| quick.get(&key).unwrap().id;
            [
                measure_rate(&key_lists, read_seawall),
                measure_rate(&key_lists, read_quick),
                measure_rate(&key_lists[..1], read_seawall),
                measure_rate(&key_lists[..1], read_quick),
                measure_rate(&key_lists[..1], async |key| moka.get(&key).unwrap().id),
            ]
        })
        .await;
        print_rate_row(
            &format!("{distribution}, 2 threads"),
            [seawall_2, quick_2],
            "quick_cache",
            3.0,
        );
        print_rate_row(
            &format!("{distribution}, 1 thread"),
            [seawall_1, quick_1],
            "quick_cache",
            1.0,
        );
        print_rate_row(
            &format!("{distribution}, 1 thread"),
            [seawall_1, moka_1],
            "moka, with ttl",
            10.0,
        );
    }
    assert_eq!(
        cache.stats().misses + cache.stats().redis_hits,
        KEY_COUNT,
        "every timed read must be a local hit"
    );
}
