//! An in-memory ledger whose clock and failures the test controls.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use seawall::ledger::*;
use seawall::{BoxError, OrderState};
use tokio::sync::Semaphore;

#[derive(Clone, Default)]
pub struct MemoryLedger(Arc<Mutex<LedgerState>>);

#[derive(Default)]
pub struct LedgerState {
    sales: HashMap<Place, (Sale, Vec<Row>)>,
    pub now: i64,
    pub is_down: bool,
    /// Whether writes commit and then return an error.
    pub loses_replies: bool,
    pub read_count: usize,
    pub write_count: usize,
    call_permits: Option<Arc<Semaphore>>,
}

impl MemoryLedger {
    pub fn state(&self) -> MutexGuard<'_, LedgerState> {
        self.0.lock()
    }

    /// Makes each later call consume one permit of the returned semaphore, which starts with
    /// `permits`.
    pub fn limit_calls(&self, permits: usize) -> Arc<Semaphore> {
        self.state().call_permits.insert(Arc::new(Semaphore::new(permits))).clone()
    }

    fn run_call<T>(
        &self,
        operation: impl FnOnce(&mut LedgerState) -> Result<T, BoxError> + Send + 'static,
    ) -> BoxFuture<'static, Result<T, BoxError>> {
        let ledger = self.clone();
        let future = async move {
            tokio::task::yield_now().await;
            let call_permits = ledger.state().call_permits.clone();
            if let Some(call_permits) = call_permits {
                call_permits.acquire().await?.forget();
            }
            let mut state = ledger.state();
            if state.is_down { Err("the ledger is down".into()) } else { operation(&mut state) }
        };
        future.boxed()
    }
}

impl LedgerState {
    fn build_page(&self, lookup: &Lookup) -> Option<Page> {
        let (sale, rows) = self.sales.get(&lookup.place)?;
        let has_units = |row: &&Row| matches!(row.state, OrderState::Held | OrderState::Sold);
        let sum_buyer_units = |buyer: &String| {
            let buyer_rows = rows.iter().filter(|row| row.buyer.as_ref() == Some(buyer));
            (buyer.clone(), buyer_rows.filter(has_units).map(|row| row.units).sum())
        };
        let expired = rows
            .iter()
            .filter(|row| row.expires_at.is_some_and(|expires_at| expires_at <= self.now));
        let new_rows = rows.iter().skip(lookup.roll_after.map_or(rows.len(), |last| last as usize));
        Some(Page {
            sale: *sale,
            now: self.now,
            bought: lookup.buyers.iter().map(sum_buyer_units).collect(),
            orders: rows.iter().filter(|row| lookup.orders.contains(&row.id)).cloned().collect(),
            expired: expired.take(MAX_EXPIRED).cloned().collect(),
            roll: new_rows.take(MAX_ROLL).map(|row| row.id.clone()).collect(),
        })
    }
}

impl Ledger for MemoryLedger {
    fn create(&self, sale_key: Place, sale: Sale) -> BoxFuture<'static, Result<(), BoxError>> {
        self.run_call(move |state| {
            state.sales.entry(sale_key).or_insert((sale, Vec::new()));
            Ok(())
        })
    }

    fn read(&self, lookup: Lookup) -> BoxFuture<'static, Result<Option<Page>, BoxError>> {
        self.run_call(move |state| {
            state.read_count += 1;
            Ok(state.build_page(&lookup))
        })
    }

    fn write(&self, lookup: Lookup, decide: Decide) -> BoxFuture<'static, Result<(), BoxError>> {
        self.run_call(move |state| {
            state.write_count += 1;
            if let Some(changes) = state.build_page(&lookup).and_then(decide) {
                let (sale, rows) = state.sales.get_mut(&lookup.place).unwrap();
                *sale = changes.sale;
                rows.extend(changes.added);
                for row in changes.ended {
                    let index = row.number as usize - 1;
                    rows[index] = row;
                }
            }
            if state.loses_replies { Err("the reply was lost".into()) } else { Ok(()) }
        })
    }
}
