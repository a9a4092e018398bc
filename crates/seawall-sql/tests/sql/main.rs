//! Queries against real SQLite files, and real PostgreSQL and MySQL servers.

#[macro_use]
mod server;

mod composite;
mod connecting;
mod dialects;
mod faults;
mod json;
mod keys;
mod ledger;
mod scans;
mod sqlite;
mod validation;
