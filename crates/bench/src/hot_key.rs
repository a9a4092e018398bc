//! One key with a TTL of 2 s and an origin latency of 20 ms, read 500,000 times per second on one
//! of two instances.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use seawall::{Seawall, Source};
use testkit::RedisServer;

use crate::product::Product;
use crate::report::{print_maximum_heading, print_maximum_row};

const READS_PER_MILLISECOND: usize = 500;
const DURATION_SECONDS: usize = 10;

pub async fn run(redis: &RedisServer) {
    let start_instance = async || {
        let cache = Seawall::connect(redis.url())
            .await
            .unwrap()
            .cache::<u64, Product>("product")
            .ttl(Duration::from_secs(2))
            .loader(async |id| {
                tokio::time::sleep(Duration::from_millis(20)).await;
                Ok::<_, Infallible>(Some(Product::new(id)))
            });
        cache.build().unwrap()
    };
    let busy = start_instance().await;
    let idle = start_instance().await;
    busy.get(&7).await.unwrap();

    let count_commands = || redis.get_info_field::<f64>("total_commands_processed").unwrap();
    let initial_count = count_commands();
    let started_at = Instant::now();
    let mut detection_seconds = None;
    let mut ticks = tokio::time::interval(Duration::from_millis(1));
    let mut blocked_read_count = 0;
    for _ in 0..DURATION_SECONDS * 1000 {
        ticks.tick().await;
        for _ in 0..READS_PER_MILLISECOND {
            blocked_read_count +=
                u64::from(busy.get(&7).await.unwrap().unwrap().source() == Source::Origin);
        }
        if !busy.hot().is_empty() && !idle.hot().is_empty() {
            detection_seconds.get_or_insert(started_at.elapsed().as_secs_f64());
        }
    }
    let commands_per_second =
        (count_commands() - initial_count) / 2.0 / started_at.elapsed().as_secs_f64();
    print_maximum_heading("Hot key");
    print_maximum_row(
        "reads that waited for a load",
        (blocked_read_count + busy.stats().joined) as f64,
        0.0,
    );
    print_maximum_row("Redis commands per second per instance", commands_per_second, 50.0);
    print_maximum_row(
        "seconds until both instances list the key",
        detection_seconds.unwrap_or(f64::INFINITY),
        2.0,
    );
    println!("estimated rate: {} reads per second", idle.hot()[0].per_second);
}
