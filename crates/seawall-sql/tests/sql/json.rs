//! Conversion of PostgreSQL and MySQL rows to JSON.

use seawall::Seawall;
use seawall_sql::{Error, KeyType, Rows};
use testkit::{MySql, Postgres};

use crate::server::{SELECT_ALL, Server, load_json};

test_on_both_servers!(invalid_row_fails_only_its_key, cache_deserializes_rows_into_its_value_type);

/// Each case is a type, a value in SQL and its JSON. Each type is also tested with NULL.
async fn assert_mapping(server: &Server, cases: &[(&str, &str, &str)]) {
    let concat_cases =
        |part: &dyn Fn(usize) -> String| (0..cases.len()).map(part).collect::<String>();
    server.execute(&format!(
        "CREATE TABLE t (id int{}); INSERT INTO t VALUES (1{}), (2{})",
        concat_cases(&|index| format!(", c{index} {} NULL", cases[index].0)),
        concat_cases(&|index| format!(", {}", cases[index].1)),
        ", NULL".repeat(cases.len()),
    ));
    let found =
        load_json(&server.prepare_query(SELECT_ALL, KeyType::Integer).await, &["1", "2"]).await;
    let format_row = |id, fields: String| format!("{{\"id\":{id}{fields}}}");
    assert_eq!(
        found["1"],
        format_row(1, concat_cases(&|index| format!(",\"c{index}\":{}", cases[index].2)))
    );
    assert_eq!(found["2"], format_row(2, concat_cases(&|index| format!(",\"c{index}\":null"))));
}

