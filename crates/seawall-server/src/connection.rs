//! The interface between a listener and a protocol.

use std::net::IpAddr;

use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Implements a protocol on the connections that one listener accepts.
pub trait ConnectionHandler: Send + Sync + 'static {
    /// Serves `stream` until the connection closes. After `shutdown` is cancelled, the handler
    /// must finish the request in progress and then return.
    fn serve_connection(
        &self,
        stream: TcpStream,
        peer: IpAddr,
        shutdown: CancellationToken,
    ) -> impl Future<Output = ()> + Send;
}

/// A read-only view of a listener's connection count, for metrics.
#[derive(Debug)]
pub struct ConnectionUsage {
    connection_tasks: TaskTracker,
    max_connections: usize,
}

impl ConnectionUsage {
    pub fn new(connection_tasks: TaskTracker, max_connections: usize) -> Self {
        Self { connection_tasks, max_connections }
    }

    pub fn open_connections(&self) -> usize {
        self.connection_tasks.len()
    }

    pub fn max_connections(&self) -> usize {
        self.max_connections
    }
}
