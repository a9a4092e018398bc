//! One module for each section or nested table of the configuration file.
//!
//! An optional setting that is `None` has the library's default.

mod breaker;
pub mod cache;
mod fallback;
pub mod feed;
pub mod key;
pub mod key_sources;
pub mod loader;
pub mod origin;
pub mod redis;
pub mod rule;
pub mod server;
pub mod stock;
