//! The remote tier: one cache's entries in Redis.

mod auto_pipeline;
mod command;
mod compare_and_set;
mod entry;
mod header;
mod invalidation;
mod invalidation_log;
mod lease;
mod payload;
mod router;
mod tags;
mod tier;

pub(crate) use entry::RemoteEntry;
pub(crate) use header::{HEADER_BYTES, LeaseOutcome};
pub(crate) use invalidation::{Invalidation, InvalidationRetrier};
pub(crate) use lease::Lease;
pub(crate) use tags::{TagGeneration, TagStore};
pub(crate) use tier::{ReadMode, RemoteTier};
