//! Redis Cluster: sharding, slot migration and shard failure.

use std::time::Instant;

use seawall::{Seawall, Source};
use testkit::{Deployment, MockOrigin, Topology, wait_until};

use crate::fixtures::*;

#[tokio::test(flavor = "multi_thread")]
async fn keys_in_many_slots_reload_after_invalidate_many_or_clear() {
    let redis = Deployment::start(Topology::Cluster);
    let origin = MockOrigin::default();
    let [cache_a, cache_b] = [
        connect_with_long_timeout(redis.url(0)).await,
        connect_with_long_timeout(redis.url(1)).await,
    ]
    .map(|seawall| build_cache(&seawall, &origin));
    let keys = list_keys(0..1000);
    let all_keys_have_version = async |cache: &TestCache, version| {
        cache.get_many(&keys).await.unwrap().iter().all(|found| found.as_deref() == Some(&version))
    };
    assert!(all_keys_have_version(&cache_a, 1).await && all_keys_have_version(&cache_b, 1).await);
    assert!(
        redis.list_primaries().iter().all(|&node| redis.node(node).query::<u64>(&["DBSIZE"]) > 250)
    );
    for version in [2, 3] {
        keys.iter().for_each(|&key| origin.write_row(key, version));
        if version == 2 { cache_a.invalidate_many(&keys).await } else { cache_a.clear().await }
            .unwrap();
        assert!(all_keys_have_version(&cache_a, version).await);
        wait_until("the second instance reads the new version", async || {
            all_keys_have_version(&cache_b, version).await
        })
        .await;
    }
    assert_eq!(
        (origin.call_count(), cache_a.stats().bypasses + cache_b.stats().bypasses),
        (3000, 0)
    );
    assert!(
        redis.nodes().iter().all(|node| node.get_info_field::<String>("errorstat_MOVED").is_none())
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn hash_tag_in_the_prefix_stores_all_keys_on_one_shard() {
    let redis = Deployment::start(Topology::Cluster);
    let origin = MockOrigin::default();
    let seawall = Seawall::redis(redis.url(0)).prefix("{shop}:").timeout(millis(10_000));
    let cache = build_cache(&seawall.connect().await.unwrap(), &origin);
    cache.get_many(&list_keys(0..100)).await.unwrap();
    let redis_keys: Vec<String> =
        redis.node(redis.find_key_owner("shop")).query(&["KEYS", "*:row:*"]);
    assert_eq!(redis_keys.len(), 100);
    cache.clear().await.unwrap();
    assert_eq!((get_fresh(&cache, 7).await.1, cache.stats().bypasses), (Source::Origin, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn key_is_consistent_while_its_slot_migrates_to_an_existing_or_new_node() {
    let mut redis = Deployment::start(Topology::Cluster);
    let origin = MockOrigin::default();
    let [cache_a, cache_b] = [
        connect_with_long_timeout(redis.url(0)).await,
        connect_with_long_timeout(redis.url(1)).await,
    ]
    .map(|seawall| build_cache(&seawall, &origin));
    let other = (redis.find_key_owner("row:7") + 1) % 3;
    let new_node = redis.add_cluster_node();
    redis.wait_until_healthy();
    let runtime = tokio::runtime::Handle::current();
    let mut version = 1;
    for target in [other, new_node, other] {
        std::thread::scope(|scope| {
            let migration = scope.spawn(|| redis.migrate_slot("row:7", target, millis(300)));
            tokio::task::block_in_place(|| {
                while !migration.is_finished() {
                    version += 1;
                    origin.write_row(7, version);
                    assert_eq!(*runtime.block_on(cache_a.refresh(&7)).unwrap().unwrap(), version);
                    runtime.block_on(wait_for_value(&cache_b, 7, version));
                }
            });
        });
    }
    assert!(version > 3, "only {} writes overlapped the migrations", version - 1);
    assert!(redis.node(other).get_info_field::<String>("errorstat_ASK").is_some());
    wait_until_redis_used(&cache_a, 7).await;
    assert!(redis.node(other).query::<bool>(&["EXISTS", "row:7"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn failed_shard_affects_only_its_keys_and_recovers_within_2_s_of_promotion() {
    let redis = Deployment::start(Topology::Cluster);
    let origin = MockOrigin::default();
    let seawall = Seawall::connect(redis.url(0)).await.unwrap();
    // Local entries are disabled, so every hit comes from Redis.
    let cache = create_cache_builder(&seawall, &origin).local_ttl(millis(0)).build().unwrap();
    for key in 0..30 {
        wait_until_redis_used(&cache, key).await;
    }
    let replica = redis.find_replica(0);
    let (failed_shard_keys, healthy_shard_keys): (Vec<u64>, _) =
        (0..30).partition(|key| redis.find_key_owner(&format!("row:{key}")) == 0);
    redis.node(0).kill();
    wait_until("the replica is promoted", async || {
        for &key in &healthy_shard_keys {
            assert_eq!(get_fresh(&cache, key).await.1, Source::Redis);
        }
        assert_eq!(get_fresh(&cache, failed_shard_keys[0]).await.0, 1);
        redis.is_primary(replica)
    })
    .await;
    let promoted_at = Instant::now();
    wait_until_redis_used(&cache, failed_shard_keys[0]).await;
    println!("recovered {:?} after the promotion", promoted_at.elapsed());
    assert!(promoted_at.elapsed() < millis(2000));
    assert_eq!(get_fresh(&cache, healthy_shard_keys[0]).await.1, Source::Redis);
}

#[tokio::test(flavor = "multi_thread")]
async fn recently_invalidated_key_is_stored_again_soon_after_its_slot_migrates() {
    let redis = Deployment::start(Topology::Cluster);
    let origin = MockOrigin::default();
    let cache = create_cache_builder(&connect_with_long_timeout(redis.url(0)).await, &origin)
        .when_redis_is_down(seawall::WhenRedisIsDown::Refuse)
        .build()
        .unwrap();
    wait_until_redis_used(&cache, 7).await;
    tokio::time::sleep(millis(300)).await;
    redis.migrate_slot("row:7", (redis.find_key_owner("row:7") + 1) % 3, millis(0));
    let is_reloaded = async || cache.get(&7).await.is_ok() && origin.call_count() == 2;
    assert!(wait_until("the key is loaded on its new shard", is_reloaded).await < millis(5000));
}
