//! Keys, values, codecs and configuration.

use std::collections::HashMap;
use std::io;

use seawall::{BoxError, Codec, Error, KeyRule, Seawall, Source, WhenRedisIsDown};
use testkit::{MockOrigin, RedisServer, wait_until};
use uuid::Uuid;

use crate::fixtures::*;

#[tokio::test]
async fn result_reports_its_source_and_a_redis_hit_is_one_command() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [cache_a, cache_b] = build_cache_pair(&redis, &origin, |builder| builder).await;
    assert_eq!(get_fresh(&cache_a, 7).await, (1, Source::Origin));
    assert_eq!(get_fresh(&cache_a, 7).await, (1, Source::Local));
    let get_count = redis.get_command_count("get");
    assert_eq!(get_fresh(&cache_b, 7).await, (1, Source::Redis));
    assert_eq!(get_fresh(&cache_b, 7).await, (1, Source::Local));
    assert_eq!((redis.get_command_count("get") - get_count, origin.call_count()), (1, 1));

    let counts = [cache_a.stats(), cache_b.stats()]
        .map(|stats| [stats.local_hits, stats.redis_hits, stats.misses, stats.entries]);
    assert_eq!(counts, [[1, 0, 1, 1], [1, 1, 0, 1]]);
    assert!((270..=600).contains(&redis.query::<i64>(&["TTL", "row:7"])));
}

#[tokio::test]
async fn negative_entry_is_cached_and_shared_until_invalidated() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [cache_a, cache_b] = build_cache_pair(&redis, &origin, |builder| builder).await;
    origin.write_row(7, None);
    for (cache, source) in
        [(&cache_a, Source::Origin), (&cache_a, Source::Local), (&cache_b, Source::Redis)]
    {
        let result = cache.lookup(&7).await.unwrap();
        assert_eq!((result.value(), result.source()), (None, source));
    }
    assert!((1..=30).contains(&redis.query::<i64>(&["TTL", "row:7"])));
    origin.write_row(7, 2);
    assert_eq!(*cache_a.refresh(&7).await.unwrap().unwrap(), 2);
    wait_for_pushes(&cache_b).await;
    assert_eq!(get_fresh(&cache_b, 7).await, (2, Source::Redis));
}

#[tokio::test]
async fn null_value_is_not_a_negative_entry() {
    let redis = RedisServer::start();
    for source in [Source::Origin, Source::Redis] {
        let cache = connect_with_long_timeout(redis.url())
            .await
            .cache::<u8, Option<u8>>("nullable")
            .build()
            .unwrap();
        let found =
            cache.get_with(&1, async |_| io::Result::Ok(Some(None))).await.unwrap().unwrap();
        assert_eq!((*found, found.source()), (None, source));
    }
}

#[tokio::test]
async fn keys_of_every_type_have_readable_redis_keys_and_are_invalidated_by_del() {
    async fn assert_redis_key<K: seawall::Key>(redis: &RedisServer, key: K, name: &str) {
        let seawall = Seawall::redis(redis.url()).prefix("shop:").connect().await.unwrap();
        let cache =
            seawall.cache::<K, u8>("c").loader(async |_| io::Result::Ok(Some(1))).build().unwrap();
        cache.get(&key).await.unwrap();
        assert_eq!(redis.query::<u8>(&["DEL", name]), 1, "{name}");
        wait_until("the local entry is removed", async || cache.stats().entries == 0).await;
    }
    let redis = RedisServer::start();
    assert_redis_key(&redis, -5i64, "shop:c:-5").await;
    assert_redis_key(&redis, "商品 a:b\r\n".to_owned(), "shop:c:商品 a:b\r\n").await;
    assert_redis_key(&redis, String::new(), "shop:c:").await;
    assert_redis_key(&redis, Uuid::max(), "shop:c:ffffffff-ffff-ffff-ffff-ffffffffffff").await;
    assert_redis_key(&redis, ("a:b".to_owned(), 2u8), "shop:c:a%3Ab:2").await;
}

#[tokio::test]
async fn key_is_canonicalized_and_an_invalid_key_does_not_reach_the_loader() {
    let cache = Seawall::local()
        .cache::<String, String>("echo")
        .key(KeyRule::integer().min(1).max(99))
        .loader(async |key| io::Result::Ok(Some(key)))
        .build()
        .unwrap();
    for representation in ["007", "7", "+7"] {
        assert_eq!(*cache.get(representation).await.unwrap().unwrap(), "7");
    }
    for invalid_key in ["0", "100", "7.0", " 7", "", &"9".repeat(300)] {
        assert!(matches!(cache.get(invalid_key).await, Err(Error::InvalidKey(_))), "{invalid_key}");
    }
    assert_eq!(cache.stats().loads, 1);
    let result = cache.invalidate_many(["x", "07"]).await;
    assert!(matches!(result, Err(Error::InvalidKey(_))));
    assert_eq!(cache.get("7").await.unwrap().unwrap().source(), Source::Origin);
}

#[tokio::test]
async fn pattern_must_match_the_whole_key() {
    let cache = Seawall::local()
        .cache::<String, u8>("code")
        .key(KeyRule::text().pattern("a|b+"))
        .loader(async |_| io::Result::Ok(Some(1)))
        .build()
        .unwrap();
    for (key, is_valid) in [("a", true), ("bb", true), ("ab", false), ("a\n", false)] {
        assert_eq!(cache.get(key).await.is_ok(), is_valid, "{key:?}");
    }
}

