//! Timeouts, locks and the size of the pool.

use std::time::Duration;

use seawall_sql::{Error, Query};

use super::file::{SELECT_ALL, SqliteFile, load_json};

const TABLE: &str = "CREATE TABLE t (id); INSERT INTO t VALUES ('fast'), ('infinite')";

/// Never terminates for the key `infinite`.
const COUNTING_QUERY: &str = "SELECT id, (WITH RECURSIVE n(i) AS \
    (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE id = 'infinite') SELECT count(*) FROM n) AS n \
    FROM t WHERE id IN ({keys})";

async fn prepare_on_one_connection(file: &SqliteFile, sql: &str, timeout: Duration) -> Query {
    let database =
        file.create_database_builder().max_connections(1).timeout(timeout).open().await.unwrap();
    database.query(sql, "id").prepare().await.unwrap()
}

#[tokio::test]
async fn timed_out_load_returns_after_its_query_stops() {
    let file = SqliteFile::create(TABLE);
    let query = prepare_on_one_connection(&file, COUNTING_QUERY, Duration::from_millis(500)).await;
    assert_eq!(query.load(vec!["infinite".to_owned()]).await.unwrap_err(), Error::Timeout);
    // A query that was still running would hold a lock that blocks writers.
    file.writer.busy_timeout(Duration::ZERO).unwrap();
    file.writer.execute_batch("BEGIN EXCLUSIVE; COMMIT").unwrap();
    assert_eq!(load_json(&query, &["fast"]).await.len(), 1);
}

#[tokio::test]
async fn dropped_load_holds_its_connection_until_the_query_stops() {
    let file = SqliteFile::create(TABLE);
    let query = prepare_on_one_connection(&file, COUNTING_QUERY, Duration::from_secs(2)).await;
    let load_with_timeout = |key: &str| {
        tokio::time::timeout(Duration::from_millis(100), query.load(vec![key.to_owned()]))
    };
    assert!(load_with_timeout("infinite").await.is_err());
    assert!(load_with_timeout("fast").await.is_err(), "a second connection was opened");
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(load_json(&query, &["fast"]).await.len(), 1);
}

#[tokio::test]
async fn load_waits_for_a_writer_and_sees_its_commit() {
    let file = SqliteFile::create(TABLE);
    let query = prepare_on_one_connection(&file, SELECT_ALL, Duration::from_secs(30)).await;
    file.writer.execute_batch("BEGIN EXCLUSIVE; INSERT INTO t VALUES ('new')").unwrap();
    // Both futures share one thread, so the commit also shows that the load does not block.
    let (found, ()) = tokio::join!(load_json(&query, &["new"]), async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        file.writer.execute_batch("COMMIT").unwrap();
    });
    assert_eq!(found.len(), 1);
}

#[tokio::test]
async fn locked_database_opens_but_its_loads_time_out() {
    let file = SqliteFile::create(TABLE);
    file.writer.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let query = prepare_on_one_connection(&file, SELECT_ALL, Duration::from_millis(100)).await;
    assert_eq!(query.load(vec!["fast".to_owned()]).await.unwrap_err(), Error::Timeout);
}

#[tokio::test]
async fn writer_in_wal_mode_does_not_block_loads() {
    let file = SqliteFile::create(&format!("PRAGMA journal_mode = WAL; {TABLE}"));
    let query = prepare_on_one_connection(&file, SELECT_ALL, Duration::from_secs(30)).await;
    file.writer.execute_batch("BEGIN EXCLUSIVE; DELETE FROM t").unwrap();
    assert_eq!(load_json(&query, &["fast"]).await.len(), 1);
}
