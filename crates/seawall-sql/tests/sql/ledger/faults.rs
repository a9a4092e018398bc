//! Crashes, lost connections and stalled clients.

use std::sync::mpsc;
use std::time::Duration;

use seawall::ledger::{Changes, Ledger, Page, Row, Sale};
use seawall::{OrderState, StockError, Terms};
use testkit::{AnyDatabase, Postgres, wait_until};
use tokio::sync::oneshot;

use super::{LONG_TIMEOUT, build_lookup, build_stock, open_ledger, open_stock, try_open_ledger};

test_on_engines!([sqlite]: [failed_write_rolls_back_and_releases_the_lock]);
test_on_engines!([postgres, mysql]: [
    failed_write_rolls_back_and_releases_the_lock,
    accepted_order_survives_a_crash_and_stale_connections_are_retried,
    schema_creation_is_deferred_while_the_server_is_down,
    paused_client_loses_the_lock_and_its_write,
    reads_fail_after_the_database_becomes_read_only,
]);

fn build_oversold_changes(page: Page, added: Vec<Row>) -> Option<Changes> {
    Some(Changes { sale: Sale { sold: 99, ..page.sale }, added, ended: Vec::new() })
}

async fn failed_write_rolls_back_and_releases_the_lock(database: &AnyDatabase) {
    let ledger = open_ledger(database).await;
    let stock = open_stock(database).await;
    stock.open("x", Terms::units(5)).await.unwrap();
    let id = "duplicate".into();
    let state = OrderState::Sold;
    let row = Row { id, number: 1, buyer: None, units: 1, state, expires_at: None };
    let decide = Box::new(|page| build_oversold_changes(page, vec![row; 2]));
    ledger.write(build_lookup(&[], &[], None), decide).await.unwrap_err();
    stock.take("x", "1", 1, None).await.unwrap();
    ledger.write(build_lookup(&[], &[], None), Box::new(|_| None)).await.unwrap();
    assert_eq!(database.query("SELECT sold, orders FROM seawall_sale"), [["1", "1"]]);
}

async fn accepted_order_survives_a_crash_and_stale_connections_are_retried(database: &AnyDatabase) {
    let stock = open_stock(database).await;
    stock.open("x", Terms::units(5)).await.unwrap();
    database.terminate_connections();
    stock.take("x", "1", 1, None).await.unwrap();
    database.restart();
    assert!(stock.take("x", "1", 1, None).await.unwrap().is_repeat);
}

async fn schema_creation_is_deferred_while_the_server_is_down(database: &AnyDatabase) {
    let mut stock = None;
    let during_outage = async {
        let stock = stock.insert(open_stock(database).await);
        assert!(matches!(stock.take("x", "1", 1, None).await, Err(StockError::Unknown(_))));
    };
    database.crash_during(during_outage).await;
    assert!(stock.unwrap().open("x", Terms::units(5)).await.unwrap());
}

async fn paused_client_loses_the_lock_and_its_write(database: &AnyDatabase) {
    let stock = open_stock(database).await;
    stock.open("x", Terms::units(5)).await.unwrap();
    let short_timeout_client =
        try_open_ledger(&database.url(), Duration::from_secs(1)).await.unwrap();
    let (resume_sender, write) = loop {
        let (lock_sender, lock_receiver) = oneshot::channel();
        let (resume_sender, resume_receiver) = mpsc::channel::<()>();
        let decide = move |page| {
            lock_sender.send(()).unwrap();
            tokio::task::block_in_place(|| resume_receiver.recv().ok());
            build_oversold_changes(page, Vec::new())
        };
        let write = short_timeout_client.write(build_lookup(&[], &[], None), Box::new(decide));
        // On a loaded machine, the write may time out before it acquires the lock.
        if lock_receiver.await.is_ok() {
            break (resume_sender, write);
        }
    };
    stock.take("x", "1", 1, None).await.unwrap();
    drop(resume_sender);
    write.await.unwrap_err();
    assert_eq!(database.query("SELECT sold FROM seawall_sale"), [["1"]]);
}

