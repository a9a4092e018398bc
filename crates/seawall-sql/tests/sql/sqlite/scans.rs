//! Key scans on SQLite.

use std::pin::pin;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use seawall_sql::{Error, KeyType};

use super::file::{SELECT_ALL, SqliteFile, load_json};

const TABLE: &str = "CREATE TABLE t (id); INSERT INTO t VALUES ('a')";
const INFINITE_SEQUENCE: &str = "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n)";

async fn scan_values(values: &str, key_type: KeyType) -> Vec<String> {
    let file = SqliteFile::create(&format!("CREATE TABLE t (id); INSERT INTO t VALUES {values}"));
    let database = file.create_database_builder().open().await.unwrap();
    let query = database.keys("SELECT id FROM t", key_type).await.unwrap();
    query.stream().try_collect().await.unwrap()
}

#[tokio::test]
async fn keys_are_canonical_and_invalid_values_are_skipped() {
    let mixed = "(7), ('008'), (NULL), (9.0), ('Kettle '), (x'00')";
    assert_eq!(scan_values(mixed, KeyType::Integer).await, ["7", "8", "9"]);
    assert_eq!(scan_values(mixed, KeyType::Text).await, ["7", "008", "9.0", "Kettle "]);
    let simple_uuid = "67E5504410B1426F9247BB680E5FE0C8";
    let uuids =
        scan_values(&format!("('{simple_uuid}'), (NULL), (x'{simple_uuid}'), (7)"), KeyType::Uuid)
            .await;
    assert_eq!(uuids, ["67e55044-10b1-426f-9247-bb680e5fe0c8"; 2]);
}

#[tokio::test]
async fn invalid_key_statement_is_rejected() {
    let file = SqliteFile::create(TABLE);
    let database = file.create_database_builder().open().await.unwrap();
    for (sql, expected) in [
        ("SELECT sku FROM t", "is rejected: no such column"),
        ("SELECT id, id FROM t", "must select one column"),
        ("SELECT id FROM t WHERE id > ?", "has an unbound parameter"),
        ("DELETE FROM t RETURNING id", "must only read"),
        ("SELECT id FROM t; SELECT 1", "is rejected"),
        ("", ""),
    ] {
        let error = database.keys(sql, KeyType::Text).await.unwrap_err().to_string();
        assert!(error.starts_with(&format!("`keys` {expected}")), "{error}");
    }
}

#[tokio::test]
async fn scan_is_not_limited_by_the_timeout() {
    let file = SqliteFile::create(TABLE);
    let database =
        file.create_database_builder().timeout(Duration::from_millis(50)).open().await.unwrap();
    let query =
        database.keys(format!("{INFINITE_SEQUENCE} SELECT i FROM n"), KeyType::Integer).await;
    let mut stream = pin!(query.unwrap().stream::<u64>());
    assert_eq!(stream.next().await, Some(Ok(1)));
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!(stream.skip(100_000).next().await, Some(Ok(100_002)));
}

#[tokio::test]
async fn dropping_a_stream_stops_its_query_and_frees_its_connection() {
    let file = SqliteFile::create(TABLE);
    let database =
        file.create_database_builder().max_connections(1).timeout(Duration::from_secs(30));
    let database = database.open().await.unwrap();
    let load = database.query(SELECT_ALL, "id").prepare().await.unwrap();
    // The first query blocks on its consumer, and the second never produces a row.
    for selection in ["i FROM n", "count(*) FROM n"] {
        let query = database
            .keys(format!("{INFINITE_SEQUENCE} SELECT {selection}"), KeyType::Integer)
            .await;
        let mut stream = Box::pin(query.unwrap().stream::<u64>());
        tokio::time::timeout(Duration::from_millis(100), stream.next()).await.ok();
        drop(stream);
        assert_eq!(load_json(&load, &["a"]).await.len(), 1);
    }
}

#[tokio::test]
async fn failed_scan_ends_with_its_error() {
    let file = SqliteFile::create(TABLE);
    let database = file.create_database_builder().open().await.unwrap();
    let sql = format!("{INFINITE_SEQUENCE} SELECT iif(i < 5000, i, json('{{' || i)) FROM n");
    let query = database.keys(sql, KeyType::Integer).await.unwrap();
    let result = query.stream::<u64>().try_collect::<Vec<_>>().await;
    assert_eq!(result, Err(Error::Database("malformed JSON".into())));
}

#[tokio::test]
async fn related_keys_are_found_by_values_of_any_type() {
    let uuid = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    let file = SqliteFile::create(&format!(
        "CREATE TABLE t (id, brand);
         INSERT INTO t VALUES (1, 7), (2, '7'), (3, 'acme'), (4, x'{}'), (5, 8)",
        uuid.replace('-', "")
    ));
    let database = file.create_database_builder().open().await.unwrap();
    let sql = "SELECT id FROM t WHERE brand IN ({keys})";
    let query = database.related_keys(sql, KeyType::Integer).await.unwrap();
    let values = ["7", "acme", uuid].map(String::from).into();
    assert_eq!(query.stream_for::<i64>(values).try_collect().await, Ok(vec![1, 2, 3, 4]));
}

#[tokio::test]
async fn related_keys_have_a_deadline() {
    let file = SqliteFile::create("");
    let database = file.create_database_builder().timeout(Duration::from_millis(50));
    let infinite = "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n)
                   SELECT i FROM n WHERE -i IN ({keys})";
    let query = database.open().await.unwrap().related_keys(infinite, KeyType::Integer).await;
    let keys = query.unwrap().stream_for::<i64>(vec!["1".into()]).try_collect::<Vec<_>>();
    assert_eq!(keys.await, Err(Error::Timeout));
}
