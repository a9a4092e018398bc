//! A blocking HTTP/1.1 client that opens one connection for each request.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::Value;

const READ_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// The status line and the headers.
    pub head: String,
    pub body: String,
}

impl Response {
    #[track_caller]
    pub fn get_header(&self, name: &str) -> &str {
        let value = self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("no {name} header in {self:?}"))
    }

    /// Returns `miss`, or the `detail` of a hit in `Cache-Status`, such as `local` or `redis`.
    #[track_caller]
    pub fn get_source(&self) -> &str {
        match self.get_header("cache-status") {
            "seawall; fwd=miss" => "miss",
            cache_status => cache_status.trim_start_matches("seawall; hit; detail="),
        }
    }

    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

pub fn send_request(address: SocketAddr, method: &str, path: &str, body: &str) -> Response {
    let mut stream = TcpStream::connect(address).expect("failed to connect to the server");
    stream.set_read_timeout(Some(READ_TIMEOUT)).expect("failed to set the read timeout");
    let request = format!(
        "{method} {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes()).expect("failed to send the request");
    let mut text = String::new();
    stream.read_to_string(&mut text).expect("failed to read the response");
    let (head, body) = text.split_once("\r\n\r\n").expect("the response has incomplete headers");
    let status = head.split(' ').nth(1).and_then(|code| code.parse().ok());
    Response { status: status.expect("invalid status line"), head: head.into(), body: body.into() }
}
