//! The callers and the writer, which are the same for both designs, and their measurements.
//!
//! - **Writes** are queued. Every 10 ms, one `UPDATE` applies all queued writes.
//! - **A round ends** when every read has completed and one final write is visible on both
//!   instances. Neither variant can therefore gain by deferring writes or invalidations.
//! - **At a fixed rate**, requests are scheduled every 250 µs, and start even if earlier requests
//!   are in progress. A read's latency is measured from its scheduled time. The rate is sustained
//!   if no read fails and the round ends within 200 ms of its last request.
//! - **A read is stale** if the writer had received the commit confirmation of a newer version
//!   before the read started. Its staleness is the time since the first such commit.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use testkit::wait_until;
use tokio::sync::{mpsc, oneshot};
use tokio::time::MissedTickBehavior;
use tokio_postgres::NoTls;

use super::instances::InstancePair;
use super::table::{ProductTable, WriteHistory, get_product_count};
use crate::report::compute_quantile;

const UNTHROTTLED_DURATION: Duration = Duration::from_secs(2);
const FIXED_RATE_DURATION: Duration = Duration::from_secs(4);
const TICK: Duration = Duration::from_micros(250);
const GRACE_PERIOD: Duration = Duration::from_millis(200);
const WRITE_INTERVAL: Duration = Duration::from_millis(10);
const QUEUE_CAPACITY: usize = 4096;

/// A round is abandoned when this many ticks have requests in progress.
const MAX_PENDING_TICKS: usize = 2000;

/// A product id, and an optional sender that is notified after the commit and its invalidation.
type WriteRequest = (i64, Option<oneshot::Sender<()>>);

/// Durations are in milliseconds. `queries` and `rows` are per 1,000 requests.
pub struct Measurements {
    pub requests: f64,
    pub rate: f64,
    pub failed: f64,
    pub queries: f64,
    pub rows: f64,
    pub latency: [f64; 3],
    pub stale_percent: f64,
    pub staleness: [f64; 3],
}

enum RequestResult {
    Written,
    Fresh,
    Stale { id: i64, version: i32, started_at: Instant },
    Failed,
}

#[derive(Default)]
struct RequestCounts {
    writes: usize,
    reads: usize,
    failed: usize,
    stale: Vec<(i64, i32, Instant)>,
    latencies: Vec<f64>,
}

impl RequestCounts {
    fn record(&mut self, result: RequestResult, scheduled_at: Option<Instant>) {
        match result {
            RequestResult::Written => return self.writes += 1,
            RequestResult::Failed => return self.failed += 1,
            RequestResult::Stale { id, version, started_at } => {
                self.stale.push((id, version, started_at))
            }
            RequestResult::Fresh => {}
        }
        self.reads += 1;
        self.latencies.extend(scheduled_at.map(|scheduled_at| to_millis(scheduled_at.elapsed())));
    }
}

fn to_millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub struct Traffic {
    instances: Arc<InstancePair>,
    table: Arc<ProductTable>,
    writes: mpsc::Sender<WriteRequest>,
    /// The logarithm of the range over which ranks are drawn.
    log_rank_range: f64,
}

impl Traffic {
    pub async fn start(instances: InstancePair, table: Arc<ProductTable>) -> Arc<Self> {
        let instances = Arc::new(instances);
        let history = table.history().clone();
        let (writes, queue) = mpsc::channel(QUEUE_CAPACITY);
        let (client, connection) =
            tokio_postgres::connect(&table.postgres().url(), NoTls).await.unwrap();
        tokio::spawn(connection);
        tokio::spawn(run_write_loop(client, queue, Arc::downgrade(&instances), history));
        Arc::new(Self {
            instances,
            table,
            writes,
            log_rank_range: (2.0 * get_product_count() as f64).ln(),
        })
    }

    async fn send_request(&self, started_at: Instant) -> RequestResult {
        // The probability of a rank is the integral of 1/x around the rank.
        let popular_id = (0.5 + 0.5 * (fastrand::f64() * self.log_rank_range).exp()) as i64;
        let id = match fastrand::u8(..100) {
            0 => {
                self.writes.send((popular_id, None)).await.unwrap();
                return RequestResult::Written;
            }
            1..=5 => fastrand::i64(1 << 30..1 << 50),
            _ => popular_id,
        };
        let latest = self.table.history().get_latest_version(id);
        let Ok(found) = self.instances.read_version(fastrand::usize(..2), id).await else {
            return RequestResult::Failed;
        };
        assert_eq!(found.is_some(), latest.is_some(), "wrong existence of product {id}");
        let stale = found.filter(|_| found < latest);
        stale.map_or(RequestResult::Fresh, |version| RequestResult::Stale {
            id,
            version,
            started_at,
        })
    }

    /// Runs one round in which each caller sends requests back to back.
    pub async fn run_unthrottled(self: &Arc<Self>, caller_count: usize) -> Measurements {
        self.table.take_counts();
        let started_at = Instant::now();
        let run_caller = |traffic: Arc<Self>| async move {
            let mut counts = RequestCounts::default();
            let mut now = Instant::now();
            while now - started_at < UNTHROTTLED_DURATION {
                counts.record(traffic.send_request(now).await, None);
                now = Instant::now();
            }
            counts
        };
        let all_counts =
            try_join_all((0..caller_count).map(|_| tokio::spawn(run_caller(self.clone())))).await;
        self.summarize_round(all_counts.unwrap(), self.wait_for_final_write().await - started_at)
    }

