//! Formats the results as a Markdown table or as JSON.
//!
//! The table headings and the JSON field names are a stable interface, and are independent of the
//! Rust field names.

use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};

use super::scenario::Scenario;
use super::stats::RunStats;
use super::variant::Variant;
use super::workload::Workload;

const COLUMN_COUNT: usize = 10;

#[rustfmt::skip]
const HEADINGS: [&str; COLUMN_COUNT] = [
    "Scenario", "Through", "Queries", "Peak", "Errors", "Stale", "Left stale", "Oversold",
    "p50 ms", "p99 ms",
];

/// The first columns contain text and are left-aligned. The others are right-aligned.
const TEXT_COLUMN_COUNT: usize = 2;

const LEGEND: &str = "\
Queries counts origin queries, and Peak is their maximum concurrency.
Stale counts reads that returned a value older than an invalidated write.
Left stale counts the rows that were still stale at the end of the run.";

type TableRow = [String; COLUMN_COUNT];

pub struct ScenarioResult {
    pub scenario: Scenario,
    pub cache_aside: RunStats,
    pub seawall: RunStats,
    /// The invariants that Seawall's run violated.
    pub violations: Vec<String>,
}

pub struct DrillReport {
    pub results: Vec<ScenarioResult>,
    /// The selected scenarios that did not run because they need Redis.
    pub skipped: Vec<Scenario>,
    /// Why the drill ran without Redis, if it did.
    pub missing_redis_message: Option<String>,
}

impl DrillReport {
    pub fn to_text(&self) -> String {
        let mut text = format!("{}\n{LEGEND}", format_table(&self.results));
        if let Some(message) = &self.missing_redis_message {
            text += &format!("\n\nEach variant ran as one instance, caching in memory: {message}.");
        }
        if !self.skipped.is_empty() {
            let names = self.list_skipped_names().join(", ");
            text += &format!("\nSkipped scenarios that need Redis: {names}.");
        }
        if self.has_passed() {
            text += "\n\nSeawall satisfied every invariant.";
        }
        text
    }

    pub fn to_json(&self) -> Value {
        let scenarios: Vec<_> = self.results.iter().map(encode_scenario_result).collect();
        json!({
            "passed": self.has_passed(),
            "redis": self.missing_redis_message.is_none(),
            "scenarios": scenarios,
            "left_out": self.list_skipped_names(),
        })
    }

    /// Returns an error that lists each violation with the name of its scenario.
    pub fn ensure_no_violations(&self) -> anyhow::Result<()> {
        let mut lines = String::new();
        for result in &self.results {
            for violation in &result.violations {
                lines += &format!("\n  {}: {violation}", result.scenario.name());
            }
        }
        ensure!(self.has_passed(), "Seawall violated an invariant:{lines}");
        Ok(())
    }

    fn has_passed(&self) -> bool {
        self.results.iter().all(|result| result.violations.is_empty())
    }

    fn list_skipped_names(&self) -> Vec<String> {
        self.skipped.iter().map(|scenario| scenario.name()).collect()
    }
}

fn format_table(results: &[ScenarioResult]) -> String {
    let mut rows = vec![HEADINGS.map(String::from)];
    for ScenarioResult { scenario, cache_aside, seawall, .. } in results {
        let is_sale = matches!(scenario.build_workload(), Workload::Sale);
        rows.push(build_row(scenario.title(), Variant::CacheAside, cache_aside, is_sale));
        rows.push(build_row("", Variant::Seawall, seawall, is_sale));
    }
    let widths: [usize; COLUMN_COUNT] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let delimiter_row = std::array::from_fn(|column| {
        let alignment_marker = if column < TEXT_COLUMN_COUNT { "-" } else { ":" };
        "-".repeat(widths[column] - 1) + alignment_marker
    });
    rows.insert(1, delimiter_row);

    let mut table = String::new();
    for row in &rows {
        for (column, (cell, width)) in row.iter().zip(widths).enumerate() {
            if column < TEXT_COLUMN_COUNT {
                table += &format!("| {cell:<width$} ");
            } else {
                table += &format!("| {cell:>width$} ");
            }
        }
        table += "|\n";
    }
    table
}

/// A sale has no stale counts, and a catalog has no oversold count. Those cells are empty.
fn build_row(title: &str, variant: Variant, stats: &RunStats, is_sale: bool) -> TableRow {
    let format_if = |applies: bool, count: u64| {
        if applies { count.to_string() } else { String::new() }
    };
    [
        title.into(),
        variant.name().into(),
        stats.origin_load.query_count.to_string(),
        stats.origin_load.peak_concurrency.to_string(),
        stats.error_count.to_string(),
        format_if(!is_sale, stats.stale_read_count),
        format_if(!is_sale, stats.stale_row_count),
        format_if(is_sale, stats.units_oversold()),
        format!("{:.2}", to_milliseconds(stats.p50_latency)),
        format!("{:.2}", to_milliseconds(stats.p99_latency)),
    ]
}

