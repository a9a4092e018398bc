//! The code that the client-server drivers, MySQL and PostgreSQL, share.

pub mod address;
pub mod connection;
pub mod datetime;
mod driver;
mod jobs;
mod pool;
pub mod timeouts;
pub mod tls;

pub(crate) use pool::NetworkPool;
