//! Cases that vary the number of keys or the value size of one caller's calls.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::stream;
use seawall::{Cache, CacheBuilder, Filter, Key, Keys, Source};
use testkit::{RedisServer, wait_until};

use super::measurement::{Costs, connect_instance, measure_micros, wait_until_empty};
use crate::product::{Product, create_product_cache_builder};
use crate::report::{measure_medians, measure_medians_over};

const MAX_MEMORY: u64 = 1 << 30;

/// A product cache for any key type. A product's id is the origin's version at the time of the
/// load.
async fn connect_versioned_builder<K: Key>(
    redis: &RedisServer,
    version: &Arc<AtomicU64>,
) -> CacheBuilder<K, Product> {
    let version = version.clone();
    connect_instance(redis).await.cache("product").max_memory(MAX_MEMORY).batch_loader(
        move |keys: Vec<K>| {
            let version = version.load(Ordering::Relaxed);
            let rows = keys.into_iter().map(move |key| (key, Product::new(version)));
            async { Ok::<_, Infallible>(rows) }
        },
    )
}

/// Returns the microseconds per key of one `get_many`. Every result must have `version`. At least
/// 90% must come from `source`, because a late invalidation message may remove a local entry.
async fn measure_get_many<K: Key>(
    cache: &Cache<K, Product>,
    keys: &[K],
    version: u64,
    source: Source,
) -> f64 {
    measure_micros(keys.len() as u64, async {
        let mut other_source_count = 0;
        for found in cache.get_many(keys).await.unwrap().into_iter().map(Option::unwrap) {
            assert_eq!(found.id, version);
            other_source_count += usize::from(found.source() != source);
        }
        assert!(
            other_source_count <= keys.len() / 10,
            "{other_source_count} results are not from {source:?}"
        );
    })
    .await
}

/// Large sizes need fewer rounds for a stable median.
fn choose_round_count(size: u64) -> usize {
    (300_000 / size).clamp(3, 25) as usize
}

/// Each round uses new keys. Otherwise some keys would become hot and be reloaded before the caller
/// reads them.
pub async fn measure_keys<K: Key>(redis: &RedisServer, count: u64, key: fn(u64) -> K) -> Costs {
    let version = Arc::<AtomicU64>::default();
    let cache = connect_versioned_builder(redis, &version).await.build().unwrap();
    let other = connect_versioned_builder(redis, &version).await.build().unwrap();
    let costs = measure_medians_over(choose_round_count(count), async || {
        let current_version = version.load(Ordering::Relaxed);
        let keys: Vec<_> =
            (current_version * count..(current_version + 1) * count).map(key).collect();
        let load = measure_get_many(&cache, &keys, current_version, Source::Origin).await;
        let local = measure_get_many(&cache, &keys, current_version, Source::Local).await;
        let remote = measure_get_many(&other, &keys, current_version, Source::Redis).await;
        version.fetch_add(1, Ordering::Relaxed);
        let invalidate = measure_micros(count, async {
            cache.invalidate_many(&keys).await.unwrap();
            wait_until_empty(std::slice::from_ref(&other));
        })
        .await;
        measure_get_many(&cache, &keys, current_version + 1, Source::Origin).await;
        cache.invalidate_many(&keys).await.unwrap();
        vec![load, local, remote, invalidate]
    });
    let labels = ["load, µs per key", "local hit", "Redis hit", "invalidation on both instances"];
    labels.into_iter().zip(costs.await).collect()
}

pub async fn measure_values(redis: &RedisServer, bytes: u64) -> Costs {
    // Random alphanumeric characters, which do not compress.
    let text = &*(0..bytes).map(|_| fastrand::alphanumeric()).collect::<String>().leak();
    let cache = connect_instance(redis)
        .await
        .cache::<u64, String>("text")
        .local_ttl(Duration::ZERO)
        .loader(move |_| async move { Ok::<_, Infallible>(Some(text.into())) })
        .build()
        .unwrap();
    let read = async |source| {
        let found = cache.get(&7).await.unwrap().unwrap();
        assert_eq!((found.as_str(), found.source()), (text, source));
    };
    let [load, hit] = measure_medians(async || {
        cache.invalidate(&7).await.unwrap();
        [
            measure_micros(bytes, read(Source::Origin)).await,
            measure_micros(bytes, read(Source::Redis)).await,
        ]
    })
    .await;
    vec![("load, ns per byte", load * 1e3), ("Redis hit", hit * 1e3)]
}

