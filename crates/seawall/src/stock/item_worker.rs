//! Group commit for one item: the next group of requests accumulates while a transaction runs, so
//! an instance has at most one ledger call in progress for an item.
//!
//! ```text
//! collect → segments → admitted: lock, decide, commit ──────────────────→ reply
//!                    └ not admitted: read, decide → needs a commit? lock ┘
//! ```

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::timeout;

use super::backend::StockBackend;
use super::ledger::{Changes, Lookup, Page, Place};
use super::result::{Refusal, StockError};
use super::sale_cache::{REJECTION_TTL, SaleCache, SaleSnapshot};
use super::transaction::{OrderAction, RequestResult, SaleTransaction, StockRequest};
use crate::error::Error;
use crate::time::Timestamp;

const MAX_GROUP_SIZE: usize = 512;
/// A worker without requests stops after this time, and drops its sale cache.
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);
/// How long an order may wait for freed units to be released.
pub(super) const RELEASE_TIMEOUT: Duration = REJECTION_TTL.saturating_mul(4);

pub(super) struct Job {
    pub request: StockRequest,
    /// Set when the request first has to wait, so that a slow ledger does not consume the timeout.
    pub wait_deadline: Option<Timestamp>,
    pub reply: oneshot::Sender<RequestResult>,
    pub _queue_permit: OwnedSemaphorePermit,
}

pub(super) struct ItemWorker {
    backend: Arc<StockBackend>,
    sale_key: Place,
    cache: Arc<RwLock<SaleCache>>,
}

impl ItemWorker {
    pub fn new(backend: Arc<StockBackend>, item: &str, cache: Arc<RwLock<SaleCache>>) -> Self {
        Self { sale_key: backend.sale_key(item), backend, cache }
    }

    /// `try_retire` unregisters the worker if its queue is empty, and returns whether it did.
    pub async fn run(self, mut queue: JobQueue, try_retire: impl Fn(&str, &JobQueue) -> bool) {
        let mut jobs = Vec::new();
        let mut delay = IDLE_TIMEOUT;
        loop {
            match timeout(delay, collect_jobs(&mut queue, &mut jobs)).await {
                Ok(()) if jobs.is_empty() => return,
                Err(_) if jobs.is_empty() && try_retire(&self.sale_key.item, &queue) => return,
                _ => jobs.retain(|job| !job.reply.is_closed()),
            }
            if !jobs.is_empty() {
                delay = self.process_jobs(&mut jobs).await;
            }
            if jobs.is_empty() {
                // Nonexistent items must not fill the table of workers.
                let sale_exists = self.cache.read().sale_id() != 0;
                delay = if sale_exists { IDLE_TIMEOUT } else { Duration::ZERO };
            }
        }
    }

    /// Replies to the jobs, except those that must be retried, and returns their retry delay.
    async fn process_jobs(&self, jobs: &mut Vec<Job>) -> Duration {
        let GroupResult { results, snapshot } = match self.execute_group(jobs).await {
            Ok(Some(group_result)) => group_result,
            failure => {
                let error = failure.err().map_or(StockError::NoSuchItem, StockError::Unknown);
                jobs.drain(..).for_each(|job| _ = job.reply.send(Err(error.clone())));
                return Duration::ZERO;
            }
        };
        let has_expiry_backlog = snapshot.requested_at.is_none();
        let mut cache = self.cache.write();
        cache.apply_snapshot(snapshot, &self.backend.order_id_capacity);
        if results.iter().any(is_cacheable_rejection) {
            cache.start_tracking_orders();
        }
        let retry_at = cache.next_release_at().filter(|_| !has_expiry_backlog);
        drop(cache);
        let deadline = (!has_expiry_backlog).then(|| Timestamp::now() + RELEASE_TIMEOUT);
        for (job, result) in std::mem::take(jobs).into_iter().zip(results) {
            match result {
                Poll::Ready(result) => _ = job.reply.send(result),
                Poll::Pending => {
                    jobs.push(Job { wait_deadline: job.wait_deadline.or(deadline), ..job })
                }
            }
        }
        retry_at.map_or(Duration::ZERO, Timestamp::remaining)
    }

