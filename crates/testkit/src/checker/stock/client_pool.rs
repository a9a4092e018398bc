//! The state that all clients share: order ids, the number of released orders, and counters.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::sleep;
use std::time::Duration;

#[derive(Default)]
pub(super) struct ClientPool {
    server_ports: Vec<u16>,
    order_count: u64,
    next_order_id: AtomicU64,
    /// Only orders with a lower id may be sent.
    released_count: AtomicU64,
    completed_count: AtomicU64,
    is_stopped: AtomicBool,
    request_count: AtomicU64,
    unknown_count: AtomicU64,
}

impl ClientPool {
    pub fn new(server_ports: Vec<u16>, order_count: u64) -> Self {
        Self { server_ports, order_count, ..Self::default() }
    }

    pub fn server_ports(&self) -> &[u16] {
        &self.server_ports
    }

    pub fn order_count(&self) -> u64 {
        self.order_count
    }

    /// Allows the clients to send `count` more orders.
    pub fn release_orders(&self, count: u64) {
        self.released_count.fetch_add(count, SeqCst);
    }

    /// Blocks until the next order is released, and returns its id. Returns `None` after the last
    /// order or after [`Self::stop_clients`].
    pub fn acquire_order_id(&self) -> Option<u64> {
        let id = self.next_order_id.fetch_add(1, SeqCst);
        while id < self.order_count && !self.is_stopped.load(SeqCst) {
            if id < self.released_count.load(SeqCst) {
                return Some(id);
            }
            sleep(Duration::from_millis(4));
        }
        None
    }

    /// Whether all released orders are complete, or the clients are stopped.
    pub fn is_idle(&self) -> bool {
        self.completed_count.load(SeqCst) >= self.released_count.load(SeqCst).min(self.order_count)
            || self.is_stopped.load(SeqCst)
    }

    pub fn wait_until_idle(&self) {
        while !self.is_idle() {
            sleep(Duration::from_millis(5));
        }
    }

    pub fn stop_clients(&self) {
        self.is_stopped.store(true, SeqCst);
    }

    pub fn record_completed_order(&self) {
        self.completed_count.fetch_add(1, SeqCst);
    }

    pub fn record_request(&self) {
        self.request_count.fetch_add(1, SeqCst);
    }

    pub fn record_unknown_result(&self) {
        self.unknown_count.fetch_add(1, SeqCst);
    }

    pub fn request_count(&self) -> u64 {
        self.request_count.load(SeqCst)
    }

    /// The number of requests whose result was unknown.
    pub fn unknown_count(&self) -> u64 {
        self.unknown_count.load(SeqCst)
    }
}
