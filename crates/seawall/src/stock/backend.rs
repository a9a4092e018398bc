use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use super::ledger::{Ledger, Place};
use super::segments::Segments;
use crate::error::{BoxError, Error};
use crate::metrics::{Counter, MetricSource, SampleWriter};
use crate::origin::Origin;

/// The dependencies that a stock shares with its workers.
pub(super) struct StockBackend {
    pub name: String,
    pub ledger: Arc<dyn Ledger>,
    pub origin: Origin,
    pub segments: Option<Segments>,
    /// One permit for each order id that the sale caches may track.
    pub order_id_capacity: Arc<Semaphore>,
    pub counters: StockCounters,
}

#[derive(Default)]
pub(super) struct StockCounters {
    pub taken: Counter,
    pub refused: Counter,
    pub unknown: Counter,
    pub ledger_calls: Counter,
}

impl StockBackend {
    pub fn sale_key(&self, item: &str) -> Place {
        Place { stock: self.name.clone(), item: item.into() }
    }

    /// Calls the ledger within the origin's limits.
    pub async fn call_ledger<T: Send + 'static>(
        &self,
        call: impl FnOnce(&dyn Ledger) -> BoxFuture<'static, Result<T, BoxError>> + Send + 'static,
    ) -> Result<T, Error> {
        let ledger = self.ledger.clone();
        self.origin.run_call(&self.counters.ledger_calls, async move { call(&*ledger).await }).await
    }
}

impl MetricSource for StockBackend {
    fn write_samples(&self, writer: &mut SampleWriter) {
        let StockCounters { taken, refused, unknown, ledger_calls } = &self.counters;
        for (outcome, count) in [("taken", taken), ("refused", refused), ("unknown", unknown)] {
            let mut writer = writer.with_label("outcome", outcome);
            writer.write_counter("stock_orders", "Orders, by outcome.", count.get());
        }
        writer.write_counter("stock_ledger_calls", "Ledger calls.", ledger_calls.get());
    }
}
