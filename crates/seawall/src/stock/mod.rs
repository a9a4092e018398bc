//! Sells a limited number of units to many concurrent buyers.
//!
//! A failover undoes deductions and eviction removes counters, so Redis is only an admission hint
//! and a SQL [`ledger`] decides. An [`item_worker`] applies groups of requests in a [`transaction`]
//! under the sale's lock. After an item sells out, the [`sale_cache`] rejects orders without I/O.

mod backend;
mod item_worker;
pub mod ledger;
mod result;
mod sale_cache;
mod sale_config;
mod segments;
mod transaction;
mod workers;

use std::sync::Arc;

use backend::{StockBackend, StockCounters};
use ledger::Ledger;
pub use result::{Count, Order, OrderState, Refusal, StockError, StockStats, Taken};
use sale_cache::SaleCache;
pub use sale_config::Terms;
use sale_config::{validate_id, validate_units};
use segments::Segments;
use transaction::{Applied, OrderAction, RequestResult, StockRequest};
use workers::ItemWorkers;

use crate::context::Context;
use crate::error::{Error, ensure, validate_name};
use crate::metrics::Counter;
use crate::origin::Origin;
use crate::time::Timestamp;

/// Each tracked order id takes up to 20 bytes.
const MAX_TRACKED_ORDER_IDS: usize = 5_000_000;

/// Configures a [`Stock`]. Created by [`Seawall::stock`](crate::Seawall::stock).
#[must_use]
pub struct StockBuilder {
    context: Context,
    name: String,
    ledger: Arc<dyn Ledger>,
    origin: Option<Origin>,
    segments: u16,
}

impl StockBuilder {
    pub(crate) fn new(context: Context, name: String, ledger: Arc<dyn Ledger>) -> Self {
        Self { context, name, ledger, origin: None, segments: 10 }
    }

    /// Sets the limits for ledger calls. By default the stock has its own origin with default settings.
    pub fn origin(self, origin: &Origin) -> Self {
        Self { origin: Some(origin.clone()), ..self }
    }

    /// Sets the number of Redis keys that hold an item's units, from 1 to 64. The default is 10.
    pub fn segments(self, segments: u16) -> Self {
        Self { segments, ..self }
    }

    /// Creates the stock.
    ///
    /// # Errors
    /// [`Error::Config`] if the name or `segments` is invalid, or the origin has a `replica_lag`.
    pub fn build(self) -> Result<Stock, Error> {
        let Self { context, name, ledger, origin, segments } = self;
        validate_name(&name)?;
        ensure((1..=64).contains(&segments), "segments", "must be from 1 to 64")?;
        let origin = origin.map_or_else(|| Origin::build_unregistered(&context, &name), Ok)?;
        let is_primary = origin.replica_lag().is_zero();
        ensure(is_primary, "origin", "has `replica_lag`, but a ledger must be on the primary")?;
        let segments = context.redis.as_ref().map(|redis| Segments::new(redis, &name, segments));
        let order_id_capacity = Arc::new(tokio::sync::Semaphore::new(MAX_TRACKED_ORDER_IDS));
        let counters = StockCounters::default();
        let backend = StockBackend { name, ledger, origin, segments, order_id_capacity, counters };
        let backend = Arc::new(backend);
        context.metrics.register("stock", &backend.name, &backend);
        Ok(Stock { workers: ItemWorkers::new(backend.clone()), backend })
    }
}

/// Items that are never oversold. Created by [`Seawall::stock`](crate::Seawall::stock).
///
/// Every call is safe to repeat on any instance, and safe to cancel. Clones share all state.
/// [`StockError`] describes the errors of all methods.
#[derive(Clone)]
pub struct Stock {
    backend: Arc<StockBackend>,
    workers: ItemWorkers,
}

impl Stock {
    /// Opens a sale of `item`, and returns whether this call created the sale.
    ///
    /// # Errors
    /// [`Refusal::OtherTerms`] if the sale already exists with different `terms`.
    pub async fn open(&self, item: &str, terms: Terms) -> Result<bool, StockError> {
        let sale_key = self.backend.sale_key(validate_id("item", item)?);
        let new = terms.to_sale((crate::redis::generate_token() as i64).saturating_abs().max(1))?;
        let created = self.backend.call_ledger(move |ledger| ledger.create(sale_key, new)).await;
        created.map_err(StockError::Unknown)?;
        let sale = self.workers.submit_request(item, StockRequest::Count).await?.sale;
        let is_same = (sale.opened_with, sale.per_buyer, sale.hold)
            == (new.opened_with, new.per_buyer, new.hold);
        if is_same { Ok(sale.id == new.id) } else { Err(Refusal::OtherTerms.into()) }
    }

    /// Raises the item's total to `total`. An absolute total makes the call idempotent.
    pub async fn restock(&self, item: &str, total: u64) -> Result<Count, StockError> {
        let request = StockRequest::Restock { total: validate_units("total", total)? };
        Ok(self.workers.submit_request(item, request).await?.sale.into())
    }

    /// Closes the sale permanently. Its orders can still be repeated, confirmed and cancelled.
    pub async fn close(&self, item: &str) -> Result<Count, StockError> {
        Ok(self.workers.submit_request(item, StockRequest::Close).await?.sale.into())
    }

