//! The connector for PostgreSQL's logical replication.
//!
//! `connector` prepares the `publication` and the `slot`. `replication` reads the WAL, which
//! `pgoutput` decodes. `stream` delays each change until its commit is visible, and produces the
//! watermarks.

mod catalog;
mod connector;
mod control;
mod error;
mod identifier;
mod pgoutput;
mod position;
mod publication;
mod replication;
mod slot;
mod stream;

pub(crate) use connector::PostgresConnector;