#[tokio::test]
async fn different_version_schema_or_format_is_a_miss() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let connect = async || connect_with_long_timeout(redis.url()).await;
    get_fresh(&build_cache(&connect().await, &origin), 7).await;
    let version_2 = create_cache_builder(&connect().await, &origin).version(2).build().unwrap();
    assert_eq!(get_fresh(&version_2, 7).await.1, Source::Origin);

    let text_cache = connect().await.cache::<u64, String>("row").version(2).build().unwrap();
    let text = text_cache.get_with(&7, async |_| io::Result::Ok(Some("text".into()))).await;
    assert_eq!(*text.unwrap().unwrap(), "text");

    redis.execute(&[
        "EVAL",
        r#"redis.call('SET', 'row:8', '\245SWL\099 from a later release')"#,
        "0",
    ]);
    assert_eq!(get_fresh(&version_2, 8).await.1, Source::Origin);
    assert_eq!(version_2.stats().bypasses, 0);
}

#[tokio::test]
async fn foreign_data_is_never_overwritten_or_deleted() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let cache = build_cache(&connect_with_long_timeout(redis.url()).await, &origin);
    redis.execute(&["MSET", "row:1", "theirs", "row:2", ""]);
    redis.execute(&["HSET", "row:3", "their", "hash"]);
    let dump_keys =
        || ["row:1", "row:2", "row:3"].map(|key| redis.query::<Vec<u8>>(&["DUMP", key]));
    let initial_dump = dump_keys();
    for key in 1..=3 {
        assert_eq!(get_fresh(&cache, key).await, (1, Source::Origin));
        assert_eq!(get_fresh(&cache, key).await, (1, Source::Local));
        origin.write_row(key, 2);
        assert_eq!(*cache.refresh(&key).await.unwrap().unwrap(), 2);
    }
    assert_eq!(dump_keys(), initial_dump);
}

#[tokio::test]
async fn custom_codec_determines_the_stored_bytes() {
    struct RawCodec;
    impl Codec<Vec<u8>> for RawCodec {
        fn encode(&self, value: &Vec<u8>, bytes: &mut Vec<u8>) -> Result<(), BoxError> {
            bytes.extend(value);
            Ok(())
        }
        fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
            Ok(bytes.into())
        }
    }
    let redis = RedisServer::start();
    for source in [Source::Origin, Source::Redis] {
        let cache = connect_with_long_timeout(redis.url())
            .await
            .cache_with_codec::<u8, _>("raw", RawCodec)
            .loader(async |_| io::Result::Ok(Some(vec![0, 255])))
            .build()
            .unwrap();
        let found = cache.get(&1).await.unwrap().unwrap();
        assert_eq!((&found[..], found.source()), (&[0, 255][..], source));
    }
    assert_eq!(redis.query::<Vec<u8>>(&["GETRANGE", "raw:1", "88", "-1"]), [0, 255]);
}

#[tokio::test]
async fn value_that_fails_to_encode_is_returned_but_not_stored() {
    run_with_and_without_redis(async |seawall| {
        let value = || HashMap::from([((1, 2), 3)]);
        let cache = seawall
            .cache::<u8, HashMap<(u8, u8), u8>>("map")
            .loader(move |_| async move { io::Result::Ok(Some(value())) })
            .build()
            .unwrap();
        assert_eq!(*cache.get(&1).await.unwrap().unwrap(), value());
        assert_eq!(cache.stats().entries, 0);
    })
    .await;
}

#[test]
fn config_error_names_the_invalid_setting() {
    let seawall = Seawall::local();
    let create_builder = || seawall.cache::<u8, u8>("ok");
    let _existing = seawall.cache::<u8, u8>("taken").build().unwrap();
    for (name, builder) in [
        ("name", seawall.cache("a:b")),
        ("name", seawall.cache("taken")),
        ("ttl", create_builder().ttl(millis(0))),
        ("jitter", create_builder().jitter(f64::NAN)),
        ("refresh_ahead", create_builder().refresh_ahead(0.0)),
        ("max_entries", create_builder().max_entries(0)),
        ("key.pattern", create_builder().key(KeyRule::text().pattern("a)|(b"))),
        ("key.min", create_builder().key(KeyRule::uuid().min(1))),
        ("when_redis_is_down", create_builder().when_redis_is_down(WhenRedisIsDown::Refuse)),
    ] {
        assert!(matches!(builder.build(), Err(Error::Config { setting, .. }) if setting == name));
    }
    let error = seawall.origin("db").max_concurrency(0).build().unwrap_err();
    assert_eq!(error.to_string(), "`max_concurrency` must be from 1 to 100,000");
}

#[tokio::test]
async fn large_value_is_compressed_in_redis_and_decompressed_only_up_to_max_value() {
    let redis = RedisServer::start();
    let read_text = |max_value| {
        let seawall = connect_with_long_timeout(redis.url());
        async move {
            let cache = seawall
                .await
                .cache::<u64, String>("text")
                .max_value(max_value)
                .loader(async |_| std::io::Result::Ok(Some("wave ".repeat(20_000))))
                .build()
                .unwrap();
            let found = cache.get(&1).await.unwrap().unwrap();
            (found.len(), found.source(), cache.stats().bytes > 100_000)
        }
    };
    assert_eq!(read_text(1 << 20).await, (100_000, Source::Origin, true));
    assert!(redis.query::<usize>(&["STRLEN", "text:1"]) < 1000);
    assert_eq!(read_text(1 << 20).await, (100_000, Source::Redis, true));
    assert_eq!(read_text(50_000).await, (100_000, Source::Origin, false));
}
