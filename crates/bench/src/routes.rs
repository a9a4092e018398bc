//! The cost of routing: HTTP hits on the first and on the last of 1,000 routes of one server.
//!
//! The server runs on one core and wrk on the other, with 64 connections. Each round measures both
//! routes, and the route that runs first alternates. The result is the server's CPU time per
//! request, which is valid even when wrk limits the request rate. The server has no Redis, because
//! the background polling of 1,000 caches would add the same CPU time to both routes and so lower
//! their ratio.

use std::fmt::Write;

use crate::http::{HttpClient, build_wrk_command, run_wrk};
use crate::http_origin::{PRODUCT_JSON, get_origin_call_count, start_origin};
use crate::process::{get_cpu_seconds, pin_to_core};
use crate::report::{measure_medians, print_cost_row, print_heading, print_plain_row};
use crate::server::Server;

const ROUTE_COUNT: usize = 1000;
const CONNECTION_COUNT: u64 = 64;
const ROUND_SECONDS: u32 = 1;
const SERVER_CORE: usize = 0;
const WRK_CORE: usize = 1;
const MAX_COST_RATIO: f64 = 1.2;

/// The index is zero-padded, so that all paths have the same length, and the order of the
/// configuration file is also the alphabetical order.
fn format_cache_name(index: usize) -> String {
    format!("cache{index:04}")
}

fn format_config(origin_port: u16) -> String {
    let mut config = format!("[origin.shop]\nurl = 'http://127.0.0.1:{origin_port}'\n");
    for name in (0..ROUTE_COUNT).map(format_cache_name) {
        writeln!(
            config,
            "[cache.{name}]\norigin = 'shop'\nroute = '/{name}/{{id}}'\npath = '/product/{{id}}'\n\
             key = {{ type = 'integer' }}\nttl = '1h'"
        )
        .unwrap();
    }
    config
}

/// Returns the server's CPU microseconds per request, and thousands of requests per second.
fn measure_route(server: &Server, path: &str) -> [f64; 2] {
    let wrk = build_wrk_command(server.port(), path, CONNECTION_COUNT, ROUND_SECONDS);
    let initial_cpu_seconds = get_cpu_seconds(server.pid());
    let report = run_wrk(&mut pin_to_core(WRK_CORE, &wrk));
    let cpu_seconds = get_cpu_seconds(server.pid()) - initial_cpu_seconds;
    assert!(cpu_seconds > 0.0, "/proc reported no CPU time for the server");
    [cpu_seconds * 1e6 / report.request_count, report.requests_per_second / 1e3]
}

pub async fn run() {
    let config = format_config(start_origin().await);
    let server = Server::start(&config, |command| pin_to_core(SERVER_CORE, &command)).await;
    let paths = [0, ROUTE_COUNT - 1].map(|index| format!("/{}/7", format_cache_name(index)));
    let client = HttpClient::new(server.port(), 1);
    for path in &paths {
        assert_eq!(client.wait_for_body(path).await, *PRODUCT_JSON);
        // This round is a warm-up.
        measure_route(&server, path);
    }

    let mut order = [0, 1];
    let [first_cost, first_rate, last_cost, last_rate] = measure_medians(async || {
        let mut results = [[0.0; 2]; 2];
        for index in order {
            results[index] = measure_route(&server, &paths[index]);
        }
        order.reverse();
        results.as_flattened().try_into().unwrap()
    })
    .await;
    assert_eq!(get_origin_call_count(), 2, "every timed request must be a hit");

    print_heading("Routes", "a hit on the last of 1,000 routes");
    let costs = [last_cost, first_cost];
    print_cost_row("server CPU time per request, µs", costs, "first route", MAX_COST_RATIO);
    print_plain_row("thousand requests per second", [last_rate, first_rate], "first route");
}
