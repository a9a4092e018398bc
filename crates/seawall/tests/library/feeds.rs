//! Coordination of a change feed across instances. Each test acts as the feed's source.

use std::time::Instant;

use futures_util::FutureExt;
use seawall::{FeedCoordinator, Filter, Keys, Leadership, Seawall, Source};
use testkit::{Deployment, MockOrigin, RedisServer, Topology, wait_until};
use tokio::time::{sleep, timeout};

use crate::fixtures::*;

async fn build_cache_with_feed(
    url: String,
    origin: &MockOrigin,
    rules: &str,
) -> (TestCache, FeedCoordinator) {
    let seawall = Seawall::redis(url)
        .max_staleness(millis(1500))
        .timeout(millis(1000))
        .connect()
        .await
        .unwrap();
    let cache = build_cache(&seawall, origin);
    let feed = seawall.feed("shop").subscribe_cache(&cache, rules).build().unwrap();
    (cache, feed)
}

/// Runs `test` while the leader keeps advancing its watermark to the current time.
async fn run_with_current_watermark<T>(
    leadership: &Leadership,
    test: impl Future<Output = T>,
) -> T {
    let advance_watermark = async {
        loop {
            leadership.record_watermark(Instant::now());
            sleep(leadership.poll_interval() / 4).await;
        }
    };
    tokio::select! { output = test => output, () = advance_watermark => unreachable!() }
}

async fn wait_for_checkpoint(leadership: &Leadership, offset: &str) {
    wait_until("the offset is committed", async || {
        leadership.committed_offset().borrow().as_deref() == Some(offset)
    })
    .await;
}

#[tokio::test]
async fn only_a_stalled_feed_limits_entries_to_max_staleness_on_every_instance() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let (_, consumer) = build_cache_with_feed(redis.url(), &origin, "").await;
    let (cache, follower) = build_cache_with_feed(redis.url(), &origin, "").await;
    assert!(follower.is_stalled() && follower.lag().is_none());
    let leadership = consumer.acquire_leadership().await;
    leadership.begin(Some("0".into())).await;
    run_with_current_watermark(&leadership, async {
        wait_until("the follower receives the watermark", async || !follower.is_stalled()).await;
        get_fresh(&cache, 1).await;
        sleep(millis(2000)).await;
        assert_eq!(get_fresh(&cache, 1).await, (1, Source::Local));
        origin.write_row(1, 2);
        leadership.invalidate_keys(0, vec!["1".into(), "no key".into()]).await;
        wait_for_value(&cache, 1, 2).await;
        assert!(!follower.is_stalled(), "a stall may have expired the entry");
    })
    .await;

    origin.write_row(1, 3);
    sleep(millis(1600)).await;
    assert!(follower.is_stalled());
    assert_eq!(get_fresh(&cache, 1).await, (3, Source::Origin));
    origin.set_failing(true);
    sleep(millis(1600)).await;
    assert!(cache.get(&1).await.unwrap().unwrap().is_stale());
}

#[tokio::test]
async fn one_instance_leads_and_its_successor_resumes_without_clearing() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let (_, first) = build_cache_with_feed(redis.url(), &origin, "").await;
    let (cache, second) = build_cache_with_feed(redis.url(), &origin, "").await;
    let leadership = first.acquire_leadership().await;
    assert_eq!(*leadership.committed_offset().borrow(), None);
    leadership.begin(Some("0".into())).await;
    leadership.record_offset("7".into());
    assert!(timeout(millis(2500), second.acquire_leadership()).await.is_err());
    wait_for_checkpoint(&leadership, "7").await;
    get_fresh(&cache, 1).await;

    drop(leadership);
    let leadership = second.acquire_leadership().await;
    assert_eq!(leadership.committed_offset().borrow().as_deref(), Some("7"));
    leadership.begin(None).await;
    run_with_current_watermark(&leadership, async {
        wait_until("the feed is not stalled", async || !second.is_stalled()).await;
        assert_eq!(get_fresh(&cache, 1).await, (1, Source::Local));
    })
    .await;
}

#[tokio::test]
async fn leader_with_different_rules_advances_no_watermark_and_its_successor_clears() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let (_, old) = build_cache_with_feed(redis.url(), &origin, "old").await;
    let (cache, new) = build_cache_with_feed(redis.url(), &origin, "new").await;
    let leadership = old.acquire_leadership().await;
    leadership.begin(Some("0".into())).await;
    leadership.record_offset("7".into());
    run_with_current_watermark(&leadership, wait_for_checkpoint(&leadership, "7")).await;
    assert!(!old.is_stalled() && new.is_stalled());

    get_fresh(&cache, 1).await;
    origin.write_row(1, 2);
    drop(leadership);
    new.acquire_leadership().await.begin(None).await;
    assert_eq!(get_fresh(&cache, 1).await.0, 2);
}

