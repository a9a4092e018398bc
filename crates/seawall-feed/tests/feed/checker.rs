//! Short runs of the consistency checker, with writes that only a feed invalidates.

use testkit::Topology;
use testkit::checker::{CheckerReport, CheckerRun, DatabaseEngine, Fault, Invariant, Mutation};

fn run_checker(
    engine: DatabaseEngine,
    faults: Vec<Fault>,
    mutation: Option<Mutation>,
) -> CheckerReport {
    CheckerRun { faults, mutation, ..CheckerRun::new(Topology::Standalone, Some(engine), 1, 0) }
        .run(|_, _| ())
}

fn assert_no_lost_invalidation(engine: DatabaseEngine) {
    let report = run_checker(
        engine,
        [&Fault::FEED_FAULTS[..], &[Fault::KillPrimary, Fault::OldSnapshot]].concat(),
        None,
    );
    assert!(report.violations.is_empty(), "{report}");
    // These bounds fail if the feed is always stalled: entries then go stale, and the filter
    // rejects no key.
    assert!(
        report.error_count < report.read_count / 4 && report.load_count < report.read_count / 4,
        "{report}"
    );
    assert!(report.write_count > 500 && report.filtered_count > 0, "{report}");
}

#[test]
fn postgres_loses_no_invalidation() {
    assert_no_lost_invalidation(DatabaseEngine::Postgres);
}

#[test]
fn mysql_loses_no_invalidation() {
    assert_no_lost_invalidation(DatabaseEngine::MySql);
}

#[test]
fn checker_detects_a_lost_invalidation() {
    let report = run_checker(
        DatabaseEngine::Postgres,
        vec![Fault::FilterLoss; 3],
        Some(Mutation::SkippedDeletes),
    );
    assert!(report.violations.contains_key(&Invariant::BoundedStaleness), "{report}");
}
