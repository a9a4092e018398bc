//! The read path after a local miss:
//!
//! ```text
//! key rule → filter → local tier → Redis → one load for each key → stale value → fallback → error
//! ```

use std::sync::Arc;
use std::time::Duration;

use tracing::{Instrument, debug_span};

use super::result::Answer;
use crate::entry::{Entry, Source};
use crate::error::Error;
use crate::filter::{FilterResult, KeyFilter};
use crate::hot::HotKeys;
use crate::key::Key;
use crate::load::{LoadCoordinator, LoadOptions, Refresh};
use crate::origin::LoaderContext;
use crate::stats::CacheCounters;
use crate::store::{CacheKey, Freshness, KeyResolver, ReadHints, TierRead, TieredStore};
use crate::time::Timestamp;

pub(super) type FallbackFn<K, V> = Box<dyn Fn(&K) -> V + Send + Sync>;
pub(super) type ReadResult<V> = Result<Answer<V>, Error>;

/// The components of one cache, which the builder connects. Each owns its mutable state.
pub(super) struct CacheInner<K: Key, V: Send + Sync> {
    pub keys: KeyResolver<K>,
    pub filter: Option<Arc<KeyFilter>>,
    pub store: Arc<TieredStore<K, V>>,
    pub loads: LoadCoordinator<K, V>,
    pub fallback: Option<FallbackFn<K, V>>,
    pub counters: Arc<CacheCounters>,
    pub hot_keys: HotKeys<K>,
}

impl<K: Key, V: Send + Sync + 'static> CacheInner<K, V> {
    pub async fn read_through(&self, key: K, mut options: LoadOptions<'_, K, V>) -> ReadResult<V> {
        let key = self.keys.resolve(key)?;
        let filter_result = self.check_filter(&key, options.is_warmup);
        if filter_result == FilterResult::Absent {
            return Ok(Answer::uncached(None, Source::Filter));
        }
        let stale_window = self.get_stale_window(options.is_warmup);
        let result = loop {
            let cached = self.store.read(&key, options.to_read_hints()).await;
            match cached.classify(stale_window.unwrap_or_default(), Timestamp::now()) {
                Freshness::Hit(result) => break Answer::new(result),
                Freshness::RefreshDue(result) => {
                    self.loads.spawn_refresh(&key, &cached, &mut options, Refresh::Due);
                    break Answer::new(result);
                }
                Freshness::Miss => {}
            }
            // Boxed, so that the future of a Redis hit does not hold the state of a miss.
            let load = Box::pin(self.loads.load_or_join(&key, &cached, &mut options));
            match load.instrument(debug_span!("miss", cache = self.name())).await {
                Ok(Some(result)) => break Answer::new(result),
                Ok(None) => {} // The joined load may predate an invalidation.
                Err(error) if error.is_transient() && stale_window.is_some() => {
                    let result = Box::pin(self.get_stale_or_fallback(&key, &cached)).await;
                    break result.ok_or(error)?;
                }
                Err(error) => return Err(error),
            }
        };
        self.report_to_filter(&key, filter_result, &result);
        Ok(result)
    }

    /// [`CacheInner::read_through`] for a caller, whose result is counted.
    pub async fn read(&self, key: K, options: LoadOptions<'_, K, V>) -> ReadResult<V> {
        let result = self.read_through(key, options).await;
        match result.as_ref().map(Answer::source) {
            Ok(Source::Local) => self.store.count_local_hit(),
            Ok(Source::Redis) => self.counters.redis_hits.add(1),
            Ok(Source::Origin) => self.counters.misses.add(1),
            Ok(Source::Filter) => self.counters.filtered.add(1),
            Ok(Source::Fallback) => self.counters.fallbacks.add(1),
            Err(_) => self.counters.errors.add(1),
        }
        if result.as_ref().is_ok_and(Answer::is_stale) {
            self.counters.stale_hits.add(1);
        }
        result
    }

    pub fn name(&self) -> &str {
        &self.store.config().name
    }

    /// The stale-while-revalidate window, or `None` if the read must not return a stale value:
    /// a warm-up has no use for one, and a loader would store it as fresh.
    fn get_stale_window(&self, is_warmup: bool) -> Option<Duration> {
        let allows_stale = !is_warmup && LoaderContext::current().is_none();
        allows_stale.then_some(self.store.config().expiry.serve_stale)
    }

    /// The filter rejects no key in a warm-up, while a change feed is stalled, or that has a local value.
    fn check_filter(&self, key: &CacheKey<K>, is_warmup: bool) -> FilterResult {
        let Some(filter) = &self.filter else { return FilterResult::Pass };
        let may_exist = || {
            let now = Timestamp::now();
            let has_value = |entry: Entry<V>| entry.value().is_some();
            self.store.watermarks().stalls_at().get() <= now
                || self.store.read_local(key, now).entry.is_some_and(has_value)
        };
        match filter.check_key(key.hash) {
            FilterResult::Absent if is_warmup || may_exist() => FilterResult::Verify,
            result => result,
        }
    }

    fn report_to_filter(&self, key: &CacheKey<K>, filter_result: FilterResult, result: &Answer<V>) {
        if filter_result == FilterResult::Verify
            && result.value().is_some()
            && result.source() != Source::Fallback
            && self.filter.as_ref().is_some_and(|filter| filter.record_false_negative(key.hash))
        {
            let message = "the filter lacks many existing keys, so all keys pass temporarily";
            self.store.log_warning(key, format_args!("{message}"));
        }
    }

    /// Applies stale-if-error after a failed load. `cached` is the read before that load.
    async fn get_stale_or_fallback(
        &self,
        key: &CacheKey<K>,
        cached: &TierRead<V>,
    ) -> Option<Answer<V>> {
        if cached.entry.is_some() {
            // The entry may have been invalidated during the load, so it is read again.
            let current = if cached.has_remote_error() {
                self.store.read_local(key, Timestamp::now())
            } else {
                self.store.read(key, ReadHints::default()).await
            };
            let stale_window = self.store.config().expiry.error_window();
            if let Some(result) = current.to_result(stale_window, Timestamp::now()) {
                return Some(Answer::new(result));
            }
        }
        Some(Answer::uncached(Some(self.fallback.as_ref()?(&key.key)), Source::Fallback))
    }
}
