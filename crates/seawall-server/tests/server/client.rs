//! An HTTP client that sends requests verbatim. A regular client would normalize the dot segments
//! and unusual headers that these tests need.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Sends each request to one listener, on a new connection.
#[derive(Clone, Copy)]
pub struct HttpClient {
    address: SocketAddr,
}

impl HttpClient {
    pub fn new(address: SocketAddr) -> Self {
        Self { address }
    }

    pub fn address(self) -> SocketAddr {
        self.address
    }

    pub fn connect(self) -> TcpStream {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(READ_TIMEOUT)).unwrap();
        stream
    }

    pub fn get(self, path: &str) -> Response {
        self.send("GET", path, &[])
    }

    pub fn delete(self, path: &str) -> Response {
        self.send("DELETE", path, &[])
    }

    pub fn post(self, path: &str, body: &str) -> Response {
        let content_length = format!("Content-Length: {}", body.len());
        let mut stream = self.start_request("POST", path, &[&content_length]);
        stream.write_all(body.as_bytes()).unwrap();
        Response::read(stream)
    }

    pub fn send(self, method: &str, path: &str, headers: &[&str]) -> Response {
        Response::read(self.start_request(method, path, headers))
    }

    /// Sends the request line and headers. Pass the returned stream to [`Response::read`].
    pub fn start_request(self, method: &str, path: &str, headers: &[&str]) -> TcpStream {
        let mut head = format!("{method} {path} HTTP/1.1\r\nConnection: close\r\n");
        if !headers.iter().any(|header| header.starts_with("Host:")) {
            head += &format!("Host: {}\r\n", self.address);
        }
        head.extend(headers.iter().flat_map(|header| [header, "\r\n"]));
        let mut stream = self.connect();
        stream.write_all((head + "\r\n").as_bytes()).unwrap();
        stream
    }
}

/// Returns all bytes that arrive until the server closes or resets the connection.
pub fn read_until_closed(mut stream: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    bytes
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub body: Vec<u8>,
    head: String,
}

impl Response {
    pub fn read(stream: TcpStream) -> Self {
        let mut bytes = read_until_closed(stream);
        let head_length = bytes.windows(4).position(|window| window == b"\r\n\r\n");
        let body = bytes.split_off(head_length.expect("the response head is incomplete") + 4);
        let head = String::from_utf8(bytes).unwrap();
        Self { status: head[9..12].parse().unwrap(), body, head }
    }

    /// Returns the empty string if the header is missing.
    pub fn header(&self, name: &str) -> &str {
        self.head
            .lines()
            .filter_map(|line| line.split_once(": "))
            .find(|(header_name, _)| header_name.eq_ignore_ascii_case(name))
            .map_or("", |(_, value)| value)
    }

    /// The source in `Cache-Status`: `miss`, `local`, `redis`, `stale`, `filter` or `fallback`.
    pub fn source(&self) -> &str {
        match self.header("cache-status") {
            "seawall; fwd=miss" => "miss",
            status => status.strip_prefix("seawall; hit; detail=").expect(&self.head),
        }
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Asserts that this response is an RFC 9457 problem with `expected_status`.
    #[track_caller]
    pub fn assert_problem(&self, expected_status: u16) {
        assert_eq!(self.status, expected_status, "{}", self.text());
        assert_eq!(self.header("content-type"), "application/problem+json");
        assert_eq!(self.header("cache-control"), "no-store");
        assert_eq!(self.json()["status"], expected_status);
    }
}
