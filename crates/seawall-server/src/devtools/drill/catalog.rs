//! An application that reads and writes products, implemented once for each variant.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use indicatif::ProgressBar;
use parking_lot::Mutex;
use seawall::{Cache, Filter, Keys};
use tokio::time::timeout;

use super::cache_aside_store::CacheAsideStore;
use super::database::{MAX_CONCURRENT_QUERIES, QUERY_TIMEOUT, ROW_COUNT, SimulatedDatabase};
use super::deployment::Deployment;
use super::origin_load::MAX_INSTANCES;
use super::stats::{RequestOutcome, RunStats};
use super::traffic::send_requests;
use super::variant::Variant;
use super::workload::{CatalogRequest, CatalogWorkload};

/// The TTL of cache-aside's negative entries. It equals Seawall's default `absent_ttl`.
const NEGATIVE_TTL: Duration = Duration::from_secs(30);

/// The TTL jitter of cache-aside. It equals Seawall's default.
const TTL_JITTER: f64 = 0.1;

/// The version reported for a row that does not exist. Real versions start at 1.
const NOT_FOUND_VERSION: u64 = 0;

enum CatalogInstance {
    CacheAside(CacheAsideStore),
    Seawall(Cache<u64, u64>),
}

struct Catalog {
    database: Arc<SimulatedDatabase>,
    ttl: Duration,
    instances: Vec<CatalogInstance>,
    /// By row id, the latest version that each instance has invalidated or tried to invalidate.
    invalidated_versions: Mutex<HashMap<u64, [u64; MAX_INSTANCES]>>,
}

pub async fn run_workload(
    variant: Variant,
    CatalogWorkload { requests, ttl, query_latency }: CatalogWorkload,
    deployment: &mut Deployment<'_>,
    progress_bar: &ProgressBar,
) -> anyhow::Result<RunStats> {
    let catalog = Arc::new(Catalog::start(variant, deployment, ttl).await?);
    catalog.warm_up().await;
    catalog.database.set_query_latency(query_latency);
    let send_request = |request_index: usize, instance_index| {
        catalog.clone().handle_request(instance_index, requests[request_index])
    };
    let load_counter = catalog.database.load_counter();
    let stats =
        send_requests(requests.len(), send_request, load_counter, deployment, progress_bar).await?;
    Ok(RunStats { stale_row_count: catalog.count_stale_rows().await, ..stats })
}

impl Catalog {
    async fn start(
        variant: Variant,
        deployment: &Deployment<'_>,
        ttl: Duration,
    ) -> anyhow::Result<Self> {
        let database = Arc::new(SimulatedDatabase::new());
        let mut instances = Vec::new();
        for instance_index in 0..deployment.instance_count() {
            instances.push(match variant {
                Variant::CacheAside => CatalogInstance::CacheAside(
                    CacheAsideStore::open(deployment.redis_urls()).await?,
                ),
                Variant::Seawall => CatalogInstance::Seawall(
                    build_cache(deployment, &database, instance_index, ttl).await?,
                ),
            });
        }
        Ok(Self { database, ttl, instances, invalidated_versions: Mutex::default() })
    }

    /// Caches every row. Row 1 is the hot key. It is loaded last, so that its TTL starts when the
    /// traffic starts.
    async fn warm_up(&self) {
        let concurrency = MAX_CONCURRENT_QUERIES / MAX_INSTANCES;
        stream::iter((1..=ROW_COUNT).rev())
            .for_each_concurrent(concurrency, |id| self.read_version(0, id).map(drop))
            .await;
    }

    async fn handle_request(
        self: Arc<Self>,
        instance_index: usize,
        request: CatalogRequest,
    ) -> anyhow::Result<RequestOutcome> {
        match request {
            CatalogRequest::Read(id) => self.handle_read(instance_index, id).await,
            CatalogRequest::Write(id) => self.handle_write(instance_index, id).await,
        }
    }

