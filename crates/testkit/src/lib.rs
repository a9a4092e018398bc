//! Test infrastructure for Seawall: real Redis and database servers, a fault proxy, a mock origin
//! and the history checkers.
//!
//! Every server listens on loopback only. Every function panics on failure, unless it returns a
//! `Result`.

pub mod checker;
mod database;
mod deployment;
mod fault_proxy;
mod mock_origin;
mod ports;
mod redis_server;
mod wait;

pub use database::{AnyDatabase, DatabaseServer, MySql, Postgres, ResultRows, Session};
pub use deployment::{Deployment, Topology};
pub use fault_proxy::{FaultProxy, Peer};
pub use mock_origin::{BlockGuard, MockOrigin};
pub use ports::{allocate_port, allocate_ports};
pub use redis_server::RedisServer;
pub use wait::{wait_until, wait_until_blocking};

/// Compiles and runs the Rust examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/library.md")]
#[doc = include_str!("../../../docs/feeds.md")]
#[doc = include_str!("../../../docs/filter.md")]
#[doc = include_str!("../../../docs/hot-keys.md")]
#[doc = include_str!("../../../docs/metrics.md")]
#[doc = include_str!("../../../docs/sql.md")]
#[doc = include_str!("../../../docs/stock.md")]
#[doc = include_str!("../../../docs/tags.md")]
struct DocTests;
