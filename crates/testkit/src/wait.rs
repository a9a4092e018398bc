//! Polling for a condition, so that tests do not sleep for a fixed time.

use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const BLOCKING_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Polls `condition` until it returns `true`, and returns the elapsed time.
///
/// # Panics
///
/// Panics with `description` after 30 s.
pub async fn wait_until(description: &str, mut condition: impl AsyncFnMut() -> bool) -> Duration {
    let started_at = Instant::now();
    while !condition().await {
        assert_within_timeout(description, started_at);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    started_at.elapsed()
}

/// Blocks the thread until `condition` returns `true`.
///
/// # Panics
///
/// Panics with `description` after 30 s.
#[track_caller]
pub fn wait_until_blocking(description: &str, mut condition: impl FnMut() -> bool) {
    let started_at = Instant::now();
    while !condition() {
        assert_within_timeout(description, started_at);
        std::thread::sleep(BLOCKING_POLL_INTERVAL);
    }
}

#[track_caller]
fn assert_within_timeout(description: &str, started_at: Instant) {
    assert!(
        started_at.elapsed() < TIMEOUT,
        "timed out after {TIMEOUT:?} waiting until {description}"
    );
}
