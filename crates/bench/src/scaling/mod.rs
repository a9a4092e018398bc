//! Checks that no cost grows faster than its input.
//!
//! Each case runs at a typical size and at sizes that grow at least tenfold. Each run has a new
//! process and a new Redis, so that memory measurements are independent. Every result is the cost
//! of one unit of work, which should not increase. An increase of up to 2x is allowed, because
//! large sizes exceed the CPU caches. The printed ratio is the largest increase between consecutive
//! sizes. Origins have no latency.

mod call_size;
mod measurement;
mod resource_count;

use testkit::RedisServer;

use crate::process::{apply_scale, build_role_command, capture_output};
use crate::report::format_status;

const CASES: [(&str, &[u64]); 12] = [
    ("integer keys in a call", &[1, 100, 10_000, 100_000]),
    ("string keys in a call", &[1000, 100_000]),
    ("composite keys in a call", &[1000, 100_000]),
    ("bytes in a value", &[50, 10_000, 1_000_000]),
    ("entries with one tag", &[1000, 100_000]),
    ("tags", &[1000, 20_000]),
    ("keys to warm", &[10_000, 200_000]),
    ("keys at startup", &[100_000, 1_000_000]),
    ("caches", &[100, 1000]),
    ("entries", &[1_000_000, 10_000_000]),
    ("connections", &[500, 5000]),
    ("instances", &[1, 16]),
];

/// The entry point of the `scaling` role. Runs one case at one size and prints its costs as JSON.
pub async fn measure_case(case: &str, size: &str) {
    let redis = &RedisServer::start();
    let size = size.parse().unwrap();
    let costs = match case {
        "integer keys in a call" => call_size::measure_keys(redis, size, |index| index).await,
        "string keys in a call" => {
            call_size::measure_keys(redis, size, |index| format!("{index:-<80}/page")).await
        }
        "composite keys in a call" => {
            call_size::measure_keys(redis, size, |index| (format!("a:{index}"), index)).await
        }
        "bytes in a value" => call_size::measure_values(redis, size).await,
        "entries with one tag" => call_size::measure_tags(redis, size, 1).await,
        "tags" => call_size::measure_tags(redis, size, size).await,
        "keys to warm" => call_size::measure_warm_up(redis, size).await,
        "keys at startup" => call_size::measure_startup(redis, size).await,
        "caches" => resource_count::measure_caches(redis, size).await,
        "entries" => resource_count::measure_entries(size).await,
        "connections" => resource_count::measure_connections(redis, size).await,
        "instances" => resource_count::measure_instances(redis, size).await,
        _ => panic!("unknown scaling case {case}"),
    };
    println!("{}", serde_json::to_string(&costs).unwrap());
}

fn run_case(case: &str, sizes: &[u64]) {
    let sizes: Vec<_> = sizes.iter().map(|&size| size.min(apply_scale(size).max(100))).collect();
    let run_child =
        |size: &u64| capture_output(&mut build_role_command(&["scaling", case, &size.to_string()]));
    let decode = |json: String| serde_json::from_str::<Vec<(String, f64)>>(&json).unwrap();
    let columns: Vec<_> = sizes.iter().map(run_child).map(decode).collect();
    let sizes: String = sizes.iter().map(|size| format!("{size:>12}")).collect();
    println!("\n{:<50}{sizes}{:>10}", format!("Scaling: {case}"), "ratio");
    for (index, (label, _)) in columns[0].iter().enumerate() {
        let costs: Vec<_> = columns.iter().map(|column| column[index].1).collect();
        let ratio = costs.windows(2).map(|pair| pair[1] / pair[0]).max_by(f64::total_cmp).unwrap();
        let costs: String = costs.iter().map(|cost| format!("{cost:>12.3}")).collect();
        println!(
            "{label:<50}{costs}{ratio:>9.2}x  {}",
            format_status((0.0..=2.0).contains(&ratio))
        );
    }
}

pub fn run() {
    let results = CASES.map(|(case, sizes)| std::panic::catch_unwind(|| run_case(case, sizes)));
    assert!(results.iter().all(Result::is_ok), "a case failed");
}
