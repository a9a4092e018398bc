//! The local and the remote tier as one store.

mod invalidation_times;
mod key_resolver;
mod tag_tracker;
mod tier_read;
mod tiered_store;
mod watermarks;

pub use key_resolver::MAX_TAGS;
pub(crate) use key_resolver::{CacheKey, KeyResolver, TagsFn};
pub(crate) use tag_tracker::{GenerationSnapshot, TagTracker};
pub(crate) use tier_read::{Freshness, TierRead, ValidityWindow};
pub(crate) use tiered_store::{DecodedValue, ReadHints, TieredStore};
pub(crate) use watermarks::WatermarkGuard;
