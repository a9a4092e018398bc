//! The connector for the binlog of MySQL and MariaDB.
//!
//! Events pass through three stages, which `reader` drives:
//!
//! 1. `parser` parses raw events and finds the transaction boundaries.
//! 2. `commit_buffer` buffers each transaction until `visibility` reports its commit as visible.
//! 3. `decoder` converts the events to change events, using the table definitions in `catalog`.

mod binlog_event;
mod byte_reader;
mod cascade;
mod catalog;
mod column_encoding;
mod commit_buffer;
mod connection;
mod connector;
mod decoder;
mod dump;
mod foreign_key;
mod key_format;
mod parser;
mod position;
mod reader;
mod rows_event;
mod statement;
mod validation;
mod visibility;

pub(crate) use connector::MySqlConnector;