    /// Returns the item's unit counts, which are at most one second old.
    pub async fn count(&self, item: &str) -> Result<Count, StockError> {
        match self.workers.read_cache(item, |cache| cache.get_recent_sale(Timestamp::now())) {
            Some(sale) => Ok(sale.into()),
            None => Ok(self.workers.submit_request(item, StockRequest::Count).await?.sale.into()),
        }
    }

    /// Takes all of `units` or none for the order id `order`, and returns after the ledger commits.
    ///
    /// # Errors
    /// After [`StockError::Unknown`], repeat the call with the same order id, or cancel the order.
    pub async fn take(
        &self,
        item: &str,
        order: &str,
        units: u64,
        buyer: Option<&str>,
    ) -> Result<Taken, StockError> {
        let units = validate_units("units", units)?;
        validate_id("order id", order)?;
        buyer.map(|buyer| validate_id("buyer", buyer)).transpose()?;
        let check_order = |cache: &SaleCache| cache.check_order(order, units, Timestamp::now());
        let result = match self.workers.read_cache(item, check_order) {
            Some(rejection) => Err(rejection.into()),
            None => {
                let action = OrderAction::Take { units, buyer: buyer.map(String::from) };
                self.submit_action(item, order, action).await
            }
        };
        let counters = &self.backend.counters;
        match &result {
            Ok(applied) => counters.taken.add(usize::from(!applied.is_repeat)),
            Err(StockError::Refused(_)) => counters.refused.add(1),
            Err(StockError::Unknown(_)) => counters.unknown.add(1),
            Err(_) => {}
        }
        let Applied { order, is_repeat, .. } = result?;
        Ok(Taken { order: order.expect("a taken order exists"), is_repeat })
    }

    /// Returns the order's current state, or `None` if the id was never taken or cancelled.
    pub async fn order(&self, item: &str, order: &str) -> Result<Option<Order>, StockError> {
        Ok(self.submit_action(item, order, OrderAction::Find).await?.order)
    }

    /// Changes a held order to sold, unless its hold has expired.
    pub async fn confirm(&self, item: &str, order: &str) -> Result<Order, StockError> {
        let applied = self.submit_action(item, order, OrderAction::Confirm).await?;
        Ok(applied.order.expect("a confirmed order exists"))
    }

    /// Releases the order's units once. The id can never be taken afterwards, even if it is unused.
    pub async fn cancel(&self, item: &str, order: &str) -> Result<(), StockError> {
        self.submit_action(item, order, OrderAction::Cancel).await.map(drop)
    }

    /// Returns this instance's counters.
    pub fn stats(&self) -> StockStats {
        let StockCounters { taken, refused, unknown, ledger_calls } = &self.backend.counters;
        let [taken, refused, unknown, ledger_calls] =
            [taken, refused, unknown, ledger_calls].map(Counter::get);
        StockStats { taken, refused, unknown, ledger_calls }
    }

    /// Returns the stock's name.
    pub fn name(&self) -> &str {
        &self.backend.name
    }

    async fn submit_action(&self, item: &str, order: &str, action: OrderAction) -> RequestResult {
        let request = StockRequest::Order { id: validate_id("order id", order)?.into(), action };
        self.workers.submit_request(item, request).await
    }
}

impl std::fmt::Debug for Stock {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Stock").field(&self.name()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use futures_util::FutureExt;
    use futures_util::future::{BoxFuture, pending};

    use super::ledger::{Decide, Lookup, Page, Place, Sale};
    use super::*;
    use crate::error::BoxError;
    use crate::resilience::Breaker;
    use crate::seawall::Seawall;

    /// Has no sales. `create` fails for the item `failing`, and otherwise never returns.
    struct MockLedger;

    impl Ledger for MockLedger {
        fn create(&self, key: Place, _: Sale) -> BoxFuture<'static, Result<(), BoxError>> {
            if key.item == "failing" {
                async { Err("down".into()) }.boxed()
            } else {
                pending().boxed()
            }
        }

        fn read(&self, _: Lookup) -> BoxFuture<'static, Result<Option<Page>, BoxError>> {
            async { Ok(None) }.boxed()
        }

        fn write(&self, _: Lookup, _: Decide) -> BoxFuture<'static, Result<(), BoxError>> {
            pending().boxed()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn breaker_closes_after_half_open_probes_are_cancelled() {
        let seawall = Seawall::local();
        let breaker = Breaker { min_calls: 1, ..Breaker::ORIGIN };
        let origin = seawall.origin("db").breaker(breaker).build().unwrap();
        let stock = seawall.stock("shop", MockLedger).origin(&origin).build().unwrap();
        stock.open("failing", Terms::units(1)).await.unwrap_err();
        let result = stock.count("a").await;
        assert_matches!(result, Err(StockError::Unknown(Error::BreakerOpen { .. })));
        tokio::time::advance(breaker.open_for).await;
        for _ in 0..3 {
            assert!(stock.open("blocked", Terms::units(1)).now_or_never().is_none());
        }
        for _ in 0..10 {
            assert_matches!(stock.count("a").await, Err(StockError::NoSuchItem));
        }
    }
}
