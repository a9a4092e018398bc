//! Connection timeouts.

use std::time::Duration;

use crate::error::Error;

/// The idle time after which the operating system sends TCP keepalive probes.
pub(crate) const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

/// Limits `connect` to `timeout`, because a hung server never completes the handshake.
pub(crate) async fn with_connect_timeout<T>(
    timeout: Duration,
    connect: impl Future<Output = T>,
) -> Result<T, Error> {
    let result = tokio::time::timeout(timeout, connect).await;
    result.map_err(|_| Error::Unreachable(format!("connection timed out after {timeout:?}")))
}

/// Converts `timeout` to milliseconds in the range of the servers' timeout settings.
pub(crate) fn to_server_millis(timeout: Duration) -> u128 {
    timeout.as_millis().min(i32::MAX as u128)
}
