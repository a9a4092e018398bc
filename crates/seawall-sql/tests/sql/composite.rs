//! Queries for tuple keys.

use seawall::Seawall;
use seawall_sql::{Database, KeyType, Rows};
use serde_json::{Value, json};

use crate::server::Server;

test_on_both_servers!(parts_are_bound_in_any_position);

const ID: &str = "67e55044-10b1-426f-9247-bb680e5fe0c8";

const PARTS: [(&str, KeyType); 3] =
    [("id", KeyType::Uuid), ("name", KeyType::Text), ("n", KeyType::Integer)];

/// `column_type` and `id_literal` store [`ID`] in binary form.
fn build_table_sql(column_type: &str, id_literal: &str) -> String {
    let uppercase_id = ID.to_uppercase();
    let rows =
        [1, 2, 3].map(|n| format!("({n}, 'a:b', '{uppercase_id}', {id_literal})")).join(", ");
    format!(
        "CREATE TABLE t (n int, name text, id_text text, id {column_type}); INSERT INTO t VALUES {rows}"
    )
}

async fn assert_parts_are_bound(database: Database) {
    let text_offset_query =
        database.composite_query("SELECT n FROM t LIMIT 2 OFFSET 2 * {name}", PARTS);
    let message = text_offset_query.prepare().await.unwrap_err().to_string();
    assert!(message.contains("uses {name} in LIMIT or OFFSET"), "{message}");
    for (condition, n, rows) in [
        ("id = {id} AND n = {n}", 2, &[2][..]),
        ("t.id_text = {id} AND (n = {n} OR n = {n} + 1) ORDER BY n", 1, &[1, 2]),
        ("name /* {id} */ = {name} AND {id} = id AND n < {n} ORDER BY n", 1 << 40, &[1, 2, 3]),
        ("NOT name = {name}", 0, &[]),
        ("n > COALESCE((SELECT n FROM t WHERE n > 9 LIMIT 1), {n}) ORDER BY n", -1, &[1, 2, 3]),
        ("name LIKE {name} ORDER BY n LIMIT {n}", 1, &[1]),
        ("name = {name} ORDER BY n LIMIT 2 OFFSET ({n} - 1) * 2;", 2, &[3]),
        ("name = {name} ORDER BY n LIMIT 2 OFFSET 2*({n}-1)", 0, &[]),
        ("name = {name} ORDER BY n LIMIT 2 OFFSET {n} * 2", i64::MAX, &[]),
    ] {
        let query = database.composite_query(format!("SELECT n FROM t WHERE {condition}"), PARTS);
        let query = query.rows(Rows::Many).prepare().await.expect(condition);
        assert_eq!(query.loose_parts().is_empty(), !condition.contains("LIKE"), "{condition}");
        assert!(query.load_one((1, 2)).await.is_err());
        let cache = Seawall::local().cache::<(String, String, i64), Value>("t");
        let cache = cache.loader(move |key| query.load_one_as(key)).build().unwrap();
        let found = cache.get(&(ID.into(), "a:b".into(), n)).await.expect(condition).unwrap();
        let expected: Value = rows.iter().map(|n| json!({ "n": n })).collect();
        assert_eq!(*found, expected, "{condition}");
    }
}

async fn parts_are_bound_in_any_position(server: Server) {
    let text_literal = format!("'{ID}'");
    let binary_literal = format!("x'{}'", ID.replace('-', ""));
    server.execute(&server.select_by_engine(
        build_table_sql("uuid", &text_literal),
        build_table_sql("binary(16)", &binary_literal),
    ));
    let database = server.create_database_builder().open().await.unwrap();
    if let Server::MySql(_) = server {
        let query = database.composite_query("SELECT n FROM t ORDER BY n LIMIT 2 * {n}, 1", PARTS);
        let found = query.prepare().await.unwrap().load_one((ID.to_owned(), 0, 1)).await;
        assert_eq!(found.unwrap().unwrap(), br#"{"n":3}"#);
    }
    assert_parts_are_bound(database).await;
}

#[tokio::test]
async fn sqlite_binds_parts_in_any_position() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let table_sql = build_table_sql("blob", &format!("x'{}'", ID.replace('-', "")));
    rusqlite::Connection::open(&file).unwrap().execute_batch(&table_sql).unwrap();
    let database = Database::at(format!("sqlite://{}", file.path().display()));
    assert_parts_are_bound(
        database.timeout(std::time::Duration::from_secs(60)).open().await.unwrap(),
    )
    .await;
}
