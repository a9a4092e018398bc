//! The life cycles of a sale and of an order.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::{OrderState, Refusal, StockError, Terms};

use super::fixtures::*;

const MINUTE: Duration = Duration::from_mins(1);

#[tokio::test]
async fn open_restock_and_close_are_idempotent() {
    let (stock_a, stock_b, _) = open_sale(Terms::units(1)).await;
    assert_eq!(
        expect_refusal(stock_b.open("x", Terms::units(1).per_buyer(1)).await),
        Refusal::OtherTerms
    );
    stock_a.take("x", "a", 1, None).await.unwrap();
    for _ in 0..2 {
        assert_eq!(stock_b.restock("x", 3).await.unwrap().remaining, 2);
    }
    assert_eq!(expect_refusal(stock_a.restock("x", 2).await), Refusal::LowerTotal);
    assert!(!stock_b.open("x", Terms::units(1)).await.unwrap());
    stock_a.take("x", "b", 1, None).await.unwrap();

    assert!(stock_b.close("x").await.unwrap().closed && stock_b.close("x").await.unwrap().closed);
    for order in ["c", "d", "e"] {
        assert_eq!(expect_refusal(stock_a.take("x", order, 1, None).await), Refusal::Closed);
    }
    assert!(stock_a.take("x", "b", 1, None).await.unwrap().is_repeat);
    assert_eq!(expect_refusal(stock_a.restock("x", 9).await), Refusal::Closed);
}

#[tokio::test]
async fn retry_after_a_lost_reply_takes_one_unit() {
    let (stock_a, stock_b, ledger) = open_sale(Terms::units(5)).await;
    ledger.state().loses_replies = true;
    assert!(matches!(stock_a.take("x", "a", 1, None).await, Err(StockError::Unknown(_))));
    ledger.state().loses_replies = false;
    assert!(stock_b.take("x", "a", 1, None).await.unwrap().is_repeat);
    assert_eq!(expect_refusal(stock_b.take("x", "a", 2, None).await), Refusal::OtherTerms);
    assert_eq!(expect_refusal(stock_b.take("x", "a", 1, Some("b")).await), Refusal::OtherTerms);
    assert_eq!(get_unit_counts(&ledger).await, [1, 0, 4]);
}

#[tokio::test]
async fn result_is_unknown_while_the_ledger_is_down() {
    let (stock_a, _, ledger) = open_sale(Terms::units(5)).await;
    ledger.state().is_down = true;
    assert!(matches!(stock_a.take("x", "a", 1, None).await, Err(StockError::Unknown(_))));
    assert!(matches!(stock_a.cancel("x", "a").await, Err(StockError::Unknown(_))));
    assert_eq!((stock_a.stats().unknown, stock_a.stats().taken), (1, 0));
}

#[tokio::test]
async fn cancellation_releases_units_once_and_rejects_a_delayed_order() {
    let (stock_a, stock_b, ledger) = open_sale(Terms::units(2)).await;
    stock_a.take("x", "a", 2, None).await.unwrap();
    for order in ["a", "a", "late"] {
        stock_b.cancel("x", order).await.unwrap();
        assert_eq!(expect_refusal(stock_a.take("x", order, 2, None).await), Refusal::Cancelled);
    }
    assert_eq!(get_unit_counts(&ledger).await, [0, 0, 2]);
    assert_eq!(stock_a.order("x", "a").await.unwrap().unwrap().state, OrderState::Cancelled);
    assert_eq!(stock_a.order("x", "b").await.unwrap(), None);
    assert_eq!(stock_a.take("x", "b", 2, None).await.unwrap().order.state, OrderState::Sold);
}

