//! Updates the list of hot keys each period, and reloads hot keys before callers have to wait.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::timeout;

use super::auditor::Auditor;
use super::warmer::warm_keys;
use crate::cache::event_log::TrafficEventLogger;
use crate::cache::invalidator::Invalidator;
use crate::cache::read::CacheInner;
use crate::hot::{HotKeyStore, PERIOD, top_by_rate};
use crate::key::Key;
use crate::load::{LoadOptions, Refresh};
use crate::time::Timestamp;

/// A hot key is refreshed this long before it expires, or after half of its TTL if that is later.
const REFRESH_MARGIN: Duration = Duration::from_secs(2);

pub(super) struct HotKeyRefresher<K: Key, V: Send + Sync> {
    cache: Arc<CacheInner<K, V>>,
    invalidator: Arc<Invalidator<K, V>>,
    store: Option<HotKeyStore>,
    created_at: Timestamp,
    event_logger: Mutex<TrafficEventLogger>,
}

impl<K: Key, V: Send + Sync + 'static> HotKeyRefresher<K, V> {
    pub fn new(invalidator: Arc<Invalidator<K, V>>) -> Arc<Self> {
        let cache = invalidator.cache().clone();
        let store = cache.store.remote().map(|tier| HotKeyStore::new(tier.client(), cache.name()));
        Arc::new(Self {
            cache,
            invalidator,
            store,
            created_at: Timestamp::now(),
            event_logger: Mutex::default(),
        })
    }

    /// Sets `loaded` when the fleet's hot keys are first loaded. Each period also runs the audit and the event log.
    pub async fn run_refresh_loop(self: Arc<Self>, loaded: Arc<SetOnce<()>>) {
        self.update_hot_keys(Duration::MAX, Vec::new()).await;
        let keys = self.cache.hot_keys.list().into_iter().map(|hot| hot.key).collect();
        warm_keys(&self.cache, keys).await.ok();
        loaded.set(()).ok();

        let mut auditor = Auditor::new(self.invalidator.clone());
        let mut period_start = self.created_at;
        loop {
            // One attempt for each key in a period, or a key that fails would be retried continuously.
            let mut attempted = HashSet::default();
            let refresh = async {
                loop {
                    self.refresh_hot_keys(&mut attempted);
                    self.cache.hot_keys.wait_for_invalidation().await;
                }
            };
            let delay = self.store.as_ref().and_then(HotKeyStore::next_exchange_delay);
            timeout(delay.unwrap_or(PERIOD), refresh).await.ok();

            auditor.audit_sampled_keys();
            let now = Timestamp::now();
            let period = (now - std::mem::replace(&mut period_start, now)).max(PERIOD / 2);
            self.update_hot_keys(period, self.cache.store.samples().take_frequent()).await;
            let stats = self.cache.counters.to_stats();
            self.event_logger.lock().log_events(self.cache.name(), stats, period);
        }
    }

    /// The fleet's rates are one period old, so a higher local rate replaces them.
    async fn update_hot_keys(&self, period: Duration, read_counts: Vec<(K, u64)>) {
        let mut local_rates = HashMap::<String, u64>::default();
        for (key, read_count) in read_counts {
            if let Ok(key) = self.cache.keys.resolve(key) {
                let rate = local_rates.entry(self.cache.keys.get_text(&key).into()).or_default();
                *rate += (read_count as f64 / period.as_secs_f64()) as u64;
            }
        }
        let local_rates = top_by_rate(local_rates);
        let global_rates = match &self.store {
            Some(store) => store.exchange_rates(&local_rates).await.unwrap_or_default(),
            None => Vec::new(),
        };
        let mut rates = HashMap::<K, u64>::default();
        let global_rates = global_rates.into_iter().map(|(text, rate)| (text, rate as u64));
        for (text, rate) in global_rates.chain(local_rates) {
            if let Some(key) = K::parse(&text) {
                let highest = rates.entry(key).or_default();
                *highest = rate.max(*highest);
            }
        }
        self.cache.hot_keys.update(rates);
    }

    /// Starts a load of each hot key whose local entry is missing, stale or about to expire.
    fn refresh_hot_keys(&self, attempted: &mut HashSet<u64>) {
        let CacheInner { keys, store, loads, hot_keys, .. } = &*self.cache;
        let now = Timestamp::now();
        for key in hot_keys.list().into_iter().filter_map(|hot| keys.resolve(hot.key).ok()) {
            let read = store.read_local(&key, now);
            let mut refresh = Refresh::Missing;
            if let Some(entry) = read.get_fresh(now) {
                let deadline =
                    now + REFRESH_MARGIN.min((entry.fresh_until() - entry.loaded_at()) / 2);
                if !entry.allows_stale() || deadline <= entry.fresh_until() {
                    continue;
                }
                refresh = Refresh::ExpiresBefore(deadline);
            }
            if attempted.insert(key.hash) {
                loads.spawn_refresh(&key, &read, &mut LoadOptions::default(), refresh);
            }
        }
    }
}
