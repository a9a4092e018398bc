//! Concurrent orders, and their cost in ledger transactions.

use std::time::Instant;

use futures_util::future::join_all;
use seawall::{Refusal, Stock, StockError, Terms};
use testkit::{Deployment, RedisServer, Topology};

use super::fixtures::*;
use super::ledger::MemoryLedger;
use crate::fixtures::*;

/// Sends each of `count` orders to every instance concurrently, and returns the number of accepted
/// orders, excluding repeats.
async fn place_orders(instances: &[Stock], count: usize, units: u64) -> usize {
    let ids: Vec<_> = (0..count).map(|id| format!("{units}-{id}")).collect();
    let takes =
        ids.iter().flat_map(|id| instances.iter().map(|stock| stock.take("x", id, units, None)));
    let is_new = |result: &Result<seawall::Taken, _>| match result {
        Ok(taken) => !taken.is_repeat,
        Err(StockError::Refused(Refusal::SoldOut)) => false,
        Err(error) => panic!("{error}"),
    };
    join_all(takes).await.into_iter().filter(is_new).count()
}

#[tokio::test]
async fn duplicate_orders_sell_each_unit_once_in_few_transactions() {
    let (stock_a, stock_b, ledger) = open_sale(Terms::units(1000)).await;
    assert_eq!(place_orders(&[stock_a.clone(), stock_a, stock_b], 2000, 1).await, 1000);
    assert_eq!(get_unit_counts(&ledger).await, [1000, 0, 0]);
    assert!(ledger.state().write_count < 30);
}

#[tokio::test]
async fn last_units_sell_when_segments_span_shards() {
    let cluster = Deployment::start(Topology::Cluster);
    let ledger = MemoryLedger::default();
    let seawall = connect_with_long_timeout(cluster.url(0)).await;
    let stock = seawall.stock("sale", ledger.clone()).segments(64).build().unwrap();
    stock.open("x", Terms::units(64)).await.unwrap();
    stock.take("x", "a", 61, None).await.unwrap();
    assert_eq!(expect_refusal(stock.take("x", "b", 4, None).await), Refusal::SoldOut);
    stock.take("x", "b", 3, None).await.unwrap();
    assert_eq!(get_unit_counts(&ledger).await, [64, 0, 0]);
    for primary in cluster.list_primaries() {
        assert!(cluster.node(primary).get_command_count("decrby") > 0);
    }
}

#[tokio::test]
async fn inaccurate_segments_cause_no_oversell_or_undersell() {
    let redis = RedisServer::start();
    let ledger = MemoryLedger::default();
    let instances = [build_stock(&connect_with_long_timeout(redis.url()).await, &ledger)];
    instances[0].open("x", Terms::units(100)).await.unwrap();
    // Repeated orders decrement the segments but take no units.
    for _ in 0..20 {
        place_orders(&instances, 10, 1).await;
    }
    assert_eq!(place_orders(&instances, 10, 2).await, 10);
    redis.execute(&["FLUSHALL"]);
    assert_eq!(place_orders(&instances, 10, 3).await, 10);
    redis.kill();
    assert_eq!(place_orders(&instances, 100, 4).await, 10);
    assert_eq!(get_unit_counts(&ledger).await, [100, 0, 0]);
}

#[tokio::test]
async fn sold_out_sale_rejects_without_io_and_still_accepts_repeats() {
    let (stock_a, stock_b, ledger) = open_sale(Terms::units(10)).await;
    assert_eq!(place_orders(&[stock_b], 10, 1).await, 10);
    let started_at = Instant::now();
    let initial_call_count = stock_a.stats().ledger_calls;
    for order_id in 0..20_000 {
        assert_eq!(
            expect_refusal(stock_a.take("x", &order_id.to_string(), 1, None).await),
            Refusal::SoldOut
        );
    }
    let call_count = u128::from(stock_a.stats().ledger_calls - initial_call_count);
    assert!(call_count <= 3 + started_at.elapsed().as_millis() / 100, "{call_count} calls");
    assert!(ledger.state().write_count <= 3);
    assert!(stock_a.take("x", "1-7", 1, None).await.unwrap().is_repeat);
}

#[tokio::test]
async fn order_that_took_released_units_is_not_rejected_by_another_instance() {
    let (stock_a, stock_b, _) = open_sale(Terms::units(1)).await;
    stock_b.take("x", "0", 1, None).await.unwrap();
    for round in 0..4 {
        for order_id in ["a", "b", "c"] {
            assert_eq!(
                expect_refusal(stock_a.take("x", order_id, 1, None).await),
                Refusal::SoldOut
            );
        }
        tokio::time::sleep(millis(30 * round)).await;
        stock_b.cancel("x", &round.to_string()).await.unwrap();
        let next = (round + 1).to_string();
        let (first, repeat) =
            tokio::join!(stock_b.take("x", &next, 1, None), stock_b.take("x", &next, 1, None));
        assert!(!first.unwrap().is_repeat && repeat.unwrap().is_repeat);
        assert!(stock_a.take("x", &next, 1, None).await.unwrap().is_repeat);
    }
}
