//! The long checker run: `cargo run --release -p testkit --example check`.

use std::process::ExitCode;

use clap::Parser;
use testkit::Topology;
use testkit::checker::{CheckerRun, DatabaseEngine};

/// Checks Seawall's guarantees while injecting faults into real Redis servers.
#[derive(Parser)]
struct CheckArgs {
    /// Number of faults for each topology
    #[arg(long, default_value_t = 70)]
    faults: usize,
    /// Seed of an earlier run, to repeat its faults and operations
    #[arg(long)]
    seed: Option<u64>,
    /// Configure the cache with tags instead of a filter
    #[arg(long)]
    tagged: bool,
    /// Run only this topology [default: all three concurrently]
    #[arg(long, value_parser = ["standalone", "sentinel", "cluster"])]
    topology: Option<String>,
    /// Write to this database, and invalidate only through its change feed
    #[arg(long, value_parser = ["postgres", "mysql"])]
    feed: Option<String>,
}

/// Returns whether all invariants held.
fn check_topology(args: &CheckArgs, topology: Topology, seed: u64) -> bool {
    let feed_engine = args.feed.as_deref().map(|name| match name {
        "postgres" => DatabaseEngine::Postgres,
        _ => DatabaseEngine::MySql,
    });
    let checker = CheckerRun {
        uses_tags: args.tagged,
        ..CheckerRun::new(topology, feed_engine, seed, args.faults)
    };
    let report = checker
        .run(|index, fault| eprintln!("{topology:?} {}/{}: {fault:?}", index + 1, args.faults));
    println!("{topology:?}: {report}");
    report.violations.is_empty()
}

fn main() -> ExitCode {
    let args = &CheckArgs::parse();
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("seed {seed}");
    let is_selected = |topology: &Topology| {
        args.topology.as_ref().is_none_or(|name| format!("{topology:?}").eq_ignore_ascii_case(name))
    };
    let failure_count = std::thread::scope(|scope| {
        let threads: Vec<_> = [Topology::Standalone, Topology::Sentinel, Topology::Cluster]
            .into_iter()
            .filter(is_selected)
            .map(|topology| scope.spawn(move || check_topology(args, topology, seed)))
            .collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results.filter(|result| !matches!(result, Ok(true))).count()
    });
    if failure_count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
