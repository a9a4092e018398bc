//! A Bloom filter of the keys that exist, which keeps floods of absent keys from the origin.
//!
//! A false negative would be a wrong result. So [`KeyFilter`] rejects keys only while its replica is
//! known to be complete, and even then verifies a limited rate of rejections against the origin.

mod bloom;
mod config;
mod key_filter;
mod rebuild;
mod replication;
mod store;

pub use config::Filter;
pub(crate) use key_filter::{FilterResult, KeyFilter};
pub(crate) use rebuild::run_rebuild_loop;
