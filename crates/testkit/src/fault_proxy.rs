//! A TCP proxy in front of each Redis node that injects network faults.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, TcpListener};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use memchr::memmem;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use crate::ports::allocate_port;

const BUFFER_SIZE: usize = 256 * 1024;

/// The client side of a proxied connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Peer {
    /// A Seawall instance, identified by its password, `instance-<digit>`.
    Instance(u8),
    /// A Redis node or Sentinel, identified by its source address, `127.0.1.<index + 1>`.
    Node(usize),
    /// Any other client.
    Other,
}

/// The two ends of a proxied connection.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Route {
    peer: Peer,
    node: usize,
}

#[derive(Default)]
struct FaultRules {
    dropped_routes: HashSet<Route>,
    delays: HashMap<Route, Duration>,
    blocked_text: Option<&'static str>,
    /// Pairs of a pattern and its replacement.
    rewrites: Vec<(&'static str, &'static str)>,
}

impl FaultRules {
    fn can_forward(&self, route: Route, bytes: &[u8]) -> bool {
        let is_blocked =
            self.blocked_text.is_some_and(|text| memmem::find(bytes, text.as_bytes()).is_some());
        !is_blocked && !self.dropped_routes.contains(&route)
    }

    fn apply_rewrites(&self, bytes: &mut Vec<u8>) {
        for (pattern, replacement) in &self.rewrites {
            while let Some(start) = memmem::find(bytes, pattern.as_bytes()) {
                bytes.splice(start..start + pattern.len(), replacement.bytes());
            }
        }
    }
}

/// A listening port of the proxy. Connections are closed until the upstream port is set.
pub(crate) struct ProxyPort {
    port: u16,
    upstream_port: Arc<OnceLock<u16>>,
}

impl ProxyPort {
    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn set_upstream_port(&self, port: u16) {
        self.upstream_port.set(port).expect("the upstream port is already set");
    }
}

/// The proxy for all nodes of one [`Deployment`](crate::Deployment).
pub struct FaultProxy {
    /// `None` only during `drop`.
    runtime: Option<Runtime>,
    rules: watch::Sender<FaultRules>,
}

impl FaultProxy {
    pub(crate) fn new() -> Self {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .expect("failed to build the proxy's runtime");
        Self { runtime: Some(runtime), rules: watch::Sender::default() }
    }

    /// Listens on a new port, whose connections are subject to the rules for `node`.
    pub(crate) fn open_port(&self, node: usize) -> ProxyPort {
        let port = allocate_port();
        let listener = TcpListener::bind(("127.0.0.1", port)).expect("failed to bind a proxy port");
        listener.set_nonblocking(true).expect("failed to make the listener nonblocking");
        let proxy_port = ProxyPort { port, upstream_port: Arc::default() };
        let upstream_port = proxy_port.upstream_port.clone();
        let rules = self.rules.subscribe();
        self.runtime.as_ref().expect("the runtime exists until drop").spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener)
                .expect("failed to register the listener");
            while let Ok((client, _)) = listener.accept().await {
                if let Some(&port) = upstream_port.get() {
                    tokio::spawn(proxy_connection(client, port, node, rules.clone()));
                }
            }
        });
        proxy_port
    }

    /// Stops forwarding between `peer` and `node` without closing their connections. As with TCP
    /// retransmission after packet loss, the data arrives after [`Self::clear_faults`].
    pub fn drop_packets(&self, peer: Peer, node: usize) {
        self.rules.send_modify(|rules| {
            rules.dropped_routes.insert(Route { peer, node });
        });
    }

    /// Delays each chunk of data between `peer` and `node` by `delay`.
    pub fn delay_packets(&self, peer: Peer, node: usize, delay: Duration) {
        self.rules.send_modify(|rules| {
            rules.delays.insert(Route { peer, node }, delay);
        });
    }

    /// Blocks each connection at the first chunk of data that contains `text`.
    pub fn block_data_containing(&self, text: &'static str) {
        self.rules.send_modify(|rules| rules.blocked_text = Some(text));
    }

    /// Replaces `pattern` with `replacement` in all later traffic between instances and nodes.
    /// Inside a RESP bulk string, both must have the same length.
    ///
    /// Tests disable a mechanism in this way, so that the library needs no switch for it.
    pub fn add_rewrite(&self, pattern: &'static str, replacement: &'static str) {
        self.rules.send_modify(|rules| rules.rewrites.push((pattern, replacement)));
    }

    /// Removes all rewrites.
    pub fn clear_rewrites(&self) {
        self.rules.send_modify(|rules| rules.rewrites.clear());
    }

    /// Rewrites the library's Lua scripts so that a fenced write succeeds without the lease.
    pub fn disable_fencing(&self) {
        self.add_rewrite("~= expected then return 0 end", "~= expected then          end");
    }

    /// Ends all packet loss, delays and blocking. Rewrites remain.
    pub fn clear_faults(&self) {
        self.rules.send_modify(|rules| {
            rules.dropped_routes.clear();
            rules.delays.clear();
            rules.blocked_text = None;
        });
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        // Dropping a runtime blocks, which panics inside an async test.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

async fn proxy_connection(
    mut client: TcpStream,
    upstream_port: u16,
    node: usize,
    rules: watch::Receiver<FaultRules>,
) -> io::Result<()> {
    let route = Route { peer: identify_peer(&client).await?, node };
    let mut server = TcpStream::connect(("127.0.0.1", upstream_port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (client_reader, client_writer) = client.split();
    let (server_reader, server_writer) = server.split();
    tokio::select! {
        result = forward_bytes(client_reader, server_writer, route, rules.clone()) => result,
        result = forward_bytes(server_reader, client_writer, route, rules) => result,
    }
}

async fn identify_peer(client: &TcpStream) -> io::Result<Peer> {
    const PASSWORD_PREFIX: &[u8] = b"instance-";
    if let IpAddr::V4(address) = client.peer_addr()?.ip()
        && let [127, 0, 1, last_octet] = address.octets()
    {
        return Ok(Peer::Node(usize::from(last_octet) - 1));
    }
    let mut handshake = [0; 256];
    client.peek(&mut handshake).await?;
    let digit = memmem::find(&handshake, PASSWORD_PREFIX)
        .and_then(|start| handshake.get(start + PASSWORD_PREFIX.len()));
    Ok(digit.map_or(Peer::Other, |digit| Peer::Instance(digit - b'0')))
}

async fn forward_bytes(
    mut reader: ReadHalf<'_>,
    mut writer: WriteHalf<'_>,
    route: Route,
    mut rules: watch::Receiver<FaultRules>,
) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(BUFFER_SIZE);
    loop {
        bytes.clear();
        reader.read_buf(&mut bytes).await?;
        let delay = {
            let rules = rules
                .wait_for(|rules| rules.can_forward(route, &bytes))
                .await
                .map_err(io::Error::other)?;
            if matches!(route.peer, Peer::Instance(_)) {
                rules.apply_rewrites(&mut bytes);
            }
            rules.delays.get(&route).copied()
        };
        // End of stream is checked after the rules, because packet loss also hides a FIN.
        if bytes.is_empty() {
            return Ok(());
        }
        if let Some(delay) = delay {
            tokio::time::sleep(delay).await;
        }
        writer.write_all(&bytes).await?;
    }
}