#[tokio::test]
async fn per_buyer_limit_applies_until_an_order_is_cancelled() {
    let (stock_a, stock_b, _) = open_sale(Terms::units(100).per_buyer(3)).await;
    let ids: Vec<_> = (0..40).map(|id| id.to_string()).collect();
    let instances = [&stock_a, &stock_b].into_iter().cycle();
    let takes = ids.iter().zip(instances).map(|(id, stock)| stock.take("x", id, 2, Some("b")));
    let accepted: Vec<_> =
        ids.iter().zip(join_all(takes).await).filter(|(_, result)| result.is_ok()).collect();
    assert_eq!(accepted.len(), 1);
    assert_eq!(expect_refusal(stock_a.take("x", "more", 2, Some("b")).await), Refusal::BuyerLimit);
    stock_a.take("x", "other", 3, Some("B")).await.unwrap();
    stock_b.cancel("x", accepted[0].0).await.unwrap();
    stock_a.take("x", "more", 3, Some("b")).await.unwrap();
    assert!(matches!(stock_a.take("x", "nobody", 1, None).await, Err(StockError::Invalid(_))));
}

#[tokio::test]
async fn expired_hold_releases_its_units_to_the_next_order() {
    let (stock_a, stock_b, ledger) = open_sale(Terms::units(2).hold(MINUTE).per_buyer(1)).await;
    for order in ["confirmed", "expired"] {
        let taken = stock_a.take("x", order, 1, Some(order)).await.unwrap();
        assert_eq!(taken.order.state, OrderState::Held);
    }
    ledger.state().now += 59_999;
    assert_eq!(stock_b.confirm("x", "confirmed").await.unwrap().state, OrderState::Sold);
    assert_eq!(get_unit_counts(&ledger).await, [1, 1, 0]);
    ledger.state().now += 1;
    stock_b.take("x", "next", 1, Some("expired")).await.unwrap();
    assert_eq!(expect_refusal(stock_a.confirm("x", "expired").await), Refusal::Expired);
    assert_eq!(stock_a.confirm("x", "confirmed").await.unwrap().state, OrderState::Sold);
    assert!(matches!(stock_a.confirm("x", "never").await, Err(StockError::NoSuchOrder)));
    assert_eq!(get_unit_counts(&ledger).await, [1, 1, 0]);
}

#[tokio::test]
async fn holds_expire_beyond_the_limit_of_one_transaction() {
    let (stock_a, _, ledger) = open_sale(Terms::units(2500).hold(MINUTE)).await;
    let ids: Vec<_> = (0..2500).map(|id| id.to_string()).collect();
    join_all(ids.iter().map(|id| stock_a.take("x", id, 1, None))).await;
    assert_eq!(get_unit_counts(&ledger).await, [0, 2500, 0]);
    ledger.state().now += 60_000;
    assert_eq!(get_unit_counts(&ledger).await, [0, 0, 2500]);
}

#[tokio::test]
async fn invalid_requests_name_the_argument_and_change_nothing() {
    let (stock_a, _, ledger) = open_sale(Terms::units(5)).await;
    let long_id = "x".repeat(129);
    for (result, expected_text) in [
        (stock_a.take("x", "a", 0, None).await.map(drop), "`units`"),
        (stock_a.take("x", "a", u64::MAX, None).await.map(drop), "`units`"),
        (stock_a.take("x", &long_id, 1, None).await.map(drop), "order id"),
        (stock_a.take("x", "a", 1, Some("")).await.map(drop), "buyer"),
        (stock_a.take("x\0", "a", 1, None).await.map(drop), "item"),
        (stock_a.take("y", "a", 1, None).await.map(drop), "no sale was opened"),
        (stock_a.cancel("x", &long_id).await, "order id"),
        (stock_a.open("y", Terms::units(1).per_buyer(0)).await.map(drop), "`per_buyer`"),
        (stock_a.open("y", Terms::units(1).hold(Duration::ZERO)).await.map(drop), "`hold`"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(expected_text), "{message}");
    }
    assert_eq!(expect_refusal(stock_a.take("x", "a", 6, None).await), Refusal::SoldOut);
    assert_eq!(get_unit_counts(&ledger).await, [0, 0, 5]);
}
