//! An HTTP client that follows the manual: it retries an order whose result is unknown, and cancels
//! the order if the retry is rejected.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::client_pool::ClientPool;
use super::order::{OrderRecord, ResponseRecord, UNKNOWN_STATUS};

const RETRY_TIMEOUT: Duration = Duration::from_mins(2);
const RETRY_DELAY: Duration = Duration::from_millis(50);

pub(super) struct StockClient<'a> {
    pool: &'a ClientPool,
    rng: Rng,
    /// One connection for each server, opened on demand.
    connections: Vec<Option<BufReader<TcpStream>>>,
}

impl<'a> StockClient<'a> {
    pub fn new(pool: &'a ClientPool, seed: u64) -> Self {
        let connections = pool.server_ports().iter().map(|_| None).collect();
        Self { pool, rng: Rng::with_seed(seed), connections }
    }

    pub fn open_sale(mut self, units: u64) {
        let request = format_request("PUT", "", &format!(r#"{{"units":{units}}}"#));
        self.retry_until_status(&request, &[200, 201]);
    }

    /// Places orders until the pool has none left. Returns all orders, except those that were only
    /// rejected and were not cancelled.
    pub fn run_order_loop(mut self) -> Vec<OrderRecord> {
        let mut orders = Vec::new();
        let mut was_last_accepted = true;
        while let Some(id) = self.pool.acquire_order_id() {
            let units = if self.rng.u8(..5) == 0 { self.rng.u64(2..=4) } else { 1 };
            // A lost response to a rejected order causes a cancellation. Such losses are made rare,
            // because the cancellations would otherwise dominate the ledger's load.
            let drops_response = self.rng.u16(..if was_last_accepted { 10 } else { 500 }) == 0;
            let mut order = self.place_order(id, units, drops_response);
            was_last_accepted = order.was_accepted();
            if was_last_accepted && self.rng.u8(..10) == 0 {
                self.cancel_order(&mut order);
            }
            let was_rejected = order.responses.iter().all(ResponseRecord::is_rejected);
            if !was_rejected || order.cancelled_at.is_some() {
                orders.push(order);
            }
            if !orders.is_empty() && self.rng.u8(..50) == 0 {
                let index = self.rng.usize(..orders.len());
                let earlier_order = &mut orders[index];
                self.send_order(earlier_order, 1);
                if earlier_order.cancelled_at.is_none() && self.rng.u8(..20) == 0 {
                    self.cancel_order(earlier_order);
                }
            }
            self.pool.record_completed_order();
        }
        orders
    }

    /// Buys the units that cancellations released after the last regular order.
    pub fn buy_remaining_units(mut self, has_units: impl Fn() -> bool) -> Vec<OrderRecord> {
        let mut orders = Vec::new();
        let mut rejection_count = 0;
        while rejection_count < 100 && has_units() {
            let order = self.place_order(self.pool.order_count() + orders.len() as u64, 1, false);
            if !order.was_accepted() {
                rejection_count += 1;
                sleep(RETRY_DELAY);
            }
            orders.push(order);
        }
        orders
    }

    /// Waits for cached counts to expire, and returns each server's JSON description of the sale.
    pub fn fetch_counts(mut self) -> Vec<String> {
        sleep(Duration::from_secs(1));
        let request = format_request("GET", "", "");
        let started_at = Instant::now();
        let servers = 0..self.connections.len();
        let fetch_count = |server| loop {
            match self.write_request(server, &request).and_then(|()| self.read_response(server)) {
                Ok((200, body)) => break body,
                _ => self.connections[server] = None,
            }
            self.wait_before_retry(started_at);
        };
        servers.map(fetch_count).collect()
    }

    /// With `drops_response`, the first request's connection is closed before its response arrives.
    fn place_order(&mut self, id: u64, units: u64, drops_response: bool) -> OrderRecord {
        let mut order = OrderRecord { id, units, responses: Vec::new(), cancelled_at: None };
        let started_at = Instant::now();
        if drops_response {
            let server = self.rng.usize(..self.connections.len());
            self.write_request(server, &format_order_request(&order)).ok();
            self.connections[server] = None;
            self.pool.record_unknown_result();
        }
        let server_count = if self.rng.u8(..10) == 0 { 2 } else { 1 };
        self.send_order(&mut order, server_count);
        while order.responses.iter().all(ResponseRecord::is_unknown) {
            self.wait_before_retry(started_at);
            self.send_order(&mut order, server_count);
        }
        let may_still_commit =
            drops_response || order.responses.iter().any(ResponseRecord::is_unknown);
        if may_still_commit && !order.was_accepted() {
            self.cancel_order(&mut order);
        }
        order
    }

    fn send_order(&mut self, order: &mut OrderRecord, server_count: usize) {
        let responses = self.send_request(&format_order_request(order), server_count);
        order.responses.extend(responses);
    }

    fn cancel_order(&mut self, order: &mut OrderRecord) {
        order.cancelled_at = Some(Instant::now());
        let request = format_request("DELETE", &format!("/orders/{}", order.id), "");
        self.retry_until_status(&request, &[204]);
    }

    fn retry_until_status(&mut self, request: &str, expected_statuses: &[u16]) {
        let started_at = Instant::now();
        while !expected_statuses.contains(&self.send_request(request, 1)[0].status) {
            self.wait_before_retry(started_at);
        }
    }

    fn wait_before_retry(&self, started_at: Instant) {
        if started_at.elapsed() > RETRY_TIMEOUT {
            self.pool.stop_clients();
            panic!("a request received no definite response within {RETRY_TIMEOUT:?}");
        }
        sleep(RETRY_DELAY);
    }

    /// Sends `request` to `server_count` servers before it reads any response.
    fn send_request(&mut self, request: &str, server_count: usize) -> Vec<ResponseRecord> {
        let total_servers = self.connections.len();
        let sent_at = Instant::now();
        let writes: Vec<_> = (self.rng.usize(..total_servers)..)
            .take(server_count)
            .map(|index| index % total_servers)
            .map(|server| (server, self.write_request(server, request)))
            .collect();
        let mut responses = Vec::new();
        for (server, write_result) in writes {
            let status = match write_result.and_then(|()| self.read_response(server)) {
                Ok((503, _)) => UNKNOWN_STATUS,
                Ok((status, _)) => status,
                Err(_) => {
                    self.connections[server] = None;
                    UNKNOWN_STATUS
                }
            };
            if status == UNKNOWN_STATUS {
                self.pool.record_unknown_result();
            }
            responses.push(ResponseRecord { sent_at, received_at: Instant::now(), status });
        }
        responses
    }

    fn write_request(&mut self, server: usize, request: &str) -> io::Result<()> {
        self.pool.record_request();
        let connection = match &mut self.connections[server] {
            Some(connection) => connection,
            empty_slot => {
                let stream = TcpStream::connect(("127.0.0.1", self.pool.server_ports()[server]))?;
                stream.set_read_timeout(Some(Duration::from_secs(30)))?;
                empty_slot.insert(BufReader::new(stream))
            }
        };
        connection.get_mut().write_all(request.as_bytes())
    }

    /// Returns the status and the body.
    fn read_response(&mut self, server: usize) -> io::Result<(u16, String)> {
        let connection = self.connections[server].as_mut().expect("no request was sent");
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if connection.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(Ok(0), str::parse).map_err(io::Error::other)?];
        connection.read_exact(&mut body)?;
        let status = head[9..12].parse().map_err(io::Error::other)?;
        Ok((status, String::from_utf8_lossy(&body).into()))
    }
}

fn format_order_request(order: &OrderRecord) -> String {
    let body = format!(r#"{{"units":{}}}"#, order.units);
    format_request("PUT", &format!("/orders/{}", order.id), &body)
}

fn format_request(method: &str, path: &str, body: &str) -> String {
    let headers = format!("Host: localhost\r\nContent-Length: {}", body.len());
    format!("{method} /stock/sale/kettle{path} HTTP/1.1\r\n{headers}\r\n\r\n{body}")
}
