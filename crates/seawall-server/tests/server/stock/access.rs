//! Authorization of stock requests, and the settings of a stock.

use super::{build_stock_config, send_with_body};
use crate::process::{ConfigDirectory, EPHEMERAL_PORTS};

const SQLITE_URL: &str = "sqlite://shop.db";

#[test]
fn stock_token_authorizes_only_the_orders_of_its_stock() {
    for (has_admin_token, has_order_token) in
        [(true, true), (true, false), (false, true), (false, false)]
    {
        let include_if = |is_set: bool, line| if is_set { line } else { "" };
        let other_stock = "[stock.other]\norigin = 'shop'\ntoken = 'other'";
        let admin_setting = include_if(has_admin_token, "admin.token = 'admin-secret'");
        let order_setting = include_if(has_order_token, "token = 'order-secret'");
        let directory = ConfigDirectory::with_shop_database();
        let server = directory.start_server(&format!(
            "{admin_setting}\n{}{order_setting}\n{other_stock}",
            build_stock_config(SQLITE_URL)
        ));
        for token in ["", "admin-secret", "order-secret", "other"] {
            let is_authorized =
                |method, path| send_with_body(server.admin, method, path, "", token).status != 401;
            let is_admin = has_admin_token && token == "admin-secret";
            let may_order = is_admin
                || has_order_token && token == "order-secret"
                || !has_admin_token && !has_order_token;
            for (method, path) in [
                ("PUT", "/stock/sale/x/orders/1"),
                ("GET", "/stock/sale/x/%6Frders/1"),
                ("DELETE", "/stock/sale/x/orders/1"),
                ("POST", "/stock/sale/x/orders/1/confirm"),
            ] {
                assert_eq!(
                    is_authorized(method, path),
                    may_order,
                    "{has_admin_token} {has_order_token} {token} {path}"
                );
            }
            for method in ["PUT", "GET", "PATCH", "DELETE"] {
                assert_eq!(
                    is_authorized(method, "/stock/sale/orders"),
                    is_admin || !has_admin_token
                );
            }
            assert_eq!(is_authorized("GET", "/caches"), is_admin || !has_admin_token);
            assert_eq!(
                is_authorized("GET", "/stock/other/x/orders/1"),
                is_admin || token == "other"
            );
        }
        assert_eq!(server.process.read_stderr().contains("protects only orders"), !has_admin_token);
    }
}

#[test]
fn invalid_stock_setting_is_reported() {
    let directory = ConfigDirectory::with_shop_database();
    let stock_config = build_stock_config(SQLITE_URL);
    for (config, expected) in [
        (build_stock_config("http://127.0.0.1:1"), "`stock.sale.origin` is HTTP"),
        (format!("{stock_config}segments = 0"), "`stock.sale.segments` must be from 1 to 64"),
        (format!("{stock_config}token = ''"), "`stock.sale.token` is empty"),
        (format!("admin.token = 'a'\n{stock_config}token = 'a'"), "is the same as `admin.token`"),
        (stock_config.replace("[stock", "replica_lag = '1s'\n[stock"), "must be on the primary"),
        (stock_config.replace("stock.sale", "stock.'a b'"), "has an invalid name"),
    ] {
        let message =
            directory.spawn_server(&format!("{EPHEMERAL_PORTS}{config}"), &[]).expect_failure();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn admin_listener_has_a_higher_connection_limit_with_a_stock() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let directory = ConfigDirectory::with_shop_database();
    let server = directory
        .start_server(&format!("client_timeout = '1h'\n{}", build_stock_config(SQLITE_URL)));
    let _idle_connections: Vec<_> = (0..1100).map(|_| server.admin.connect()).collect();
    assert_eq!(server.admin.get("/healthz").status, 200);
}
