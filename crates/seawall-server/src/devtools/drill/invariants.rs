//! The invariants that Seawall's run must satisfy. None limits latency, so a slow machine passes.

use std::time::Duration;

use super::scenario::{HOT_KEY_TTL, Scenario};
use super::stats::RunStats;

/// With TTL jitter and refresh-ahead, a hot key is reloaded no earlier than this ratio of its TTL.
const MIN_RELOAD_TTL_RATIO: f64 = 0.45;

/// A request this slow indicates a machine stall. A lease may have expired during the stall, and
/// then each instance loads the key.
const STALL_THRESHOLD: Duration = Duration::from_secs(1);

/// Returns one message for each violated invariant. A message starts with the invariant's name.
pub fn find_violations(scenario: Scenario, stats: &RunStats) -> Vec<String> {
    let mut violations = Vec::new();

    let peak = stats.origin_load.peak_instance_concurrency;
    if peak > stats.max_concurrency {
        violations.push(format!(
            "origin concurrency: an instance ran {peak} concurrent queries, but max_concurrency is {}",
            stats.max_concurrency
        ));
    }
    // The scenario reads only the hot key, so every query is a load of that key.
    let load_count = stats.origin_load.query_count;
    let max_loads = compute_max_hot_key_loads(stats);
    if scenario == Scenario::HotKey && load_count > max_loads {
        violations.push(format!(
            "one load per key: the key was loaded {load_count} times, expected at most {max_loads}"
        ));
    }
    if stats.read_your_writes_violations > 0 {
        violations.push(format!(
            "invalidation: {} reads returned a value that their instance had invalidated",
            stats.read_your_writes_violations
        ));
    }
    // Without this check, a cache that fails every request would satisfy all invariants.
    if 2 * stats.error_count > stats.request_count as u64 {
        violations.push(format!(
            "availability: {} of {} requests failed",
            stats.error_count, stats.request_count
        ));
    }
    if stats.units_oversold() > 0 {
        violations.push(format!("no overselling: {} units were oversold", stats.units_oversold()));
    }
    violations
}

fn compute_max_hot_key_loads(stats: &RunStats) -> u64 {
    let min_reload_interval = HOT_KEY_TTL.mul_f64(MIN_RELOAD_TTL_RATIO);
    let max_reloads = 1 + stats.elapsed.div_duration_f64(min_reload_interval).ceil() as u64;
    if stats.max_latency < STALL_THRESHOLD {
        max_reloads
    } else {
        max_reloads * stats.instance_count as u64
    }
}

#[cfg(test)]
mod tests {
    use indicatif::ProgressBar;

    use super::super::runner::run_scenario;
    use super::super::variant::Variant;
    use super::super::workload::SALE_UNITS;
    use super::*;

    async fn find_cache_aside_violations(scenario: Scenario) -> String {
        let progress_bar = ProgressBar::hidden();
        let stats = run_scenario(scenario, Variant::CacheAside, None, &progress_bar).await.unwrap();
        find_violations(scenario, &stats).join("\n")
    }

    #[tokio::test]
    async fn cache_aside_violates_the_invariants() {
        let violations = find_cache_aside_violations(Scenario::HotKey).await;
        assert!(violations.contains("origin concurrency: "), "{violations}");
        assert!(violations.contains("one load per key: "), "{violations}");
        let violations = find_cache_aside_violations(Scenario::WriteRace).await;
        assert!(violations.contains("invalidation: "), "{violations}");
    }

    #[test]
    fn failing_most_requests_is_a_violation() {
        let stats = RunStats { request_count: 10, error_count: 6, ..RunStats::default() };
        let violations = find_violations(Scenario::FlashSale, &stats);
        assert_eq!(violations, ["availability: 6 of 10 requests failed"]);
    }

    #[test]
    fn overselling_by_one_unit_is_a_violation() {
        let check_sale = |units_sold| {
            find_violations(Scenario::FlashSale, &RunStats { units_sold, ..RunStats::default() })
        };
        assert!(check_sale(SALE_UNITS).is_empty());
        assert_eq!(check_sale(SALE_UNITS + 1), ["no overselling: 1 units were oversold"]);
    }
}
