//! The admin API.

use crate::client::Response;
use crate::mock_origin::MockHttpOrigin;
use crate::process::{ConfigDirectory, PRODUCT_CONFIG, Server};

#[test]
fn key_and_whole_cache_can_be_invalidated() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(PRODUCT_CONFIG);
    let get_names =
        || [1, 7].map(|id| server.public.get(&format!("/product/{id}")).json()["name"].take());
    assert_eq!(get_names(), ["Kettle", "Théière"]);
    directory.execute_sql("UPDATE product SET name = 'New'");
    assert_eq!(server.admin.delete("/caches/product/keys/007").status, 204);
    assert_eq!(get_names(), ["Kettle", "New"]);
    assert_eq!(server.admin.delete("/caches/product").status, 204);
    assert_eq!(get_names(), ["New", "New"]);
}

#[test]
fn invalidation_discards_a_load_that_has_read_the_old_value() {
    let origin = MockHttpOrigin::start();
    let server = Server::start(&origin.build_config("timeout = '1m'", ""));
    origin.block_responses();
    let in_flight_request = server.public.start_request("GET", "/page/a%2Fb", &[]);
    origin.wait_for_requests(1);
    origin.set_response(200, &[], b"newer");
    assert_eq!(server.admin.delete("/caches/page/keys/a%2fb").status, 204);
    origin.unblock_responses();
    assert_eq!(Response::read(in_flight_request).status, 200);
    assert_eq!(server.public.get("/page/a%2Fb").text(), "newer");
}

#[test]
fn invalid_request_invalidates_nothing() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(PRODUCT_CONFIG);
    server.public.get("/product/1");
    server.admin.delete("/caches/products").assert_problem(404);
    server.admin.delete("/caches/product/keys/").assert_problem(404);
    server.admin.delete("/caches/product/keys/kettle").assert_problem(400);
    server.admin.delete("/caches/product?key=1").assert_problem(400);
    server.admin.delete("/caches/product/keys/1?").assert_problem(400);
    server.admin.get("/caches/product").assert_problem(405);
    server.admin.delete("/healthz").assert_problem(405);
    server.public.delete("/caches/product").assert_problem(404);
    assert_eq!(server.public.get("/product/1").source(), "local");
}

#[test]
fn token_is_required_except_for_health_checks() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory
        .start_server(&format!("admin.token = 'hunter2'\n{PRODUCT_CONFIG}"))
        .wait_until_ready();
    let clear_cache = |header| server.admin.send("DELETE", "/caches/product", &[header]);
    for header in [
        "X-Token: hunter2",
        "Authorization: Bearer",
        "Authorization: Bearer hunter",
        "Authorization: Bearer hunter22",
        "Authorization: Basic hunter2",
    ] {
        let response = clear_cache(header);
        response.assert_problem(401);
        assert_eq!(response.header("www-authenticate"), "Bearer");
    }
    server.admin.delete("/caches/unknown").assert_problem(401);
    assert_eq!(clear_cache("Authorization: bearer hunter2").status, 204);
    assert_eq!([server.admin.get("/healthz").status, server.admin.get("/readyz").status], [200; 2]);
}

#[test]
fn cross_site_and_dns_rebinding_requests_are_rejected() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(PRODUCT_CONFIG);
    server.public.get("/product/1");
    let clear_cache = |headers: &[&str]| server.admin.send("DELETE", "/caches/product", headers);
    for headers in [
        &["Origin: https://page.example"][..],
        &["Origin: null"],
        &["Host: localhost:9090", "Origin: http://localhost:3000"],
        &["Host: rebound.example:9090", "Origin: http://rebound.example:9090"],
        &["Host: 127.0.0.1.rebound.example"],
    ] {
        clear_cache(headers).assert_problem(403);
    }
    assert_eq!(server.public.get("/product/1").source(), "local");
    assert_eq!(clear_cache(&["Host: localhost:9090", "Origin: http://localhost:9090"]).status, 204);
    assert_eq!(clear_cache(&["Host: [::1]:9090"]).status, 204);
}
