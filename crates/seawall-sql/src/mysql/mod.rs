//! The driver for MySQL and MariaDB.

mod bind;
mod connection;
mod decode;
mod error;
mod json_columns;
mod ledger;
mod server;

pub(crate) use connection::MySqlConnection;
pub use server::MySqlServer;