    /// Runs one round at `rate` requests per second. Returns `None` if the rate is not sustained.
    pub async fn run_at_rate(self: &Arc<Self>, rate: f64) -> Option<Measurements> {
        self.table.take_counts();
        let ticks = FIXED_RATE_DURATION.div_duration_f64(TICK) as u32;
        let count_due_requests = |tick| (rate * (TICK * tick).as_secs_f64()) as usize;
        let started_at = Instant::now();
        let mut bursts = Vec::new();
        // This thread is not a runtime worker, so it may sleep. Tokio's timer is too coarse.
        for tick in (0..ticks).take_while(|_| Arc::strong_count(self) < MAX_PENDING_TICKS) {
            let scheduled_at = started_at + TICK * tick;
            std::thread::sleep(scheduled_at.saturating_duration_since(Instant::now()));
            let burst = self
                .clone()
                .send_burst(count_due_requests(tick + 1) - count_due_requests(tick), scheduled_at);
            bursts.push(tokio::spawn(burst));
        }
        let is_complete = bursts.len() == ticks as usize;
        let all_counts = try_join_all(bursts).await;
        let elapsed = self.wait_for_final_write().await - started_at;
        let measurements = self.summarize_round(all_counts.unwrap(), elapsed);
        (is_complete && elapsed <= FIXED_RATE_DURATION + GRACE_PERIOD && measurements.failed == 0.0)
            .then_some(measurements)
    }

    async fn send_burst(self: Arc<Self>, requests: usize, scheduled_at: Instant) -> RequestCounts {
        let request = async |_| self.send_request(Instant::now()).await;
        let mut results = (0..requests).map(request).collect::<FuturesUnordered<_>>();
        let mut counts = RequestCounts::default();
        while let Some(result) = results.next().await {
            counts.record(result, Some(scheduled_at));
        }
        counts
    }

    /// Caches row 0 on both instances, updates it, and returns the time at which both serve the
    /// update.
    async fn wait_for_final_write(&self) -> Instant {
        let read_version =
            async |instance| self.instances.read_version(instance, 0).await.ok().flatten();
        let is_current = async || {
            [read_version(0).await, read_version(1).await]
                == [self.table.history().get_latest_version(0); 2]
        };
        is_current().await;
        let (done, written) = oneshot::channel();
        self.writes.send((0, Some(done))).await.unwrap();
        written.await.unwrap();
        wait_until("the final write is visible", is_current).await;
        Instant::now()
    }

    fn summarize_round(&self, all_counts: Vec<RequestCounts>, elapsed: Duration) -> Measurements {
        let sum =
            |count: fn(&RequestCounts) -> usize| all_counts.iter().map(count).sum::<usize>() as f64;
        let requests = sum(|counts| counts.reads + counts.writes);
        let [queries, rows] = self.table.take_counts().map(|count| 1e3 * count / requests);
        let stale = all_counts.iter().flat_map(|counts| &counts.stale);
        let staleness = |&(id, version, started_at)| {
            to_millis(started_at - self.table.history().get_replacement_time(id, version))
        };
        let compute_quantiles = |mut times: Vec<f64>, ratios: [f64; 3]| {
            ratios.map(
                |ratio| if times.is_empty() { 0.0 } else { compute_quantile(&mut times, ratio) },
            )
        };
        let latencies = all_counts.iter().flat_map(|counts| &counts.latencies);
        Measurements {
            requests,
            rate: requests / elapsed.as_secs_f64(),
            failed: sum(|counts| counts.failed),
            queries,
            rows,
            latency: compute_quantiles(latencies.copied().collect(), [0.5, 0.99, 0.999]),
            stale_percent: 100.0 * sum(|counts| counts.stale.len()) / sum(|counts| counts.reads),
            staleness: compute_quantiles(stale.map(staleness).collect(), [0.5, 0.99, 1.0]),
        }
    }
}

/// Holds a weak reference to the instances, so that their processes stop when the traffic is
/// dropped.
async fn run_write_loop(
    client: tokio_postgres::Client,
    mut queue: mpsc::Receiver<WriteRequest>,
    instances: Weak<InstancePair>,
    history: Arc<WriteHistory>,
) {
    let update = "UPDATE product SET version = version + 1 WHERE id = ANY($1)";
    let update = client.prepare(update).await.unwrap();
    let mut ticks = tokio::time::interval(WRITE_INTERVAL);
    let mut writes = Vec::new();
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while queue.recv_many(&mut writes, QUEUE_CAPACITY).await > 0 {
        let (mut ids, waiters): (Vec<_>, Vec<_>) = writes.drain(..).unzip();
        ids.sort();
        ids.dedup();
        assert_eq!(client.execute(&update, &[&ids]).await.unwrap(), ids.len() as u64);
        history.record_commit(&ids);
        let instances = instances.upgrade().unwrap();
        tokio::spawn(async move {
            instances.on_commit(&ids).await;
            drop(instances);
            waiters.into_iter().flatten().for_each(|done| _ = done.send(()));
        });
        ticks.tick().await;
    }
}
