//! Caches with a SQLite origin.

use rusqlite::Connection;
use testkit::wait_until_blocking;

use crate::client::Response;
use crate::process::{ConfigDirectory, PRODUCT_CONFIG};

const REVIEW_TABLE_SQL: &str = "CREATE TABLE review (id, author TEXT COLLATE NOCASE, stars);
    INSERT INTO review VALUES (1, 'ann', 3), (1, 'a/b 键', 5), (7, 'bob', 4)";

#[test]
fn concurrent_misses_each_get_their_own_row() {
    let directory = ConfigDirectory::with_shop_database();
    directory.execute_sql(
        "WITH RECURSIVE n(i) AS (VALUES (100) UNION ALL SELECT i + 2 FROM n WHERE i < 300)
         INSERT INTO product SELECT i, 'n' || i, 1 FROM n",
    );
    let server = directory.start_server(PRODUCT_CONFIG);
    let start_request =
        |id| (id, server.public.start_request("GET", &format!("/product/{id}"), &[]));
    for (id, request) in (100..200).map(start_request).collect::<Vec<_>>() {
        let response = Response::read(request);
        if id % 2 == 0 {
            assert_eq!(response.json()["name"], format!("n{id}"));
        } else {
            response.assert_problem(404);
        }
    }
}

#[test]
fn many_rows_are_an_array() {
    let directory = ConfigDirectory::with_shop_database();
    directory.execute_sql(REVIEW_TABLE_SQL);
    let query = "id, stars FROM review WHERE id IN ({keys}) ORDER BY stars DESC";
    let config = PRODUCT_CONFIG.replace("* FROM product WHERE id IN ({keys})", query);
    let server = directory.start_server(&format!("{config}rows = 'many'"));
    assert_eq!(
        server.public.get("/product/1").text(),
        r#"[{"id":1,"stars":5},{"id":1,"stars":3}]"#
    );
    assert_eq!(server.public.get("/product/2").text(), "[]");
}

#[test]
fn empty_result_is_served_as_an_array_but_cached_for_absent_ttl() {
    let directory = ConfigDirectory::with_shop_database();
    let many_rows_config = format!("{PRODUCT_CONFIG}rows = 'many'\nttl = '1h'\ncdn_ttl = '1m'\n");
    let server = directory.start_server(&format!("{many_rows_config}absent_ttl = '1h'"));
    let [loaded, cached] = [(); 2].map(|()| server.public.get("/product/2"));
    assert_eq!([loaded.source(), cached.source()], ["miss", "local"]);
    let condition = format!("If-None-Match: {}", loaded.header("etag"));
    let not_modified = server.public.send("GET", "/product/2", &[&condition]);
    assert_eq!((cached.status, cached.text(), not_modified.status), (200, "[]", 304));
    for response in [&loaded, &cached, &not_modified] {
        assert_eq!(response.header("etag"), loaded.header("etag"));
        assert_eq!(response.header("cache-control"), "max-age=0, s-maxage=60");
    }

    let server = directory.start_server(&format!("{many_rows_config}absent_ttl = '100ms'"));
    assert_eq!(server.public.get("/product/2").text(), "[]");
    directory.execute_sql("INSERT INTO product VALUES (2, 'Flask', 5)");
    let get_if_none_match = || server.public.send("GET", "/product/2", &[&condition]);
    wait_until_blocking("the row is found", || get_if_none_match().status == 200);
    assert_eq!(get_if_none_match().json()[0]["name"], "Flask");
}

#[test]
fn flood_of_keys_without_rows_evicts_no_value() {
    let directory = ConfigDirectory::with_shop_database();
    directory.execute_sql(
        "WITH RECURSIVE n(i) AS (VALUES (100) UNION ALL SELECT i + 1 FROM n WHERE i < 119)
         INSERT INTO product SELECT i, 'n' || i, 1 FROM n",
    );
    let server =
        directory.start_server(&format!("{PRODUCT_CONFIG}rows = 'many'\nmax_entries = 50"));
    let get_product = |id| server.public.get(&format!("/product/{id}"));
    for id in 100..120 {
        get_product(id);
    }
    // Read each key several times, because the local tier rarely evicts an entry for a key that is
    // read once.
    for id in (1000..1200).flat_map(|id| [id; 4]) {
        assert_eq!(get_product(id).text(), "[]");
    }
    assert_eq!((100..120).filter(|&id| get_product(id).source() == "local").count(), 20);
}

