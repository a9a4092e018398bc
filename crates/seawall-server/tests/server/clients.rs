//! The per-client rate limit, and the security log.

use std::time::Instant;

use crate::client::Response;
use crate::mock_origin::MockHttpOrigin;
use crate::process::{ConfigDirectory, PRODUCT_CONFIG, Server};

const RATE_LIMIT_SETTING: &str = "client_rate_limit = { per_second = 1, burst = 2 }\n";
const TRUSTED_PROXIES_SETTING: &str = "trusted_proxies = ['::ffff:127.0.0.1', '10.0.0.0/8']\n";

fn get_as_client(server: &Server, client: &str, path: &str) -> Response {
    server.public.send("GET", path, &[&format!("X-Forwarded-For: {client}")])
}

/// Sends requests until one is rejected. `get_client` returns the address for each request index.
fn send_until_rejected(server: &Server, get_client: impl Fn(u8) -> String) -> Response {
    let mut responses =
        (0..50).map(|index| get_as_client(server, &get_client(index), "/product/1"));
    responses.find(|response| response.status != 200).expect("no request was rejected")
}

/// Sends all requests before reading any response, so that the request rate is high even on a
/// loaded machine.
fn send_burst(server: &Server, client: &str, path: &str) {
    let header = format!("X-Forwarded-For: {client}");
    let requests: Vec<_> =
        (0..400).map(|_| server.public.start_request("GET", path, &[&header])).collect();
    for request in requests {
        Response::read(request);
    }
}

fn find_event_lines(server: &Server, event: &str) -> Vec<String> {
    let log = server.process.read_stderr();
    let field = format!("event=\"{event}\"");
    let lines = log.lines().filter(|line| line.contains(&field) && line.contains("client="));
    lines.map(str::to_owned).collect()
}

#[test]
fn forwarded_header_of_an_untrusted_peer_is_ignored() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(&format!("{RATE_LIMIT_SETTING}{PRODUCT_CONFIG}"));
    let response = send_until_rejected(&server, |index| format!("192.0.2.{index}"));
    response.assert_problem(429);
    assert_eq!(response.header("retry-after"), "1");
    let [line] = &find_event_lines(&server, "rate_limited")[..] else {
        panic!("{}", server.process.read_stderr())
    };
    assert!(line.contains(r#"cache="product" client=127.0.0.1 requests=1"#), "{line}");
    assert!(line.contains(" seawall::clients::audit: "), "{line}");
    assert!((0..5).all(|_| server.admin.get("/healthz").status == 200));
}

#[test]
fn behind_a_proxy_each_address_and_each_ipv6_network_has_its_own_limit() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory
        .start_server(&format!("{RATE_LIMIT_SETTING}{TRUSTED_PROXIES_SETTING}{PRODUCT_CONFIG}"));
    send_until_rejected(&server, |index| format!("192.0.2.{index}, 198.51.100.1, 10.0.0.{index}"));
    send_until_rejected(&server, |index| format!("2001:db8::{index}"));
    for other_client in ["198.51.100.2", "::ffff:198.51.100.3", "2001:db8:0:1::1"] {
        assert_eq!(get_as_client(&server, other_client, "/product/1").status, 200);
    }
    let lines = find_event_lines(&server, "rate_limited").join("\n");
    assert!(lines.contains("=198.51.100.1 ") && lines.contains("=2001:db8::/64 "), "{lines}");
}

#[test]
fn many_rate_limited_clients_do_not_flood_the_log() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory
        .start_server(&format!("{RATE_LIMIT_SETTING}{TRUSTED_PROXIES_SETTING}{PRODUCT_CONFIG}"));
    let started_at = Instant::now();
    for index in 0..100 {
        send_until_rejected(&server, |_| format!("192.0.2.{index}"));
    }
    let line_count = find_event_lines(&server, "rate_limited").len() as u64;
    assert!((20..=25 + 5 * started_at.elapsed().as_secs()).contains(&line_count), "{line_count}");
}

#[test]
fn flood_is_logged_with_its_client_and_hits_are_not() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(&format!("{TRUSTED_PROXIES_SETTING}{PRODUCT_CONFIG}"));
    for (client, path) in [("1", "/product/1"), ("2", "/product/2"), ("3", "/product/kettle")] {
        send_burst(&server, &format!("192.0.2.{client}"), path);
    }
    let [not_found_line, invalid_key_line] = &find_event_lines(&server, "flood")[..] else {
        panic!("{}", server.process.read_stderr())
    };
    assert!(not_found_line.contains(r#"cache="product" client=192.0.2.2 "#), "{not_found_line}");
    assert!(invalid_key_line.contains("client=192.0.2.3 "), "{invalid_key_line}");
}

#[test]
fn empty_result_counts_toward_a_flood_and_an_empty_fallback_does_not() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(&format!(
        "{TRUSTED_PROXIES_SETTING}{PRODUCT_CONFIG}rows = 'many'\nfallback = []"
    ));
    send_burst(&server, "192.0.2.1", "/product/2");
    directory.execute_sql("DROP TABLE product");
    assert_eq!(server.public.get("/product/1").source(), "fallback");
    send_burst(&server, "192.0.2.2", "/product/1");
    let [line] = &find_event_lines(&server, "flood")[..] else {
        panic!("{}", server.process.read_stderr())
    };
    assert!(line.contains("client=192.0.2.1 "), "{line}");
}

#[test]
fn shed_request_is_logged_with_its_client_and_a_failure_with_its_key() {
    let origin = MockHttpOrigin::start();
    origin.set_response(500, &[], b"");
    let server =
        Server::start(&origin.build_config("breaker = { min_calls = 1, open_for = '1m' }", ""));
    server.public.get("/page/a%0Ab%1B").assert_problem(502);
    for key in 0..5 {
        server.public.get(&format!("/page/{key}")).assert_problem(503);
    }
    let log = server.process.read_stderr();
    assert!(log.contains(r#"key "a\nb\u{1b}": the origin returned 500"#), "{log}");
    let [line] = &find_event_lines(&server, "shed")[..] else { panic!("{log}") };
    assert!(line.contains(r#"cache="page" client=127.0.0.1 "#), "{line}");
}
