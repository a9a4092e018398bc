//! Checks that two server releases can run side by side during a rolling upgrade:
//! `cargo run -p testkit --example check_upgrade OLD_BINARY NEW_BINARY`.
//!
//! Every check runs twice, each time on a new Redis and a new PostgreSQL: once with the old release
//! started first, and once with the new release started first. The first server builds the filter
//! and leads the feed.

mod entries;
mod feed;
mod filter;
mod fleet;
mod http;
mod invalidations;
mod server_process;
mod stock;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;

use crate::fleet::MixedFleet;

/// A check panics on failure.
type Check = fn(&MixedFleet);

/// Each check uses its own cache or its own keys, so one failure does not cause another.
const CHECKS: &[(&str, Check)] = &[
    ("entry with an integer key", entries::check_integer_key),
    ("entry with a text key", entries::check_text_key),
    ("entry with a composite key", entries::check_composite_key),
    ("entry with many rows", entries::check_many_rows),
    ("entry with tags", entries::check_tags),
    ("compressed entry", entries::check_compressed_value),
    ("negative entry", entries::check_negative_entry),
    ("invalidation of a key", invalidations::check_key),
    ("invalidation of a tag", invalidations::check_tag),
    ("invalidation of a cache", invalidations::check_clear),
    ("filter snapshot", filter::check_snapshot_is_reused),
    ("filter additions", filter::check_added_keys_are_replicated),
    ("stock order ids", stock::check_order_ids_are_shared),
    ("stock limit", stock::check_no_oversell),
    ("feed follower", feed::check_follower_stays_fresh),
    // This check is last because it stops the first server.
    ("feed failover", feed::check_failover),
];

/// Checks that two server releases share entries, invalidations, a filter, a feed and a ledger.
#[derive(Parser)]
struct CheckUpgradeArgs {
    /// Path of the `seawall` executable of the old release
    old_binary: PathBuf,
    /// Path of the `seawall` executable of the new release
    new_binary: PathBuf,
}

fn main() -> ExitCode {
    let CheckUpgradeArgs { old_binary, new_binary } = CheckUpgradeArgs::parse();
    println!("The old release starts first:");
    let mut failure_count = run_checks(&old_binary, &new_binary);
    println!("The new release starts first:");
    failure_count += run_checks(&new_binary, &old_binary);

    let check_count = 2 * CHECKS.len();
    println!("{} of {check_count} checks passed.", check_count - failure_count);
    if failure_count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns the number of failed checks.
fn run_checks(first_binary: &Path, second_binary: &Path) -> usize {
    let fleet = MixedFleet::start(first_binary, second_binary);
    let mut failure_count = 0;
    for (name, check) in CHECKS {
        if catch_unwind(AssertUnwindSafe(|| check(&fleet))).is_ok() {
            println!("  ok      {name}");
        } else {
            println!("  FAILED  {name}");
            failure_count += 1;
        }
    }
    if failure_count > 0 {
        eprintln!("Log of the first server:\n{}", fleet.first.read_log());
        eprintln!("Log of the second server:\n{}", fleet.second.read_log());
    }
    failure_count
}