#[test]
fn text_quoted_in_a_database_error_cannot_inject_a_log_line() {
    let directory = ConfigDirectory::with_shop_database();
    directory.execute_sql("UPDATE product SET name = 'a' || char(10) || 'WARN forged'");
    let server = directory
        .start_server(&PRODUCT_CONFIG.replace('*', "id, json_extract(price, name) AS part"));
    server.public.get("/product/1").assert_problem(502);
    let log = server.process.read_stderr();
    assert!(log.contains(r"'a\nWARN forged'"), "{log}");
}

#[test]
fn multiple_rows_for_one_key_fail_only_that_key_and_are_logged() {
    let directory = ConfigDirectory::with_shop_database();
    directory.execute_sql(REVIEW_TABLE_SQL);
    let server = directory.start_server(&PRODUCT_CONFIG.replace("FROM product", "FROM review"));
    server.public.get("/product/1").assert_problem(502);
    assert_eq!(server.public.get("/product/7").json()["author"], "bob");
    assert!(server.process.read_stderr().contains(r#"key "1": a key has several rows"#));
}

#[test]
fn text_keys_are_decoded_and_matched_exactly() {
    let directory = ConfigDirectory::with_shop_database();
    directory.execute_sql(REVIEW_TABLE_SQL);
    let config = PRODUCT_CONFIG.replace("product WHERE id", "review WHERE author");
    let server =
        directory.start_server(&config.replace("'id'", "'author'").replace("'integer'", "'text'"));
    assert_eq!(server.public.get("/product/a%2Fb%20%E9%94%AE").json()["stars"], 5);
    assert_eq!(server.public.get("/product/ann").json()["stars"], 3);
    server.public.get("/product/ANN").assert_problem(404);
}

#[test]
fn uuid_is_one_key_in_either_letter_case() {
    let directory = ConfigDirectory::empty();
    let key = "0a1b2c3d-0000-4000-8000-00000000abcd";
    directory.execute_sql(&format!(
        "CREATE TABLE product (id); INSERT INTO product VALUES (upper('{key}'))"
    ));
    let server = directory.start_server(&PRODUCT_CONFIG.replace("'integer'", "'uuid'"));
    assert_eq!(server.public.get(&format!("/product/{key}")).status, 200);
    assert_eq!(server.public.get(&format!("/product/{}", key.to_uppercase())).source(), "local");
}

#[test]
fn database_error_is_logged_and_hidden_from_the_client() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(PRODUCT_CONFIG);
    directory.execute_sql("ALTER TABLE product RENAME TO hidden");
    let response = server.public.get("/product/1");
    response.assert_problem(502);
    assert!(!response.text().contains("table"));
    assert!(
        server
            .process
            .read_stderr()
            .contains(r#"key "1": the database failed: no such table: product"#)
    );
    directory.execute_sql("ALTER TABLE hidden RENAME TO product");
    assert_eq!(server.public.get("/product/1").status, 200);
}

#[test]
fn lock_that_exceeds_the_timeout_is_a_504() {
    let directory = ConfigDirectory::with_shop_database();
    let server =
        directory.start_server(&PRODUCT_CONFIG.replace("[cache", "timeout = '200ms'\n[cache"));
    let writer = Connection::open(directory.path("shop.db")).unwrap();
    writer.execute_batch("BEGIN EXCLUSIVE").unwrap();
    server.public.get("/product/1").assert_problem(504);
    drop(writer);
    wait_until_blocking("the product is served again", || {
        server.public.get("/product/1").status == 200
    });
}
