use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::backend::StockBackend;
use super::item_worker::{ItemWorker, Job, JobQueue, RELEASE_TIMEOUT};
use super::result::StockError;
use super::sale_cache::SaleCache;
use super::sale_config::validate_id;
use super::transaction::{RequestResult, StockRequest};
use crate::origin::QUEUE_TIMEOUT;

const MAX_WORKERS: usize = 100_000;
const MAX_QUEUED_REQUESTS: usize = 65_536;

/// The workers of a stock: one for each item that had a request in the last minute.
#[derive(Clone)]
pub(super) struct ItemWorkers {
    backend: Arc<StockBackend>,
    queue_permits: Arc<Semaphore>,
    handles: Arc<RwLock<foldhash::HashMap<String, WorkerHandle>>>,
}

struct WorkerHandle {
    cache: Arc<RwLock<SaleCache>>,
    sender: mpsc::UnboundedSender<Job>,
}

impl ItemWorkers {
    pub fn new(backend: Arc<StockBackend>) -> Self {
        let queue_permits = Arc::new(Semaphore::new(MAX_QUEUED_REQUESTS));
        Self { backend, queue_permits, handles: Arc::default() }
    }

    pub fn read_cache<T>(&self, item: &str, read: impl Fn(&SaleCache) -> Option<T>) -> Option<T> {
        read(&self.handles.read().get(item)?.cache.read())
    }

    pub async fn submit_request(&self, item: &str, request: StockRequest) -> RequestResult {
        validate_id("item", item)?;
        let origin = &self.backend.origin;
        let overloaded = || StockError::Unknown(origin.overloaded_error());
        let permit = self.queue_permits.clone().try_acquire_owned().map_err(|_| overloaded())?;
        let (reply, receiver) = oneshot::channel();
        let job = Job { request, wait_deadline: None, reply, _queue_permit: permit };
        self.send_job(item, job).ok_or_else(overloaded)?;
        // Covers the previous group and this request's group.
        let timeout = RELEASE_TIMEOUT + 2 * (QUEUE_TIMEOUT + origin.timeout());
        let result = tokio::time::timeout(timeout, receiver).await.ok().and_then(Result::ok);
        result.unwrap_or_else(|| Err(StockError::Unknown(origin.timeout_error())))
    }

    /// A job is sent, and a worker retires, under the lock of `handles`, so no job is lost.
    fn send_job(&self, item: &str, job: Job) -> Option<()> {
        let is_running = |handle: &&WorkerHandle| !handle.sender.is_closed();
        if let Some(handle) = self.handles.read().get(item).filter(is_running) {
            return handle.sender.send(job).ok();
        }
        let mut handles = self.handles.write();
        if handles.get(item).filter(is_running).is_none() {
            let handle = (handles.len() < MAX_WORKERS).then(|| self.spawn_worker(item))?;
            handles.insert(item.into(), handle);
        }
        handles[item].sender.send(job).ok()
    }

    fn spawn_worker(&self, item: &str) -> WorkerHandle {
        let cache = Arc::<RwLock<SaleCache>>::default();
        let (sender, queue) = mpsc::unbounded_channel();
        let handles = Arc::downgrade(&self.handles);
        let try_retire = move |item: &str, queue: &JobQueue| {
            let Some(handles) = handles.upgrade() else { return true };
            let mut handles = handles.write();
            queue.is_empty() && handles.remove(item).is_some()
        };
        let worker = ItemWorker::new(self.backend.clone(), item, cache.clone());
        tokio::spawn(worker.run(queue, try_retire));
        WorkerHandle { cache, sender }
    }
}
