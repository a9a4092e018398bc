//! Statement validation on PostgreSQL and MySQL.

use seawall_sql::KeyType;
use testkit::Postgres;

use crate::server::{SELECT_ALL, Server, load_found_keys};

test_on_both_servers!(
    invalid_query_is_rejected_with_the_reason,
    no_function_can_write,
    validation_is_deferred_while_the_server_is_down,
);

async fn get_error_message(server: &Server, sql: &str) -> String {
    let database = server.create_database_builder().open().await.unwrap();
    database.query(sql, "id").prepare().await.unwrap_err().to_string()
}

const UNGROUPED_AGGREGATE: &str = "SELECT max(id) AS id, count(*) AS n FROM t WHERE id IN ({keys})";

async fn invalid_query_is_rejected_with_the_reason(server: Server) {
    server.create_numbers_table(1);
    let unbound = format!("{SELECT_ALL} AND id > {}", server.select_by_engine("$1", "?"));
    for (sql, reason) in [
        ("SELECT * FROM u WHERE id IN ({keys})", "`query` is rejected"),
        ("SELECT * FROM t WHERE id = {keys}", "must accept a list"),
        ("SELECT * FROM t WHERE id IN ('{keys}')", "only in quotes"),
        (&unbound, "unbound parameter"),
        ("DELETE FROM t WHERE id IN ({keys}) RETURNING *", "must only read"),
        ("SELECT * FROM t WHERE id IN ({keys}); DELETE FROM t", "`query` is rejected"),
        ("SELECT *, id FROM t WHERE id IN ({keys})", "two columns named `id`"),
        (UNGROUPED_AGGREGATE, "add GROUP BY id"),
        ("SELECT 1 AS one FROM t WHERE id IN ({keys})", "`key_column` must be one of"),
    ] {
        let error = get_error_message(&server, sql).await;
        assert!(error.contains(reason), "{sql}: {error}");
    }
    let database = server.create_database_builder().open().await.unwrap();
    for (sql, reason) in [
        ("SELECT sku FROM t", "`keys` is rejected"),
        ("SELECT id, id FROM t", "must select one column"),
        ("DELETE FROM t RETURNING id", "must only read"),
        (SELECT_ALL, "no keys are bound"),
    ] {
        let error = database.keys(sql, KeyType::Integer).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{sql}: {error}");
    }
    let error = database.related_keys("SELECT id FROM t", KeyType::Integer).await.unwrap_err();
    assert!(error.to_string().starts_with("`keys` must use the keys"), "{error}");
}

async fn no_function_can_write(server: Server) {
    server.create_numbers_table(1);
    server.execute(server.select_by_engine(
        "CREATE FUNCTION delete_rows() RETURNS int AS 'DELETE FROM d; SELECT 1' LANGUAGE sql",
        "CREATE FUNCTION delete_rows() RETURNS int DETERMINISTIC BEGIN DELETE FROM d; RETURN 1; END",
    ));
    let database = server.create_database_builder().open().await.unwrap();
    let query = database.query("SELECT id, delete_rows() FROM t WHERE id IN ({keys})", "id");
    let error = async { query.prepare().await?.load(vec![1]).await }.await.unwrap_err();
    assert!(error.to_string().to_lowercase().replace('-', " ").contains("read only"), "{error}");
}

async fn validation_is_deferred_while_the_server_is_down(server: Server) {
    server.create_numbers_table(2);
    with_server!(&server, server => server.kill());
    let valid_query = server.prepare_query(SELECT_ALL, KeyType::Integer).await;
    let invalid_query = server.prepare_query(UNGROUPED_AGGREGATE, KeyType::Integer).await;
    with_server!(&server, server => server.restart());
    assert_eq!(load_found_keys(&valid_query, &["1"]).await, ["1"]);
    assert!(invalid_query.load(vec![1, 2]).await.unwrap_err().to_string().contains("GROUP BY"));
}

#[tokio::test]
async fn unsupported_type_error_suggests_a_cast() {
    let server = Server::Postgres(Postgres::start());
    server.execute("CREATE TABLE t (id int, price money, stay daterange)");
    for (column, cast) in
        [("price", "price::numeric"), ("stay", "stay::text"), ("t", "to_jsonb(t)")]
    {
        let build_sql = |column| format!("SELECT id, {column} FROM t WHERE id IN ({{keys}})");
        let error = get_error_message(&server, &build_sql(column)).await;
        assert!(error.contains(&format!("column `{column}`")) && error.ends_with(cast), "{error}");
        server.prepare_query(&build_sql(cast), KeyType::Integer).await;
    }
}
