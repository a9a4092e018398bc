//! Both servers sell from one ledger.

use std::thread;

use serde_json::json;
use testkit::wait_until_blocking;

use crate::fleet::MixedFleet;
use crate::http::Response;
use crate::server_process::ServerProcess;

const ONE_UNIT: &str = r#"{"units": 1}"#;

const TOTAL_UNITS: usize = 40;

/// Each server receives 32 orders. Both must accept orders to sell all 40 units, and servers that
/// did not share the count would accept all 64.
const CLIENT_COUNT: usize = 8;
const ORDERS_PER_CLIENT: usize = 8;

pub fn check_order_ids_are_shared(fleet: &MixedFleet) {
    let sale_config = r#"{"units": 5, "per_buyer": 1, "hold": "15m"}"#;
    assert_status(&fleet.first, "PUT", "teapot", sale_config, 201);
    assert_status(&fleet.second, "PUT", "teapot", sale_config, 200);

    // 201 reports a new order, and 200 an existing one.
    let order = r#"{"units": 1, "buyer": "ann"}"#;
    let created = assert_status(&fleet.first, "PUT", "teapot/orders/1", order, 201);
    let repeated = assert_status(&fleet.second, "PUT", "teapot/orders/1", order, 200);
    assert_eq!(repeated.parse_json(), created.parse_json());
    let rejected = assert_status(&fleet.second, "PUT", "teapot/orders/2", order, 409);
    assert_eq!(rejected.parse_json()["reason"], "buyer_limit");

    assert_status(&fleet.second, "POST", "teapot/orders/1/confirm", "", 200);
    let confirmed = assert_status(&fleet.first, "GET", "teapot/orders/1", "", 200);
    assert_eq!(confirmed.parse_json()["state"], "sold");
    wait_for_stock_level(fleet, "teapot", 5, 1);
}

pub fn check_no_oversell(fleet: &MixedFleet) {
    assert_status(&fleet.first, "PUT", "kettle", &format!(r#"{{"units": {TOTAL_UNITS}}}"#), 201);
    let accepted_count: usize = thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENT_COUNT)
            .map(|client_index| {
                let server = [&fleet.first, &fleet.second][client_index % 2];
                scope.spawn(move || submit_orders(server, client_index))
            })
            .collect();
        clients.into_iter().map(|client| client.join().expect("a client failed")).sum()
    });
    assert_eq!(accepted_count, TOTAL_UNITS, "accepted orders");
    wait_for_stock_level(fleet, "kettle", TOTAL_UNITS, TOTAL_UNITS);
}

/// Returns the number of accepted orders.
fn submit_orders(server: &ServerProcess, client_index: usize) -> usize {
    let mut accepted_count = 0;
    for order_index in 0..ORDERS_PER_CLIENT {
        let path = format!("kettle/orders/{client_index}-{order_index}");
        let response = send_stock_request(server, "PUT", &path, ONE_UNIT);
        if matches!(response.status, 200 | 201) {
            accepted_count += 1;
        } else {
            assert_eq!(response.parse_json()["reason"], "sold_out", "{path}: {response:?}");
        }
    }
    accepted_count
}

#[track_caller]
fn wait_for_stock_level(fleet: &MixedFleet, item: &str, total: usize, sold: usize) {
    let expected = json!({ "total": total, "sold": sold, "held": 0, "remaining": total - sold });
    for server in [&fleet.first, &fleet.second] {
        wait_until_blocking(&format!("the stock level of {item} is {expected}"), || {
            send_stock_request(server, "GET", item, "").parse_json() == expected
        });
    }
}

#[track_caller]
fn assert_status(
    server: &ServerProcess,
    method: &str,
    path: &str,
    body: &str,
    expected_status: u16,
) -> Response {
    let response = send_stock_request(server, method, path, body);
    assert_eq!(response.status, expected_status, "{method} {path}: {response:?}");
    response
}

/// Retries after a 503, which means that the outcome is unknown.
fn send_stock_request(server: &ServerProcess, method: &str, path: &str, body: &str) -> Response {
    let path = format!("/stock/sale/{path}");
    let mut response = None;
    wait_until_blocking(&format!("{method} {path} has a known outcome"), || {
        response.insert(server.send_admin_request(method, &path, body)).status != 503
    });
    response.expect("the wait sends at least one request")
}
