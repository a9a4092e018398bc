//! Runs the stock checker with a small workload.

use testkit::AnyDatabase;
use testkit::checker::{StockCheckerRun, StockInvariant, StockReport};

fn run_checker(database: &AnyDatabase, loses_commits: bool) -> StockReport {
    let program = env!("CARGO_BIN_EXE_seawall").as_ref();
    let seed = fastrand::u64(..1_000_000);
    let units = 1000;
    let order_count = 5000;
    let rounds = 1;
    let checker =
        StockCheckerRun { program, database, units, order_count, rounds, seed, loses_commits };
    let report = checker.run(|fault| println!("{fault:?}"));
    println!("seed {seed}: {report}");
    report
}

#[test]
fn sale_on_sqlite_is_exact_under_faults() {
    assert!(run_checker(&AnyDatabase::sqlite(), false).violations.is_empty());
}

#[test]
fn sale_on_postgres_is_exact_under_faults() {
    assert!(run_checker(&AnyDatabase::postgres(), false).violations.is_empty());
}

#[test]
fn sale_on_mysql_is_exact_under_faults() {
    assert!(run_checker(&AnyDatabase::mysql(), false).violations.is_empty());
}

#[test]
fn checker_detects_a_ledger_that_loses_commits() {
    use StockInvariant::*;
    let report = run_checker(&AnyDatabase::sqlite(), true);
    for invariant in [SoldExactlyOnce, LedgerMatchesResponses, ConsistentCounts] {
        assert!(report.violations.contains_key(&invariant), "{invariant:?}");
    }
}
