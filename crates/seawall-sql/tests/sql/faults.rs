//! Slow queries, lost connections and schema changes.

use std::collections::BTreeSet;
use std::time::Duration;

use seawall_sql::{Error, KeyType, Query, Rows};
use testkit::{wait_until, wait_until_blocking};

use crate::server::{SELECT_ALL, Server, load_found_keys, load_json};

test_on_both_servers!(
    timed_out_load_returns_after_its_query_stops,
    dropped_load_is_cancelled,
    suspended_server_times_out_and_recovers_on_resume,
    load_retries_after_a_restart_or_a_killed_connection,
    load_reflects_a_schema_change,
    widened_column_finds_its_longer_keys,
    oversized_key_fails_and_its_query_is_cancelled,
    loads_respect_max_connections,
);

/// Returns a billion rows for each key.
const HUGE_QUERY: &str = "SELECT t.id FROM t, t a, t b, t c WHERE t.id IN ({keys})";

/// Key 1 is fast, and key 2 takes ten minutes.
fn build_slow_query(server: &Server) -> String {
    let sleep = server.select_by_engine("pg_sleep(600 * (id - 1))::text", "sleep(600 * (id - 1))");
    format!("SELECT id, {sleep} AS slept FROM t WHERE id IN ({{keys}})")
}

async fn prepare_with_short_timeout(server: &Server, sql: &str) -> Query {
    let database =
        server.create_database_builder().timeout(Duration::from_secs(1)).max_connections(1);
    database.open().await.unwrap().query(sql, "id").prepare().await.unwrap()
}

async fn wait_until_load_succeeds(query: &Query) {
    wait_until("a load succeeds", async || {
        query.load(vec![1]).await.is_ok_and(|rows| rows.len() == 1)
    })
    .await;
}

async fn timed_out_load_returns_after_its_query_stops(server: Server) {
    server.create_numbers_table(2);
    let query = prepare_with_short_timeout(&server, &build_slow_query(&server)).await;
    wait_until_load_succeeds(&query).await;
    assert_eq!(query.load(vec![2]).await, Err(Error::Timeout));
    assert_eq!(server.find_running_queries("slept"), [""; 0]);
    wait_until_load_succeeds(&query).await;

    let writer = server.connect();
    writer.execute(server.select_by_engine("BEGIN; LOCK TABLE t", "LOCK TABLES t WRITE"));
    assert_eq!(query.load(vec![1]).await, Err(Error::Timeout));
    assert_eq!(server.find_running_queries("slept"), [""; 0]);
}

async fn dropped_load_is_cancelled(server: Server) {
    server.create_numbers_table(2);
    let load = tokio::spawn(
        server.prepare_query(&build_slow_query(&server), KeyType::Integer).await.load(vec![2]),
    );
    wait_until_blocking("the query is running", || {
        !server.find_running_queries("slept").is_empty()
    });
    load.abort();
    wait_until_blocking("the query is cancelled", || {
        server.find_running_queries("slept").is_empty()
    });
}

async fn suspended_server_times_out_and_recovers_on_resume(server: Server) {
    server.create_numbers_table(1);
    let query = prepare_with_short_timeout(&server, SELECT_ALL).await;
    wait_until_load_succeeds(&query).await;
    with_server!(&server, server => server.suspend());
    assert_eq!(query.load(vec![1]).await, Err(Error::Timeout));
    with_server!(&server, server => server.resume());
    wait_until_load_succeeds(&query).await;
}

async fn load_retries_after_a_restart_or_a_killed_connection(server: Server) {
    server.create_numbers_table(1);
    let backend_id = server.select_by_engine("pg_backend_pid()", "connection_id()");
    let sql = format!("SELECT id, {backend_id} AS backend_id FROM t WHERE id IN ({{keys}})");
    let query = server.prepare_query(&sql, KeyType::Integer).await;
    let (_, row) = query.load_as::<_, serde_json::Value>(vec![1]).await.unwrap().remove(0);
    let backend_id = &row.unwrap()["backend_id"];
    server.execute(&server.select_by_engine(
        format!("SELECT pg_terminate_backend({backend_id})"),
        format!("KILL {backend_id}"),
    ));
    assert_eq!(load_found_keys(&query, &["1"]).await, ["1"]);

    with_server!(&server, server => server.restart());
    assert_eq!(load_found_keys(&query, &["1"]).await, ["1"]);
    with_server!(&server, server => server.kill());
    assert!(matches!(query.load(vec![1]).await, Err(Error::Unreachable(_))));
}

async fn load_reflects_a_schema_change(server: Server) {
    server.create_numbers_table(1);
    let query = server.prepare_query(SELECT_ALL, KeyType::Integer).await;
    let to_json = server.select_by_engine("ALTER b TYPE json USING b::json", "MODIFY b json");
    let widen = server.select_by_engine("ALTER id TYPE bigint", "MODIFY id bigint");
    for (change, key, row) in [
        ("ADD a text".into(), "1", r#"{"id":1,"a":null}"#),
        ("RENAME COLUMN a TO b; UPDATE t SET b = '[1]'".into(), "1", r#"{"id":1,"b":"[1]"}"#),
        (to_json.into(), "1", r#"{"id":1,"b":[1]}"#),
        ("DROP COLUMN b".into(), "1", r#"{"id":1}"#),
        (format!("{widen}; UPDATE t SET id = 5000000000"), "5000000000", r#"{"id":5000000000}"#),
    ] {
        server.execute(&format!("ALTER TABLE t {change}"));
        assert_eq!(load_json(&query, &[key]).await[key], row);
        assert_eq!(load_json(&query, &[key, "2"]).await[key], row);
    }
}

async fn widened_column_finds_its_longer_keys(server: Server) {
    server.execute("CREATE TABLE t (id varchar(2))");
    let query = server.prepare_query(&format!("{SELECT_ALL} GROUP BY id"), KeyType::Text).await;
    for (column, key) in [("varchar(3)", "abc"), ("text", "abcd")] {
        assert!(load_found_keys(&query, &[key]).await.is_empty());
        let change = server.select_by_engine("ALTER id TYPE", "MODIFY id");
        server.execute(&format!("ALTER TABLE t {change} {column}; INSERT INTO t VALUES ('{key}')"));
        assert_eq!(load_found_keys(&query, &[key]).await, [key]);
    }
}

async fn oversized_key_fails_and_its_query_is_cancelled(server: Server) {
    server.create_numbers_table(1000);
    let query = server.create_database_builder().open().await.unwrap().query(HUGE_QUERY, "id");
    let query = query.rows(Rows::Many).max_bytes(1000).prepare().await.unwrap();
    assert_eq!(query.load(vec![1]).await, Ok(vec![(1, Err(Error::TooLarge(1000)))]));
    assert_eq!(server.find_running_queries("t a, t b"), [""; 0]);
}

async fn loads_respect_max_connections(server: Server) {
    server.create_numbers_table(1);
    let backend_id = server.select_by_engine("pg_backend_pid()", "connection_id()");
    let sql = format!("SELECT id, {backend_id} AS backend_id FROM t WHERE id IN ({{keys}})");
    let database = server.create_database_builder().max_connections(3).open().await.unwrap();
    let query = database.query(sql, "id").prepare().await.unwrap();
    let loads = futures_util::future::join_all((0..50).map(|_| load_json(&query, &["1"]))).await;
    let distinct_results: BTreeSet<_> = loads.into_iter().collect();
    assert!(distinct_results.len() <= 3);
}
