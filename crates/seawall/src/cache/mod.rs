//! One typed cache. [`read`] is the read path, and [`invalidator`] is what runs after a write.

mod api;
mod builder;
mod event_log;
mod invalidator;
mod metrics;
mod read;
mod result;
mod tasks;

pub use api::Cache;
pub use builder::CacheBuilder;
pub(crate) use builder::CacheNames;
pub(crate) use invalidator::FeedSubscription;
pub use result::{Answer, Found};
