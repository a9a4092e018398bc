//! The cached state of a sale, which serves counts and rejections without I/O.
//!
//! A retry of an accepted order must never be rejected as sold out. The race is:
//!
//! ```text
//! this instance:     reads "sold out" . . . . . . . . . . . . rejects a retry of B
//! another instance:                    cancels A ── takes B
//! ```
//!
//! So a snapshot rejects orders only for [`REJECTION_TTL`] after it was requested, and freed units
//! are released only that long after an instance saw them freed. Each side uses its own clock.
//! Orders that precede the snapshot are in an [`OrderIdSet`], and their retries go to the ledger.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::ledger::Sale;
use super::result::Refusal;
use crate::time::Timestamp;

/// Must be the same on every instance, so it is part of the ledger's format.
pub(super) const REJECTION_TTL: Duration = Duration::from_millis(250);
const COUNT_TTL: Duration = Duration::from_millis(500);

/// The result of one ledger call, including that call's changes.
pub(super) struct SaleSnapshot {
    /// `None` if the counts are unusable, because they include expired holds.
    pub requested_at: Option<Timestamp>,
    pub sale: Sale,
    /// The ids of the orders that directly follow the last order of the [`OrderIdSet`].
    pub order_ids: Vec<String>,
}

#[derive(Default)]
pub(super) struct SaleCache {
    sale: Sale,
    requested_at: Option<Timestamp>,
    /// Tracked after the first rejection.
    order_ids: Option<OrderIdSet>,
    /// Values of `Sale::freed`, each with the time when it becomes releasable.
    pending_releases: VecDeque<(Timestamp, i64)>,
    releasable_units: i64,
}

#[derive(Default)]
struct OrderIdSet {
    /// A hash collision only sends an order to the ledger to be rejected there.
    hashes: foldhash::HashSet<u64>,
    last_number: i64,
    /// One permit of the stock's capacity for each id.
    permits: Option<OwnedSemaphorePermit>,
}

impl SaleCache {
    /// Zero until a snapshot is applied.
    pub fn sale_id(&self) -> i64 {
        self.sale.id
    }

    pub fn get_recent_sale(&self, now: Timestamp) -> Option<Sale> {
        (now < self.requested_at? + COUNT_TTL).then_some(self.sale)
    }

    /// The reason for rejection, if the ledger would certainly reject the order.
    pub fn check_order(&self, order_id: &str, units: i64, now: Timestamp) -> Option<Refusal> {
        let sold_out = (self.sale.remaining_units() < units).then_some(Refusal::SoldOut);
        let rejection = if self.sale.closed { Refusal::Closed } else { sold_out? };
        let ids = self.order_ids.as_ref().filter(|ids| ids.last_number >= self.sale.orders)?;
        let is_known = ids.hashes.contains(&ids.hashes.hasher().hash_one(order_id));
        (now < self.requested_at? + REJECTION_TTL && !is_known).then_some(rejection)
    }

    pub fn start_tracking_orders(&mut self) {
        self.order_ids.get_or_insert_default();
    }

    /// The number of the last tracked order, if `capacity` suffices for the later orders.
    pub fn last_order_number(&self, capacity: &Semaphore) -> Option<i64> {
        let last = self.order_ids.as_ref()?.last_number;
        (self.sale.orders - last <= capacity.available_permits() as i64).then_some(last)
    }

    pub fn apply_snapshot(&mut self, snapshot: SaleSnapshot, capacity: &Arc<Semaphore>) {
        let SaleSnapshot { requested_at, sale, order_ids } = snapshot;
        // The sale was deleted and opened again, or the database was restored.
        if sale.id != self.sale.id || sale.orders < self.sale.orders || sale.freed < self.sale.freed
        {
            *self = Self::default();
        }
        if sale.freed > self.sale.freed {
            self.pending_releases.push_back((Timestamp::now() + REJECTION_TTL, sale.freed));
        }
        self.sale = sale;
        self.requested_at = requested_at;
        if let Some(ids) = &mut self.order_ids
            && let Ok(mut permits) = capacity.clone().try_acquire_many_owned(order_ids.len() as u32)
        {
            for id in &order_ids {
                ids.hashes.insert(ids.hashes.hasher().hash_one(id.as_str()));
            }
            ids.last_number += order_ids.len() as i64;
            ids.permits.take().into_iter().for_each(|previous| permits.merge(previous));
            ids.permits = Some(permits);
        }
    }

    /// The value up to which `Sale::released` may be raised at `now`.
    pub fn update_releasable_units(&mut self, now: Timestamp) -> i64 {
        while let Some((_, freed)) = self.pending_releases.pop_front_if(|(at, _)| *at <= now) {
            self.releasable_units = freed;
        }
        self.releasable_units
    }

    pub fn next_release_at(&self) -> Option<Timestamp> {
        self.pending_releases.front().map(|(at, _)| *at)
    }
}
