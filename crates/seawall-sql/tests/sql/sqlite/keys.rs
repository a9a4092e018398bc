//! Key matching on SQLite.

use seawall_sql::{Error, KeyType};

use super::file::{SqliteFile, load_json};

#[tokio::test]
async fn text_matches_exactly_in_any_collation() {
    for (collation, equivalent) in [("NOCASE", "ANN"), ("RTRIM", "ann ")] {
        let file = SqliteFile::create(&format!(
            "CREATE TABLE t (id TEXT COLLATE {collation}); INSERT INTO t VALUES ('ann'), ('{equivalent}')"
        ));
        let found =
            load_json(&file.prepare_select_all(KeyType::Text).await, &["ann", "Ann", "ann  "])
                .await;
        assert_eq!(
            found.into_iter().collect::<Vec<_>>(),
            [("ann".into(), r#"{"id":"ann"}"#.into())]
        );
    }
}

#[tokio::test]
async fn text_key_matches_only_the_canonical_form_of_a_number() {
    let file = SqliteFile::create("CREATE TABLE t (id INTEGER); INSERT INTO t VALUES (7)");
    let found =
        load_json(&file.prepare_select_all(KeyType::Text).await, &["7", "007", "7.0"]).await;
    assert_eq!(found.keys().collect::<Vec<_>>(), ["7"]);
}

#[tokio::test]
async fn key_is_not_parsed_as_sql() {
    let file =
        SqliteFile::create("CREATE TABLE t (id); INSERT INTO t VALUES ('a'), (''') OR 1 --')");
    let found =
        load_json(&file.prepare_select_all(KeyType::Text).await, &["') OR 1 --", "{keys}", "?1"])
            .await;
    assert_eq!(found.keys().collect::<Vec<_>>(), ["') OR 1 --"]);
}

#[tokio::test]
async fn integer_is_found_in_a_column_of_any_affinity() {
    for affinity in ["", "INTEGER", "REAL", "TEXT"] {
        let file = SqliteFile::create(&format!(
            "CREATE TABLE t (id {affinity}); INSERT INTO t VALUES (-7)"
        ));
        let query = file.prepare_select_all(KeyType::Integer).await;
        let found = load_json(&query, &["-7", "-007", "-7", "8", "99999999999999999999"]).await;
        assert_eq!(found.keys().collect::<Vec<_>>(), ["-007", "-7"], "{affinity}");
    }
}

#[tokio::test]
async fn uuid_is_found_in_every_representation() {
    let key = "0a1b2c3d-0000-4000-8000-00000000abcd";
    for (column, stored) in [
        ("id", "'0a1b2c3d-0000-4000-8000-00000000abcd'"),
        ("id", "'0A1B2C3D-0000-4000-8000-00000000ABCD'"),
        ("id", "'0a1b2c3d00004000800000000000abcd'"),
        ("id", "'0A1B2C3D00004000800000000000ABCD'"),
        ("id", "x'0a1b2c3d00004000800000000000abcd'"),
        ("id COLLATE NOCASE", "'0a1B2c3D-0000-4000-8000-00000000AbCd'"),
    ] {
        let file = SqliteFile::create(&format!(
            "CREATE TABLE t ({column}); INSERT INTO t VALUES ({stored})"
        ));
        assert_eq!(
            load_json(&file.prepare_select_all(KeyType::Uuid).await, &[key]).await.len(),
            1,
            "{stored}"
        );
    }
}

#[tokio::test]
async fn load_accepts_any_number_of_keys() {
    let file = SqliteFile::create(
        "CREATE TABLE t (id INTEGER PRIMARY KEY);
         WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 40000)
         INSERT INTO t SELECT i FROM n",
    );
    let query = file.prepare_select_all(KeyType::Integer).await;
    for count in [0, 3, 40_000] {
        let batch = query.load((1..=count).collect()).await.unwrap();
        assert_eq!(batch.len(), count);
        assert!(batch.into_iter().all(|(id, json)| json == Ok(format!(r#"{{"id":{id}}}"#).into())));
    }
}

#[tokio::test]
async fn wrong_key_column_fails_the_load() {
    let file = SqliteFile::create("CREATE TABLE t (id, owner); INSERT INTO t VALUES (1, 2)");
    let query = file.create_query_builder("SELECT * FROM t WHERE owner IN ({keys})").await;
    let loaded = query.key_type(KeyType::Integer).prepare().await.unwrap().load(vec![2]).await;
    assert!(matches!(loaded, Err(Error::Config { setting: "key_column", .. })));
}
