//! An HTTP origin that returns the same product for every id.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;
use testkit::{allocate_port, wait_until};

use crate::http::{self, HttpClient};
use crate::product::Product;

pub static PRODUCT_JSON: LazyLock<Vec<u8>> =
    LazyLock::new(|| serde_json::to_vec(&Product::new(7)).unwrap());

static CALL_COUNT: AtomicU32 = AtomicU32::new(0);

/// Starts the origin in this process, and returns its port.
pub async fn start_origin() -> u16 {
    let port = allocate_port();
    tokio::spawn(http::serve(port, async |_| {
        CALL_COUNT.fetch_add(1, Ordering::Relaxed);
        Some(Bytes::from_static(&PRODUCT_JSON))
    }));
    let client = HttpClient::new(port, 1);
    wait_until("the origin responds", async || client.get("/").await.is_ok()).await;
    port
}

/// Returns the number of product requests that the origins in this process have received.
pub fn get_origin_call_count() -> u32 {
    CALL_COUNT.load(Ordering::Relaxed)
}

/// The entry point of the `bare-hyper` role, which serves the product without counting requests.
pub async fn serve_bare(port: &str) {
    http::serve(port.parse().unwrap(), async |_| Some(Bytes::from_static(&PRODUCT_JSON))).await
}
