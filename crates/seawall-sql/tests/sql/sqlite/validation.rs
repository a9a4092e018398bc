//! Validation of URLs and statements on SQLite.

use seawall_sql::Database;

use super::file::{SELECT_ALL, SqliteFile};

#[tokio::test]
async fn missing_file_is_an_error_and_is_not_created() {
    let file = SqliteFile::create("CREATE TABLE t (id)");
    let path = file.directory.path().join("missing.db");
    let error = Database::at(format!("sqlite://{}", path.display())).open().await.unwrap_err();
    assert!(error.to_string().contains("missing.db is not one"), "{error}");
    assert!(!path.exists());
}

#[tokio::test]
async fn non_database_file_is_rejected() {
    let file = SqliteFile::create("");
    std::fs::write(file.directory.path().join("test.db"), "id,name\n".repeat(100)).unwrap();
    let error = file.create_database_builder().open().await.unwrap_err();
    assert!(error.to_string().contains("not a database"), "{error}");
}

#[tokio::test]
async fn unknown_scheme_is_rejected_without_leaking_the_password() {
    let error = Database::at("oracle://app:hunter2@db").open().await.unwrap_err().to_string();
    assert!(error.starts_with("`url` must start with") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn invalid_query_is_rejected_with_the_reason() {
    let file = SqliteFile::create("CREATE TABLE t (id, name)");
    for (sql, reason) in [
        ("SELECT * FROM t", "`query` must use the keys"),
        ("SELECT * FROM u WHERE id IN ({keys})", "no such table: u"),
        ("SELECT * FROM t WHERE id = {keys}", "must accept a list"),
        ("SELECT * FROM t WHERE id IN ('{keys}')", "only in quotes"),
        ("SELECT * FROM t WHERE name = ? AND id IN ({keys})", "unbound parameter"),
        ("DELETE FROM t WHERE id IN ({keys}) RETURNING *", "must only read"),
        ("SELECT * FROM t WHERE id IN ({keys}); DELETE FROM t", "`query` is rejected"),
        ("SELECT *, name FROM t WHERE id IN ({keys})", "two columns named `name`"),
        ("SELECT id, json_group_array(name) FROM t WHERE id IN ({keys})", "add GROUP BY id"),
        ("SELECT name FROM t WHERE id IN ({keys})", "`key_column` must be one of"),
    ] {
        let error = file.create_query_builder(sql).await.prepare().await.unwrap_err().to_string();
        assert!(error.contains(reason), "{sql}: {error}");
    }
}

#[tokio::test]
async fn key_column_is_case_insensitive() {
    let file = SqliteFile::create("CREATE TABLE t (ID)");
    file.create_query_builder(&format!("{SELECT_ALL};")).await.prepare().await.unwrap();
}
