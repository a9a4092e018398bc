//! Stored orders, and the number of rows that a lookup reads.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::ledger::{Changes, Ledger, Page, Row, Sale};
use seawall::{OrderState, Refusal, StockError, Terms};
use testkit::{AnyDatabase, wait_until, wait_until_blocking};

use super::{build_lookup, open_ledger, open_stock};

test_on_engines!([sqlite, postgres, mysql]: [
    ids_compare_byte_for_byte,
    concurrently_started_instances_sell_each_unit_once,
    confirmation_racing_the_expiry_has_one_outcome,
    lookup_reads_only_the_requested_rows,
]);

async fn ids_compare_byte_for_byte(database: &AnyDatabase) {
    let stock = open_stock(database).await;
    let long_id = "🌊".repeat(32);
    let ids = ["a", "A", "a ", "á", "🌊", "🌋", "1", "01", "1.0", "NULL", "?", "'\\\";--", "{a,b}"];
    let ids: Vec<_> = ids.into_iter().chain([&*long_id]).collect();
    for item in &ids {
        assert!(stock.open(item, Terms::units(100).per_buyer(1)).await.unwrap(), "{item}");
    }
    for id in &ids {
        assert!(!stock.take("a ", id, 1, Some(id)).await.unwrap().is_repeat, "{id}");
    }
    for id in &ids {
        let order = stock.order("a ", id).await.unwrap().unwrap();
        assert_eq!((order.state, order.buyer.as_deref()), (OrderState::Sold, Some(*id)));
        let second_order = stock.take("a ", "second_order", 1, Some(id)).await;
        assert!(matches!(second_order, Err(StockError::Refused(Refusal::BuyerLimit))), "{id}");
        stock.cancel("a ", id).await.unwrap();
    }
    assert_eq!(stock.order("a", "a").await.unwrap(), None);
    assert_eq!(database.query("SELECT DISTINCT state FROM seawall_order"), [["cancelled"]]);
}

async fn concurrently_started_instances_sell_each_unit_once(database: &AnyDatabase) {
    let stocks = join_all((0..6).map(|_| open_stock(database))).await;
    let opened = join_all(stocks.iter().map(|stock| stock.open("x", Terms::units(700)))).await;
    assert_eq!(opened.into_iter().filter(|opened| *opened.as_ref().unwrap()).count(), 1);
    // Two instances receive each order id.
    let submit_order = async |index: usize| {
        let order_id = (index / 2).to_string();
        match stocks[index % 6].take("x", &order_id, 1, None).await {
            Ok(taken) => !taken.is_repeat,
            Err(StockError::Refused(Refusal::SoldOut)) => false,
            Err(error) => panic!("{error}"),
        }
    };
    let results = join_all((0..4000).map(submit_order)).await;
    assert_eq!(results.into_iter().filter(|&is_accepted| is_accepted).count(), 700);
    assert_eq!(database.query("SELECT COUNT(*), MAX(number) FROM seawall_order"), [["700", "700"]]);
}

async fn confirmation_racing_the_expiry_has_one_outcome(database: &AnyDatabase) {
    let first = open_stock(database).await;
    let second = open_stock(database).await;
    first.open("x", Terms::units(100).hold(Duration::from_millis(300))).await.unwrap();
    let run_race = async |index: u64| {
        let id = index.to_string();
        first.take("x", &id, 1, None).await.unwrap();
        tokio::time::sleep(Duration::from_millis(index * 6)).await;
        let results = join_all([&first, &second].map(|stock| stock.confirm("x", &id))).await;
        let is_expired = |result| matches!(result, &Err(StockError::Refused(Refusal::Expired)));
        let is_confirmed = results.iter().all(Result::is_ok);
        assert!(is_confirmed || results.iter().all(is_expired), "{results:?}");
        let state = second.order("x", &id).await.unwrap().unwrap().state;
        assert_eq!(state, if is_confirmed { OrderState::Sold } else { OrderState::Expired });
        u64::from(is_confirmed)
    };
    let confirmed_count: u64 = join_all((0..100).map(run_race)).await.iter().sum();
    assert!(confirmed_count < 100);
    first.take("x", "unqueried", 1, None).await.unwrap();
    wait_until("the unqueried hold expires", async || {
        let count = first.count("x").await.unwrap();
        (count.sold, count.held) == (confirmed_count, 0)
    })
    .await;
}

/// The planner's statistics are from before the sale. SQLite's plans have a unit test.
async fn lookup_reads_only_the_requested_rows(database: &AnyDatabase) {
    let ledger = open_ledger(database).await;
    let terms = Terms::units(1_000_000).per_buyer(9);
    open_stock(database).await.open("x", terms.hold(Duration::from_secs(3600))).await.unwrap();
    database.execute(database.select_by_engine(
        "ANALYZE",
        "ANALYZE",
        "ANALYZE TABLE seawall_order",
    ));
    let insert_orders = |page: Page| {
        let build_row = |number: i64| Row {
            id: number.to_string(),
            number,
            buyer: Some(format!("b{number}")),
            units: 2,
            state: OrderState::Held,
            expires_at: Some(if number <= 3 { 0 } else { i64::MAX }),
        };
        let sale = Sale { held: 20_000, orders: 10_000, ..page.sale };
        Some(Changes { sale, added: (1..=10_000).map(build_row).collect(), ended: Vec::new() })
    };
    ledger.write(build_lookup(&[], &[], None), Box::new(insert_orders)).await.unwrap();

    let initial_row_count = count_rows_read(database);
    let page =
        ledger.read(build_lookup(&["5", "6", "no"], &["b7", "no"], Some(9998))).await.unwrap();
    let Page { orders, bought, expired, roll, .. } = page.unwrap();
    assert_eq!((orders.len(), expired.len()), (2, 3));
    assert_eq!((bought, roll), (vec![("b7".into(), 2)], vec!["9999".into(), "10000".into()]));
    let row_count = count_rows_read(database) - initial_row_count;
    assert!(database.select_by_engine(0..1, 8..100, 1..100).contains(&row_count), "{row_count}");
}

fn count_rows_read(database: &AnyDatabase) -> u64 {
    let query = match database {
        AnyDatabase::Sqlite(_) => return 0,
        AnyDatabase::MySql(_) => "SHOW GLOBAL STATUS LIKE 'Handler_read_next'",
        AnyDatabase::Postgres(_) => {
            // A backend flushes its statistics when it exits.
            database.terminate_connections();
            let session_query = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'seawall'";
            wait_until_blocking("the backends have ended", || {
                database.query(session_query).is_empty()
            });
            "SELECT 0, seq_tup_read + (SELECT SUM(idx_tup_read) FROM pg_stat_user_indexes i \
             WHERE i.relid = t.relid) FROM pg_stat_user_tables t WHERE relname = 'seawall_order'"
        }
    };
    database.query(query)[0][1].parse().unwrap()
}
