//! The ledger, on each database engine.

use std::time::Duration;

use seawall::ledger::{Lookup, Place};
use seawall::{Seawall, Stock};
use seawall_sql::{Database, SqlLedger};
use testkit::AnyDatabase;

/// Runs each function as a test on each of the listed engines.
macro_rules! test_on_engines {
    ([$($engine:ident),*]: $tests:tt) => { $(test_on_engines!(@ $engine, $tests);)* };
    (@ $engine:ident, [$($test:ident),* $(,)?]) => {
        mod $engine {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
            async fn $test() {
                super::$test(&testkit::AnyDatabase::$engine()).await;
            })*
        }
    };
}

mod faults;
mod orders;
mod schema;

/// Long enough for a loaded machine.
const LONG_TIMEOUT: Duration = Duration::from_secs(60);

async fn try_open_ledger(url: &str, timeout: Duration) -> Result<SqlLedger, seawall_sql::Error> {
    Database::at(url).timeout(timeout).open().await?.ledger().await
}

async fn open_ledger(database: &AnyDatabase) -> SqlLedger {
    try_open_ledger(&database.url(), LONG_TIMEOUT).await.unwrap()
}

fn build_stock(ledger: SqlLedger) -> Stock {
    let seawall = Seawall::local();
    let origin = seawall.origin("shop").timeout(LONG_TIMEOUT).build().unwrap();
    seawall.stock("sale", ledger).origin(&origin).build().unwrap()
}

/// Opens the stock as a new Seawall instance.
async fn open_stock(database: &AnyDatabase) -> Stock {
    build_stock(open_ledger(database).await)
}

/// Builds a lookup for item `x`.
fn build_lookup(orders: &[&str], buyers: &[&str], roll_after: Option<i64>) -> Lookup {
    let to_owned_ids = |ids: &[&str]| ids.iter().map(|&id| id.into()).collect();
    let sale_key = Place { stock: "sale".into(), item: "x".into() };
    Lookup {
        place: sale_key,
        orders: to_owned_ids(orders),
        buyers: to_owned_ids(buyers),
        roll_after,
    }
}
