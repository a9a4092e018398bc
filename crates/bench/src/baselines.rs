//! Other two-tier cache crates, each in its fastest configuration that still reads through both
//! tiers. None of these versions supports Redis Cluster.
//!
//! | Crate | Configuration | Commands for a Redis hit |
//! |---|---|---|
//! | multi-tier-cache | quick_cache as the first tier; promotes one hit in ten | `GET` and `PTTL`, pipelined |
//! | amalgam-cache | Values in an `Arc`; tags disabled, which saves a command | `GET` |
//! | oxcache | moka, then Redis, with backfill | `GET`, then `TTL` |

use std::convert::Infallible;
use std::sync::Arc;

use amalgam::provider::{JsonSerializer, RedisDistributedCache, RedisDistributedLocker};
use multi_tier_cache::{CacheStrategy, CacheSystemBuilder, QuickCacheBackend, TierConfig};
use oxcache::backend::CacheReader;
use oxcache::{ChainCache, MokaMemoryBackend, RedisBackend};

use crate::candidate::{Candidate, TTL, fill_redis, get_local_capacity};
use crate::product::Product;

fn encode_product(key: u64) -> Vec<u8> {
    serde_json::to_vec(&Product::new(key)).unwrap()
}

async fn build_multi_tier_candidate(url: &str) -> Candidate {
    let local = Arc::new(QuickCacheBackend::new(get_local_capacity()).unwrap());
    let redis = Arc::new(multi_tier_cache::RedisCache::with_url(url).await.unwrap());
    let system = CacheSystemBuilder::new().with_tier(local, TierConfig::as_l1());
    let cache = system.with_tier(redis, TierConfig::as_l2()).build().await.unwrap().cache_manager;
    fill_redis(async |key| {
        let redis_key = format!("multi:{key}");
        let ttl = CacheStrategy::Custom(TTL);
        cache.set_with_strategy(&redis_key, encode_product(key).into(), ttl).await.unwrap();
    })
    .await;
    Candidate::new("multi-tier-cache", cache, async |cache, key| {
        cache.get_typed::<Product>(&format!("multi:{key}")).await.unwrap().unwrap().id
    })
}

/// With `uses_lock`, processes share a load through a lock in Redis.
pub async fn build_amalgam_cache(url: &str, uses_lock: bool) -> amalgam::Cache<Arc<Product>> {
    let mut cache = amalgam::Cache::builder();
    if uses_lock {
        let locker = RedisDistributedLocker::connect(url).await.unwrap();
        cache = cache.distributed_locker(Arc::new(locker));
    }
    cache
        .distributed(Arc::new(RedisDistributedCache::connect(url).await.unwrap()))
        .serializer(Arc::new(JsonSerializer))
        .default_options(amalgam::EntryOptions::default().with_duration(TTL))
        .max_capacity(get_local_capacity())
        .disable_tagging(true)
        .try_build()
        .unwrap()
}

async fn build_amalgam_candidate(url: &str) -> Candidate {
    let cache = build_amalgam_cache(url, false).await;
    fill_redis(async |key| {
        cache.set(format!("amalgam:{key}"), Arc::new(Product::new(key))).await.unwrap();
    })
    .await;
    Candidate::new("amalgam-cache", cache, async |cache, key| {
        cache.try_get(format!("amalgam:{key}")).await.unwrap().unwrap().id
    })
}

/// Reads `key`, and awaits `load` on a miss.
pub async fn read_amalgam<F>(cache: amalgam::Cache<Arc<Product>>, key: u64, load: F) -> u64
where
    F: Future<Output = Product> + Send + 'static,
{
    let load = |_| async { Ok::<_, Infallible>(Arc::new(load.await)) };
    cache.get_or_set(format!("amalgam:{key}"), load).await.unwrap().id
}

async fn build_oxcache_candidate(url: &str) -> Candidate {
    let local = MokaMemoryBackend::builder().capacity(get_local_capacity()).build();
    let chain = ChainCache::builder().backend(local).backend(RedisBackend::new(url).await.unwrap());
    let cache = chain.enable_backfill().build();
    fill_redis(async |key| {
        cache.set(&format!("ox:{key}"), encode_product(key), Some(TTL)).await.unwrap()
    })
    .await;
    Candidate::new("oxcache", cache, async |cache, key| {
        let json = cache.get(&format!("ox:{key}")).await.unwrap().unwrap();
        serde_json::from_str::<Product>(str::from_utf8(&json).unwrap()).unwrap().id
    })
}

pub async fn build_candidates(url: &str) -> [Candidate; 3] {
    [
        build_multi_tier_candidate(url).await,
        build_amalgam_candidate(url).await,
        build_oxcache_candidate(url).await,
    ]
}
