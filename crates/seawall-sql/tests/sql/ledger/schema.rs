//! The schema version, privileges and storage checks.

use seawall::{OrderState, Refusal, StockError, Terms};
use testkit::{AnyDatabase, Postgres};

use super::{LONG_TIMEOUT, build_stock, open_ledger, open_stock, try_open_ledger};

test_on_engines!([sqlite]: [schema_version_1_opens_with_all_data, newer_schema_version_is_rejected]);
test_on_engines!([postgres, mysql]: [
    schema_version_1_opens_with_all_data,
    newer_schema_version_is_rejected,
    missing_create_privilege_error_includes_the_ddl,
    non_durable_table_is_rejected,
]);

/// Deployed ledgers have this schema and these stored values. Never edit this fixture.
const SCHEMA_VERSION_1: &str = "
CREATE TABLE seawall_sale (stock NAME NOT NULL, item NAME NOT NULL, id BIGINT NOT NULL,
    opened_with BIGINT NOT NULL, per_buyer BIGINT, hold_ms BIGINT, closed INTEGER NOT NULL,
    total BIGINT NOT NULL, sold BIGINT NOT NULL, held BIGINT NOT NULL, freed BIGINT NOT NULL,
    released BIGINT NOT NULL, orders BIGINT NOT NULL, PRIMARY KEY (stock, item)) ENGINE;
CREATE TABLE seawall_order (sale BIGINT NOT NULL, id NAME NOT NULL, number BIGINT NOT NULL,
    buyer NAME, units INTEGER NOT NULL, state VARCHAR(9) NOT NULL, expires_at BIGINT,
    PRIMARY KEY (id, sale)) ENGINE;
CREATE INDEX seawall_order_number ON seawall_order (sale, number) WHERE number > 0;
CREATE INDEX seawall_order_buyer ON seawall_order (buyer, sale) WHERE buyer IS NOT NULL;
CREATE INDEX seawall_order_expiry ON seawall_order (sale, expires_at) WHERE expires_at IS NOT NULL;
CREATE TABLE seawall_schema (version INTEGER NOT NULL PRIMARY KEY) ENGINE;
INSERT INTO seawall_schema VALUES (1);
INSERT INTO seawall_sale VALUES
    ('sale', 'x', 9007199254740993, 20, 4, 60000, 0, 30, 3, 6, 11, 11, 5),
    ('sale', 'y', 8, 1, NULL, NULL, 1, 1, 0, 0, 0, 0, 0);
INSERT INTO seawall_order VALUES
    (9007199254740993, 'a', 1, 'ann', 3, 'sold', NULL),
    (9007199254740993, 'b', 2, 'bob', 2, 'held', 99999999999999),
    (9007199254740993, 'c', 3, 'cat', 4, 'held', 1700000000000),
    (9007199254740993, 'd', 4, NULL, 0, 'cancelled', NULL),
    (9007199254740993, 'e', 5, 'eve', 1, 'expired', NULL);";

async fn schema_version_1_opens_with_all_data(database: &AnyDatabase) {
    use OrderState::*;
    let sql = SCHEMA_VERSION_1
        .replace("NAME", database.select_by_engine("TEXT", "TEXT COLLATE \"C\"", "VARBINARY(128)"));
    let sql = sql.replace("ENGINE", database.select_by_engine("", "", "ENGINE = InnoDB"));
    let remove_index_predicate = |line: &str| {
        line.split_once(" WHERE").map_or(line.into(), |(statement, _)| format!("{statement};"))
    };
    database.execute(database.select_by_engine(
        &sql,
        &sql,
        &sql.lines().map(remove_index_predicate).collect::<String>(),
    ));

    let stock = open_stock(database).await;
    assert!(!stock.open("x", Terms::units(20).per_buyer(4).hold(LONG_TIMEOUT)).await.unwrap());
    let count = stock.count("x").await.unwrap();
    assert_eq!([count.total, count.sold, count.held, count.remaining], [30, 3, 2, 25]);
    let orders = [(Sold, 3), (Held, 2), (Expired, 4), (Cancelled, 0), (Expired, 1)];
    for (id, expected) in ["a", "b", "c", "d", "e"].into_iter().zip(orders) {
        let order = stock.order("x", id).await.unwrap().unwrap();
        assert_eq!((order.state, order.units), expected);
    }
    let over_limit = stock.take("x", "f", 2, Some("ann")).await;
    assert!(matches!(over_limit, Err(StockError::Refused(Refusal::BuyerLimit))));
    stock.take("x", "f", 4, Some("cat")).await.unwrap();
    assert_eq!(stock.order("x", "f").await.unwrap().unwrap().units, 4);
    assert!(stock.count("y").await.unwrap().closed);
}

async fn get_error_message(url: &str) -> String {
    try_open_ledger(url, LONG_TIMEOUT).await.unwrap_err().to_string()
}

async fn newer_schema_version_is_rejected(database: &AnyDatabase) {
    open_ledger(database).await;
    database.execute("UPDATE seawall_schema SET version = 2");
    assert!(get_error_message(&database.url()).await.contains("ledger of version 2"));
}

async fn missing_create_privilege_error_includes_the_ddl(database: &AnyDatabase) {
    database.execute(database.select_by_engine(
        "",
        "CREATE USER ledger_user PASSWORD 'swordfish'; REVOKE CREATE ON SCHEMA public FROM PUBLIC; \
         ALTER DEFAULT PRIVILEGES GRANT SELECT, INSERT, UPDATE ON TABLES TO ledger_user",
        "CREATE USER ledger_user IDENTIFIED BY 'swordfish'; GRANT SELECT, INSERT, UPDATE ON shop.* TO ledger_user",
    ));
    let url = database.url().replace("//shop:", "//ledger_user:");
    database.execute(get_error_message(&url).await.split_once('\n').unwrap().1);
    let stock = build_stock(try_open_ledger(&url, LONG_TIMEOUT).await.unwrap());
    stock.open("x", Terms::units(1)).await.unwrap();
    stock.take("x", "1", 1, None).await.unwrap();
    stock.cancel("x", "1").await.unwrap();
}

async fn non_durable_table_is_rejected(database: &AnyDatabase) {
    open_ledger(database).await;
    let change = database.select_by_engine("", "SET UNLOGGED", "ENGINE = MyISAM");
    database.execute(&format!("ALTER TABLE seawall_order {change}"));
    assert!(
        get_error_message(&database.url()).await.contains("cannot store a ledger: seawall_order")
    );
}

#[tokio::test]
async fn standby_is_rejected() {
    let primary = Postgres::start();
    try_open_ledger(&primary.url(), LONG_TIMEOUT).await.unwrap();
    assert!(
        get_error_message(&primary.start_standby("").url())
            .await
            .contains("must be on the primary")
    );
}
