//! The driver for PostgreSQL.

mod bind;
mod connection;
mod datetime;
mod decode;
mod error;
mod ledger;
mod server;

pub(crate) use connection::PostgresConnection;
pub use server::PostgresServer;
