//! The stock requests of the admin API.

mod access;
mod checker;
mod orders;

use std::io::Write;

use crate::client::{HttpClient, Response};

/// Returns a configuration with one stock and no cache. A test may append settings of the stock.
fn build_stock_config(url: &str) -> String {
    format!("[origin.shop]\nurl = '{url}'\n[stock.sale]\norigin = 'shop'\n")
}

/// Sends a request with the headers of `curl -d`. An empty `token` sends no `Authorization`.
pub fn send_with_body(
    client: HttpClient,
    method: &str,
    path: &str,
    body: &str,
    token: &str,
) -> Response {
    let content_length = format!("Content-Length: {}", body.len());
    let authorization = format!("Authorization: Bearer {token}");
    let headers =
        [&content_length, "Content-Type: application/x-www-form-urlencoded", &authorization];
    let mut stream =
        client.start_request(method, path, &headers[..if token.is_empty() { 2 } else { 3 }]);
    // The server may reject the request and close the connection before it reads the body.
    stream.write_all(body.as_bytes()).ok();
    Response::read(stream)
}
