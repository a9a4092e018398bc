//! Dialect-specific quotes, comments and operators, against the real databases.

use seawall_sql::{Database, KeyType};

use crate::server::{Server, load_json};

test_on_both_servers!(server_receives_dialect_syntax_unchanged);

/// Each case is an expression and its expected JSON. A `{keys}` follows the expression.
async fn assert_expressions(database: &Database, cases: &[(&str, &str)]) {
    for (expression, expected) in cases {
        let sql = format!("SELECT id, {expression} AS v\r\nFROM t WHERE id IN ({{keys}}); -- '");
        let query = database.query(&sql, "id").key_type(KeyType::Integer);
        let found = load_json(&query.prepare().await.expect(&sql), &["1", "2"]).await;
        assert_eq!(found["1"], format!(r#"{{"id":1,"v":{expected}}}"#), "{sql}");
    }
}

async fn server_receives_dialect_syntax_unchanged(server: Server) {
    server.create_numbers_table(1);
    let postgres_cases = [
        ("$$it's {keys}$$ || $🌊$ $$ {keys}$🌊$", r#""it's {keys} $$ {keys}""#),
        (r"E'\xC3\xA9\'{keys}' || '\'", r#""é'{keys}\\""#),
        ("'a' ||/* /* ' */ {keys} */ '海\r\n'", r#""a海\r\n""#),
        (r#"'{"keys": 1}'::jsonb #>> '{keys}'"#, r#""1""#),
        (r#"'{"keys": 1}'::jsonb ?| '{keys}' /* {keys} */"#, "true"),
    ];
    let mysql_cases = [
        (r#"CONCAT('it\'s {keys}', "\"{keys}")"#, r#""it's {keys}\"{keys}""#),
        ("1 /*! + 1 */ /*!50000 + 1 */ /* {keys} */", "3"),
        ("(SELECT /*+ NO_ICP(t) */ 1--1 AS `{keys}`)", "2"),
        ("'海\r\n' # {keys}\r\n", r#""海\r\n""#),
    ];
    let mut cases = server.select_by_engine(postgres_cases.to_vec(), mysql_cases.to_vec());
    cases.push(("'{keys}'", r#""{keys}""#));
    assert_expressions(&server.create_database_builder().open().await.unwrap(), &cases).await;
}

#[tokio::test]
async fn sqlite_receives_dialect_syntax_and_unparsable_queries_unchanged() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let writer = rusqlite::Connection::open(&file).unwrap();
    writer
        .execute_batch("CREATE TABLE t (id, [it's {keys}]); INSERT INTO t VALUES (1, 7)")
        .unwrap();
    let database = Database::at(format!("sqlite://{}", file.path().display()));
    let database = database.timeout(std::time::Duration::from_secs(60)).open().await.unwrap();
    // Valid, but nested beyond `sqlparser`'s recursion limit.
    let unparsable = format!("{}1{}", "(".repeat(60), ")".repeat(60));
    assert_eq!(database.find_table_names(&format!("SELECT {unparsable} FROM t")), None);
    let cases = [
        ("[it's {keys}] + `it's {keys}`", "14"),
        (r"'\' ||/* /* ' */ '海{keys}'", r#""\\海{keys}""#),
        (&unparsable, "1"),
    ];
    assert_expressions(&database, &cases).await;
}
