//! Integration tests of feeds, against real databases and a mock Kafka cluster.

#[cfg(any(feature = "kafka", feature = "mysql"))]
mod fixture;
mod setup;

mod checker;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod stored_formats;
