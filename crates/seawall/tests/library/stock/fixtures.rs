//! Fixtures and assertions for the stock tests.

use seawall::{Refusal, Seawall, Stock, StockError, Terms};

use super::ledger::MemoryLedger;

pub fn build_stock(seawall: &Seawall, ledger: &MemoryLedger) -> Stock {
    seawall.stock("sale", ledger.clone()).build().unwrap()
}

/// Opens a sale of the item `x`, and returns two instances without Redis and their ledger.
pub async fn open_sale(terms: Terms) -> (Stock, Stock, MemoryLedger) {
    let ledger = MemoryLedger::default();
    let [stock_a, stock_b] = [(); 2].map(|()| build_stock(&Seawall::local(), &ledger));
    assert!(stock_a.open("x", terms).await.unwrap());
    (stock_a, stock_b, ledger)
}

pub fn expect_refusal<T: std::fmt::Debug>(result: Result<T, StockError>) -> Refusal {
    match result {
        Err(StockError::Refused(refusal)) => refusal,
        other => panic!("expected StockError::Refused, got {other:?}"),
    }
}

/// Returns the sold, held and remaining units, read through a new instance with no cached state.
pub async fn get_unit_counts(ledger: &MemoryLedger) -> [u64; 3] {
    let count = build_stock(&Seawall::local(), ledger).count("x").await.unwrap();
    assert_eq!(count.sold + count.held + count.remaining, count.total);
    [count.sold, count.held, count.remaining]
}
