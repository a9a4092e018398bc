//! Key scans on PostgreSQL and MySQL.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use seawall_sql::{Error, KeyType};
use testkit::wait_until_blocking;

use crate::server::Server;

test_on_both_servers!(
    scan_returns_every_key_after_a_restart,
    large_scan_streams_and_is_cancelled_on_drop,
    interrupted_scan_ends_with_an_error,
    related_keys_accept_any_number_of_values,
    related_keys_timeout_excludes_consumer_delay,
);

/// Returns a billion rows.
const HUGE_QUERY: &str = "SELECT t.id FROM t, t a, t b";

async fn scan_returns_every_key_after_a_restart(server: Server) {
    server.create_numbers_table(5000);
    let database = server.create_database_builder().open().await.unwrap();
    let query = database.keys("SELECT nullif(id, 1) FROM t ORDER BY id", KeyType::Integer).await;
    with_server!(&server, server => server.restart());
    assert_eq!(
        query.unwrap().stream::<i64>().try_collect().await,
        Ok((2..=5000).collect::<Vec<_>>())
    );
}

async fn large_scan_streams_and_is_cancelled_on_drop(server: Server) {
    server.create_numbers_table(1000);
    let query = server
        .create_database_builder()
        .open()
        .await
        .unwrap()
        .keys(HUGE_QUERY, KeyType::Integer)
        .await;
    let mut keys = query.unwrap().stream::<i64>();
    keys.next().await.unwrap().unwrap();
    assert_eq!(server.find_running_queries(HUGE_QUERY).len(), 1);
    drop(keys);
    wait_until_blocking("the query is cancelled", || {
        server.find_running_queries(HUGE_QUERY).is_empty()
    });
}

async fn interrupted_scan_ends_with_an_error(server: Server) {
    server.create_numbers_table(1000);
    let query = server
        .create_database_builder()
        .open()
        .await
        .unwrap()
        .keys(HUGE_QUERY, KeyType::Integer)
        .await;
    let mut keys = query.unwrap().stream::<i64>();
    keys.next().await.unwrap().unwrap();
    with_server!(&server, server => server.kill());
    assert!(keys.try_for_each(async |_| Ok(())).await.is_err());
}

async fn related_keys_accept_any_number_of_values(server: Server) {
    server.create_numbers_table(3000);
    let database = server.create_database_builder().open().await.unwrap();
    let sql = "SELECT id + 1 FROM t WHERE id IN ({keys})";
    let query = database.related_keys(sql, KeyType::Integer).await.unwrap();
    for count in [0, 1, 2000] {
        let invalid_values = ["x", "99999999999", "\0"].map(String::from);
        let values = (1..=count).map(|id| id.to_string()).chain(invalid_values).collect();
        let mut keys: Vec<i64> = query.stream_for::<i64>(values).try_collect().await.unwrap();
        keys.sort();
        assert_eq!(keys, (2..=count + 1).collect::<Vec<_>>());
    }
}

async fn related_keys_timeout_excludes_consumer_delay(server: Server) {
    server.create_numbers_table(20_000);
    let timeout = Duration::from_secs(2);
    let database = server.create_database_builder().timeout(timeout).open().await.unwrap();
    let sql = "SELECT t.id FROM t, d WHERE d.n IN ({keys})";
    let query = database.related_keys(sql, KeyType::Integer).await.unwrap();
    let mut keys = query.stream_for::<i64>(vec!["1".into()]);
    keys.next().await.unwrap().unwrap();
    tokio::time::sleep(timeout + Duration::from_secs(1)).await;
    assert_eq!(keys.try_collect::<Vec<_>>().await.map(|keys| keys.len()), Ok(19_999));

    let writer = server.connect();
    writer.execute(server.select_by_engine("BEGIN; LOCK TABLE t", "LOCK TABLES t WRITE"));
    assert_eq!(query.stream_for::<i64>(vec!["1".into()]).next().await, Some(Err(Error::Timeout)));
    assert_eq!(server.find_running_queries("FROM t, d"), [""; 0]);
}