async fn reads_fail_after_the_database_becomes_read_only(database: &AnyDatabase) {
    let stock = build_stock(open_ledger(database).await);
    stock.open("x", Terms::units(5)).await.unwrap();
    let postgres =
        ["ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()"];
    let demotion = database.select_by_engine(&[][..], &postgres, &["SET GLOBAL read_only = 1"]);
    for statement in demotion {
        database.execute(statement);
    }
    wait_until("reads fail", async || stock.order("x", "1").await.is_err()).await;
    let error = try_open_ledger(&database.url(), LONG_TIMEOUT).await.unwrap_err().to_string();
    assert!(error.contains("must be on the primary"), "{error}");
}

#[tokio::test]
async fn write_that_is_dropped_while_it_waits_leaves_no_transaction() {
    let database = AnyDatabase::postgres();
    let AnyDatabase::Postgres(server) = &database else { unreachable!() };
    let ledger = open_ledger(&database).await;
    build_stock(ledger.clone()).open("x", Terms::units(5)).await.unwrap();
    let lock_holder = server.connect();
    lock_holder.execute("BEGIN; SELECT 1 FROM seawall_sale FOR UPDATE");
    let write = ledger.write(build_lookup(&[], &[], None), Box::new(|_| None));
    let has_session = |condition| {
        let session_query = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'seawall'";
        !server.query(&format!("{session_query} AND {condition}")).is_empty()
    };
    wait_until("the write waits for the lock", async || has_session("wait_event_type = 'Lock'"))
        .await;
    drop(write);
    wait_until("every session is idle", async || !has_session("state <> 'idle'")).await;
}

/// If the wait for the standby is cancelled, the commit exists only on the primary.
#[tokio::test]
async fn retry_is_not_accepted_until_the_synchronous_standby_has_the_order() {
    let database = AnyDatabase::Postgres(Postgres::start_with_config("synchronous_commit = local"));
    open_stock(&database).await.open("x", Terms::units(1)).await.unwrap();
    let short_timeout_client =
        build_stock(try_open_ledger(&database.url(), Duration::from_secs(1)).await.unwrap());
    let set_standby = |standby| {
        database.execute(&format!("ALTER SYSTEM SET synchronous_standby_names = '{standby}'"));
        database.restart();
    };
    let assert_outcome_unknown = async || {
        let result = short_timeout_client.take("x", "1", 1, None).await;
        assert!(matches!(result, Err(StockError::Unknown(_))), "{result:?}");
    };
    set_standby("missing");
    wait_until("the primary has the order", async || {
        assert_outcome_unknown().await;
        database.query("SELECT sold FROM seawall_sale") == [["1"]]
    })
    .await;
    // An instance that has cached the sold-out state first checks an order without a lock.
    wait_until("the item is sold out", async || {
        short_timeout_client.count("x").await.is_ok_and(|count| count.sold == 1)
    })
    .await;
    assert_outcome_unknown().await;
    set_standby("");
    assert!(open_stock(&database).await.take("x", "1", 1, None).await.unwrap().is_repeat);
}

#[tokio::test]
async fn orders_fail_after_the_sqlite_file_is_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("shop.db");
    std::fs::write(&path, "").unwrap();
    let stock = build_stock(
        try_open_ledger(&format!("sqlite://{}", path.display()), LONG_TIMEOUT).await.unwrap(),
    );
    stock.open("x", Terms::units(5)).await.unwrap();
    std::fs::rename(&path, directory.path().join("old.db")).unwrap();
    std::fs::write(&path, "").unwrap();
    let error = stock.take("x", "a", 1, None).await.unwrap_err().to_string();
    assert!(error.contains("unknown") && error.contains("removed or replaced"), "{error}");
}
