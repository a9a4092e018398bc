//! Checks of origins, queries, feeds and ledgers.

use std::net::TcpListener;

use testkit::{MySql, Postgres, RedisServer, allocate_port};

use super::CheckReport;
use crate::mock_origin::MockHttpOrigin;
use crate::process::{ConfigDirectory, PRODUCT_CONFIG};

const CREATE_TABLE_SQL: &str =
    "CREATE TABLE product (id int PRIMARY KEY); INSERT INTO product VALUES (1)";

/// Enables every feature that would write to the database or to Redis if it were started.
fn build_full_config(database_url: &str, redis: &RedisServer) -> String {
    let product_config =
        PRODUCT_CONFIG.replace("'sqlite://shop.db'", &format!("'{database_url}'\ntimeout = '20s'"));
    format!(
        "redis.url = '{}'
        feed.shop.origin = 'shop'
        stock.sale.origin = 'shop'
        {product_config}
        filter.keys = 'SELECT id FROM product'
        warm.keys = 'SELECT id FROM product'
        invalidate_on = [{{ feed = 'shop', table = 'product', column = 'id', keys = '{}' }}]",
        redis.url(),
        "SELECT id FROM product WHERE id IN ({keys})"
    )
}

fn build_http_config(name: &str, url: &str) -> String {
    format!(
        "[origin.{name}]\nurl = '{url}'
        [cache.{name}]\norigin = '{name}'\nroute = '/{name}/{{id}}'\npath = '/{{id}}'\n"
    )
}

#[test]
fn one_run_reports_every_error() {
    let config = format!(
        "{}filter.keys = 'SELECT id FROM nowhere'\nwarm.file = 'missing.txt'
        [origin.unreachable]\nurl = 'postgres://shop:swordfish@127.0.0.1:{}/shop'
        [stock.sale]\norigin = 'unreachable'\n[stock.split]\norigin = 'shop'\nsegments = 0",
        PRODUCT_CONFIG.replace("key_column = 'id'", "key_column = 'sku'"),
        allocate_port()
    );
    CheckReport::run_check(&ConfigDirectory::with_shop_database(), &config)
        .assert_error_count(5)
        .assert_finding("error", &["`cache.product.key_column`"])
        .assert_finding("error", &["`cache.product.filter.keys`", "nowhere"])
        .assert_finding("error", &["`cache.product.warm.file`"])
        .assert_finding("error", &["`stock.split.segments`"])
        .assert_finding(
            "error",
            &["origin.unreachable", "cannot be reached", "check that the origin is running"],
        )
        .assert_finding("warning", &["stock.sale", "could not be checked"]);
}

#[test]
fn http_origin_must_respond_within_the_check_timeout() {
    let healthy = MockHttpOrigin::start();
    let unauthorized = MockHttpOrigin::start();
    unauthorized.set_response(401, &[], b"");
    let unresponsive = TcpListener::bind("127.0.0.1:0").unwrap();
    let format_url = |port: u16| format!("http://shop:swordfish@127.0.0.1:{port}");
    let config = [
        build_http_config("healthy", &format_url(healthy.address.port())),
        build_http_config("unauthorized", &format_url(unauthorized.address.port())),
        build_http_config("unreachable", &format_url(allocate_port())),
        build_http_config("unresponsive", &format_url(unresponsive.local_addr().unwrap().port())),
    ];
    CheckReport::run_check(&ConfigDirectory::empty(), &config.concat())
        .assert_error_count(2)
        .assert_finding("ok", &["origin.healthy", "200"])
        .assert_finding("warning", &["origin.unauthorized", "credentials"])
        .assert_finding("error", &["origin.unreachable"])
        .assert_finding("error", &["origin.unresponsive", "timed out"]);
}

#[test]
fn sqlite_file_is_not_modified() {
    let directory = ConfigDirectory::with_shop_database();
    let before = std::fs::read(directory.path("shop.db")).unwrap();
    let config = format!("stock.sale.origin = 'shop'\n{PRODUCT_CONFIG}");
    CheckReport::run_check(&directory, &config)
        .assert_error_count(0)
        .assert_finding("ok", &["stock.sale"]);
    assert!(std::fs::read(directory.path("shop.db")).unwrap() == before);

    directory.execute_sql(
        "CREATE TABLE seawall_schema (version); INSERT INTO seawall_schema VALUES (9)",
    );
    CheckReport::run_check(&directory, &config)
        .assert_error_count(1)
        .assert_finding("error", &["stock.sale", "version 9"]);
}

#[test]
fn postgres_and_redis_are_not_modified() {
    let postgres = Postgres::start();
    let redis = RedisServer::start();
    postgres.execute(CREATE_TABLE_SQL);
    let state_query =
        "SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_publication),
        (SELECT count(*) FROM pg_replication_slots)";
    let before = postgres.query(state_query);
    CheckReport::run_check(&ConfigDirectory::empty(), &build_full_config(&postgres.url(), &redis))
        .assert_error_count(0)
        .assert_finding("ok", &["feed.shop", "the source provides"])
        .assert_finding("ok", &["feed.shop", "`keys` query"])
        .assert_finding("ok", &["stock.sale"]);
    assert_eq!(postgres.query(state_query), before);
    testkit::wait_until_blocking("the probe expires", || {
        redis.query::<Vec<String>>(&["KEYS", "*"]).is_empty()
    });
    assert_eq!(redis.get_command_count("set"), 1);
}

