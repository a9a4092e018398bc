//! Invalidation by tag. Each key has the tags `ten:<key / 10>` and `parity:<key % 2>`.

use seawall::{CacheBuilder, Error, Seawall, Source};
use testkit::{Deployment, MockOrigin, RedisServer, Topology, wait_until};

use crate::fixtures::*;

fn configure_tags(cache: CacheBuilder<u64, u64>) -> CacheBuilder<u64, u64> {
    cache.tags(|key| [format!("ten:{}", key / 10), format!("parity:{}", key % 2)])
}

fn build_tagged_cache(seawall: &Seawall, origin: &MockOrigin) -> TestCache {
    configure_tags(create_cache_builder(seawall, origin)).build().unwrap()
}

#[tokio::test]
async fn tag_invalidates_only_its_keys() {
    run_with_and_without_redis(async |seawall| {
        let origin = MockOrigin::default();
        let cache = build_tagged_cache(&seawall, &origin);
        origin.write_row(12, None);
        for _ in 0..4 {
            cache.get_many(&[10, 11, 12, 20, 21]).await.unwrap();
        }
        assert_eq!((origin.call_count(), get_fresh(&cache, 10).await), (5, (1, Source::Local)));
        [10, 11, 12, 20, 21].into_iter().for_each(|key| origin.write_row(key, 2));
        cache.invalidate_tag("ten:1").await.unwrap();
        for (key, value) in [(10, 2), (11, 2), (12, 2), (20, 1), (21, 1)] {
            assert_eq!(get_fresh(&cache, key).await.0, value, "{key}");
        }
        cache.invalidate_tag("parity:1").await.unwrap();
        assert_eq!([get_fresh(&cache, 20).await.0, get_fresh(&cache, 21).await.0], [1, 2]);
    })
    .await;
}

#[tokio::test]
async fn existing_and_new_instances_reload_after_a_tag_invalidation() {
    let cluster = Deployment::start(Topology::Cluster);
    let origin = MockOrigin::default();
    let start_instance = async |instance| {
        build_tagged_cache(&connect_with_long_timeout(cluster.url(instance)).await, &origin)
    };
    let writer = start_instance(0).await;
    let old = start_instance(1).await;
    old.get_many(&list_keys(10..20)).await.unwrap();
    assert_eq!(get_fresh(&writer, 10).await, (1, Source::Redis));
    (10..20).for_each(|key| origin.write_row(key, 2));
    writer.invalidate_tag("ten:1").await.unwrap();
    let new = start_instance(2).await;
    for key in 10..15 {
        assert_eq!(get_fresh(&new, key).await, (2, Source::Origin));
        wait_for_value(&old, key + 5, 2).await;
    }
    assert_eq!(origin.call_count(), 20);
}

#[tokio::test]
async fn load_started_before_a_tag_invalidation_is_not_shared_or_cached() {
    run_with_and_without_redis(async |seawall| {
        let origin = MockOrigin::default();
        let cache = build_tagged_cache(&seawall, &origin);
        let block_guard = origin.block_loads(1);
        let early_read = spawn_get(&cache, 10);
        origin.wait_for_calls(1).await;
        origin.write_row(10, 2);
        cache.invalidate_tag("ten:1").await.unwrap();
        let late_read = spawn_get(&cache, 10);
        wait_until("the second read has joined the load", async || cache.stats().joined == 1).await;
        drop(block_guard);
        assert_eq!(
            [early_read.await.unwrap().unwrap(), late_read.await.unwrap().unwrap()],
            [1, 2].map(Some)
        );
        assert_eq!(get_fresh(&cache, 10).await.0, 2);
    })
    .await;
}

#[tokio::test]
async fn fill_after_a_tag_invalidation_is_not_used_by_another_instance() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [cache_a, cache_b] = build_cache_pair(&redis, &origin, configure_tags).await;
    let block_guard = origin.block_loads(1);
    let early_read = spawn_get(&cache_a, 10);
    origin.wait_for_calls(1).await;
    origin.write_row(10, 2);
    cache_b.invalidate_tag("ten:1").await.unwrap();
    // Another key with the same tag creates a new generation before the old load completes.
    get_fresh(&cache_b, 12).await;
    drop(block_guard);
    early_read.await.unwrap().unwrap();
    assert_eq!(get_fresh(&cache_b, 10).await.0, 2);
}

