//! Responses while the origin is failing, slow or overloaded.

use std::time::Instant;

use testkit::{allocate_port, wait_until_blocking};

use crate::client::Response;
use crate::mock_origin::MockHttpOrigin;
use crate::process::Server;

#[test]
fn stale_value_is_served_on_error_until_it_is_invalidated() {
    let origin = MockHttpOrigin::start();
    let server = Server::start(&origin.build_config("", "ttl = '100ms'\nbrowser_ttl = '1h'"));
    server.public.get("/page/a");
    origin.set_response(500, &[], b"");
    wait_until_blocking("the value is stale", || server.public.get("/page/a").source() == "stale");
    let stale = server.public.get("/page/a");
    assert_eq!((stale.text(), stale.header("cache-control")), ("hello", "no-cache"));
    assert!(server.process.read_stderr().contains("the origin returned 500"));
    server.admin.delete("/caches/page/keys/a");
    server.public.get("/page/a").assert_problem(502);
}

#[test]
fn serve_stale_responds_without_waiting_for_the_refresh() {
    let origin = MockHttpOrigin::start();
    let config = origin.build_config("timeout = '1m'", "ttl = '100ms'\nserve_stale = 'forever'");
    let server = Server::start(&config);
    server.public.get("/page/a");
    origin.block_responses();
    origin.set_response(200, &[], b"newer");
    wait_until_blocking("the value is stale", || server.public.get("/page/a").source() == "stale");
    origin.unblock_responses();
    wait_until_blocking("the value is refreshed", || {
        server.public.get("/page/a").text() == "newer"
    });
}

#[test]
fn fallback_escapes_the_key_and_is_never_stored() {
    let origin = MockHttpOrigin::start();
    origin.set_response(500, &[], b"");
    let fallback = "fallback = { id = '{id}', about = ['no {id}!', 1.5, true] }\ncdn_ttl = '1h'";
    let server = Server::start(&origin.build_config("", fallback));
    let response = server.public.get("/page/%22,%5C%7Bid%7D");
    assert_eq!(response.text(), r#"{"id":"\",\\{id}","about":["no \",\\{id}!",1.5,true]}"#);
    assert_eq!((response.source(), response.header("cache-control")), ("fallback", "no-store"));
    origin.set_response(200, &[], b"back");
    assert_eq!(server.public.get("/page/%22,%5C%7Bid%7D").text(), "back");
}

#[test]
fn timeout_is_logged_even_if_the_fallback_is_served() {
    let origin = MockHttpOrigin::start();
    let server = Server::start(&origin.build_config("timeout = '200ms'", "fallback = 'none'"));
    origin.block_responses();
    assert_eq!(server.public.get("/page/a").source(), "fallback");
    wait_until_blocking("the timeout is logged", || {
        server.process.read_stderr().contains("did not respond within 200ms")
    });
}

#[test]
fn failures_open_the_circuit_breaker_but_client_errors_do_not() {
    for (status, expected_count) in [(500, 3), (429, 3), (403, 6)] {
        let origin = MockHttpOrigin::start();
        origin.set_response(status, &[], b"");
        let breaker = "breaker = { min_calls = 3, open_for = '1h' }";
        let server = Server::start(&origin.build_config(breaker, ""));
        let responses: Vec<_> =
            (0..6).map(|key| server.public.get(&format!("/page/{key}"))).collect();
        assert_eq!(origin.request_count(), expected_count, "{status}");
        for rejected in &responses[expected_count..] {
            rejected.assert_problem(503);
            assert!(
                (3500..=3600).contains(&rejected.header("retry-after").parse::<u32>().unwrap())
            );
        }
    }
}

#[test]
fn timed_out_request_still_counts_toward_max_concurrency() {
    let origin = MockHttpOrigin::start();
    let server = Server::start(&origin.build_config("timeout = '1s'\nmax_concurrency = 1", ""));
    origin.block_responses();
    server.public.get("/page/a").assert_problem(504);
    let rejected = server.public.get("/page/b");
    rejected.assert_problem(503);
    assert_eq!((rejected.header("retry-after"), origin.request_count()), ("1", 1));
}

#[test]
fn loads_above_the_rate_limit_are_rejected() {
    let origin = MockHttpOrigin::start();
    let server =
        Server::start(&origin.build_config("rate_limit = { per_second = 1, burst = 2 }", ""));
    let start_request = |key| server.public.start_request("GET", &format!("/page/{key}"), &[]);
    let requests: Vec<_> = (0..30).map(start_request).collect();
    let statuses: Vec<_> =
        requests.into_iter().map(|request| Response::read(request).status).collect();
    assert!((2..10).contains(&origin.request_count()), "{statuses:?}");
    assert_eq!(
        statuses.iter().filter(|&&status| status == 503).count(),
        30 - origin.request_count()
    );
}

#[test]
fn unreachable_origin_is_logged_once_a_second_without_secrets() {
    let server = Server::start(&format!(
        "origin.web = {{ url = 'http://app:hunter2@127.0.0.1:{}', breaker.min_calls = 1000 }}
         cache.page = {{ origin = 'web', route = '/{{id}}', path = '/{{id}}?key=hunter2' }}",
        allocate_port()
    ));
    let started_at = Instant::now();
    for key in 0..30 {
        server.public.get(&format!("/{key}")).assert_problem(502);
    }
    let log = server.process.read_stderr();
    assert!(log.contains("refused") && !log.contains("hunter2"), "{log}");
    assert!(log.lines().count() as u64 <= started_at.elapsed().as_secs() + 2, "{log}");
}
