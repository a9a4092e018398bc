//! Commands for evaluation and local development. Only `main.rs` imports them.

pub mod demo;
pub mod drill;
pub mod local_cluster;
