//! The commands that run, check and operate a deployment.

mod admin_client;
pub mod check;
pub mod feed;
pub mod hot;
pub mod invalidate;
mod key_batches;
pub mod serve;
pub mod warm;
