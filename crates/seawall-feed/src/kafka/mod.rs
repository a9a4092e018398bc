//! The connector for Debezium and Canal messages on Kafka.

mod canal;
mod client;
mod config;
mod connector;
mod debezium;
mod decoder;
mod end_offsets;
mod json;
mod position;
mod reader;
mod start_position;
mod table_events;

pub use config::{Format, Kafka};
pub(crate) use connector::KafkaConnector;
