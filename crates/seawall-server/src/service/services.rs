//! The immutable set of services of one configuration.

use std::sync::Arc;

use indexmap::IndexMap;
use seawall::Seawall;

use super::cache_service::CacheService;
use super::feeds::Feeds;
use super::stock_service::StockService;

/// Caches and stocks are indexed by name, and iterate in the order of the configuration file.
pub struct Services {
    seawall: Seawall,
    caches: IndexMap<String, Arc<CacheService>>,
    stocks: IndexMap<String, StockService>,
    feeds: Feeds,
}

impl Services {
    pub(super) fn new(
        seawall: Seawall,
        caches: IndexMap<String, Arc<CacheService>>,
        stocks: IndexMap<String, StockService>,
        feeds: Feeds,
    ) -> Self {
        Self { seawall, caches, stocks, feeds }
    }

    pub fn seawall(&self) -> &Seawall {
        &self.seawall
    }

    pub fn feeds(&self) -> &Feeds {
        &self.feeds
    }

    pub fn cache_names(&self) -> impl Iterator<Item = &str> {
        self.caches.keys().map(String::as_str)
    }

    pub fn get_cache(&self, name: &str) -> Option<&Arc<CacheService>> {
        self.caches.get(name)
    }

    pub fn get_stock(&self, name: &str) -> Option<&StockService> {
        self.stocks.get(name)
    }

    /// Waits for the feeds, and then for the filter and the warm-up of each cache. A cache with
    /// rules starts its filter and warm-up only after a call of this method.
    pub async fn wait_until_ready(&self) {
        self.feeds.wait_until_ready().await;
        for cache in self.caches.values() {
            cache.wait_until_ready().await;
        }
    }
}
