//! An open-loop load generator: requests start on a fixed schedule, and do not wait for earlier
//! requests to complete.

use std::time::Duration;

use indicatif::ProgressBar;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::deployment::Deployment;
use super::origin_load::LoadCounter;
use super::stats::{RequestOutcome, RunStats};
use super::workload::REQUESTS_PER_SECOND;

const REQUEST_INTERVAL: Duration = Duration::from_micros(1_000_000 / REQUESTS_PER_SECOND);

/// A request that takes longer counts as an error.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// If the generator is further behind its schedule, as after a machine stall, the schedule is
/// shifted by the excess. Otherwise the remaining requests would be sent as one burst.
const MAX_SCHEDULE_LAG: Duration = Duration::from_millis(250);

/// Calls `send_request(request_index, instance_index)` `request_count` times, alternating between
/// the instances, while `deployment` injects its faults.
pub async fn send_requests<F>(
    request_count: usize,
    send_request: impl Fn(usize, usize) -> F,
    load_counter: &LoadCounter,
    deployment: &mut Deployment<'_>,
    progress_bar: &ProgressBar,
) -> anyhow::Result<RunStats>
where
    F: Future<Output = anyhow::Result<RequestOutcome>> + Send + 'static,
{
    let instance_count = deployment.instance_count();
    // Excludes the queries of the setup phase.
    load_counter.take_load();
    let started_at = Instant::now();
    let (sent_count_sender, sent_count) = watch::channel(0);
    let generate_load = async {
        let mut tasks = JoinSet::new();
        let mut next_request_at = started_at;
        for request_index in 0..request_count {
            sleep_until(next_request_at).await;
            let excess_lag = next_request_at.elapsed().saturating_sub(MAX_SCHEDULE_LAG);
            next_request_at += excess_lag + REQUEST_INTERVAL;
            let sent_at = Instant::now();
            let request = send_request(request_index, request_index % instance_count);
            tasks.spawn(async move {
                let result = timeout(REQUEST_TIMEOUT, request).await;
                (result.map_err(anyhow::Error::from).flatten(), sent_at.elapsed())
            });
            sent_count_sender.send_modify(|count| *count += 1);
            progress_bar.inc(1);
        }
        Ok(tasks.join_all().await)
    };
    let (responses, ()) = tokio::try_join!(generate_load, deployment.inject_faults(sent_count))?;

    let mut stats = RunStats {
        request_count,
        origin_load: load_counter.take_load(),
        elapsed: started_at.elapsed(),
        instance_count,
        max_concurrency: deployment.max_concurrency(),
        ..RunStats::default()
    };
    let mut latencies = Vec::with_capacity(request_count);
    for (result, latency) in responses {
        stats.record_result(result);
        latencies.push(latency);
    }
    stats.record_latencies(latencies);
    Ok(stats)
}
