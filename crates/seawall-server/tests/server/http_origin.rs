//! Caches with an HTTP origin.

use crate::client::Response;
use crate::mock_origin::MockHttpOrigin;
use crate::process::{ConfigDirectory, EPHEMERAL_PORTS, Server};

#[test]
fn stampede_makes_one_origin_request_and_all_clients_get_its_body() {
    let origin = MockHttpOrigin::start();
    origin.set_response(200, &["Content-Type: image/png", "Set-Cookie: a=b"], b"\x89\0\n\xff");
    let server = Server::start(&origin.build_config("", ""));
    origin.block_responses();
    let requests: Vec<_> =
        (0..50).map(|_| server.public.start_request("GET", "/page/a", &[])).collect();
    origin.wait_for_requests(1);
    origin.unblock_responses();
    for response in requests.into_iter().map(Response::read) {
        assert_eq!(response.body, b"\x89\0\n\xff");
        assert_eq!(
            [response.header("content-type"), response.header("set-cookie")],
            ["image/png", ""]
        );
    }
    assert_eq!(origin.request_count(), 1);
}

#[test]
fn origin_receives_only_the_key_as_one_path_segment() {
    let origin = MockHttpOrigin::start();
    let server = Server::start(&origin.build_config("", ""));
    let headers = ["Cookie: secret", "Authorization: secret", "X-Forwarded-For: secret"];
    server.public.send("GET", "/page/a%2Fb%3Fc%23%20%252e;%0d%0a?secret", &headers);
    let request = &origin.requests()[0];
    assert!(request.starts_with("GET /pages/a%2Fb%3Fc%23%20%252e%3B%0D%0A HTTP"), "{request}");
    assert!(!request.contains("secret"), "{request}");
}

#[test]
fn dot_segments_never_reach_the_origin() {
    let origin = MockHttpOrigin::start();
    let server = Server::start(&origin.build_config("", "fallback = 'none'"));
    for key in [".", "..", "%2e%2E", "..%2Fadmin", "a%5C.."] {
        server.public.get(&format!("/page/{key}")).assert_problem(400);
    }
    assert_eq!(origin.request_count(), 0);
    assert_eq!(server.public.get("/page/a..b").text(), "hello");
}

#[test]
fn path_and_credentials_of_the_url_are_used_and_proxy_variables_are_ignored() {
    let origin = MockHttpOrigin::start();
    let proxy = MockHttpOrigin::start();
    let config = origin.build_config("", "").replace("http://", "http://app:hunter2@");
    let config = config.replacen("'\n", "/v2/'\n", 1);
    let proxy_url = format!("http://{}", proxy.address);
    let variables = [("http_proxy", &*proxy_url), ("no_proxy", ""), ("NO_PROXY", "")];
    let directory = ConfigDirectory::empty();
    let server = Server::from_process(
        directory.spawn_server(&format!("{EPHEMERAL_PORTS}{config}"), &variables),
    );
    server.public.get("/page/a");
    let request = &origin.requests()[0];
    assert!(request.starts_with("GET /v2/pages/a "), "{request}");
    assert!(request.contains("Basic YXBwOmh1bnRlcjI="), "{request}");
    assert_eq!(proxy.request_count(), 0);
}

#[test]
fn only_200_is_a_value_and_only_404_or_410_is_a_negative_entry() {
    let origin = MockHttpOrigin::start();
    let redirect_target = MockHttpOrigin::start();
    let server = Server::start(&origin.build_config("breaker = { min_calls = 100 }", ""));
    let location = format!("Location: http://{}/", redirect_target.address);
    for status in [404, 410, 201, 206, 301, 307, 400, 403, 429, 500, 503] {
        origin.set_response(status, &[&location], b"inner detail");
        let initial_count = origin.request_count();
        let is_not_found = matches!(status, 404 | 410);
        for _ in 0..2 {
            let response = server.public.get(&format!("/page/{status}"));
            response.assert_problem(if is_not_found { 404 } else { 502 });
            assert!(!response.text().contains("inner"));
        }
        assert_eq!(
            origin.request_count() - initial_count,
            if is_not_found { 1 } else { 2 },
            "{status}"
        );
    }
    assert_eq!(redirect_target.request_count(), 0);
}

#[test]
fn private_response_is_never_stored_or_shared() {
    for (status, cache_control) in
        [(200, "max-age=9, Private"), (200, "no-store"), (404, "private")]
    {
        let origin = MockHttpOrigin::start();
        origin.set_response(status, &[&format!("Cache-Control: {cache_control}")], b"mine");
        let server = Server::start(&origin.build_config("", "cdn_ttl = '1h'"));
        origin.block_responses();
        let requests: Vec<_> =
            (0..5).map(|_| server.public.start_request("GET", "/page/a", &[])).collect();
        origin.wait_for_requests(1);
        origin.unblock_responses();
        for response in requests.into_iter().map(Response::read) {
            assert_eq!((response.status, response.source()), (status, "miss"));
            assert!(response.header("cache-control").ends_with("no-store"));
        }
        assert_eq!(origin.request_count(), 5);
    }
}

#[test]
fn value_above_max_value_is_served_but_not_stored() {
    let origin = MockHttpOrigin::start();
    origin.set_response(200, &[], &[7; 2000]);
    let server = Server::start(&origin.build_config("", "max_value = '1KiB'"));
    for _ in 0..2 {
        let response = server.public.get("/page/a");
        assert_eq!((response.source(), response.body.len()), ("miss", 2000));
    }
}

#[test]
fn oversized_or_compressed_response_is_an_origin_failure() {
    let origin = MockHttpOrigin::start();
    let server = Server::start(&origin.build_config("timeout = '20s'", ""));
    origin.set_response(200, &[], &vec![0; (32 << 20) + 1]);
    server.public.get("/page/a").assert_problem(502);
    origin.set_response(200, &["Content-Encoding: gzip"], b"\x1f\x8b");
    server.public.get("/page/a").assert_problem(502);
}
