//! What runs after a miss.

mod coordinator;
mod lease_wait;
mod outcome;
mod task;

pub(crate) use coordinator::{LoadCoordinator, LoadOptions, Refresh};
pub(crate) use task::{LoadExecutor, StoreIfFn};
