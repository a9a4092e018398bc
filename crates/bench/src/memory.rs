//! Resident memory per local entry, excluding its 8-byte key and its 8-byte value.
//!
//! Each cache runs in its own process, with a capacity of one million entries and a TTL. Three
//! million keys are inserted, so the result includes the eviction policy's history of evicted keys.
//! No key is read twice, so the thread caches, which have a separate budget, stay empty.

use std::convert::Infallible;
use std::time::Duration;

use seawall::Seawall;

use crate::process::{build_role_command, capture_output, get_resident_bytes};
use crate::report::{parse_number_after, print_cost_row, print_heading};

const CAPACITY: u64 = 1_000_000;
const TTL: Duration = Duration::from_hours(1);

/// The entry point of the `memory` role. Fills one cache and prints its bytes per entry.
pub async fn measure_cache(cache_name: &str) {
    let initial_bytes = get_resident_bytes(std::process::id());
    let print_overhead = |entries: u64| {
        assert!(entries > CAPACITY / 100 * 99, "the cache has only {entries} entries");
        println!(
            "{}",
            (get_resident_bytes(std::process::id()) - initial_bytes) / entries as f64 - 16.0
        );
    };
    if cache_name == "moka" {
        let moka = moka::sync::Cache::builder().max_capacity(CAPACITY).time_to_live(TTL).build();
        (0..3 * CAPACITY).for_each(|key| moka.insert(key, !key));
        moka.run_pending_tasks();
        return print_overhead(moka.entry_count());
    }
    let cache = Seawall::local().cache::<u64, u64>("number").max_entries(CAPACITY).ttl(TTL);
    let cache = cache
        .batch_loader(async |keys: Vec<u64>| {
            Ok::<_, Infallible>(keys.into_iter().map(|key| (key, !key)))
        })
        .build()
        .unwrap();
    for first_key in (0..3 * CAPACITY).step_by(250) {
        cache.get_many(&(first_key..first_key + 250).collect::<Vec<_>>()).await.unwrap();
    }
    print_overhead(cache.stats().entries);
}

pub fn run() {
    let measure_bytes = |cache| {
        parse_number_after("", &capture_output(&mut build_role_command(&["memory", cache])))
    };
    print_heading("Memory", "bytes");
    print_cost_row(
        "per entry, excluding key and value",
        ["seawall", "moka"].map(measure_bytes),
        "moka",
        0.5,
    );
}
