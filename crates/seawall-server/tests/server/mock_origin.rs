//! An HTTP origin that records its requests, and can block its responses.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use testkit::wait_until_blocking;

pub struct MockHttpOrigin {
    pub address: SocketAddr,
    shared: Arc<SharedState>,
}

#[derive(Default)]
struct SharedState {
    state: Mutex<MockState>,
    unblocked: Condvar,
}

#[derive(Default)]
struct MockState {
    request_heads: Vec<String>,
    response: Vec<u8>,
    is_blocked: bool,
}

impl MockHttpOrigin {
    /// The initial response is 200 with the body `hello`.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = Self { address: listener.local_addr().unwrap(), shared: Arc::default() };
        origin.set_response(200, &["Content-Type: text/plain"], b"hello");
        let shared = origin.shared.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || handle_request(&stream, &shared));
            }
        });
        origin
    }

    /// Returns a configuration with this origin, and the cache `page` at `/page/{id}`.
    pub fn build_config(&self, origin_settings: &str, cache_settings: &str) -> String {
        format!(
            "[origin.web]\nurl = 'http://{}'\n{origin_settings}\n\
             [cache.page]\norigin = 'web'\nroute = '/page/{{id}}'\npath = '/pages/{{id}}'\n\
             {cache_settings}\n",
            self.address
        )
    }

    pub fn set_response(&self, status: u16, headers: &[&str], body: &[u8]) {
        let mut head = format!("HTTP/1.1 {status} Mock\r\nConnection: close\r\n");
        head.extend(headers.iter().flat_map(|header| [header, "\r\n"]));
        head += &format!("Content-Length: {}\r\n\r\n", body.len());
        self.shared.state.lock().response = [head.as_bytes(), body].concat();
    }

    pub fn block_responses(&self) {
        self.shared.state.lock().is_blocked = true;
    }

    pub fn unblock_responses(&self) {
        self.shared.state.lock().is_blocked = false;
        self.shared.unblocked.notify_all();
    }

    /// The request line and headers of each request.
    pub fn requests(&self) -> Vec<String> {
        self.shared.state.lock().request_heads.clone()
    }

    pub fn request_count(&self) -> usize {
        self.shared.state.lock().request_heads.len()
    }

    pub fn wait_for_requests(&self, count: usize) {
        wait_until_blocking("the origin has the requests", || self.request_count() >= count);
    }
}

/// Sends the response that was set when the request arrived, even if the response is then blocked.
fn handle_request(mut stream: &TcpStream, shared: &SharedState) {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let mut state = shared.state.lock();
    state.request_heads.push(head.join("\n"));
    let response = state.response.clone();
    shared.unblocked.wait_while(&mut state, |state| state.is_blocked);
    drop(state);
    stream.write_all(&response).ok();
}
