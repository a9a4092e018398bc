//! A Redis client with client tracking and quorum-checked routing. It knows no stored format.

mod ack;
mod client;
mod clock_offset;
mod config;
mod connection;
mod error;
mod inspect;
mod keyspace;
mod node;
mod script;
mod shared;
mod subscribers;
mod topology;
mod url;

pub(crate) use ack::AckStatus;
pub(crate) use client::{RedisClient, Route};
pub(crate) use clock_offset::ClockOffset;
pub use config::ReadFrom;
pub(crate) use config::{DEFAULT_MAX_STALENESS, RedisConfig};
pub(crate) use connection::Connector;
pub(crate) use error::{RedisError, RedisResult};
pub(crate) use inspect::inspect_deployment;
pub use inspect::{Finding, Severity, Usage};
pub(crate) use keyspace::{ENTRY_MAGIC, Keyspace, TAG_CACHE_PREFIX};
pub(crate) use node::Node;
pub(crate) use node::connection_state::ReadContext;
pub(crate) use node::tracking::TrackingConnection;
pub(crate) use script::{LEASE_DURATION, build_eval, build_script, generate_token};
pub(crate) use subscribers::{InvalidationListener, Registration};
pub(crate) use topology::routing_table::{Shard, ShardEpochs};
