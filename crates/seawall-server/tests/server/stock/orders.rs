//! Sales and orders over HTTP.

use std::io::Write;

use serde_json::json;
use testkit::{AnyDatabase, Postgres, RedisServer, wait_until_blocking};

use super::{build_stock_config, send_with_body};
use crate::client::Response;
use crate::process::Server;

const ONE_UNIT: &str = r#"{"units":1}"#;

fn start_server(database: &AnyDatabase) -> Server {
    Server::start(&build_stock_config(&database.url()).replace("[stock", "timeout = '30s'\n[stock"))
}

fn send_stock_request(server: &Server, method: &str, path: &str, body: &str) -> Response {
    send_with_body(server.admin, method, &format!("/stock/sale/{path}"), body, "")
}

#[track_caller]
fn assert_reason(response: Response, status: u16, reason: &str) {
    response.assert_problem(status);
    assert_eq!(response.json()["reason"], reason);
}

#[test]
fn sale_lifecycle_from_open_to_close() {
    let database = AnyDatabase::sqlite();
    let server = start_server(&database);
    let send = |method, path, body| send_stock_request(&server, method, path, body);
    let terms = r#"{"units": 3, "per_buyer": 2, "hold": "15m"}"#;
    assert_reason(send("GET", "x", ""), 404, "no_such_item");
    assert_eq!([(); 2].map(|()| send("PUT", "x", terms).status), [201, 200]);
    assert_reason(send("PUT", "x", ONE_UNIT), 409, "other_terms");

    let path = "x/orders/a%2Fb%20%F0%9F%8C%8A";
    let two_units = r#"{"units": 2, "buyer": 7}"#;
    assert_reason(send("GET", path, ""), 404, "no_such_order");
    assert_eq!([(); 2].map(|()| send("PUT", path, two_units).status), [201, 200]);
    assert_eq!(database.query("SELECT id FROM seawall_order"), [["a/b 🌊"]]);
    let expires_at: u64 =
        database.query("SELECT expires_at FROM seawall_order")[0][0].parse().unwrap();
    let held = json!({"state": "held", "units": 2, "buyer": "7", "expires_at": expires_at});
    assert_eq!(send("GET", path, "").json(), held);
    assert_reason(send("PUT", "x/orders/2", r#"{"units":1,"buyer":"7"}"#), 409, "buyer_limit");
    assert_reason(send("PUT", "x/orders/2", r#"{"units":2,"buyer":"8"}"#), 409, "sold_out");
    let confirm_path = format!("{path}/confirm");
    assert_eq!(
        send("POST", &confirm_path, "").json(),
        json!({"state":"sold", "units":2, "buyer":"7"})
    );
    assert_eq!(send("GET", "x", "").json(), json!({"total":3, "sold":2, "held":0, "remaining":1}));

    assert_eq!([(); 2].map(|()| send("DELETE", path, "").status), [204, 204]);
    assert_reason(send("PUT", path, two_units), 409, "cancelled");
    assert_eq!(send("PATCH", "x", r#"{"total": 5}"#).json()["remaining"], 5);
    assert_reason(send("PATCH", "x", r#"{"total": 4}"#), 409, "lower_total");
    assert_eq!(send("DELETE", "x", "").status, 204);
    assert_reason(send("PUT", "x/orders/3", two_units), 409, "closed");
    let closed = json!({"total": 5, "sold": 0, "held": 0, "remaining": 5, "closed": true});
    assert_eq!(send("GET", "x", "").json(), closed);
}

#[test]
fn invalid_input_is_rejected_and_changes_nothing() {
    let database = AnyDatabase::sqlite();
    let server = start_server(&database);
    assert_eq!(send_stock_request(&server, "PUT", "x", r#"{"units":9}"#).status, 201);
    let assert_rejected = |method, path: &str, body: &str, status, expected: &str| {
        let response = send_stock_request(&server, method, path, body);
        response.assert_problem(status);
        assert!(response.text().contains(expected), "{body}: {}", response.text());
    };
    for units in ["0", "-1", "1.5", "1000000001", "1e30", "99999999999999999999", "\"1\"", "null"] {
        assert_rejected("PUT", "x/orders/1", &format!(r#"{{"units":{units}}}"#), 400, "`units`");
        assert_rejected("PUT", "y", &format!(r#"{{"units":{units}}}"#), 400, "`units`");
        assert_rejected("PATCH", "x", &format!(r#"{{"total":{units}}}"#), 400, "`total`");
    }
    for body in ["", "units=1", "[1]"] {
        assert_rejected("PUT", "x/orders/1", body, 400, "JSON object");
    }
    assert_rejected("PUT", "x/orders/1", r#"{"units":1,"byer":"a"}"#, 400, "`byer` is not a field");
    assert_rejected("PUT", "x/orders/1", r#"{"units":1,"buyer":1.5}"#, 400, "`buyer`");
    assert_rejected("PUT", "y", r#"{"units":1,"hold":15}"#, 400, "`hold`");
    assert_rejected("PUT", "x/orders/1", &format!("{ONE_UNIT:<4097}"), 413, "4 KiB");
    for id in [&*"a".repeat(129), "", "%00", "%FF"] {
        assert_rejected("PUT", &format!("x/orders/{id}"), ONE_UNIT, 400, "order id");
    }
    assert_rejected("PUT", "y/orders/1", ONE_UNIT, 404, "no_such_item");
    assert_rejected("POST", "x/orders/1", ONE_UNIT, 405, "PUT");
    for (path, status) in [("x/", 404), ("x/orders", 404), ("x?order=1", 400)] {
        assert_rejected("DELETE", path, "", status, "");
    }
    assert_eq!(database.query("SELECT total, orders, closed FROM seawall_sale"), [["9", "0", "0"]]);
}

#[test]
fn retry_after_a_lost_response_takes_one_unit() {
    let database = AnyDatabase::sqlite();
    let [first_server, second_server] = [(); 2].map(|()| start_server(&database));
    assert_eq!(send_stock_request(&first_server, "PUT", "x", r#"{"units":5}"#).status, 201);
    let mut abandoned_request =
        first_server.admin.start_request("PUT", "/stock/sale/x/orders/1", &["Content-Length: 11"]);
    abandoned_request.write_all(ONE_UNIT.as_bytes()).unwrap();
    drop(abandoned_request);
    wait_until_blocking("the order is committed", || {
        database.query("SELECT sold FROM seawall_sale") == [["1"]]
    });
    assert_eq!(
        [&second_server, &first_server].map(|server| send_stock_request(
            server,
            "PUT",
            "x/orders/1",
            ONE_UNIT
        )
        .status),
        [200, 200]
    );
    assert_eq!(database.query("SELECT sold FROM seawall_sale"), [["1"]]);
}

#[test]
fn duplicate_orders_count_once_and_the_last_units_sell_from_many_segments() {
    let database = AnyDatabase::sqlite();
    let redis = RedisServer::start();
    let config = format!(
        "redis.url = '{}'\n{}segments = 64",
        redis.url(),
        build_stock_config(&database.url())
    );
    let config = config.replace("[stock", "timeout = '30s'\n[stock");
    let servers = [(); 2].map(|()| Server::start(&config));
    assert_eq!(send_stock_request(&servers[0], "PUT", "x", r#"{"units":30}"#).status, 201);
    let create_orders = |server| {
        let create_order = |id| {
            send_stock_request(server, "PUT", &format!("x/orders/{id}"), r#"{"units":3}"#).status
        };
        (0..12).map(create_order).collect::<Vec<_>>()
    };
    let statuses = std::thread::scope(|scope| {
        let buyers = [0, 1, 0, 1].map(|index| &servers[index]);
        buyers
            .map(|server| scope.spawn(move || create_orders(server)))
            .map(|thread| thread.join().unwrap())
    });
    let count_status = |status| statuses.concat().iter().filter(|&&item| item == status).count();
    assert_eq!([201, 200, 409].map(count_status), [10, 30, 8]);
    let sold_out = json!({"total": 30, "sold": 30, "held": 0, "remaining": 0});
    assert_eq!(send_stock_request(&servers[1], "GET", "x", "").json(), sold_out);
}

#[test]
fn outcome_is_unknown_while_the_ledger_is_down() {
    let postgres = Postgres::start();
    postgres.kill();
    let server = Server::start(&build_stock_config(&postgres.url()));
    let assert_unknown_outcome = |response: Response| {
        response.assert_problem(503);
        assert_ne!(response.header("retry-after"), "");
    };
    assert_unknown_outcome(send_stock_request(&server, "PUT", "x", ONE_UNIT));
    postgres.restart();
    wait_until_blocking("the sale opens", || {
        send_stock_request(&server, "PUT", "x", ONE_UNIT).status != 503
    });
    postgres.kill();
    assert_unknown_outcome(send_stock_request(&server, "PUT", "x/orders/1", ONE_UNIT));
    postgres.restart();
    wait_until_blocking("the order is committed", || {
        send_stock_request(&server, "PUT", "x/orders/1", ONE_UNIT).status != 503
    });
    assert_eq!(postgres.query_value("SELECT sold FROM seawall_sale"), "1");
    let log = server.process.read_stderr();
    assert!(log.contains("the ledger failed: the database cannot be reached"), "{log}");
    assert!(log.contains("stock=\"sale\"") && !log.contains("swordfish"), "{log}");
}