    /// `None` if the sale does not exist.
    async fn execute_group(&self, jobs: &[Job]) -> Result<Option<GroupResult>, Error> {
        let should_lock = self.should_lock(jobs).await;
        let requested_at = Timestamp::now();
        let releasable_units = self.cache.write().update_releasable_units(requested_at);
        let sale_id = self.cache.read().sale_id();
        let last_order_number =
            self.cache.read().last_order_number(&self.backend.order_id_capacity);
        let requests = jobs.iter().map(|job| (job.request.clone(), job.wait_deadline)).collect();
        let group =
            RequestGroup { requests, requested_at, sale_id, releasable_units, last_order_number };
        let lookup = group.to_lookup(&self.sale_key);
        if !should_lock {
            let lookup = lookup.clone();
            let page = self.backend.call_ledger(move |ledger| ledger.read(lookup)).await?;
            let Some(page) = page else { return Ok(None) };
            if let (group_result, None) = group.apply_to(page) {
                return Ok(Some(group_result));
            }
        }
        let (sender, mut receiver) = oneshot::channel();
        let decide = move |page| {
            let (group_result, changes) = group.apply_to(page);
            sender.send(group_result).ok();
            changes
        };
        self.backend.call_ledger(move |ledger| ledger.write(lookup, Box::new(decide))).await?;
        Ok(receiver.try_recv().ok())
    }

    /// Whether the group is likely to change the sale. This is only a hint: any other group is
    /// also checked against the ledger, with a read that takes no lock.
    async fn should_lock(&self, jobs: &[Job]) -> bool {
        let mut total_units = 0;
        let mut min_units = i64::MAX;
        for Job { request, .. } in jobs {
            if let StockRequest::Order { action: OrderAction::Take { units, .. }, .. } = request {
                total_units += units;
                min_units = min_units.min(*units);
            } else if !request.is_read_only() {
                return true;
            }
        }
        let sale = self.cache.read().get_recent_sale(Timestamp::now());
        let Some(sale) = sale else { return total_units > 0 };
        if sale.closed || sale.available_units() < min_units {
            return false;
        }
        let Some(segments) = &self.backend.segments else { return true };
        segments.deduct(sale.id, sale.available_units(), total_units).await >= min_units
    }
}

pub(super) type JobQueue = mpsc::UnboundedReceiver<Job>;

/// Never returns if `jobs` is not empty and cannot grow; the caller's timeout ends that wait.
async fn collect_jobs(queue: &mut JobQueue, jobs: &mut Vec<Job>) {
    let capacity = MAX_GROUP_SIZE - jobs.len();
    if queue.recv_many(jobs, capacity).await == 0 && !jobs.is_empty() {
        return std::future::pending().await;
    }
    // Callers that just got a reply are about to send their next request.
    tokio::task::yield_now().await;
    jobs.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MAX_GROUP_SIZE - jobs.len()));
}

fn is_cacheable_rejection(result: &Poll<RequestResult>) -> bool {
    matches!(result, Poll::Ready(Err(StockError::Refused(Refusal::SoldOut | Refusal::Closed))))
}

/// The inputs of a transaction, other than the ledger's page.
struct RequestGroup {
    /// Each request with its `Job::wait_deadline`.
    requests: Vec<(StockRequest, Option<Timestamp>)>,
    requested_at: Timestamp,
    /// The sale that `releasable_units` applies to.
    sale_id: i64,
    releasable_units: i64,
    last_order_number: Option<i64>,
}

struct GroupResult {
    results: Vec<Poll<RequestResult>>,
    snapshot: SaleSnapshot,
}

impl RequestGroup {
    fn to_lookup(&self, sale_key: &Place) -> Lookup {
        let [mut order_ids, mut buyer_ids] = <[foldhash::HashSet<_>; 2]>::default();
        for (request, _) in &self.requests {
            let StockRequest::Order { id, action } = request else { continue };
            order_ids.insert(id);
            if let OrderAction::Take { buyer: Some(buyer), .. } = action {
                buyer_ids.insert(buyer);
            }
        }
        let [orders, buyers] = [order_ids, buyer_ids].map(|ids| ids.into_iter().cloned().collect());
        Lookup { place: sale_key.clone(), orders, buyers, roll_after: self.last_order_number }
    }

    fn apply_to(&self, mut page: Page) -> (GroupResult, Option<Changes>) {
        let mut order_ids = std::mem::take(&mut page.roll);
        let has_all_ids = self.last_order_number == Some(page.sale.orders - order_ids.len() as i64);
        let releasable_units = if self.sale_id == page.sale.id { self.releasable_units } else { 0 };
        let mut transaction = SaleTransaction::begin(page, releasable_units);
        let results = self.requests.iter().map(|(request, deadline)| {
            transaction.apply_request(request, deadline.is_none_or(|at| self.requested_at < at))
        });
        let results = results.collect();
        let requested_at = (!transaction.has_expiry_backlog()).then_some(self.requested_at);
        let (sale, changes) = transaction.finish();
        let added = changes.iter().filter(|_| has_all_ids).flat_map(|changes| &changes.added);
        order_ids.extend(added.map(|row| row.id.clone()));
        (GroupResult { results, snapshot: SaleSnapshot { requested_at, sale, order_ids } }, changes)
    }
}
