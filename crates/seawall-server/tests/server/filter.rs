//! A cache's `filter`, and its `warm` at startup and on a schedule.

use testkit::{RedisServer, wait_until_blocking};

use crate::fleet::add_redis_section;
use crate::mock_origin::MockHttpOrigin;
use crate::process::{ConfigDirectory, PRODUCT_CONFIG};

/// Verification is disabled, so the filter rejects every key that it does not contain.
const FILTER_SETTING: &str =
    "filter = { keys = 'SELECT id FROM product', verify_per_second = 0 }\n";

#[test]
fn key_missing_from_the_filter_is_not_found_until_it_is_invalidated() {
    let directory = ConfigDirectory::with_shop_database();
    let server =
        directory.start_server(&format!("{PRODUCT_CONFIG}{FILTER_SETTING}")).wait_until_ready();
    assert_eq!(server.public.get("/product/007").status, 200);
    let response = server.public.get("/product/2");
    response.assert_problem(404);
    assert_eq!(response.source(), "filter");
    directory.execute_sql("INSERT INTO product VALUES (2, 'Flask', 5)");
    assert_eq!(server.admin.delete("/caches/product/keys/2").status, 204);
    assert_eq!(server.public.get("/product/2").json()["name"], "Flask");
}

#[test]
fn filtered_key_with_many_rows_gets_the_same_empty_array_as_a_load() {
    let directory = ConfigDirectory::with_shop_database();
    let many_rows_config = format!("{PRODUCT_CONFIG}rows = 'many'\ncdn_ttl = '1m'\n");
    let verifying_filter = FILTER_SETTING.replace("= 0", "= 100");
    let [unfiltered, verified, filtered] = ["", &verifying_filter, FILTER_SETTING].map(|filter| {
        directory
            .start_server(&format!("{many_rows_config}{filter}"))
            .wait_until_ready()
            .public
            .get("/product/2")
    });
    for response in [&unfiltered, &verified, &filtered] {
        assert_eq!((response.status, response.text()), (200, "[]"));
        assert_eq!(response.header("etag"), unfiltered.header("etag"));
        assert_eq!(response.header("content-type"), "application/json");
    }
    assert_eq!(verified.header("cache-control"), unfiltered.header("cache-control"));
    assert_eq!([verified.source(), filtered.source()], ["miss", "filter"]);
    assert_eq!(filtered.header("cache-control"), "no-store");
}

#[test]
fn key_invalidated_on_one_server_passes_the_filter_of_another() {
    let redis = RedisServer::start();
    let directory = ConfigDirectory::with_shop_database();
    let config = add_redis_section(&redis, &format!("{PRODUCT_CONFIG}{FILTER_SETTING}"));
    let [writer, reader] = [(); 2].map(|()| directory.start_server(&config).wait_until_ready());
    wait_until_blocking("the filter rejects the key", || {
        reader.public.get("/product/2").source() == "filter"
    });
    directory.execute_sql("INSERT INTO product VALUES (2, 'Flask', 5)");
    assert_eq!(writer.admin.delete("/caches/product/keys/2").status, 204);
    wait_until_blocking("the new row is served", || reader.public.get("/product/2").status == 200);
}

#[test]
fn routes_are_served_while_the_filter_is_built_but_the_server_is_not_ready() {
    let directory = ConfigDirectory::with_shop_database();
    let infinite_query = "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n) \
                   SELECT max(i) FROM n";
    let server =
        directory.start_server(&format!("{PRODUCT_CONFIG}filter.keys = '{infinite_query}'"));
    assert_eq!(server.public.get("/product/1").status, 200);
    server.admin.get("/readyz").assert_problem(503);
    assert_eq!(server.admin.get("/healthz").status, 200);
}

#[test]
fn failed_filter_build_rejects_no_keys() {
    let directory = ConfigDirectory::with_shop_database();
    let config =
        format!("{PRODUCT_CONFIG}{FILTER_SETTING}").replace("SELECT id", "SELECT json(name)");
    let server = directory.start_server(&config).wait_until_ready();
    assert_eq!(server.public.get("/product/1").status, 200);
    assert_eq!(server.public.get("/product/2").source(), "miss");
    assert!(
        server.process.read_stderr().contains("malformed JSON"),
        "{}",
        server.process.read_stderr()
    );
}

#[test]
fn warmup_query_is_loaded_before_the_server_is_ready() {
    let directory = ConfigDirectory::with_shop_database();
    let config = "warm.keys = 'SELECT id FROM product WHERE price IS NULL'";
    let server = directory.start_server(&format!("{PRODUCT_CONFIG}{config}")).wait_until_ready();
    let [cold, warm] = ["/product/1", "/product/7"].map(|path| server.public.get(path));
    assert_eq!([cold.source(), warm.source()], ["miss", "local"]);
}

#[test]
fn key_file_warms_an_http_origin_and_is_reread_for_each_warmup() {
    let origin = MockHttpOrigin::start();
    let directory = ConfigDirectory::empty();
    std::fs::write(directory.path("keys.txt"), "\u{feff}a\r\n\r\n..\r\nb c").unwrap();
    origin.block_responses();
    let config =
        origin.build_config("timeout = '1m'", "warm = { file = 'keys.txt', every = '1s' }");
    let server = directory.start_server(&config);
    origin.wait_for_requests(1);
    server.admin.get("/readyz").assert_problem(503);
    origin.unblock_responses();
    let server = server.wait_until_ready();
    assert_eq!(server.public.get("/page/a").source(), "local");
    assert_eq!(server.public.get("/page/b%20c").source(), "local");
    assert_eq!(origin.request_count(), 2);
    std::fs::write(directory.path("keys.txt"), "a\nnew\n").unwrap();
    origin.wait_for_requests(3);
    assert!(origin.requests()[2].starts_with("GET /pages/new "));
}
