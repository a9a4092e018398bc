//! The accept loop and the connection limit, for any protocol.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::{ListenerConfig, SettingError};
use crate::connection::{ConnectionHandler, ConnectionUsage};

/// The number of connections that the kernel queues while the listener is busy or at its limit.
const LISTEN_BACKLOG: u32 = 4096;

/// The delay after a failed `accept`. The usual cause is a lack of file descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: TcpListener,
    local_address: SocketAddr,
    max_connections: usize,
    connection_tasks: TaskTracker,
}

impl Listener {
    pub fn bind(config: &ListenerConfig) -> Result<Self, SettingError> {
        Self::try_bind(config).map_err(|error| {
            let address = config.address;
            let message = format!("cannot be opened at {address}: {error}; use another address");
            config.address_path.error(message)
        })
    }

    fn try_bind(config: &ListenerConfig) -> io::Result<Self> {
        let socket =
            if config.address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(config.address)?;
        let socket = socket.listen(LISTEN_BACKLOG)?;
        Ok(Self {
            local_address: socket.local_addr()?,
            socket,
            max_connections: config.max_connections,
            connection_tasks: TaskTracker::new(),
        })
    }

    /// If the configured port is 0, the address has the port that the kernel assigned.
    pub fn local_address(&self) -> SocketAddr {
        self.local_address
    }

    pub fn connection_usage(&self) -> ConnectionUsage {
        ConnectionUsage::new(self.connection_tasks.clone(), self.max_connections)
    }

    /// Accepts connections until `shutdown` is cancelled, and then waits until all have closed.
    pub async fn serve(self, handler: impl ConnectionHandler, shutdown: CancellationToken) {
        shutdown.run_until_cancelled(self.run_accept_loop(Arc::new(handler), &shutdown)).await;
        drop(self.socket);
        self.connection_tasks.close();
        self.connection_tasks.wait().await;
    }

    async fn run_accept_loop(
        &self,
        handler: Arc<impl ConnectionHandler>,
        shutdown: &CancellationToken,
    ) {
        let permits = Arc::new(Semaphore::new(self.max_connections));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let (stream, peer) = match self.socket.accept().await {
                Ok(connection) => connection,
                Err(error) => {
                    tracing::warn!("cannot accept a connection on {}: {error}", self.local_address);
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                }
            };
            // This call fails only if the peer has disconnected, which the first read also detects.
            stream.set_nodelay(true).ok();
            // Polling a token takes its lock, so each connection has a separate child token.
            let shutdown = shutdown.child_token();
            let handler = handler.clone();
            self.connection_tasks.spawn(async move {
                let _permit = permit;
                handler.serve_connection(stream, peer.ip(), shutdown).await;
            });
        }
    }
}
