//! The short checker run: each fault once on each topology.

use testkit::Topology;
use testkit::checker::{CheckerRun, Fault, Invariant, Mutation};

fn assert_invariants_hold(topology: Topology, uses_tags: bool) {
    let checker = CheckerRun {
        uses_tags,
        ..CheckerRun::new(topology, None, 1, Fault::list_for_topology(topology).len())
    };
    let report = checker.run(|_, _| ());
    assert!(report.violations.is_empty(), "{report}");
    // A cache that always failed, or never cached, would also violate no invariant.
    assert!(
        report.error_count < report.read_count / 4 && report.load_count < report.read_count / 4,
        "{report}"
    );
    assert!(
        report.write_count > 500
            && report.stale_count > 0
            && (uses_tags || report.filtered_count > 0),
        "{report}"
    );
}

#[test]
fn invariants_hold_on_standalone() {
    assert_invariants_hold(Topology::Standalone, false);
}

#[test]
fn invariants_hold_on_sentinel() {
    assert_invariants_hold(Topology::Sentinel, false);
}

#[test]
fn invariants_hold_on_cluster() {
    assert_invariants_hold(Topology::Cluster, false);
}

#[test]
fn invariants_hold_with_tags() {
    assert_invariants_hold(Topology::Cluster, true);
}

fn assert_mutation_is_detected(mutation: Mutation, fault: Fault) {
    let topology = Topology::Standalone;
    let faults = vec![fault; 2];
    let report =
        CheckerRun { faults, mutation: Some(mutation), ..CheckerRun::new(topology, None, 1, 0) }
            .run(|_, _| ());
    let staleness_invariants = [Invariant::ReadYourWrites, Invariant::BoundedStaleness];
    assert!(
        staleness_invariants.iter().any(|invariant| report.violations.contains_key(invariant)),
        "{report}"
    );
}

#[test]
fn checker_detects_unfenced_fills() {
    assert_mutation_is_detected(Mutation::UnfencedFills, Fault::SlowOrigin);
}

#[test]
fn checker_detects_unbounded_staleness() {
    assert_mutation_is_detected(Mutation::UnboundedStaleness, Fault::PacketLoss);
}

#[test]
fn checker_detects_a_hidden_replication_id() {
    assert_mutation_is_detected(Mutation::HiddenReplicationId, Fault::OldSnapshot);
}

#[test]
fn checker_detects_a_skipped_filter_log() {
    assert_mutation_is_detected(Mutation::SkippedFilterLog, Fault::SlowOrigin);
}
