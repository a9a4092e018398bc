//! A table with a key source, for the filter tests.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use seawall::{CacheBuilder, Filter, Keys, Seawall, Source};
use testkit::{MockOrigin, wait_until};

use crate::fixtures::*;

pub const LOG_KEY: &str = "@seawall:{filter-row}:log:row";
pub const SNAPSHOT_KEY: &str = "@seawall:{filter-row}:snapshot:row";

/// A table with the rows 0 to 999. Each load is a call of `loads`, and each key scan is a call of
/// `scans`.
#[derive(Clone)]
pub struct FilteredTable {
    pub ids: Arc<Mutex<BTreeSet<u64>>>,
    pub loads: MockOrigin,
    pub scans: MockOrigin,
}

impl FilteredTable {
    pub fn new() -> Self {
        let ids = Arc::new(Mutex::new((0..1000).collect()));
        Self { ids, loads: MockOrigin::default(), scans: MockOrigin::default() }
    }

    pub fn insert(&self, id: u64) {
        self.ids.lock().insert(id);
    }

    /// Verification is disabled and false positives are negligible, so the filter alone decides
    /// each result.
    pub fn build_filter(&self) -> Filter<u64> {
        let products = self.clone();
        let keys = Keys::list(move || {
            let ids: Vec<_> = products.ids.lock().iter().copied().collect();
            let scan = products.scans.load(0);
            async move { scan.await.map(|_| ids) }
        });
        Filter::new(keys).verify_per_second(0).false_positive_rate(1e-6)
    }

    pub fn create_cache_builder(
        &self,
        seawall: &Seawall,
        filter: Filter<u64>,
    ) -> CacheBuilder<u64, u64> {
        let products = self.clone();
        seawall.cache("row").filter(filter).loader(move |id| {
            let exists = products.ids.lock().contains(&id);
            let load = products.loads.load(id);
            async move { io::Result::Ok(load.await?.filter(|_| exists)) }
        })
    }

    pub async fn build_ready_cache(&self, seawall: &Seawall) -> TestCache {
        let cache = self.create_cache_builder(seawall, self.build_filter()).build().unwrap();
        cache.ready().await;
        cache
    }
}

pub async fn is_filtered(cache: &TestCache, id: u64) -> bool {
    cache.lookup(&id).await.is_ok_and(|result| result.source() == Source::Filter)
}

/// Waits until the filter rejects a key that does not exist.
pub async fn wait_until_filter_active(cache: &TestCache) {
    let mut missing_keys = 1_000_000 + fastrand::u64(..1 << 40)..;
    let is_active = async || is_filtered(cache, missing_keys.next().unwrap()).await;
    wait_until("the filter rejects a missing key", is_active).await;
}
