//! The Bloom filter: sharing between instances, updates, and failing open.

mod corruption;
mod faults;
mod fixtures;
mod lookups;