#[test]
fn postgres_check_reports_missing_privileges_an_idle_slot_and_a_lock() {
    let postgres = Postgres::start();
    let redis = RedisServer::start();
    let directory = ConfigDirectory::empty();
    postgres.execute(CREATE_TABLE_SQL);
    postgres.execute(
        "CREATE ROLE reader LOGIN PASSWORD 'swordfish'; GRANT SELECT ON product TO reader;
         REVOKE CREATE ON SCHEMA public FROM PUBLIC",
    );
    postgres.execute("SELECT pg_create_logical_replication_slot('seawall_shop_1', 'pgoutput')");
    let config = build_full_config(&postgres.url().replace("//shop:", "//reader:"), &redis);
    CheckReport::run_check(&directory, &config)
        .assert_error_count(2)
        .assert_finding("error", &["feed.shop"])
        .assert_finding("error", &["stock.sale", "grant CREATE"])
        .assert_finding("warning", &["seawall_shop_1", "seawall feed drop shop"]);

    let lock_holder = postgres.connect();
    lock_holder.execute("BEGIN; LOCK product");
    let config = PRODUCT_CONFIG.replace("sqlite://shop.db", &postgres.url());
    CheckReport::run_check(&directory, &config).assert_finding("error", &["timed out", "lock"]);
}

#[test]
fn query_whose_connection_drops_is_not_reported_as_valid() {
    let postgres = Postgres::start();
    let redis = RedisServer::start();
    postgres.execute(CREATE_TABLE_SQL);
    // Parsing a statement with an array of this domain terminates the connection.
    postgres.execute(
        "CREATE DOMAIN fatal AS int
         CHECK (pg_terminate_backend(pg_backend_pid()) AND pg_sleep(9)::text = '')",
    );
    let config = build_full_config(&postgres.url(), &redis)
        .replace("FROM product", "FROM product, unnest($$ {1} $$::fatal[])");
    CheckReport::run_check(&ConfigDirectory::empty(), &config)
        .assert_error_count(4)
        .assert_finding("error", &["`query`", "cannot be reached"])
        .assert_finding("error", &["`filter`", "cannot be reached"])
        .assert_finding("error", &["`warm`", "cannot be reached"])
        .assert_finding("error", &["`keys` query", "cannot be reached"]);
}

#[test]
fn locked_catalog_times_out_with_a_warning() {
    let postgres = Postgres::start();
    let redis = RedisServer::start();
    postgres.execute(CREATE_TABLE_SQL);
    let lock_holder = postgres.connect();
    lock_holder.execute("BEGIN; ALTER VIEW information_schema.columns RENAME TO locked");
    let config = build_full_config(&postgres.url(), &redis).replace("'20s'", "'20m'");
    let config = config.replace(", keys = 'SELECT id FROM product WHERE id IN ({keys})'", "");
    CheckReport::run_check(&ConfigDirectory::empty(), &config)
        .assert_finding("warning", &["the rules could not be checked"]);
}

#[test]
fn ledger_without_durable_commits_is_a_warning() {
    let postgres = Postgres::start();
    let mysql = MySql::start();
    let directory = ConfigDirectory::empty();
    let run_check = |url| {
        CheckReport::run_check(
            &directory,
            &format!("origin.shop.url = '{url}'\nstock.sale.origin = 'shop'"),
        )
    };
    run_check(postgres.url())
        .assert_error_count(0)
        .assert_finding("warning", &["stock.sale", "`fsync = on`"]);
    run_check(mysql.url())
        .assert_finding("warning", &["`innodb_flush_log_at_trx_commit = 1`"])
        .assert_finding("warning", &["`sync_binlog = 1`"]);
    mysql.execute("SET GLOBAL innodb_flush_log_at_trx_commit = 1, GLOBAL sync_binlog = 1");
    run_check(mysql.url()).assert_finding("ok", &["stock.sale"]).assert_warning_count(0);
}

#[test]
fn mysql_is_not_modified_and_a_rule_needs_an_existing_column() {
    let mysql = MySql::start();
    let redis = RedisServer::start();
    mysql.execute(CREATE_TABLE_SQL);
    let config =
        build_full_config(&mysql.url(), &redis).replace(", column = 'id'", ", column = 'sku'");
    CheckReport::run_check(&ConfigDirectory::empty(), &config)
        .assert_error_count(1)
        .assert_finding("error", &["feed.shop", "sku"])
        .assert_finding("ok", &["stock.sale"]);
    assert_eq!(mysql.query("SHOW TABLES").len(), 1);
}
