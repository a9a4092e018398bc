//! Conversion of SQLite rows to JSON.

use seawall::Seawall;
use seawall_sql::{Error, KeyType, Rows};

use super::file::{SELECT_ALL, SqliteFile, load_json};

#[tokio::test]
async fn every_type_converts_losslessly_in_column_order() {
    let file = SqliteFile::create(
        r#"CREATE TABLE t (id, z, "a""b", low, high, tenth, sum, whole, up, down, text, blob);
           INSERT INTO t VALUES (1, NULL, '', -9223372036854775808, 9223372036854775807, 0.1,
               0.1 + 0.2, 2.0, 9e999, -9e999, 'Só "键" 🌊' || char(10, 0), x'00ff10fb');"#,
    );
    assert_eq!(
        load_json(&file.prepare_select_all(KeyType::Integer).await, &["1"]).await["1"],
        concat!(
            r#"{"id":1,"z":null,"a\"b":"","low":-9223372036854775808,"high":9223372036854775807,"#,
            r#""tenth":0.1,"sum":0.30000000000000004,"whole":2.0,"up":9e999,"down":-9e999,"#,
            r#""text":"Só \"键\" 🌊\n\u0000","blob":"AP8Q+w=="}"#
        )
    );
}

#[tokio::test]
async fn many_rows_preserve_order_and_no_rows_are_an_empty_array() {
    let file =
        SqliteFile::create("CREATE TABLE t (id, n); INSERT INTO t VALUES (1, 1), (2, 2), (1, 3)");
    let query = file.create_query_builder(&format!("{SELECT_ALL} ORDER BY n DESC")).await;
    let query = query.key_type(KeyType::Integer).rows(Rows::Many).prepare().await.unwrap();
    let found = load_json(&query, &["1", "2", "3"]).await;
    assert_eq!(found["1"], r#"[{"id":1,"n":3},{"id":1,"n":1}]"#);
    assert_eq!(found["2"], r#"[{"id":2,"n":2}]"#);
    assert_eq!(found["3"], "[]");
}

#[tokio::test]
async fn limit_applies_to_each_key_and_not_to_the_batch() {
    let file =
        SqliteFile::create("CREATE TABLE t (id, n); INSERT INTO t VALUES (1, 1), (2, 2), (1, 3)");
    let query = file.create_query_builder(&format!("{SELECT_ALL} ORDER BY n DESC limit 1")).await;
    let found =
        load_json(&query.key_type(KeyType::Integer).prepare().await.unwrap(), &["1", "2"]).await;
    assert_eq!([&found["1"], &found["2"]], [r#"{"id":1,"n":3}"#, r#"{"id":2,"n":2}"#]);
}

#[tokio::test]
async fn window_covers_the_rows_of_one_key_and_not_of_the_batch() {
    let file = SqliteFile::create("CREATE TABLE t (id, n); INSERT INTO t VALUES (1, 10), (2, 20)");
    let query = file
        .create_query_builder("SELECT id, sum(n) OVER() AS total FROM t WHERE id IN ({keys})")
        .await;
    let found =
        load_json(&query.key_type(KeyType::Integer).prepare().await.unwrap(), &["1", "2"]).await;
    assert_eq!([&found["1"], &found["2"]], [r#"{"id":1,"total":10}"#, r#"{"id":2,"total":20}"#]);
}

#[tokio::test]
async fn aggregate_with_group_by_or_limit_is_per_key() {
    let file =
        SqliteFile::create("CREATE TABLE t (id, n); INSERT INTO t VALUES (1, 1), (2, 2), (1, 3)");
    for clause in ["GROUP BY id", "LIMIT 1"] {
        let sql = format!("SELECT id, sum(n) AS n FROM t WHERE id IN ({{keys}}) {clause}");
        let query = file
            .create_query_builder(&sql)
            .await
            .key_type(KeyType::Integer)
            .prepare()
            .await
            .unwrap();
        let found = load_json(&query, &["1", "2", "3"]).await;
        assert_eq!(found.values().collect::<Vec<_>>(), [r#"{"id":1,"n":4}"#, r#"{"id":2,"n":2}"#]);
    }
}

#[tokio::test]
async fn invalid_row_fails_only_its_key() {
    let file = SqliteFile::create(
        "CREATE TABLE t (id, name);
         INSERT INTO t VALUES (1, 'good'), (2, 'duplicate'), (2, 'duplicate'), (3, CAST(x'ff' AS TEXT)),
             (4, zeroblob(100))",
    );
    let query =
        file.create_query_builder(SELECT_ALL).await.key_type(KeyType::Integer).max_bytes(100);
    let mut batch = query.prepare().await.unwrap().load(vec![1, 2, 3, 4, 5]).await.unwrap();
    batch.sort_by_key(|(key, _)| *key);
    assert_eq!(
        batch,
        [
            (1, Ok(br#"{"id":1,"name":"good"}"#.into())),
            (2, Err(Error::SeveralRows)),
            (3, Err(Error::NotUtf8("name".into()))),
            (4, Err(Error::TooLarge(100)))
        ]
    );
}

#[tokio::test]
async fn cache_distinguishes_found_failed_and_missing_keys() {
    let file = SqliteFile::create("CREATE TABLE t (id); INSERT INTO t VALUES (1), (2), (2)");
    let query = file.prepare_select_all(KeyType::Integer).await;
    let cache = Seawall::local().cache::<u64, Vec<u8>>("t");
    let cache = cache.try_batch_loader(move |keys| query.load(keys)).build().unwrap();
    let (found, failed, missing) = tokio::join!(cache.get(&1), cache.get(&2), cache.get(&3));
    assert_eq!(*found.unwrap().unwrap(), br#"{"id":1}"#);
    assert!(matches!(failed, Err(seawall::Error::Loader(_))));
    assert!(missing.unwrap().is_none());
}

#[tokio::test]
async fn columns_reflect_a_schema_change() {
    let file = SqliteFile::create("CREATE TABLE t (old, id, kept); INSERT INTO t VALUES (0, 1, 2)");
    let query = file.prepare_select_all(KeyType::Integer).await;
    assert_eq!(load_json(&query, &["1"]).await["1"], r#"{"old":0,"id":1,"kept":2}"#);
    file.writer.execute_batch("ALTER TABLE t DROP old; ALTER TABLE t ADD new DEFAULT 3").unwrap();
    assert_eq!(load_json(&query, &["1"]).await["1"], r#"{"id":1,"kept":2,"new":3}"#);
}
