//! Protects the origin from overload. A load needs, in order: a queue slot, a bulkhead permit,
//! a token of the rate limiter, and a permit of the circuit breaker. Then the loader is called.

mod batcher;
mod builder;
mod bulkhead;
mod executor;
mod loader;
mod loader_context;
mod rate_limiter;

pub(crate) use batcher::{BatchGroup, MAX_BATCH_SIZE};
pub use builder::OriginBuilder;
pub(crate) use bulkhead::LoadPriority;
pub use bulkhead::Priority;
pub(crate) use executor::{CallOptions, Loaded, OriginRegistry, QUEUE_TIMEOUT};
pub use executor::{DEFAULT_MAX_CONCURRENCY, DEFAULT_ORIGIN_TIMEOUT, Origin};
pub(crate) use loader::{LoadFn, Loader};
pub(crate) use loader_context::LoaderContext;
