//! PostgreSQL, MySQL and SQLite databases. Methods block the thread, and async tests may call them.

mod any;
mod data_directory;
mod mysql;
mod postgres;
mod server;
mod session;

pub use any::AnyDatabase;
pub use mysql::MySql;
pub use postgres::Postgres;
pub use server::DatabaseServer;
pub use session::{ResultRows, Session};
