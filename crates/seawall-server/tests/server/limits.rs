//! Slow clients, oversized requests and graceful shutdown.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::Signal;
use testkit::wait_until_blocking;

use crate::client::{Response, read_until_closed};
use crate::mock_origin::MockHttpOrigin;
use crate::process::Server;

const REQUEST: &[u8] = b"GET /page/a HTTP/1.1\r\nHost: localhost\r\n\r\n";

#[test]
fn unused_and_idle_connections_are_closed() {
    let origin = MockHttpOrigin::start();
    let server =
        Server::start(&format!("client_timeout = '500ms'\n{}", origin.build_config("", "")));
    let unused = server.public.connect();
    let mut idle = server.public.connect();
    idle.write_all(&REQUEST.repeat(2)).unwrap();
    assert_eq!(String::from_utf8(read_until_closed(idle)).unwrap().matches("hello").count(), 2);
    assert_eq!(read_until_closed(unused), b"");
}

#[test]
fn slow_request_head_times_out() {
    let origin = MockHttpOrigin::start();
    let server =
        Server::start(&format!("client_timeout = '200ms'\n{}", origin.build_config("", "")));
    let mut slow = server.public.connect();
    slow.write_all(b"GET /page/a HTTP/1.1\r\nLong: ").unwrap();
    wait_until_blocking("the server closes the connection", || slow.write_all(b"a").is_err());
}

#[test]
fn oversized_request_head_is_rejected() {
    let origin = MockHttpOrigin::start();
    let server = Server::start(&origin.build_config("", ""));
    let send_header_of_size =
        |bytes| server.public.send("GET", "/page/a", &[&format!("A: {}", "a".repeat(bytes))]);
    assert_eq!(
        [send_header_of_size(31 << 10).status, send_header_of_size(33 << 10).status],
        [200, 431]
    );
}

#[test]
fn client_that_stops_reading_loses_its_connection_permit() {
    let origin = MockHttpOrigin::start();
    origin.set_response(200, &[], &vec![0; 500_000]);
    let limits = "client_timeout = '500ms'\nmax_connections = 1";
    let server = Server::start(&format!("{limits}\n{}", origin.build_config("", "")));
    let mut stalled = server.public.connect();
    stalled.write_all(&REQUEST.repeat(200)).unwrap();
    assert_eq!(server.public.get("/page/a").status, 200);
    assert!(read_until_closed(stalled).len() < 200 * 500_000);
}

#[test]
fn connections_above_the_limit_wait_but_admin_connections_do_not() {
    let origin = MockHttpOrigin::start();
    let server = Server::start(&format!("max_connections = 1\n{}", origin.build_config("", "")));
    let first = server.public.connect();
    let mut second = server.public.start_request("GET", "/page/a", &[]);
    assert_eq!(server.admin.get("/healthz").status, 200);
    second.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    assert!(second.read(&mut [0]).is_err());
    drop(first);
    second.set_read_timeout(None).unwrap();
    assert_eq!(Response::read(second).status, 200);
}

#[test]
fn shutdown_finishes_requests_in_progress_and_accepts_no_new_connections() {
    for signal in [Signal::TERM, Signal::INT] {
        let origin = MockHttpOrigin::start();
        let mut server = Server::start(&origin.build_config("timeout = '1m'", ""));
        origin.block_responses();
        let _idle = server.public.connect();
        let in_flight_request = server.public.start_request("GET", "/page/a", &[]);
        origin.wait_for_requests(1);
        server.process.send_signal(signal);
        wait_until_blocking("the public listener is closed", || {
            TcpStream::connect(server.public.address()).is_err()
        });
        server.admin.get("/readyz").assert_problem(503);
        origin.unblock_responses();
        assert_eq!(Response::read(in_flight_request).text(), "hello");
        assert!(server.process.wait().success());
        assert!(!server.process.read_stderr().contains("shutdown timed out"));
    }
}

#[test]
fn shutdown_has_a_timeout() {
    let origin = MockHttpOrigin::start();
    let mut server = Server::start(&origin.build_config("timeout = '1h'", ""));
    origin.block_responses();
    let _blocked_request = server.public.start_request("GET", "/page/a", &[]);
    origin.wait_for_requests(1);
    server.process.send_signal(Signal::TERM);
    assert!(server.process.wait().success());
    assert!(server.process.read_stderr().contains("shutdown timed out"));
}
