//! HTTP/1.1 on loopback: a hyper server, a minimal client, and wrk.

use std::convert::Infallible;
use std::io;
use std::process::Command;
use std::sync::Mutex;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use crate::process::{build_program_command, capture_output};
use crate::report::parse_number_after;

/// Responds to `/product/{id}` with the JSON that `find_product` returns, or with 404.
pub async fn serve<F>(port: u16, find_product: impl Fn(u64) -> F + Copy + Send + 'static)
where
    F: Future<Output = Option<Bytes>> + Send + 'static,
{
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], port).into()).unwrap();
    let listener = socket.listen(4096).unwrap();
    let handle_request = move |request: Request<_>| async move {
        let id = request.uri().path().strip_prefix("/product/").and_then(|id| id.parse().ok());
        let body = if let Some(id) = id { find_product(id).await } else { None };
        let status = if body.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
        let mut response = Response::new(Full::new(body.unwrap_or_default()));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok::<_, Infallible>(response)
    };
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        stream.set_nodelay(true).unwrap();
        let service = hyper::service::service_fn(handle_request);
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// A pool of keep-alive connections to one port, with one request at a time on each connection.
pub struct HttpClient {
    port: u16,
    idle: Mutex<Vec<TcpStream>>,
    permits: Semaphore,
}

impl HttpClient {
    pub fn new(port: u16, max_connections: usize) -> Self {
        Self { port, idle: Mutex::default(), permits: Semaphore::new(max_connections) }
    }

    /// Returns the status and the body.
    pub async fn get(&self, path: &str) -> io::Result<(u16, Bytes)> {
        let _permit = self.permits.acquire().await;
        let idle = self.idle.lock().unwrap().pop();
        let mut stream = match idle {
            Some(stream) => stream,
            None => TcpStream::connect(("127.0.0.1", self.port)).await?,
        };
        let request = format!("GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{}\r\n\r\n", self.port);
        stream.write_all(request.as_bytes()).await?;
        let mut bytes = Vec::with_capacity(1000);
        while stream.read_buf(&mut bytes).await? > 0 {
            if let Some((status, head_length)) = parse_response(&bytes) {
                self.idle.lock().unwrap().push(stream);
                return Ok((status, Bytes::from(bytes).slice(head_length..)));
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }

    /// Polls `path` until the status is 200, and returns the body.
    pub async fn wait_for_body(&self, path: &str) -> Bytes {
        let mut body = None;
        testkit::wait_until(&format!("port {} serves {path}", self.port), async || {
            body = self.get(path).await.ok().filter(|(status, _)| *status == 200);
            body.is_some()
        })
        .await;
        body.unwrap().1
    }
}

/// Returns the status and the length of the head, or `None` if the response is incomplete.
fn parse_response(bytes: &[u8]) -> Option<(u16, usize)> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head_length) = response.parse(bytes).unwrap() else {
        return None;
    };
    let length =
        response.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    let length: usize = str::from_utf8(length.unwrap().value).unwrap().parse().unwrap();
    (bytes.len() >= head_length + length).then(|| (response.code.unwrap(), head_length))
}

/// Builds a wrk command with one thread that requests `path`.
pub fn build_wrk_command(port: u16, path: &str, connection_count: u64, seconds: u32) -> Command {
    let mut wrk = build_program_command("wrk", "wrk");
    wrk.args(["-t1", &format!("-c{connection_count}"), &format!("-d{seconds}s")]);
    wrk.args(["--timeout", "30s", &format!("http://127.0.0.1:{port}{path}")]);
    wrk
}

pub struct WrkReport {
    pub request_count: f64,
    pub requests_per_second: f64,
}

/// Runs `wrk`, and asserts that every request succeeded.
pub fn run_wrk(wrk: &mut Command) -> WrkReport {
    let report = tokio::task::block_in_place(|| capture_output(wrk));
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    let total_line = report.lines().find(|line| line.contains(" requests in "));
    WrkReport {
        request_count: parse_number_after("", total_line.expect("wrk printed no request count")),
        requests_per_second: parse_number_after("Requests/sec:", &report),
    }
}
