//! Caches with a PostgreSQL or MySQL origin.

use testkit::{MySql, Postgres, wait_until_blocking};

use crate::process::{ConfigDirectory, EPHEMERAL_PORTS, PRODUCT_CONFIG, Server};

const PRODUCT_TABLE_SQL: &str =
    "CREATE TABLE product (id int, name text, price decimal(6, 2), skus json);
    INSERT INTO product VALUES (1, 'Théière', 19.90, '[7]'), (2, '', 0, NULL), (2, '', 0, NULL)";

const PRODUCT_1_JSON: &str = r#"{"id":1,"name":"Théière","price":19.90,"skus":[7]}"#;

fn build_product_config(url: &str) -> String {
    PRODUCT_CONFIG.replace("sqlite://shop.db", url)
}

/// Defines the same tests for each kind of database.
macro_rules! define_database_tests {
    ($module:ident, $database:ident, $lock:literal) => {
        mod $module {
            use super::*;

            fn start_database() -> $database {
                let database = $database::start();
                database.execute(PRODUCT_TABLE_SQL);
                database
            }

            #[test]
            fn rows_are_served_with_a_filter_and_a_failing_key_affects_no_other_key() {
                let database = start_database();
                let filter = "filter = { keys = 'SELECT id FROM product', verify_per_second = 0 }";
                let server = Server::start(&(build_product_config(&database.url()) + filter))
                    .wait_until_ready();
                assert_eq!(server.public.get("/product/1").text(), PRODUCT_1_JSON);
                server.public.get("/product/2").assert_problem(502);
                wait_until_blocking("the cause is reported", || {
                    server.process.read_stderr().contains("several rows")
                });
                let missing = server.public.get("/product/3");
                assert_eq!((missing.status, missing.source()), (404, "filter"));
            }

            #[test]
            fn locked_table_is_a_timeout() {
                let database = start_database();
                let config = build_product_config(&database.url())
                    .replace("[cache", "timeout = '1s'\n[cache");
                let server = Server::start(&config);
                let writer = database.connect();
                writer.execute($lock);
                server.public.get("/product/1").assert_problem(504);
                drop(writer);
                wait_until_blocking("the product is served", || {
                    server.public.get("/product/1").status == 200
                });
            }

            #[test]
            fn server_starts_while_the_database_is_down_and_logs_no_password() {
                let database = start_database();
                database.kill();
                let server =
                    Server::start(&build_product_config(&database.url())).wait_until_ready();
                server.public.get("/product/1").assert_problem(502);
                database.restart();
                wait_until_blocking("the product is served", || {
                    server.public.get("/product/1").text() == PRODUCT_1_JSON
                });
                let log = server.process.read_stderr();
                assert!(log.contains("`shop` is unreachable") && !log.contains("fish"), "{log}");
            }

            #[test]
            fn configuration_error_fails_startup_and_prints_no_password() {
                let database = start_database();
                let config = format!("{EPHEMERAL_PORTS}{}", build_product_config(&database.url()));
                for (valid_text, invalid_text, setting) in [
                    ("swordfish", "catfish", "origin.shop.url"),
                    ("swordfish", "1/catfish", "origin.shop.url"),
                    ("FROM product", "FROM produce", "cache.product.query"),
                ] {
                    let message = ConfigDirectory::empty()
                        .spawn_server(&config.replace(valid_text, invalid_text), &[])
                        .expect_failure();
                    assert!(message.contains(setting) && !message.contains("fish"), "{message}");
                }
            }
        }
    };
}

define_database_tests!(postgres, Postgres, "BEGIN; LOCK TABLE product");
define_database_tests!(mysql, MySql, "LOCK TABLES product WRITE");
