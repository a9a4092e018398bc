//! Memory use is bounded, and dropped caches release their resources.

use std::io;
use std::sync::Arc;

use futures_util::future::join_all;
use seawall::{BoxError, Cache, CacheBuilder, Codec, Seawall};
use testkit::{MockOrigin, RedisServer, wait_until};

use crate::fixtures::*;

/// Each value holds a clone of one `Arc`, so the strong count tracks the number of live values.
#[derive(Clone)]
struct CountedValue(#[expect(dead_code, reason = "only the reference count is used")] Arc<()>);

impl Codec<CountedValue> for CountedValue {
    fn encode(&self, _: &CountedValue, bytes: &mut Vec<u8>) -> Result<(), BoxError> {
        bytes.extend([0; 1000]);
        Ok(())
    }

    fn decode(&self, _: &[u8]) -> Result<CountedValue, BoxError> {
        Ok(self.clone())
    }
}

fn create_counted_cache_builder(
    seawall: &Seawall,
    ref_counter: &Arc<()>,
) -> CacheBuilder<u32, CountedValue> {
    let value = CountedValue(ref_counter.clone());
    let cache = seawall.cache_with_codec("counted", value.clone());
    cache.loader(move |_| std::future::ready(io::Result::Ok(Some(value.clone()))))
}

async fn overwrite_random_keys(cache: &Cache<u32, CountedValue>) {
    let spawn_writer = |seed| {
        let cache = cache.clone();
        let mut rng = fastrand::Rng::with_seed(seed);
        tokio::spawn(async move {
            for _ in 0..1000 {
                let key = rng.u32(..3000);
                cache.refresh(&key).await.unwrap();
                // These hits promote the entry to the thread cache.
                for _ in 0..4 {
                    cache.get(&key).await.unwrap();
                }
            }
        })
    };
    join_all((0..8).map(spawn_writer)).await.into_iter().for_each(Result::unwrap);
}

#[tokio::test(flavor = "multi_thread")]
async fn overwrites_beyond_capacity_retain_only_cached_values() {
    run_with_and_without_redis(async |seawall| {
        let ref_counter = Arc::new(());
        // The codec, the loader and this test each hold one reference.
        let count_live_values = || Arc::strong_count(&ref_counter).saturating_sub(3) as u64;

        let cache =
            create_counted_cache_builder(&seawall, &ref_counter).max_entries(100).build().unwrap();
        overwrite_random_keys(&cache).await;
        wait_until("only cached values are alive", async || {
            count_live_values() == cache.stats().entries
        })
        .await;
        assert!((50..=100).contains(&count_live_values()));
        drop(cache);
        wait_until("the dropped cache has freed all values", async || {
            Arc::strong_count(&ref_counter) == 1
        })
        .await;

        let cache = create_counted_cache_builder(&seawall, &ref_counter)
            .max_memory(200_000)
            .build()
            .unwrap();
        overwrite_random_keys(&cache).await;
        wait_until("only cached values are alive", async || {
            count_live_values() == cache.stats().entries
        })
        .await;
        assert!((100_000..=200_000).contains(&cache.stats().bytes) && count_live_values() < 200);
        let initial_refresh_count = cache.stats().refreshes;
        cache.clear().await.unwrap();
        // A load that is completing still holds its value, and a hot key may be reloaded.
        wait_until("the clear has freed all removed values", async || {
            count_live_values() == cache.stats().entries
        })
        .await;
        let stats = cache.stats();
        assert!(
            stats.entries <= stats.refreshes - initial_refresh_count
                && stats.bytes <= 2000 * stats.entries
        );
    })
    .await;
}

#[tokio::test]
async fn dropped_instance_leaves_no_task_or_connection() {
    let redis = RedisServer::start();
    let cache = build_cache(&connect_with_long_timeout(redis.url()).await, &MockOrigin::default());
    get_fresh(&cache, 7).await;
    drop(cache);
    wait_until("all tasks and connections are closed", async || {
        count_tasks() == 0 && redis.get_info_field("connected_clients") == Some(1)
    })
    .await;
}