const COMMON_CASES: &[(&str, &str, &str)] = &[
    ("smallint", "-32768", "-32768"),
    ("bigint", "-9223372036854775808", "-9223372036854775808"),
    ("decimal(40, 10)", "-12345678901234567890.01234", "-12345678901234567890.0123400000"),
    ("decimal(10, 2)", "0", "0.00"),
    ("decimal(10, 9)", "0.000000012", "0.000000012"),
    ("decimal(20)", "100000000", "100000000"),
    ("float4", "0.1", "0.1"),
    ("float8", "0.30000000000000004", "0.30000000000000004"),
    ("varchar(20)", "'Théière \"海\" 🌊'", r#""Théière \"海\" 🌊""#),
    ("text", "'[1]'", r#""[1]""#),
    ("date", "'2024-02-29'", r#""2024-02-29""#),
    ("time(6)", "'01:02:03.040'", r#""01:02:03.04""#),
    ("json", r#"'{"a": [1, null]}'"#, r#"{"a": [1, null]}"#),
    ("bit(10)", "b'0100000011'", r#""0100000011""#),
];

#[tokio::test]
async fn postgres_values_convert_losslessly() {
    let server = Server::Postgres(Postgres::start_with_config(
        "timezone = 'Asia/Tokyo'\nextra_float_digits = -3",
    ));
    server.execute("CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN price AS numeric(5, 2)");
    let uuid = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    let specific_cases = [
        ("boolean", "true", "true"),
        ("numeric[]", "'{NaN,Infinity,-Infinity}'", r#"["NaN",9e999,-9e999]"#),
        ("float4[]", "'{NaN,Infinity,-Infinity}'", r#"["NaN",9e999,-9e999]"#),
        ("char(4)", "'ab'", r#""ab  ""#),
        ("bytea", "'\\x00ff'", r#""AP8=""#),
        ("jsonb", "'[12345678901234567890.10]'", "[12345678901234567890.10]"),
        ("uuid", &format!("'{uuid}'"), &format!("\"{uuid}\"")),
        ("timestamp", "'1999-12-31 23:59:59.5'", r#""1999-12-31T23:59:59.5""#),
        ("timestamptz", "'2024-01-01 01:00+02'", r#""2023-12-31T23:00:00Z""#),
        ("timestamptz", "'-infinity'", r#""-infinity""#),
        ("date[]", "'{0044-03-15 BC,12345-01-01}'", r#"["-000043-03-15","+012345-01-01"]"#),
        ("timetz[]", "'{24:00+05:30,1:00-08}'", r#"["24:00:00+05:30","01:00:00-08:00"]"#),
        ("interval", "'14 mons -3 days 25:00:06.5'", r#""P1Y2M-3DT25H6.5S""#),
        ("interval[]", "'{0,-00:01:00.25}'", r#"["PT0S","PT-1M-0.25S"]"#),
        ("mood", "'calm'", r#""calm""#),
        ("price[]", "'{1.5}'", "[1.50]"),
        ("int[]", "'{{1,NULL},{3,4}}'", "[[1,null],[3,4]]"),
        ("mood[]", "'{}'", "[]"),
        ("inet[]", "'{10.0.0.1,::1/64}'", r#"["10.0.0.1","::1/64"]"#),
    ];
    assert_mapping(&server, &[COMMON_CASES, &specific_cases].concat()).await;
}

#[tokio::test]
async fn random_numbers_dates_and_intervals_match_postgres_json() {
    let server = Server::Postgres(Postgres::start_with_config("intervalstyle = iso_8601"));
    server.execute(
        "SELECT setseed(0.5); CREATE TABLE t AS SELECT 1 AS id,
             round((random() - 0.5)::numeric * 10::numeric ^ (n % 40 - 10), n % 23) AS number,
             timestamp '1599-01-01' + random() * interval '300000 days' AS created_at,
             date '1999-01-01' + n AS day, date '2098-01-01' + n AS future_day,
             make_interval(0, n % 30 - 15, 0, n % 5 - 2, 0, 0, (random() - 0.5) * n * 9) AS duration
         FROM generate_series(1, 2000) n",
    );
    let database = server.create_database_builder().open().await.unwrap();
    let query = database.query(SELECT_ALL, "id").rows(Rows::Many).prepare().await.unwrap();
    let expected = server.connect().query_value("SELECT array_to_json(array_agg(t)) FROM t");
    assert_eq!(load_json(&query, &["1"]).await["1"], expected);
}

#[tokio::test]
async fn mysql_values_convert_losslessly() {
    let server =
        Server::MySql(MySql::start_with_config("default_time_zone = '+09:00'\nsql_mode = ''"));
    let specific_cases = [
        ("bigint unsigned", "18446744073709551615", "18446744073709551615"),
        ("mediumint", "-5", "-5"),
        ("boolean", "true", "1"),
        ("bit(1)", "1", "true"),
        ("decimal(6, 2) zerofill", "0.5", "0.50"),
        ("varchar(9) CHARACTER SET latin1", "'é'", r#""é""#),
        ("longtext COLLATE utf8mb4_bin", "'{}'", r#""{}""#),
        ("varbinary(9)", "x'00ff'", r#""AP8=""#),
        ("blob", "''", r#""""#),
        ("datetime(6)", "'1999-12-31 23:59:59.5'", r#""1999-12-31T23:59:59.5""#),
        ("timestamp", "'2024-01-01 08:00:00'", r#""2023-12-31T23:00:00Z""#),
        ("date", "'0000-00-00'", r#""0000-00-00""#),
        ("time", "'-838:59:59'", r#""-838:59:59""#),
        ("year", "2024", "2024"),
        ("enum('calm')", "'calm'", r#""calm""#),
        ("set('a', 'b')", "'b,a'", r#""a,b""#),
    ];
    assert_mapping(&server, &[COMMON_CASES, &specific_cases].concat()).await;
}

#[tokio::test]
async fn mysql_json_function_results_are_nested_and_not_truncated() {
    let server = Server::MySql(MySql::start_with_config("group_concat_max_len = 1024"));
    server.create_numbers_table(1000);
    let sql = "WITH w AS (SELECT id FROM t) SELECT id, JSON_OBJECT('a', id) AS one, '[]' AS text,
                   (SELECT JSON_ARRAYAGG(JSON_OBJECT('id', w.id)) FROM w) AS many
               FROM t WHERE id IN ({keys}) ORDER BY id; -- the end";
    let query = server.prepare_query(sql, KeyType::Integer).await;
    let (_, row) = query.load_as::<_, serde_json::Value>(vec![7]).await.unwrap().remove(0);
    let row = row.unwrap();
    assert_eq!((&row["one"]["a"], &row["text"]), (&7.into(), &"[]".into()));
    assert_eq!(row["many"].as_array().unwrap().len(), 1000);
}

async fn invalid_row_fails_only_its_key(server: Server) {
    server.execute(
        "CREATE TABLE t (id int, name text);
         INSERT INTO t VALUES (1, 'good'), (2, 'duplicate'), (2, 'duplicate'), (3, repeat('x', 100))",
    );
    let query = server
        .create_database_builder()
        .open()
        .await
        .unwrap()
        .query(SELECT_ALL, "id")
        .max_bytes(100);
    let mut found = query.prepare().await.unwrap().load(vec![1, 2, 3, 4]).await.unwrap();
    found.sort_by_key(|(key, _)| *key);
    let valid_json = br#"{"id":1,"name":"good"}"#.into();
    assert_eq!(
        found,
        [(1, Ok(valid_json)), (2, Err(Error::SeveralRows)), (3, Err(Error::TooLarge(100)))]
    );
}

async fn cache_deserializes_rows_into_its_value_type(server: Server) {
    #[derive(Debug, serde::Serialize, serde::Deserialize)]
    struct Product {
        name: String,
    }
    server.execute(
        "CREATE TABLE t (id int, name text); INSERT INTO t VALUES (1, 'Kettle'), (2, NULL)",
    );
    let query = server.prepare_query(SELECT_ALL, KeyType::Integer).await;
    let cache = Seawall::local().cache::<i64, Product>("product");
    let cache = cache.try_batch_loader(move |ids| query.load_as(ids)).build().unwrap();
    let (found, failed, missing) = tokio::join!(cache.get(&1), cache.get(&2), cache.get(&3));
    assert_eq!(found.unwrap().unwrap().name, "Kettle");
    assert!(matches!(failed.unwrap_err().loader_error(), Some(Error::Deserialize(_))));
    assert!(missing.unwrap().is_none());
}