pub async fn measure_tags(redis: &RedisServer, entries: u64, tags: u64) -> Costs {
    let keys: Vec<_> = (0..entries).collect();
    let version = Arc::default();
    let start_instance = async || {
        let cache = connect_versioned_builder(redis, &version).await;
        cache.tags(move |key: &u64| [format!("group:{}", key % tags)]).build().unwrap()
    };
    let cache = start_instance().await;
    let costs = measure_medians_over(3, async || {
        let current_version = version.load(Ordering::Relaxed);
        let other = start_instance().await;
        let load = measure_get_many(&cache, &keys, current_version, Source::Origin).await;
        let local = measure_get_many(&cache, &keys, current_version, Source::Local).await;
        let remote = measure_get_many(&other, &keys, current_version, Source::Redis).await;
        version.fetch_add(1, Ordering::Relaxed);
        let invalidate = measure_micros(tags, async {
            for tag in 0..tags {
                cache.invalidate_tag(&format!("group:{tag}")).await.unwrap();
            }
        });
        vec![load, local, remote, invalidate.await]
    });
    let labels = ["load, µs per key", "local hit", "Redis hit", "invalidate_tag, µs per call"];
    labels.into_iter().zip(costs.await).collect()
}

pub async fn measure_warm_up(redis: &RedisServer, count: u64) -> Costs {
    let warm = async |loads| {
        let all_keys = Keys::stream(move || stream::iter((0..count).map(Ok::<_, Infallible>)));
        let cache = create_product_cache_builder(&connect_instance(redis).await)
            .max_memory(MAX_MEMORY)
            .warm(all_keys)
            .build()
            .unwrap();
        let cost = measure_micros(count, cache.ready()).await;
        assert_eq!((cache.stats().entries, cache.stats().loads), (count, loads));
        (cost, cache)
    };
    let (from_origin, cache) = warm(count).await;
    let (from_redis, _) = warm(0).await;
    let clear = measure_micros(count, async { cache.clear().await.unwrap() }).await;
    assert_eq!(cache.get(&0).await.unwrap().unwrap().source(), Source::Origin);
    vec![("from the origin, µs per key", from_origin), ("from Redis", from_redis), ("clear", clear)]
}

/// Measures the time from connecting until a cache is ready and has served a read. Redis has
/// `count` unrelated keys, and the filter has `count` keys.
pub async fn measure_startup(redis: &RedisServer, count: u64) -> Costs {
    let fill_script = "for n = 1, ARGV[1] do redis.call('SET', 'other:' .. n, '') end";
    redis.execute(&["EVAL", fill_script, "0", &count.to_string()]);
    let start_instance = async |has_filter| {
        let mut cache = create_product_cache_builder(&connect_instance(redis).await);
        if has_filter {
            let all_keys = Keys::stream(move || stream::iter((0..count).map(Ok::<_, Infallible>)));
            cache = cache.filter(Filter::new(all_keys));
        }
        let cache = cache.build().unwrap();
        cache.ready().await;
        wait_until("the filter is active", async || !has_filter || cache.stats().filter_bytes > 0)
            .await;
        assert_eq!(cache.get(&7).await.unwrap().unwrap().id, 7);
    };
    let [without_filter] =
        measure_medians(async || [measure_micros(1000, start_instance(false)).await]).await;
    let filter_build = measure_micros(count, start_instance(true)).await;
    let [filter_fetch] =
        measure_medians(async || [measure_micros(count, start_instance(true)).await]).await;
    vec![
        ("without a filter, ms in total", without_filter),
        ("building a filter, µs per key", filter_build),
        ("fetching the filter", filter_fetch),
    ]
}
