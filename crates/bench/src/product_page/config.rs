//! The parameters that both designs share.

use std::time::Duration;

use super::table::get_product_count;

pub const TTL: Duration = Duration::from_hours(1);

/// The number of PostgreSQL connections of each instance, which is Seawall's default.
pub const POOL_SIZE: usize = 16;

pub fn get_local_capacity() -> u64 {
    get_product_count() as u64 / 10
}
