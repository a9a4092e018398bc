//! Key matching on PostgreSQL and MySQL.

use futures_util::TryStreamExt;
use seawall_sql::{KeyType, Rows};
use testkit::{MySql, Postgres};

use crate::server::{SELECT_ALL, Server, load_found_keys, load_json};

test_on_both_servers!(
    integer_keys_match_exactly_and_out_of_range_keys_are_not_found,
    text_keys_match_exactly_and_are_not_parsed_as_sql,
    key_invalid_for_the_column_does_not_fail_the_batch,
    uuids_are_found_in_every_representation,
    batches_of_every_size_share_a_few_statements,
    limit_applies_per_key,
    parameter_syntax_in_quotes_is_not_bound,
);

const UUID: &str = "67e55044-10b1-426f-9247-bb680e5fe0c8";

fn recreate_table(server: &Server, column: &str, values: &str) {
    server.execute(&format!(
        "DROP TABLE IF EXISTS t; CREATE TABLE t (id {column}); INSERT INTO t VALUES {values}"
    ));
}

async fn integer_keys_match_exactly_and_out_of_range_keys_are_not_found(server: Server) {
    // `odd` is 2^53 + 1, which a conversion to a float rounds to `even`.
    let odd = "9007199254740993";
    let even = "9007199254740992";
    let max_u64 = "18446744073709551615";
    for column in ["smallint", "int", "decimal(6, 2)", "varchar(9)", "float8"] {
        recreate_table(&server, column, "(7), (0)");
        let query = server.prepare_query(SELECT_ALL, KeyType::Integer).await;
        assert_eq!(
            load_found_keys(&query, &["007", "4294967303", max_u64, "x"]).await,
            ["007"],
            "{column}"
        );
    }
    for column in ["bigint", "decimal(30)", "varchar(30)"] {
        recreate_table(&server, column, &format!("({odd}), ({even})"));
        let query = server.prepare_query(SELECT_ALL, KeyType::Integer).await;
        assert_eq!(load_found_keys(&query, &[odd]).await, [odd], "{column}");
        assert_eq!(load_found_keys(&query, &[odd, "1", max_u64]).await, [odd], "{column}");
    }
    recreate_table(
        &server,
        server.select_by_engine("numeric", "bigint unsigned"),
        &format!("({max_u64})"),
    );
    let query = server.prepare_query(SELECT_ALL, KeyType::Integer).await;
    assert_eq!(load_found_keys(&query, &[max_u64, "-1", "18446744073709551616"]).await, [max_u64]);
    assert!(load_found_keys(&query, &["-1"]).await.is_empty());
    assert!(load_found_keys(&query, &["18446744073709551616"]).await.is_empty());
}

async fn text_keys_match_exactly_and_are_not_parsed_as_sql(server: Server) {
    if let Server::Postgres(postgres) = &server {
        postgres.execute("CREATE EXTENSION citext");
    }
    for column in [
        "char(20)",
        server.select_by_engine("citext", "text"),
        server.select_by_engine("bytea", "blob"),
    ] {
        recreate_table(&server, column, "('Kettle'), ('é海'), ('a'' OR ''1')");
        let query = server.prepare_query(SELECT_ALL, KeyType::Text).await;
        let non_matching = ["kettle", "Kettle ", "Kettle\0", "e海", "%", "' OR ''='", "\\", ""];
        assert!(load_found_keys(&query, &non_matching).await.is_empty(), "{column}");
        let matching = ["Kettle", "a' OR '1", "é海"];
        assert_eq!(
            load_found_keys(&query, &[&non_matching[..], &matching].concat()).await,
            matching,
            "{column}"
        );
    }
}

