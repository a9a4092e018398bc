//! The long stock checker run. docs/testing.md has the commands.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use testkit::AnyDatabase;
use testkit::checker::StockCheckerRun;

/// Checks that a sale neither oversells nor undersells while injecting faults into real servers.
#[derive(Parser)]
struct CheckStockArgs {
    /// Path of the `seawall` executable
    program: PathBuf,
    /// Use only this ledger database [default: all three in sequence]
    #[arg(long, value_parser = ["sqlite", "postgres", "mysql"])]
    database: Option<String>,
    /// Number of units to sell
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1000..))]
    units: u64,
    /// Number of distinct orders
    #[arg(long, default_value_t = 1_000_000)]
    attempts: u64,
    /// Seed of an earlier run, to repeat its random choices
    #[arg(long)]
    seed: Option<u64>,
}

fn main() -> ExitCode {
    let args = CheckStockArgs::parse();
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("seed {seed}");
    let engines: [(_, fn() -> _); 3] = [
        ("sqlite", AnyDatabase::sqlite),
        ("postgres", AnyDatabase::postgres),
        ("mysql", AnyDatabase::mysql),
    ];
    let mut exit_code = ExitCode::SUCCESS;
    for (name, start_database) in engines {
        if args.database.as_ref().is_some_and(|selected| selected != name) {
            continue;
        }
        let checker = StockCheckerRun {
            program: &args.program,
            database: &start_database(),
            units: args.units,
            order_count: args.attempts,
            rounds: 4,
            seed,
            loses_commits: false,
        };
        let report = checker.run(|fault| eprintln!("{name}: {fault:?}"));
        println!("{name}: {report}");
        if !report.violations.is_empty() {
            exit_code = ExitCode::FAILURE;
        }
    }
    exit_code
}
