//! Automatic pipelining of reads and fills, and leases acquired without a prior read.

use std::io;

use seawall::{Breaker, Seawall, Source};
use testkit::{MockOrigin, RedisServer};

use crate::fixtures::*;

/// The value of a key is the key plus row 0 of `origin`. Each batch is one call of `origin`.
fn build_offset_cache(seawall: &Seawall, origin: &MockOrigin) -> TestCache {
    let origin = origin.clone();
    let cache = seawall.cache("row").batch_loader(move |keys: Vec<u64>| {
        let call = origin.load(0);
        async move {
            let offset = call.await?.unwrap();
            io::Result::Ok(keys.into_iter().map(move |key| (key, key + offset)))
        }
    });
    cache.build().unwrap()
}

async fn read_batch(cache: &TestCache) -> Vec<(u64, Source)> {
    let found = cache.get_many(&list_keys(100..140)).await.unwrap().into_iter().flatten();
    found.map(|found| (*found, found.source())).collect()
}

/// Returns the expected result of [`read_batch`] when row 0 is 1. Key 107 has `result_for_107`
/// instead.
fn build_expected_batch(source: Source, result_for_107: (u64, Source)) -> Vec<(u64, Source)> {
    (100..140).map(|key| if key == 107 { result_for_107 } else { (key + 1, source) }).collect()
}

#[tokio::test]
async fn pipelined_keys_receive_their_own_values_and_invalidations() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [cache_a, cache_b] =
        connect_two_instances(&redis).await.map(|seawall| build_offset_cache(&seawall, &origin));
    wait_until_redis_used(&cache_a, 1).await;
    wait_until_redis_used(&cache_b, 2).await;
    let get_count = redis.get_command_count("get");
    let eval_count = redis.get_command_count("eval");
    assert_eq!(
        read_batch(&cache_a).await,
        build_expected_batch(Source::Origin, (108, Source::Origin))
    );
    assert_eq!(
        read_batch(&cache_b).await,
        build_expected_batch(Source::Redis, (108, Source::Redis))
    );
    assert!(
        redis.get_command_count("get") - get_count < 10
            && redis.get_command_count("eval") - eval_count < 10
    );

    origin.write_row(0, 5);
    redis.execute(&["DEL", "row:107"]);
    for (cache, source) in [(&cache_a, Source::Origin), (&cache_b, Source::Redis)] {
        wait_for_pushes(cache).await;
        assert_eq!(read_batch(cache).await, build_expected_batch(Source::Local, (112, source)));
    }
}

#[tokio::test]
async fn pipelined_fill_is_rejected_only_for_the_key_whose_lease_was_revoked() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [cache_a, cache_b] =
        connect_two_instances(&redis).await.map(|seawall| build_offset_cache(&seawall, &origin));
    wait_until_redis_used(&cache_a, 1).await;
    let call_count = origin.call_count();
    let block_guard = origin.block_loads(1);
    let write = async {
        origin.wait_for_calls(call_count + 1).await;
        origin.write_row(0, 5);
        redis.execute(&["DEL", "row:107"]);
        drop(block_guard);
    };
    tokio::join!(read_batch(&cache_a), write);
    assert_eq!(
        read_batch(&cache_b).await,
        build_expected_batch(Source::Redis, (112, Source::Origin))
    );
}

#[tokio::test]
async fn foreign_hash_in_a_pipelined_read_is_bypassed_immediately() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let cache = build_offset_cache(&connect_with_long_timeout(redis.url()).await, &origin);
    wait_until_redis_used(&cache, 1).await;
    let bypass_count = cache.stats().bypasses;
    for key in 100..140 {
        redis.execute(&["HSET", &format!("row:{key}"), "their", "hash"]);
    }
    assert_eq!(
        read_batch(&cache).await,
        build_expected_batch(Source::Origin, (108, Source::Origin))
    );
    assert_eq!(cache.stats().bypasses - bypass_count, 40);
    assert!(redis.get_command_count("set") < 60, "{} SET commands", redis.get_command_count("set"));
    assert_eq!(redis.query::<String>(&["HGET", "row:107", "their"]), "hash");
}

/// Builds a cache that has missed in Redis for 100 consecutive keys.
async fn build_cold_cache(
    redis: &RedisServer,
    build: impl FnOnce(&Seawall) -> TestCache,
) -> TestCache {
    let cache = build(&connect_with_long_timeout(redis.url()).await);
    wait_until_redis_used(&cache, 1).await;
    for key in 1000..1100 {
        get_fresh(&cache, key).await;
    }
    cache
}

#[tokio::test]
async fn cold_cache_acquires_a_lease_without_a_get_and_still_tracks_the_key() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let cache = build_cold_cache(&redis, |seawall| build_cache(seawall, &origin)).await;
    let get_count = redis.get_command_count("get");
    assert_eq!(get_fresh(&cache, 7).await, (1, Source::Origin));
    assert_eq!(
        (get_fresh(&cache, 7).await.1, redis.get_command_count("get")),
        (Source::Local, get_count)
    );
    origin.write_row(7, 2);
    redis.execute(&["DEL", "row:7"]);
    wait_for_value(&cache, 7, 2).await;
}

#[tokio::test]
async fn cold_cache_reads_an_existing_entry_when_it_cannot_acquire_the_lease() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let other = build_cache(&connect_with_long_timeout(redis.url()).await, &origin);
    wait_until_redis_used(&other, 7).await;
    let breaker = Breaker { min_calls: 1, failure_rate: 0.001, open_for: millis(600_000) };
    let build_with_breaker = |seawall: &Seawall| {
        let origin_limits = seawall.origin("db").breaker(breaker).build().unwrap();
        create_cache_builder(seawall, &origin).origin(&origin_limits).build().unwrap()
    };
    for scenario in ["existing entry", "open breaker", "out of memory"] {
        redis.execute(&["EVAL", "for n = 1000, 1099 do redis.call('DEL', 'row:' .. n) end", "0"]);
        let cache = build_cold_cache(&redis, build_with_breaker).await;
        if scenario == "open breaker" {
            origin.set_failing(true);
            assert!(cache.get(&8).await.is_err());
            origin.set_failing(false);
        } else if scenario == "out of memory" {
            redis.execute(&["CONFIG", "SET", "maxmemory", "1"]);
        }
        let call_count = origin.call_count();
        let bypass_count = cache.stats().bypasses;
        assert_eq!(get_fresh(&cache, 7).await, (1, Source::Redis), "{scenario}");
        assert_eq!(
            (origin.call_count(), cache.stats().bypasses),
            (call_count, bypass_count),
            "{scenario}"
        );
    }
}

#[tokio::test]
async fn loads_that_share_a_tag_all_keep_their_local_entries() {
    let redis = RedisServer::start();
    let cache = connect_with_long_timeout(redis.url())
        .await
        .cache::<u64, u64>("row")
        .tags(|_| ["all".to_owned()])
        .batch_loader(async |keys: Vec<u64>| io::Result::Ok(keys.into_iter().zip(0..)))
        .build()
        .unwrap();
    let keys = list_keys(0..200);
    cache.get_many(&keys).await.unwrap();
    let found = cache.get_many(&keys).await.unwrap().into_iter().flatten();
    assert_eq!(found.filter(|found| found.source() == Source::Local).count(), 200);
}