async fn key_invalid_for_the_column_does_not_fail_the_batch(server: Server) {
    if let Server::Postgres(postgres) = &server {
        postgres.execute("CREATE TYPE accent AS ENUM ('é')");
    }
    let restrictive_type = server.select_by_engine("accent", "varchar(9) CHARACTER SET latin1");
    for (column, key) in [(restrictive_type, "é"), ("date", "2024-02-29"), ("int", "0")] {
        recreate_table(&server, column, &format!("('{key}')"));
        let query = server.prepare_query(SELECT_ALL, KeyType::Text).await;
        let keys = ["🌊", "É", key, "海", "x", "2023-02-29"];
        assert_eq!(load_found_keys(&query, &keys).await, [key], "{column}");
        assert!(load_found_keys(&query, &["x"]).await.is_empty(), "{column}");
    }
}

/// Lists each column type that can store a UUID, with an expression of its hex digits, `{}`.
fn list_uuid_columns(server: &Server) -> Vec<(&'static str, &'static str)> {
    let bytes =
        server.select_by_engine(("bytea", "decode({}, 'hex')"), ("binary(16)", "unhex({})"));
    let mut columns = vec![bytes, ("char(32)", "upper({})")];
    match server {
        Server::MySql(mysql) if !mysql.is_mariadb() => {}
        _ => columns.push(("uuid", "cast({} AS uuid)")),
    }
    columns.extend(server.select_by_engine(None, Some(("varchar(36) CHARACTER SET latin1", "{}"))));
    columns
}

async fn uuids_are_found_in_every_representation(server: Server) {
    let uppercase_uuid = UUID.to_uppercase();
    let missing_uuid = UUID.replace('6', "f");
    for (column, value) in list_uuid_columns(&server) {
        let value = value.replace("{}", &format!("'{}'", UUID.replace('-', "")));
        recreate_table(&server, column, &format!("({value})"));
        let query = server.prepare_query(SELECT_ALL, KeyType::Uuid).await;
        assert_eq!(
            load_found_keys(&query, &[UUID, &uppercase_uuid, &missing_uuid, "x"]).await,
            [&uppercase_uuid, UUID],
            "{column}"
        );
    }
}

/// Looks up keys in a 20,000-row table of each column type, and checks for table scans.
async fn assert_lookups_use_indexes(server: &Server, count_scanned_rows: impl Fn() -> u64) {
    server.create_numbers_table(20_000);
    let uuid = UUID.replace('-', "");
    let digits = format!("concat('{}', lpad(concat(id), 6, '0'))", &uuid[..26]);
    let uuid = format!("{}000007", &UUID[..30]);
    let mut cases = vec![
        ("int", "id".into(), "7", KeyType::Integer),
        ("bigint", "id + 9007199254740986".into(), "9007199254740993", KeyType::Integer),
        ("varchar(9)", "id".into(), "7", KeyType::Integer),
        ("varchar(9)", "concat('é', id)".into(), "é7", KeyType::Text),
    ];
    for (column, value) in list_uuid_columns(server) {
        cases.push((column, value.replace("{}", &digits), &uuid, KeyType::Uuid));
    }
    for (index, (column, value, _, _)) in cases.iter().enumerate() {
        server.execute(&format!(
            "CREATE TABLE u{index} (id int, brand {column}); INSERT INTO u{index} SELECT id, {value} FROM t;
             CREATE INDEX i{index} ON u{index} (brand); {} u{index}",
            server.select_by_engine("ANALYZE", "ANALYZE TABLE"),
        ));
    }
    let initial_row_count = count_scanned_rows();
    let database = server.create_database_builder().open().await.unwrap();
    for (index, (column, _, key, key_type)) in cases.into_iter().enumerate() {
        let sql = format!("SELECT id FROM u{index} WHERE brand IN ({{keys}})");
        let related = database.related_keys(&sql, KeyType::Integer).await.unwrap();
        let values = [key, "-1", "-2", &key.replace('7', "f")];
        let keys = related.stream_for::<i64>(values.map(Into::into).into());
        let mut keys: Vec<_> = keys.try_collect().await.unwrap();
        keys.dedup();
        assert_eq!(keys, [7], "{column}");
        let query = database.query(sql.replace("SELECT id", "SELECT *"), "brand");
        let query = query.key_type(key_type).prepare().await.unwrap();
        assert_eq!(
            load_found_keys(&query, &[key, "-1", &UUID.replace('6', "f")]).await,
            [key],
            "{column}"
        );
        assert!(count_scanned_rows() - initial_row_count < 10_000, "{column}");
    }
}

