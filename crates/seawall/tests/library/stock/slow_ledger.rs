//! Requests that wait for a slow ledger.

use futures_util::FutureExt;
use futures_util::future::join_all;
use seawall::{Seawall, Stock, Terms};
use testkit::wait_until;
use tokio::time::{sleep, timeout};

use super::fixtures::*;
use super::ledger::MemoryLedger;
use crate::fixtures::*;

/// Builds an instance with no cached state and a ledger timeout of 60 s.
fn build_stock_with_long_timeout(ledger: &MemoryLedger) -> Stock {
    let seawall = Seawall::local();
    let origin_limits = seawall.origin("ledger").timeout(millis(60_000)).build().unwrap();
    seawall.stock("sale", ledger.clone()).origin(&origin_limits).build().unwrap()
}

#[tokio::test]
async fn slow_ledger_does_not_report_restocked_units_as_sold_out() {
    let (stock_b, _, ledger) = open_sale(Terms::units(1)).await;
    stock_b.take("x", "first", 1, None).await.unwrap();
    stock_b.restock("x", 1000).await.unwrap();
    let stock_a = build_stock_with_long_timeout(&ledger);
    let call_permits = ledger.limit_calls(0);
    let late = async {
        sleep(millis(1100)).await;
        call_permits.add_permits(100);
        stock_a.take("x", "late", 1, None).await
    };
    let (early, late) = tokio::join!(stock_a.take("x", "early", 1, None), late);
    assert!(!early.unwrap().is_repeat && !late.unwrap().is_repeat);
}

#[tokio::test]
async fn count_waits_until_all_expired_holds_are_released() {
    let (stock_b, _, ledger) = open_sale(Terms::units(2500).hold(millis(1))).await;
    let ids: Vec<_> = (0..2500).map(|id| id.to_string()).collect();
    join_all(ids.iter().map(|id| stock_b.take("x", id, 1, None))).await;
    ledger.state().now += 60_000;
    // Two permits allow one read, and the write that expires the first 1,000 holds.
    let stock_a = build_stock_with_long_timeout(&ledger);
    let call_permits = ledger.limit_calls(2);
    let concurrent_count = async {
        wait_until("the second expiry transaction has started", async || {
            stock_a.stats().ledger_calls == 3
        })
        .await;
        call_permits.add_permits(100);
        stock_a.count("x").await
    };
    let (first, second) = tokio::join!(stock_a.count("x"), concurrent_count);
    assert_eq!([first, second].map(|count| count.unwrap().held), [0, 0]);
}

#[tokio::test]
async fn cancelled_requests_do_not_retain_workers_for_unknown_items() {
    let stock_a = build_stock_with_long_timeout(&MemoryLedger::default());
    let initial_task_count = count_tasks();
    for item in 0..100 {
        assert!(stock_a.take(&item.to_string(), "a", 1, None).now_or_never().is_none());
    }
    assert_eq!(count_tasks(), initial_task_count + 100);
    let workers_stopped =
        wait_until("the item workers have stopped", async || count_tasks() == initial_task_count);
    timeout(millis(20_000), workers_stopped)
        .await
        .expect("the workers waited for their idle timeout");
}
