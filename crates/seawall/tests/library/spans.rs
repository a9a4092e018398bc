//! The tracing spans of a read.

use std::collections::BTreeSet;

use testkit::{MockOrigin, RedisServer, wait_until};
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Instrument, Level, info_span};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::fixtures::*;

#[tokio::test]
async fn miss_opens_child_spans_of_the_caller_and_local_hit_opens_none() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    let [cache_a, cache_b] = build_cache_pair(&redis, &origin, |builder| builder).await;
    // With only one subscriber, another test's thread could cache a span's callsite as disabled.
    let _second_dispatcher = Dispatch::new(NoSubscriber::new());
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(Level::DEBUG)
        .with_writer(log.reopen().unwrap())
        .with_span_events(FmtSpan::NEW)
        .without_time()
        .with_level(false)
        .with_target(false);
    let _tracing = tracing::subscriber::set_default(subscriber.with_ansi(false).finish());
    let read_opened_spans = || {
        let text = std::fs::read_to_string(&log).unwrap();
        text.lines()
            .filter_map(|line| Some(line.strip_suffix(": new")?.to_owned()))
            .collect::<BTreeSet<_>>()
    };

    let block_guard = origin.block_loads(1);
    let waiter_read = async {
        origin.wait_for_calls(1).await;
        get_fresh(&cache_b, 1).instrument(info_span!("waiter")).await
    };
    let release = async {
        let is_waiting =
            async || read_opened_spans().iter().any(|span| span.ends_with("lease_wait"));
        wait_until("the second instance waits for the lease", is_waiting).await;
        drop(block_guard);
    };
    tokio::join!(get_fresh(&cache_a, 1).instrument(info_span!("loader")), waiter_read, release);
    get_fresh(&cache_a, 1).instrument(info_span!("hit")).await;

    let expected = [
        "hit",
        "loader",
        r#"loader:miss{cache="row"}"#,
        r#"loader:miss{cache="row"}:load{cache="row"}"#,
        r#"loader:miss{cache="row"}:load{cache="row"}:origin_call{origin="row" keys=1}"#,
        "waiter",
        r#"waiter:miss{cache="row"}"#,
        r#"waiter:miss{cache="row"}:load{cache="row"}"#,
        r#"waiter:miss{cache="row"}:load{cache="row"}:lease_wait"#,
    ];
    assert_eq!(read_opened_spans().into_iter().collect::<Vec<_>>(), expected);
}
