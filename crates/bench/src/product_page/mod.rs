//! A product page workload on Seawall and on a reference design, as a library and through HTTP.
//!
//! PostgreSQL has one million products. Two instances, each with a local capacity of a tenth of the
//! products, share a Redis Cluster that initially has all products. 94% of the requests read a
//! product and 1% write a product, both with the same Zipf distribution. 5% request a missing id
//! that is never repeated. Only the feed invalidates Seawall's writes. `reference` describes the
//! baseline, and `traffic` describes the measurements.
//!
//! Each variant has its own PostgreSQL and its own Cluster. The variants run in alternating rounds,
//! so that drift affects both equally. Seawall's heartbeats and polls continue during the other
//! variant's rounds. Throughput is the median of five rounds with 256, 1,024 or 2,048 callers,
//! whichever is best for the variant. The fixed rate starts at 90% of the lower throughput, and
//! moves in steps of 5% to the highest rate that both variants sustain.
//!
//! As a library, both instances and the callers share two worker threads. Through HTTP, each
//! instance is a process with one worker thread, and the callers use a large part of the CPU time.

mod config;
mod instances;
mod reference;
mod table;
mod traffic;

use std::sync::Arc;

use instances::{AccessMode, Design, InstancePair};
pub use reference::serve;
use table::ProductTable;
use traffic::{Measurements, Traffic};

use crate::process::apply_scale;
use crate::report::{print_cost_row, print_heading, print_plain_row, print_rate_row, print_row};
use crate::shards::Shards;

const CALLER_COUNTS: [usize; 3] = [256, 1024, 2048];
const ROUND_COUNT: usize = 5;
const RATE_STEP: f64 = 1.05;
const BASELINE: &str = "reference";

/// A running design with its traffic generator.
struct Variant {
    design: Design,
    traffic: Arc<Traffic>,
    _redis: Shards,
}

impl Variant {
    async fn start(design: Design, access_mode: AccessMode, table: &Arc<ProductTable>) -> Self {
        let redis = Shards::start_cluster();
        let instances = InstancePair::start(design, access_mode, table, &redis).await;
        let traffic = Traffic::start(instances, table.clone()).await;
        // The warm-up is a number of requests, because the local tiers fill per request and not per
        // second.
        let mut remaining_requests =
            apply_scale(if access_mode == AccessMode::Library { 3_000_000 } else { 600_000 })
                as f64;
        while remaining_requests > 0.0 {
            remaining_requests -= traffic.run_unthrottled(CALLER_COUNTS[1]).await.requests;
        }
        Self { design, traffic, _redis: redis }
    }

    /// Returns `None` if two attempts both fail to sustain `rate`. One failure may be noise from
    /// the shared cores.
    async fn try_sustain_rate(&self, rate: f64) -> Option<Measurements> {
        for _ in 0..2 {
            if let Some(measurements) = self.traffic.run_at_rate(rate).await {
                return Some(measurements);
            }
        }
        println!("  {:?} does not sustain {rate:.0} per second", self.design);
        None
    }
}

/// Returns each variant's median round, at the caller count that is best for the variant.
async fn compare_unthrottled(variants: &[Variant; 2]) -> [Measurements; 2] {
    let mut median_rounds = [Vec::new(), Vec::new()];
    for caller_count in CALLER_COUNTS {
        let mut rounds = [Vec::new(), Vec::new()];
        for variant in [0, 1].repeat(ROUND_COUNT) {
            rounds[variant].push(variants[variant].traffic.run_unthrottled(caller_count).await);
        }
        let [seawall, reference] = rounds.map(|mut rounds| {
            rounds.sort_by(compare_rates);
            rounds.swap_remove(ROUND_COUNT / 2)
        });
        println!(
            "  {caller_count} callers: {:.0} and {:.0} per second",
            seawall.rate, reference.rate
        );
        median_rounds[0].push(seawall);
        median_rounds[1].push(reference);
    }
    median_rounds.map(|median_rounds| median_rounds.into_iter().max_by(compare_rates).unwrap())
}

fn compare_rates(left: &Measurements, right: &Measurements) -> std::cmp::Ordering {
    left.rate.total_cmp(&right.rate)
}

/// Searches in steps from `rate` for the highest rate that both variants sustain.
async fn find_max_sustained_rate(
    [seawall, reference]: &[Variant; 2],
    rate: f64,
) -> (f64, [Measurements; 2]) {
    let try_step = async |step| {
        let rate = rate * RATE_STEP.powi(step);
        let reference = reference.try_sustain_rate(rate).await?;
        Some((rate, [seawall.try_sustain_rate(rate).await?, reference]))
    };
    if let Some(mut best) = try_step(0).await {
        for step in 1.. {
            let Some(higher) = try_step(step).await else { return best };
            best = higher;
        }
    }
    for step in 1..40 {
        if let Some(best) = try_step(-step).await {
            return best;
        }
    }
    panic!("the variants sustain no common rate")
}

fn print_queries(measurements: [&Measurements; 2], access_mode: AccessMode) {
    let label = "origin queries per 1,000 requests";
    let queries = measurements.map(|result| result.queries);
    match access_mode {
        AccessMode::Library => print_cost_row(label, queries, BASELINE, 0.5),
        AccessMode::Http => print_plain_row(label, queries, BASELINE),
    }
    print_plain_row("  rows returned", measurements.map(|result| result.rows), BASELINE);
}

fn print_staleness(measurements: [&Measurements; 2]) {
    print_plain_row(
        "stale reads, percent",
        measurements.map(|result| result.stale_percent),
        BASELINE,
    );
    for (index, quantile_name) in ["median", "99th percentile", "maximum"].iter().enumerate() {
        print_plain_row(
            &format!("  staleness, {quantile_name}, ms"),
            measurements.map(|result| result.staleness[index]),
            BASELINE,
        );
    }
}

async fn compare_designs([seawall, reference]: &[Arc<ProductTable>; 2], access_mode: AccessMode) {
    println!("\nProduct page: {access_mode:?}");
    let variants = [
        Variant::start(Design::Seawall, access_mode, seawall).await,
        Variant::start(Design::Reference, access_mode, reference).await,
    ];
    let unthrottled = compare_unthrottled(&variants).await;
    let (rate, fixed_rate) =
        find_max_sustained_rate(&variants, 0.9 * unthrottled[0].rate.min(unthrottled[1].rate))
            .await;

    print_heading(&format!("Product page, {access_mode:?}"), "unthrottled");
    let results = unthrottled.each_ref();
    let label = "thousand requests per second";
    let rates = results.map(|result| result.rate / 1e3);
    match access_mode {
        AccessMode::Library => print_rate_row(label, rates, BASELINE, 2.0),
        AccessMode::Http => print_plain_row(label, rates, BASELINE),
    }
    let failed = results.map(|result| result.failed);
    print_row("failed reads", failed, BASELINE, "", "none", failed[0] == 0.0);
    print_queries(results, access_mode);
    print_staleness(results);

    print_heading(&format!("Product page, {access_mode:?}"), &format!("at {rate:.0} per second"));
    let results = fixed_rate.each_ref();
    for (index, quantile_name) in ["p50", "p99", "p99.9"].iter().enumerate() {
        print_plain_row(
            &format!("{quantile_name} of reads, ms"),
            results.map(|result| result.latency[index]),
            BASELINE,
        );
    }
    print_queries(results, access_mode);
    print_staleness(results);
}

pub async fn run() {
    let tables = [ProductTable::create(), ProductTable::create()].map(Arc::new);
    compare_designs(&tables, AccessMode::Library).await;
    compare_designs(&tables, AccessMode::Http).await;
}