#[tokio::test]
async fn tag_invalidation_is_one_delete_for_any_number_of_entries() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let cache = build_tagged_cache(&connect_with_long_timeout(redis.url()).await, &origin);
    cache.get_many(&list_keys(0..2000)).await.unwrap();
    let del_count = redis.get_command_count("del");
    cache.invalidate_tag("parity:0").await.unwrap();
    assert_eq!(redis.get_command_count("del"), del_count + 1);
    cache.get_many(&list_keys(0..2000)).await.unwrap();
    assert_eq!(origin.call_count(), 3000);
    let ttls = ["row:1", "@seawall:tag:row:parity:1"].map(|key| redis.query::<i64>(&["TTL", key]));
    assert!(0 < ttls[0] && ttls[0] <= ttls[1], "{ttls:?}");
}

#[tokio::test]
async fn tagged_value_is_served_on_error_during_an_outage_until_its_tag_is_invalidated() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let cache = build_tagged_cache(&connect_with_long_timeout(redis.url()).await, &origin);
    get_fresh(&cache, 10).await;
    redis.kill();
    origin.set_failing(true);
    wait_until("the entry is stale", async || cache.get(&10).await.unwrap().unwrap().is_stale())
        .await;
    assert!(matches!(cache.invalidate_tag("ten:1").await, Err(Error::Redis(_))));
    assert!(matches!(cache.get(&10).await, Err(Error::Loader(_))));
}

#[tokio::test]
async fn value_from_a_lagging_replica_after_a_tag_invalidation_expires_early() {
    run_with_and_without_redis(async |seawall| {
        let origin = MockOrigin::default();
        let replica = seawall.origin("replica").replica_lag(millis(500)).build().unwrap();
        let cache = configure_tags(create_cache_builder(&seawall, &origin))
            .origin(&replica)
            .build()
            .unwrap();
        get_fresh(&cache, 20).await;
        tokio::time::sleep(millis(600)).await;
        cache.invalidate_tag("ten:1").await.unwrap();
        cache.get(&10).await.unwrap();
        origin.write_row(10, 2);
        wait_for_value(&cache, 10, 2).await;
    })
    .await;
}

#[tokio::test]
async fn flood_of_missing_keys_leaves_no_more_tags_than_negative_entries() {
    let redis = RedisServer::start();
    let cache = connect_with_long_timeout(redis.url())
        .await
        .cache::<u64, u64>("row")
        .tags(|key| [key.to_string()])
        .batch_loader(async |_| std::io::Result::Ok([]))
        .build()
        .unwrap();
    cache.get_many(&list_keys(0..10_000)).await.unwrap();
    let [entry_count, tag_count] =
        ["row:*", "@seawall:tag:*"].map(|keys| redis.query::<Vec<String>>(&["KEYS", keys]).len());
    assert!(
        tag_count <= entry_count && (1..6000).contains(&entry_count),
        "{tag_count} tags, {entry_count} entries"
    );
    let tracked_count: usize = redis.get_info_field("tracking_total_keys").unwrap();
    assert!(tracked_count <= entry_count + tag_count + 10, "{tracked_count} keys are tracked");
}

#[tokio::test]
async fn tags_count_toward_the_size_of_the_local_tier() {
    run_with_and_without_redis(async |seawall| {
        let cache = create_cache_builder(&seawall, &MockOrigin::default())
            .tags(|key| [format!("{key:01000}")])
            .build()
            .unwrap();
        wait_until("all 20 entries are in the local tier", async || {
            cache.get_many(&list_keys(0..20)).await.is_ok() && cache.stats().entries == 20
        })
        .await;
        assert!(cache.stats().bytes > 20_000, "{} bytes", cache.stats().bytes);
    })
    .await;
}

#[tokio::test]
async fn tag_count_and_length_are_limited_and_tags_must_be_configured() {
    let seawall = Seawall::local();
    let origin = MockOrigin::default();
    let cache = create_cache_builder(&seawall, &origin)
        .tags(|&key| (0..key).map(|tag| tag.to_string()))
        .build()
        .unwrap();
    assert!(cache.get(&0).await.is_ok() && cache.get(&16).await.is_ok());
    assert!(matches!(cache.get(&17).await, Err(Error::InvalidKey(_))));
    assert!(matches!(cache.invalidate_tag(&"x".repeat(1025)).await, Err(Error::InvalidKey(_))));
    let untagged = build_cache(&Seawall::local(), &origin).invalidate_tag("x").await;
    assert!(matches!(untagged, Err(Error::Config { setting: "tags", .. })));
}