fn encode_scenario_result(result: &ScenarioResult) -> Value {
    json!({
        "name": result.scenario.name(),
        "cache_aside": encode_stats(&result.cache_aside),
        "seawall": encode_stats(&result.seawall),
        "broken_promises": result.violations,
    })
}

fn encode_stats(stats: &RunStats) -> Value {
    json!({
        "requests": stats.request_count,
        "origin_queries": stats.origin_load.query_count,
        "peak_concurrency": stats.origin_load.peak_concurrency,
        "errors": stats.error_count,
        "stale_reads": stats.stale_read_count,
        "rows_left_stale": stats.stale_row_count,
        "sold": stats.units_sold,
        "oversold": stats.units_oversold(),
        "p50_ms": to_milliseconds(stats.p50_latency),
        "p99_ms": to_milliseconds(stats.p99_latency),
    })
}

fn to_milliseconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::super::origin_load::OriginLoad;
    use super::*;

    /// Every reported statistic has a different value, so that a swapped field fails a test.
    fn build_report(scenarios: &[Scenario]) -> DrillReport {
        let cache_aside = RunStats {
            request_count: 10,
            origin_load: OriginLoad {
                query_count: 9,
                peak_concurrency: 8,
                peak_instance_concurrency: 7,
            },
            error_count: 6,
            stale_read_count: 5,
            stale_row_count: 4,
            units_sold: 1003,
            p50_latency: Duration::from_micros(1500),
            p99_latency: Duration::from_micros(2250),
            ..RunStats::default()
        };
        let build_result = |&scenario| ScenarioResult {
            scenario,
            cache_aside: cache_aside.clone(),
            seawall: RunStats::default(),
            violations: vec!["availability: 6 of 10 requests failed".into()],
        };
        DrillReport {
            results: scenarios.iter().map(build_result).collect(),
            skipped: vec![Scenario::Restart],
            missing_redis_message: Some("redis-server was not found".into()),
        }
    }

    #[test]
    fn json_field_names_are_stable() {
        let expected = json!({
            "passed": false,
            "redis": false,
            "left_out": ["restart"],
            "scenarios": [{
                "name": "hot-key",
                "broken_promises": ["availability: 6 of 10 requests failed"],
                "cache_aside": {
                    "requests": 10, "origin_queries": 9, "peak_concurrency": 8, "errors": 6,
                    "stale_reads": 5, "rows_left_stale": 4, "sold": 1003, "oversold": 3,
                    "p50_ms": 1.5, "p99_ms": 2.25,
                },
                "seawall": {
                    "requests": 0, "origin_queries": 0, "peak_concurrency": 0, "errors": 0,
                    "stale_reads": 0, "rows_left_stale": 0, "sold": 0, "oversold": 0,
                    "p50_ms": 0.0, "p99_ms": 0.0,
                },
            }],
        });
        assert_eq!(build_report(&[Scenario::HotKey]).to_json(), expected);
    }

    #[test]
    fn table_headings_and_layout_are_stable() {
        let expected = "\
| Scenario     | Through     | Queries | Peak | Errors | Stale | Left stale | Oversold | p50 ms | p99 ms |
| ------------ | ----------- | ------: | ---: | -----: | ----: | ---------: | -------: | -----: | -----: |
| Mass expiry  | cache-aside |       9 |    8 |      6 |     5 |          4 |          |   1.50 |   2.25 |
|              | Seawall     |       0 |    0 |      0 |     0 |          0 |          |   0.00 |   0.00 |
| A flash sale | cache-aside |       9 |    8 |      6 |       |            |        3 |   1.50 |   2.25 |
|              | Seawall     |       0 |    0 |      0 |       |            |        0 |   0.00 |   0.00 |
";
        let report = build_report(&[Scenario::MassExpiry, Scenario::FlashSale]);
        assert_eq!(format_table(&report.results), expected);
    }

    #[test]
    fn a_violation_fails_the_drill_and_names_its_scenario() {
        let report = build_report(&[Scenario::HotKey]);
        assert!(!report.to_text().contains("satisfied every invariant"));
        assert_eq!(
            report.ensure_no_violations().unwrap_err().to_string(),
            "Seawall violated an invariant:\n  hot-key: availability: 6 of 10 requests failed"
        );
    }
}