#[tokio::test]
async fn postgres_finds_keys_and_related_keys_by_index() {
    let settings = "shared_preload_libraries = auto_explain\nauto_explain.log_min_duration = 0";
    let server = Server::Postgres(Postgres::start_with_config(settings));
    let Server::Postgres(postgres) = &server else { unreachable!() };
    assert_lookups_use_indexes(&server, || {
        postgres.read_log().matches("Seq Scan on u").count() as u64 * 20_000
    })
    .await;
    assert!(postgres.read_log().contains(" i0 "));
}

#[tokio::test]
async fn mysql_finds_keys_and_related_keys_by_index() {
    let server = Server::MySql(MySql::start());
    let count_scanned_rows = || {
        let counts = server.connect().query("SHOW GLOBAL STATUS LIKE 'Handler_read%next'");
        counts.iter().map(|row| row[1].as_ref().unwrap().parse::<u64>().unwrap()).sum()
    };
    assert_lookups_use_indexes(&server, count_scanned_rows).await;
}

async fn batches_of_every_size_share_a_few_statements(server: Server) {
    server.create_numbers_table(1000);
    let count_expression =
        server.select_by_engine("(SELECT count(*) FROM pg_prepared_statements)", "0");
    let sql = format!(
        "SELECT id, {count_expression} AS n FROM t WHERE id IN ({{keys}}) OR -id IN ({{keys}})"
    );
    let query = server.prepare_query(&sql, KeyType::Integer).await;
    let mut statement_count = 0;
    for count in (0..70).chain([255, 256, 257, 1000]) {
        let found = query.load_as::<_, serde_json::Value>((1..=count).collect()).await.unwrap();
        assert_eq!(found.len(), count as usize);
        for (id, row) in found {
            assert_eq!(row.as_ref().unwrap()["id"], id);
            statement_count = row.unwrap()["n"].as_u64().unwrap();
        }
    }
    if let Server::MySql(mysql) = &server {
        let status = mysql.query("SHOW GLOBAL STATUS LIKE 'Prepared_stmt_count'");
        statement_count = status[0][1].as_ref().unwrap().parse().unwrap();
    }
    assert_eq!(statement_count, 9);
}

async fn limit_applies_per_key(server: Server) {
    server.execute(
        "CREATE TABLE t (id int, n int); INSERT INTO t VALUES (1, 1), (1, 2), (2, 3), (2, 4)",
    );
    let database = server.create_database_builder().open().await.unwrap();
    let limit = server.select_by_engine("FETCH FIRST ROW ONLY", "LIMIT 1");
    let query = database.query(format!("{SELECT_ALL} ORDER BY n DESC {limit}"), "id");
    let found = load_json(&query.rows(Rows::Many).prepare().await.unwrap(), &["1", "2", "3"]).await;
    let expected = [r#"[{"id":1,"n":2}]"#, r#"[{"id":2,"n":4}]"#, "[]"];
    assert_eq!(found.values().collect::<Vec<_>>(), expected);
}

async fn parameter_syntax_in_quotes_is_not_bound(server: Server) {
    server.create_numbers_table(1);
    let operator = server.select_by_engine(r#"AND '{"a": 1}'::jsonb ? 'a'"#, "");
    let sql = format!(
        "SELECT id, '? $1 :name 5% {{keys}}' AS text /* it's :what? */ FROM t -- $2 {{keys}}
         WHERE id % 2 = 1 {operator} AND id IN ({{keys}});"
    );
    let found = load_json(&server.prepare_query(&sql, KeyType::Integer).await, &["1", "2"]).await;
    assert_eq!(found["1"], r#"{"id":1,"text":"? $1 :name 5% {keys}"}"#);
}
