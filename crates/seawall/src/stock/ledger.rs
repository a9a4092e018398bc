//! The database interface of a [`Stock`](crate::Stock). `seawall-sql` implements it for SQLite,
//! PostgreSQL and MySQL. A [`Ledger`] only stores rows and locks a sale; the stock makes all decisions.

use futures_util::future::BoxFuture;

use super::result::{Count, Order, OrderState};
use crate::error::BoxError;

/// The maximum number of rows in [`Page::expired`].
pub const MAX_EXPIRED: usize = 1000;
/// The maximum number of order ids in [`Page::roll`].
pub const MAX_ROLL: usize = 20_000;

/// The key of a sale. Both names are compared byte for byte, as are order ids and buyer ids.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The stock's name.
    pub stock: String,
    /// The item on sale.
    pub item: String,
}

/// The settings and unit counts of one item's sale.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sale {
    /// A random id, which the sale's orders refer to.
    pub id: i64,
    /// The initial number of units.
    pub opened_with: i64,
    /// The maximum number of units for one buyer.
    pub per_buyer: Option<i64>,
    /// How long an unconfirmed order is held, in milliseconds.
    pub hold: Option<i64>,
    /// Whether the sale rejects new orders.
    pub closed: bool,
    /// The number of units, including restocks.
    pub total: i64,
    /// Units in sold orders.
    pub sold: i64,
    /// Units in held orders.
    pub held: i64,
    /// The cumulative number of units that were returned or restocked.
    pub freed: i64,
    /// The units of `freed` that have been released for sale.
    pub released: i64,
    /// The [`Row::number`] of the newest order.
    pub orders: i64,
}

impl Sale {
    pub(super) fn remaining_units(&self) -> i64 {
        self.total - self.sold - self.held
    }

    /// Freed units are unavailable until every rejection that was cached before them has expired.
    pub(super) fn available_units(&self) -> i64 {
        self.remaining_units() - (self.freed - self.released)
    }
}

impl From<Sale> for Count {
    fn from(sale: Sale) -> Self {
        let [total, sold, held, remaining] =
            [sale.total, sale.sold, sale.held, sale.remaining_units()].map(i64::cast_unsigned);
        Self { total, sold, held, remaining, closed: sale.closed }
    }
}

/// One order. A cancellation that arrived before its order is a row with zero units.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The order id that the caller chose.
    pub id: String,
    /// The order's sequence number in the sale, from 1. It never changes.
    pub number: i64,
    /// The buyer's id, if the caller gave one.
    pub buyer: Option<String>,
    /// The number of units.
    pub units: i64,
    /// The order's state.
    pub state: OrderState,
    /// For a held order, the expiry time of the hold, on the clock of [`Page::now`].
    pub expires_at: Option<i64>,
}

impl From<&Row> for Order {
    fn from(row: &Row) -> Self {
        let expires_at = row.expires_at.map(i64::cast_unsigned);
        Self { state: row.state, units: row.units as u64, buyer: row.buyer.clone(), expires_at }
    }
}

/// A query for one sale.
#[derive(Clone, Debug)]
pub struct Lookup {
    /// The key of the sale.
    pub place: Place,
    /// Up to 512 distinct order ids.
    pub orders: Vec<String>,
    /// Up to 512 distinct buyer ids.
    pub buyers: Vec<String>,
    /// Requests the ids of the orders whose [`Row::number`] is greater than this value.
    pub roll_after: Option<i64>,
}

/// The result of a [`Lookup`]. Read the fields in this order, or from one database snapshot.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// The sale.
    pub sale: Sale,
    /// The database's clock, in milliseconds since the Unix epoch, read after `sale`.
    pub now: i64,
    /// Each requested buyer's units in sold and held orders. Required only with `per_buyer`.
    pub bought: Vec<(String, i64)>,
    /// The requested orders that exist.
    pub orders: Vec<Row>,
    /// Up to [`MAX_EXPIRED`] orders whose `expires_at` is `now` or earlier.
    pub expired: Vec<Row>,
    /// Up to [`MAX_ROLL`] order ids for [`Lookup::roll_after`], sorted by [`Row::number`].
    pub roll: Vec<String>,
}

/// The changes to store atomically.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Changes {
    /// Replaces the sale. Write it even if it is unchanged, so that the commit waits for standbys.
    pub sale: Sale,
    /// New orders.
    pub added: Vec<Row>,
    /// Existing orders with a new `state` and no `expires_at`.
    pub ended: Vec<Row>,
}

/// Computes the changes to store, if any, from the result of a [`Lookup`].
pub type Decide = Box<dyn FnOnce(Page) -> Option<Changes> + Send>;

/// Durable storage for sales and orders. Each future should complete within the origin's timeout,
/// and only after the database has stopped executing the operation.
pub trait Ledger: Send + Sync + 'static {
    /// Stores `sale`, unless a sale with `sale_key` exists.
    fn create(&self, sale_key: Place, sale: Sale) -> BoxFuture<'static, Result<(), BoxError>>;

    /// Reads committed data from the primary without a lock. `None` if the sale does not exist.
    fn read(&self, lookup: Lookup) -> BoxFuture<'static, Result<Option<Page>, BoxError>>;

    /// In one transaction: locks the sale, reads, calls `decide`, and stores the returned changes.
    /// `Ok` means that the changes are durable, or that the sale does not exist.
    fn write(&self, lookup: Lookup, decide: Decide) -> BoxFuture<'static, Result<(), BoxError>>;
}