#[tokio::test]
async fn offset_and_watermark_advance_only_after_redis_acknowledges() {
    let redis = Deployment::start(Topology::Standalone);
    let origin = MockOrigin::default();
    let (_cache, feed) = build_cache_with_feed(redis.url(0), &origin, "").await;
    let leadership = feed.acquire_leadership().await;
    leadership.begin(Some("0".into())).await;
    wait_for_checkpoint(&leadership, "0").await;
    redis.proxy().add_rewrite("if start ~= magic and", "if start ~= magic ant");
    leadership.invalidate_keys(0, vec!["1".into()]).await;
    leadership.record_offset("7".into());
    run_with_current_watermark(&leadership, sleep(millis(2500))).await;
    assert_eq!(leadership.committed_offset().borrow().as_deref(), Some("0"));
    assert!(feed.is_stalled() && leadership.wait_until_lost().now_or_never().is_none());

    redis.proxy().clear_rewrites();
    run_with_current_watermark(&leadership, wait_for_checkpoint(&leadership, "7")).await;
    assert!(!feed.is_stalled());
}

#[tokio::test]
async fn leader_that_cannot_reach_redis_loses_leadership() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let (_cache, feed) = build_cache_with_feed(redis.url(), &origin, "").await;
    let leadership = feed.acquire_leadership().await;
    assert!(leadership.wait_until_lost().now_or_never().is_none());
    redis.suspend();
    timeout(millis(30_000), leadership.wait_until_lost()).await.unwrap();
}

#[tokio::test]
async fn filter_rejects_no_key_while_the_feed_is_stalled() {
    let seawall = Seawall::local();
    let origin = MockOrigin::default();
    let filter = Filter::new(Keys::list(async || std::io::Result::Ok(vec![1])));
    let cache = create_cache_builder(&seawall, &origin)
        .filter(filter.verify_per_second(0))
        .build()
        .unwrap();
    let feed = seawall.feed("shop").subscribe_cache(&cache, "").build().unwrap();
    cache.ready().await;
    assert_eq!(get_fresh(&cache, 2).await.1, Source::Origin);
    let leadership = feed.acquire_leadership().await;
    leadership.record_watermark(Instant::now());
    wait_until("the feed is not stalled", async || !feed.is_stalled()).await;
    assert_eq!(cache.lookup(&3).await.unwrap().source(), Source::Filter);
}

#[tokio::test]
async fn slow_load_does_not_extend_staleness_while_the_feed_is_stalled() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let (cache, _feed) = build_cache_with_feed(redis.url(), &origin, "").await;
    let block_guard = origin.block_loads(2);
    let slow_reads = futures_util::future::join(cache.get(&1), cache.get(&2));
    let late_read = async {
        origin.wait_for_calls(2).await;
        origin.write_row(1, 2);
        origin.write_row(2, 2);
        sleep(millis(1600)).await;
        tokio::join!(get_fresh(&cache, 1), sleep(millis(100)).map(|()| drop(block_guard))).0
    };
    assert_eq!(tokio::join!(slow_reads, late_read).1.0, 2);
    assert_eq!(get_fresh(&cache, 2).await.0, 2);
}

#[tokio::test(start_paused = true)]
async fn dropped_feed_stalls_the_cache_only_until_another_feed_is_current() {
    for drops_old_feed_first in [true, false] {
        let seawall = Seawall::local();
        let origin = MockOrigin::default();
        let cache = build_cache(&seawall, &origin);
        let start_feed = || seawall.feed("shop").subscribe_cache(&cache, "").build().unwrap();
        let mut old_feed = Some(start_feed());
        if drops_old_feed_first {
            old_feed = None;
            get_fresh(&cache, 2).await;
            sleep(millis(6000)).await;
            assert_eq!(get_fresh(&cache, 2).await.1, Source::Origin, "no feed is current");
        }
        let feed = start_feed();
        drop(old_feed);
        let leadership = feed.acquire_leadership().await;
        leadership.begin(Some("0".into())).await;
        let read_twice = async {
            get_fresh(&cache, 1).await;
            sleep(millis(6000)).await;
            assert!(!feed.is_stalled());
            assert_eq!(get_fresh(&cache, 1).await, (1, Source::Local));
        };
        run_with_current_watermark(&leadership, read_twice).await;
    }
}
