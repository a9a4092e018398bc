//! One run: a scenario through one variant, on a new deployment.

use std::path::Path;

use anyhow::Context;
use indicatif::ProgressBar;

use super::deployment::Deployment;
use super::scenario::Scenario;
use super::stats::RunStats;
use super::variant::Variant;
use super::workload::Workload;
use super::{catalog, sale};

/// Without `redis_server`, the run uses one instance that caches in memory.
pub async fn run_scenario(
    scenario: Scenario,
    variant: Variant,
    redis_server: Option<&Path>,
    progress_bar: &ProgressBar,
) -> anyhow::Result<RunStats> {
    let data_directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    let mut deployment =
        Deployment::start(redis_server, data_directory.path(), scenario.faults()).await?;
    match scenario.build_workload() {
        Workload::Catalog(workload) => {
            catalog::run_workload(variant, workload, &mut deployment, progress_bar).await
        }
        Workload::Sale => {
            sale::run_workload(variant, data_directory.path(), &mut deployment, progress_bar).await
        }
    }
}
