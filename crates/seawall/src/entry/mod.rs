//! A loaded value or a negative entry, and the rules for how long it may be used.

mod data;
mod expiry;
mod validity;

pub use data::Source;
pub(crate) use data::{Entry, EntryRef};
pub use expiry::FOREVER;
pub(crate) use expiry::{Expiry, ExpiryPolicy};
pub(crate) use validity::{TagDependencies, ValidityToken};
