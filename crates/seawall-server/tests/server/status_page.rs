//! The status page, in a real browser.

use rustix::process::Signal;
use serde_json::json;
use testkit::wait_until_blocking;

use crate::browser::Browser;
use crate::commands::make_key_hot;
use crate::demo::start_demo;
use crate::mock_origin::MockHttpOrigin;
use crate::monitoring::{FullDeployment, get_metric};
use crate::process::{ConfigDirectory, PRODUCT_CONFIG, Server};
use crate::stock::send_with_body;

fn open_status_page(server: &Server) -> Browser {
    Browser::open(&format!("http://{}/", server.admin.address()))
}

/// Asserts that the page threw no exception, did not violate its content security policy, sent
/// requests only to `server`, and put no token in a URL.
fn assert_no_errors_or_leaks(browser: &Browser, server: &Server) {
    for event in browser.events() {
        assert_ne!(event["method"], "Runtime.exceptionThrown", "{event}");
        assert_ne!(event["params"]["entry"]["source"], "security", "{event}");
        if let Some(url) = event["params"]["request"]["url"].as_str() {
            assert!(url.starts_with(&format!("http://{}/", server.admin.address())), "{url}");
            assert!(!url.contains(['?', '#']) && !url.contains("hunter"), "{url}");
        }
    }
}

#[test]
fn page_shows_demo_traffic_and_then_reports_the_stopped_server() {
    let mut server = start_demo(&["--traffic"]);
    let mut browser = Browser::open(&server.process.wait_for_output("status page, at "));
    for expected in ["The database is healthy", "The cache is consistent", " of 16", "\n7\tproduct"]
    {
        browser.wait_for_text(expected);
    }
    let is_drawn_script = "document.querySelector('polygon.local').getBBox().height > 0.1";
    wait_until_blocking("the chart is drawn", || browser.evaluate_script(is_drawn_script) == true);
    let filter_reads = r#"reads_total{cache="product",source="filter"}"#;
    for series in [filter_reads, r#"invalidations_total{cache="product"}"#] {
        wait_until_blocking(series, || get_metric(&server, series) > 0.0);
    }

    let phone_viewport =
        json!({ "width": 340, "height": 700, "deviceScaleFactor": 1, "mobile": false });
    browser.send_command("Emulation.setDeviceMetricsOverride", phone_viewport);
    assert_eq!(browser.evaluate_script("document.documentElement.scrollWidth <= 340"), true);

    server.process.send_signal(Signal::INT);
    assert!(server.process.wait().success());
    browser.wait_for_text("The server is unreachable");
    assert!(!browser.read_text().contains("is healthy"));
    assert_no_errors_or_leaks(&browser, &server);
}

#[test]
fn with_a_token_the_page_shows_redis_feeds_orders_and_their_failures() {
    let deployment = FullDeployment::new();
    let server = deployment.start_server();
    let mut browser = open_status_page(&server);
    browser.wait_for_text("requires the admin token");
    assert!(!browser.read_text().contains("product"));
    browser.submit_text("hunter3");
    browser.wait_for_text("rejected the token");
    browser.submit_text(" hunter2 ");
    for expected in ["The cache reports no errors", "primary\thealthy", "\tcurrent"] {
        browser.wait_for_text(expected);
    }

    for path in ["/stock/sale/kettle", "/stock/sale/kettle/orders/1"] {
        let send_put =
            || send_with_body(server.admin, "PUT", path, r#"{"units":1}"#, "hunter2").status;
        wait_until_blocking(path, || send_put() < 300);
    }
    browser.wait_for_text("\nsale\t1\t0\t");

    deployment.redis.kill();
    for expected in ["primary\tunavailable", "A feed is stalled", "\tstalled"] {
        browser.wait_for_text(expected);
    }
    assert_no_errors_or_leaks(&browser, &server);
}

#[test]
fn hot_key_is_not_parsed_as_html_and_origin_failure_is_reported() {
    let origin = MockHttpOrigin::start();
    let server =
        Server::start(&origin.build_config("breaker = { min_calls = 2, open_for = '1m' }", ""));
    let policy = server.admin.get("/").header("content-security-policy").to_owned();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    server.admin.delete("/").assert_problem(405);

    let mut browser = open_status_page(&server);
    make_key_hot(&server, "/page/%3Cimg%20src=x%3E", || {
        browser.read_text().contains("<img src=x>\tpage")
    });
    assert_eq!(browser.evaluate_script("document.images.length"), 0);

    origin.set_response(500, &[], b"");
    (0..5).for_each(|id| drop(server.public.get(&format!("/page/{id}"))));
    browser.wait_for_text("The circuit breaker of web is open");
    assert!(browser.read_text().contains("The database is failing"));
    assert!(!browser.read_text().contains("is healthy"));
    assert_no_errors_or_leaks(&browser, &server);
}

#[test]
fn page_opened_after_an_audit_mismatch_reports_it() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(&format!("{PRODUCT_CONFIG}audit_per_second = 10"));
    server.public.get("/product/1");
    directory.execute_sql("UPDATE product SET name = 'New'");
    wait_until_blocking("the audit repairs the entry", || {
        server.public.get("/product/1").json()["name"] == "New"
    });
    open_status_page(&server).wait_for_text("The cache has served incorrect values");
}
