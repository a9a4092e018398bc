//! `--traffic`: synthetic reads and writes, so that the status page has data to show.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use reqwest::{Client, Method};
use rusqlite::Connection;
use tokio::time::{Interval, MissedTickBehavior, interval, timeout};

use super::sample_data::PRODUCT_COUNT;
use crate::http_client::{direct_client_builder, to_connect_address};
use crate::output::print_line;

/// The traffic stops after this time, in case the demo is left running.
const MAX_DURATION: Duration = Duration::from_hours(1);

/// Each reader has at most one request in flight, so together they send up to 1,000 per second.
const READER_COUNT: usize = 10;
const READ_INTERVAL: Duration = Duration::from_millis(10);
const WRITE_INTERVAL: Duration = Duration::from_millis(200);

/// The hot key. It receives 30% of the reads.
const HOT_PRODUCT_ID: u32 = 7;

/// In the last `CRAWL_SECONDS` of each cycle, a simulated crawler reads ids that do not exist.
const CYCLE_SECONDS: u64 = 20;
const CRAWL_SECONDS: u64 = 5;

pub async fn generate_traffic(
    public_address: SocketAddr,
    admin_address: SocketAddr,
    database_path: PathBuf,
) {
    let traffic = async {
        let client = direct_client_builder().build()?;
        let readers =
            (0..READER_COUNT).map(|_| run_read_loop(&client, to_connect_address(public_address)));
        let writer = run_write_loop(&client, admin_address, database_path);
        tokio::try_join!(try_join_all(readers), writer)
    };
    match timeout(MAX_DURATION, traffic).await {
        // Request errors are expected while the server shuts down.
        Ok(Err(error)) if error.is::<reqwest::Error>() => tracing::debug!("{error:#}"),
        Ok(Err(error)) => tracing::warn!("the demo's traffic generator failed: {error:#}"),
        _ => print_line("The traffic generator stopped after one hour. The demo is still serving."),
    }
}

async fn run_read_loop(client: &Client, public_address: SocketAddr) -> anyhow::Result<()> {
    let mut ticker = create_ticker(READ_INTERVAL);
    let started_at = Instant::now();
    loop {
        ticker.tick().await;
        let is_crawling =
            started_at.elapsed().as_secs() % CYCLE_SECONDS >= CYCLE_SECONDS - CRAWL_SECONDS;
        let missing_id_percent = if is_crawling { 40 } else { 3 };
        let id = match fastrand::u8(..100) {
            sample if sample < missing_id_percent => fastrand::u32(PRODUCT_COUNT + 1..),
            70.. => HOT_PRODUCT_ID,
            _ => sample_zipf_id(),
        };
        let url = format!("http://{public_address}/api/product/{id}");
        send_request(client, Method::GET, url).await?;
    }
}

/// Writes in the order that an application must use: commit, then invalidate.
async fn run_write_loop(
    client: &Client,
    admin_address: SocketAddr,
    database_path: PathBuf,
) -> anyhow::Result<()> {
    let mut ticker = create_ticker(WRITE_INTERVAL);
    let connection = Connection::open(database_path)?;
    // The database is temporary, and readers would block while a commit is synced to disk.
    connection.pragma_update(None, "synchronous", "off")?;
    loop {
        ticker.tick().await;
        let id = sample_zipf_id();
        let update = "UPDATE product SET in_stock = in_stock + 1 WHERE id = ?";
        tokio::task::block_in_place(|| connection.execute(update, [id]))?;
        let url = format!("http://{admin_address}/caches/product/keys/{id}");
        send_request(client, Method::DELETE, url).await?;
    }
}

async fn send_request(client: &Client, method: Method, url: String) -> reqwest::Result<()> {
    // The client reuses a connection only after the response body has been read.
    client.request(method, url).send().await?.bytes().await.map(drop)
}

fn create_ticker(period: Duration) -> Interval {
    let mut ticker = interval(period);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Skip);
    ticker
}

/// Returns id `n` with a probability approximately proportional to `1 / n`.
fn sample_zipf_id() -> u32 {
    f64::from(PRODUCT_COUNT).powf(fastrand::f64()) as u32
}
