//! The parameters that the workload, the fault injector and the invariants share.

use std::time::Duration;

pub(super) const INSTANCE_COUNT: u8 = 3;
pub(super) const KEY_COUNT: u16 = 400;
pub(super) const HOT_KEY_COUNT: u16 = 16;
pub(super) const MAX_STALENESS: Duration = Duration::from_secs(1);
pub(super) const TTL: Duration = Duration::from_secs(8);
pub(super) const ORIGIN_TIMEOUT: Duration = Duration::from_millis(400);
pub(super) const MAX_CONCURRENCY: usize = 4;

/// Exceeds [`MAX_STALENESS`], so that a stale read during a fault can violate an invariant.
pub(super) const FAULT_DURATION: Duration = MAX_STALENESS.saturating_mul(2);
