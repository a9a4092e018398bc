//! Allocation of loopback ports that no other test receives, in this process or in another.

use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use parking_lot::Mutex;
use tokio::net::TcpSocket;

const BLOCK_SIZE: u16 = 50;

/// The blocks cover ports 10,000 to 19,999. These are below the ephemeral range, so no outgoing
/// connection takes a port while its server restarts.
const BLOCK_INDEXES: Range<u16> = 200..400;

/// A Redis Cluster node also listens on its port plus this offset.
const CLUSTER_BUS_OFFSET: u16 = 10_000;

/// Allocates one free port.
pub fn allocate_port() -> u16 {
    allocate_ports(1)
}

/// Allocates `count` consecutive free ports whose Cluster bus ports are also free, and returns the
/// first port.
pub fn allocate_ports(count: u16) -> u16 {
    static UNUSED_PORTS: Mutex<Range<u16>> = Mutex::new(0..0);
    let mut unused_ports = UNUSED_PORTS.lock();
    loop {
        if unused_ports.len() < usize::from(count) {
            *unused_ports = reserve_block();
        }
        let first = unused_ports.start;
        unused_ports.start += count;
        if (first..first + count).all(|port| is_free(port) && is_free(port + CLUSTER_BUS_OFFSET)) {
            return first;
        }
    }
}

/// Reserves a block of ports until this process exits, by binding the block's abstract socket.
fn reserve_block() -> Range<u16> {
    let mut indexes: Vec<_> = BLOCK_INDEXES.collect();
    fastrand::shuffle(&mut indexes);
    let try_reserve = |index: &u16| {
        SocketAddr::from_abstract_name(format!("seawall-test-ports-{index}"))
            .and_then(|address| UnixDatagram::bind_addr(&address))
            .map(std::mem::forget)
            .is_ok()
    };
    let index = indexes.into_iter().find(try_reserve).expect("all port blocks are reserved");
    index * BLOCK_SIZE..(index + 1) * BLOCK_SIZE
}

/// The probe binds without listening. A child process that another thread is spawning briefly
/// inherits the socket, and a listening socket would prevent the server from binding the port.
fn is_free(port: u16) -> bool {
    let probe = TcpSocket::new_v4().expect("failed to create a socket");
    probe.set_reuseaddr(true).and_then(|()| probe.bind(([127, 0, 0, 1], port).into())).is_ok()
}
