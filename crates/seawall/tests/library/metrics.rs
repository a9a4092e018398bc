//! The metrics in a scrape.

use std::collections::HashSet;

use futures_util::future::join_all;
use seawall::{Breaker, Seawall};
use testkit::{MockOrigin, RedisServer, wait_until};

use crate::fixtures::*;

fn get_sample(seawall: &Seawall, series: &str) -> f64 {
    let text = seawall.metrics().to_string();
    let value = text.lines().find_map(|line| line.strip_prefix(&format!("seawall_{series} ")));
    value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
}

#[tokio::test]
async fn stampede_is_reported_as_one_load_and_one_lease_wait() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let instances = connect_two_instances(&redis).await;
    let [cache_a, cache_b] = instances.each_ref().map(|seawall| build_cache(seawall, &origin));
    let block_guard = origin.block_loads(1);
    let coalesced_reads = join_all((0..30).map(|_| spawn_get(&cache_a, 987_654)));
    origin.wait_for_calls(1).await;
    wait_until("all other callers have joined the load", async || cache_a.stats().joined == 29)
        .await;
    let get_count = redis.get_command_count("get");
    let waiter = spawn_get(&cache_b, 987_654);
    wait_until("the second instance polls the lease", async || {
        redis.get_command_count("get") > get_count + 2
    })
    .await;
    assert_eq!(get_sample(&instances[0], r#"origin_running{origin="row"}"#), 1.0);
    drop(block_guard);
    let _ = tokio::join!(coalesced_reads, waiter);
    get_fresh(&cache_a, 987_654).await;

    for (instance, series, expected) in [
        (0, r#"reads_total{cache="row",source="origin"}"#, 30.0),
        (0, r#"reads_total{cache="row",source="local"}"#, 1.0),
        (0, r#"stampedes_total{cache="row"}"#, 1.0),
        (0, r#"origin_calls_total{origin="row",outcome="ok"}"#, 1.0),
        (0, r#"origin_call_seconds_count{origin="row"}"#, 1.0),
        (0, r#"lease_wait_seconds_count{cache="row"}"#, 0.0),
        (1, r#"lease_wait_seconds_count{cache="row"}"#, 1.0),
    ] {
        assert_eq!(get_sample(&instances[instance], series), expected, "{series}");
    }
    assert!(!instances[0].metrics().to_string().contains("\"987654"));
}

#[tokio::test]
async fn outage_is_reported_by_link_breaker_and_pending_invalidation_metrics() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let seawall = connect_with_long_timeout(redis.url()).await;
    let breaker = Breaker { min_calls: 2, ..Breaker::ORIGIN };
    let cache = create_cache_builder(&seawall, &origin)
        .origin(&seawall.origin("db").breaker(breaker).build().unwrap())
        .build()
        .unwrap();
    let link_series =
        format!(r#"redis_link_trusted{{node="127.0.0.1:{}",role="primary"}}"#, redis.port());
    let series = [
        &link_series,
        r#"origin_breaker_open{origin="db"}"#,
        r#"pending_invalidations{cache="row"}"#,
    ];
    assert_eq!(series.map(|series| get_sample(&seawall, series)), [1.0, 0.0, 0.0]);

    redis.kill();
    origin.set_failing(true);
    cache.invalidate_many(&[1, 2, 3]).await.unwrap_err();
    cache.get(&1).await.unwrap_err();
    cache.get(&2).await.unwrap_err();
    assert_eq!(series.map(|series| get_sample(&seawall, series)), [0.0, 1.0, 3.0]);
}

#[tokio::test]
async fn series_are_unique_and_a_dropped_cache_is_removed() {
    let seawall = Seawall::local();
    let cache = build_cache(&seawall, &MockOrigin::default());
    let _same_name_origin = seawall.origin("row").build().unwrap();
    assert_eq!(get_sample(&seawall, r#"origin_max_concurrency{origin="row#2"}"#), 16.0);
    let text = seawall.metrics().to_string();
    let mut seen = HashSet::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let (series, _) = line.rsplit_once(' ').unwrap();
        assert!(seen.insert(series), "duplicate series {series}");
    }
    assert!(text.contains("cache="), "{text}");
    drop(cache);
    wait_until("the series of the dropped cache are removed", async || {
        !seawall.metrics().to_string().contains("cache=")
    })
    .await;
}

#[tokio::test]
async fn idle_breaker_is_not_reported_as_open_after_open_for() {
    let seawall = Seawall::local();
    let origin = MockOrigin::default();
    let breaker = Breaker { min_calls: 1, open_for: millis(1000), ..Breaker::ORIGIN };
    let origin_limits = seawall.origin("db").breaker(breaker).build().unwrap();
    origin.set_failing(true);
    create_cache_builder(&seawall, &origin)
        .origin(&origin_limits)
        .build()
        .unwrap()
        .get(&1)
        .await
        .unwrap_err();
    let series = r#"origin_breaker_open{origin="db"}"#;
    assert_eq!(get_sample(&seawall, series), 1.0);
    wait_until("the breaker is reported as closed", async || get_sample(&seawall, series) == 0.0)
        .await;
}
