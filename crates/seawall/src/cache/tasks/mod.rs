//! The background tasks of a cache, which run until its last handle is dropped.

mod auditor;
mod hot_key_refresher;
pub(super) mod warmer;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hot_key_refresher::HotKeyRefresher;
use tokio::sync::SetOnce;
use warmer::run_warmup_loop;

use super::invalidator::Invalidator;
use super::read::CacheInner;
use crate::error::BoxError;
use crate::filter::{KeyFilter, run_rebuild_loop};
use crate::key::{Key, Keys};
use crate::redis::{InvalidationListener, RedisClient};
use crate::spawner::{Spawner, TaskGuard};

/// The most keys that a filter is built from. Each takes eight bytes during the build.
const MAX_FILTER_KEYS: usize = 200_000_000;

/// How long a dropped cache retries its pending filter writes.
const DRAIN_TIMEOUT: Duration = Duration::from_mins(1);

pub(super) struct BackgroundTasks {
    filter: Option<Arc<KeyFilter>>,
    redis: Option<RedisClient>,
    listener: Arc<dyn InvalidationListener>,
    hot_keys_loaded: Arc<SetOnce<()>>,
    warmed: Arc<SetOnce<()>>,
    _guards: Vec<TaskGuard>,
}

impl BackgroundTasks {
    pub fn start<K: Key, V: Send + Sync + 'static>(
        spawner: &Arc<Spawner>,
        invalidator: Arc<Invalidator<K, V>>,
        filter_keys: Option<Keys<K>>,
        warm_keys: Option<Keys<K>>,
    ) -> Self {
        let cache = invalidator.cache();
        let hot_keys_loaded = Arc::new(SetOnce::new());
        let warmed = Arc::new(SetOnce::new_with(warm_keys.is_none().then_some(())));
        let refresher = HotKeyRefresher::new(invalidator.clone());
        let loaded = hot_keys_loaded.clone();
        let mut _guards =
            vec![spawner.supervise(move || refresher.clone().run_refresh_loop(loaded.clone()))];
        if let Some(keys) = warm_keys {
            let (cache, warmed) = (cache.clone(), warmed.clone());
            let due_at = Arc::default();
            let start = move || {
                run_warmup_loop(cache.clone(), keys.clone(), warmed.clone(), Arc::clone(&due_at))
            };
            _guards.push(spawner.supervise(start));
        }
        if let Some((filter, keys)) = cache.filter.clone().zip(filter_keys) {
            let (cache, name) = (cache.clone(), cache.name().to_owned());
            let scan = move || scan_key_hashes(cache.clone(), keys.clone()).boxed();
            let start = move || run_rebuild_loop(name.clone(), filter.clone(), scan.clone());
            _guards.push(spawner.supervise(start));
        }
        let filter = cache.filter.clone();
        let redis = cache.store.remote().map(|remote| remote.client().clone());
        Self { filter, redis, listener: invalidator, hot_keys_loaded, warmed, _guards }
    }

    pub async fn wait_until_ready(&self) {
        self.hot_keys_loaded.wait().await;
        self.warmed.wait().await;
        if let Some(filter) = &self.filter {
            filter.wait_until_ready().await;
        }
    }
}

impl Drop for BackgroundTasks {
    fn drop(&mut self) {
        if let Some((filter, redis)) = self.filter.take().zip(self.redis.take()) {
            // `Seawall::drain` sees the pending writes only while the listener lives.
            let listener = self.listener.clone();
            redis.spawn(async move {
                let _listener = listener;
                tokio::time::timeout(DRAIN_TIMEOUT, filter.drain()).await
            });
        }
    }
}

async fn scan_key_hashes<K: Key, V: Send + Sync + 'static>(
    cache: Arc<CacheInner<K, V>>,
    keys: Keys<K>,
) -> Result<Vec<u64>, BoxError> {
    let origin = cache.loads.origin();
    tokio::time::sleep(origin.replica_lag()).await;
    let to_hash = |key| Some(cache.keys.resolve(key).ok()?.hash);
    origin.run_with_permit(keys.collect(to_hash, MAX_FILTER_KEYS)).await
}
