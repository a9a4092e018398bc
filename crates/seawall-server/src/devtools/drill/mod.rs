//! `seawall drill`: runs failure scenarios through plain cache-aside and through Seawall.
//!
//! A [`scenario`] is a [`workload`] and a schedule of [`fault`]s. The [`runner`] sends the
//! workload as [`traffic`] to the [`catalog`] or [`sale`] application, on a new [`deployment`] for
//! each run. Seawall's run is checked against the [`invariants`], and [`report`] formats the
//! results.

mod cache_aside_store;
mod catalog;
mod database;
mod deployment;
mod fault;
mod invariants;
mod origin_load;
mod report;
mod runner;
mod sale;
mod scenario;
mod stats;
mod traffic;
mod variant;
mod workload;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};

use self::invariants::find_violations;
use self::report::{DrillReport, ScenarioResult};
use self::runner::run_scenario;
use self::scenario::Scenario;
use self::variant::Variant;
use crate::output::print_line;
use crate::server::ShutdownSignals;

const PROGRESS_TEMPLATE: &str = "{msg:48} {wide_bar} {percent}%";

#[derive(clap::Args)]
pub struct DrillArgs {
    /// The scenarios to run [default: all]
    #[arg(value_name = "SCENARIO", ignore_case = true)]
    scenarios: Vec<Scenario>,

    /// Print the results as JSON
    #[arg(long)]
    json: bool,

    /// The Redis executable, such as valkey-server
    #[arg(long, value_name = "PROGRAM", default_value = "redis-server")]
    redis_server: PathBuf,
}

pub async fn run(args: DrillArgs) -> anyhow::Result<()> {
    let mut signals = ShutdownSignals::install()?;
    tokio::select! {
        biased;
        () = signals.recv() => bail!("the drill was interrupted by a signal"),
        result = run_drill(args) => result,
    }
}

/// Dropping the future kills the Redis processes and then deletes their files.
async fn run_drill(args: DrillArgs) -> anyhow::Result<()> {
    let redis_server = is_installed(&args.redis_server)?.then_some(args.redis_server.as_path());
    let missing_redis_message = format!(
        "{} was not found; install Redis 7.0 or later, or set --redis-server to its path",
        args.redis_server.display()
    );
    let (runnable, skipped): (Vec<_>, Vec<_>) = Scenario::value_variants()
        .iter()
        .copied()
        .filter(|scenario| args.scenarios.is_empty() || args.scenarios.contains(scenario))
        .partition(|scenario| redis_server.is_some() || scenario.faults().is_empty());
    ensure!(!runnable.is_empty(), "the selected scenarios need Redis, and {missing_redis_message}");

    let report = DrillReport {
        results: run_scenarios(&runnable, redis_server).await?,
        skipped,
        missing_redis_message: redis_server.is_none().then_some(missing_redis_message),
    };
    if args.json {
        print_line(format_args!("{:#}", report.to_json()));
    } else {
        print_line(report.to_text());
    }
    report.ensure_no_violations()
}

/// Runs each scenario once for each variant, and shows a progress bar on a terminal.
async fn run_scenarios(
    scenarios: &[Scenario],
    redis_server: Option<&Path>,
) -> anyhow::Result<Vec<ScenarioResult>> {
    let requests_per_variant: usize =
        scenarios.iter().map(|scenario| scenario.build_workload().request_count()).sum();
    let progress_bar = ProgressBar::new(2 * requests_per_variant as u64)
        .with_style(ProgressStyle::with_template(PROGRESS_TEMPLATE)?);
    let mut results = Vec::new();
    for &scenario in scenarios {
        let run_variant = async |variant: Variant| {
            let label = format!("{}, through {}", scenario.title(), variant.name());
            progress_bar.set_message(label.clone());
            run_scenario(scenario, variant, redis_server, &progress_bar).await.context(label)
        };
        let cache_aside = run_variant(Variant::CacheAside).await?;
        let seawall = run_variant(Variant::Seawall).await?;
        let violations = find_violations(scenario, &seawall);
        results.push(ScenarioResult { scenario, cache_aside, seawall, violations });
    }
    progress_bar.finish_and_clear();
    Ok(results)
}

fn is_installed(program: &Path) -> anyhow::Result<bool> {
    match Command::new(program).arg("--version").output() {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot run {}", program.display())),
    }
}