    async fn handle_read(&self, instance_index: usize, id: u64) -> anyhow::Result<RequestOutcome> {
        // Only invalidations that completed before the read started can make it stale.
        let invalidated = self.invalidated_versions.lock().get(&id).copied().unwrap_or_default();
        let version = self.read_version(instance_index, id).await?;
        if invalidated.iter().any(|&latest| version < latest) {
            let violates_read_your_writes = version < invalidated[instance_index];
            Ok(RequestOutcome::Stale { violates_read_your_writes })
        } else {
            Ok(RequestOutcome::Completed)
        }
    }

    async fn handle_write(&self, instance_index: usize, id: u64) -> anyhow::Result<RequestOutcome> {
        let version = self.database.increment_version(id);
        let result = self.invalidate_row(instance_index, id).await;
        let mut invalidated_versions = self.invalidated_versions.lock();
        let latest = &mut invalidated_versions.entry(id).or_default()[instance_index];
        *latest = version.max(*latest);
        result.map(|()| RequestOutcome::Completed)
    }

    /// Reads each written row through every instance, and counts the rows with a stale read.
    async fn count_stale_rows(&self) -> u64 {
        let is_stale = async |id| {
            let reads = (0..self.instances.len()).map(|index| self.handle_read(index, id));
            let results = join_all(reads).await;
            results.iter().any(|result| matches!(result, Ok(RequestOutcome::Stale { .. })))
        };
        let written_ids: Vec<_> = self.invalidated_versions.lock().keys().copied().collect();
        join_all(written_ids.into_iter().map(is_stale)).await.into_iter().map(u64::from).sum()
    }

    async fn read_version(&self, instance_index: usize, id: u64) -> anyhow::Result<u64> {
        match &self.instances[instance_index] {
            CatalogInstance::Seawall(cache) => {
                Ok(cache.get(&id).await?.map_or(NOT_FOUND_VERSION, |version| *version))
            }
            CatalogInstance::CacheAside(store) => {
                self.read_cache_aside(store, instance_index, id).await
            }
        }
    }

    /// The textbook cache-aside read. A Redis error is treated as a miss.
    async fn read_cache_aside(
        &self,
        store: &CacheAsideStore,
        instance_index: usize,
        id: u64,
    ) -> anyhow::Result<u64> {
        let key = format_key(id);
        if let Ok(Some(version)) = store.get(&key).await {
            return Ok(version as u64);
        }
        let row = timeout(QUERY_TIMEOUT, self.database.select_version(instance_index, id)).await?;
        let ttl = if row.is_some() { self.ttl } else { NEGATIVE_TTL };
        let jittered_ttl = ttl.mul_f64(1.0 - TTL_JITTER * fastrand::f64());
        let version = row.unwrap_or(NOT_FOUND_VERSION);
        store.set(&key, version as i64, jittered_ttl).await.ok();
        Ok(version)
    }

    async fn invalidate_row(&self, instance_index: usize, id: u64) -> anyhow::Result<()> {
        match &self.instances[instance_index] {
            CatalogInstance::Seawall(cache) => Ok(cache.invalidate(&id).await?),
            CatalogInstance::CacheAside(store) => store.delete(&format_key(id)).await,
        }
    }
}

/// The cache has no batch loader, so that it loads one row per query, as cache-aside does.
async fn build_cache(
    deployment: &Deployment<'_>,
    database: &Arc<SimulatedDatabase>,
    instance_index: usize,
    ttl: Duration,
) -> anyhow::Result<Cache<u64, u64>> {
    let (seawall, origin) = deployment.connect_instance().await?;
    let filter_database = database.clone();
    let filter_keys = Keys::list(move || {
        let database = filter_database.clone();
        async move { Ok::<_, Infallible>(database.select_ids(instance_index).await) }
    });
    let loader_database = database.clone();
    let cache = seawall
        .cache("product")
        .origin(&origin)
        .ttl(ttl)
        .filter(Filter::new(filter_keys))
        .loader(move |id| {
            let database = loader_database.clone();
            async move { Ok::<_, Infallible>(database.select_version(instance_index, id).await) }
        })
        .build()?;
    cache.ready().await;
    Ok(cache)
}

fn format_key(id: u64) -> String {
    format!("product:{id}")
}
