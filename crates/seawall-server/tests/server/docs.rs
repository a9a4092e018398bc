//! Checks the manual's reference pages and examples against the server.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use hyper::StatusCode;
use regex_lite::Regex;
use testkit::RedisServer;

use crate::process::{ConfigDirectory, EPHEMERAL_PORTS, PRODUCT_CONFIG, Server};
use crate::stock::send_with_body;

fn read_page(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(name)).unwrap()
}

/// Returns the `toml` blocks of a page. Each block is a complete configuration file.
fn extract_examples(name: &str) -> Vec<String> {
    let text = read_page(name);
    let blocks = text.split("```toml\n").skip(1);
    blocks.map(|block| block.split_once("```").unwrap().0.to_owned()).collect()
}

#[test]
fn every_example_file_starts_a_server() {
    let redis = RedisServer::start();
    let directory = ConfigDirectory::with_shop_database();
    directory
        .execute_sql("CREATE TABLE review (id, product_id, stars); CREATE TABLE post (id, author)");
    let examples = ["server.md", "sql.md", "stock.md", "configuration.md", "http.md", "tags.md"]
        .map(extract_examples)
        .concat();
    assert!(examples.len() >= 3);
    for example in examples {
        let config = if example.contains("listen =") {
            example.replace(":8080", ":0").replace(":9090", ":0")
        } else {
            format!("{EPHEMERAL_PORTS}{example}")
        };
        let variables = [("REDIS_URL", &*redis.url()), ("SEAWALL_TOKEN", "example")];
        Server::from_process(directory.spawn_server(&config, &variables)).wait_until_ready();
    }
}

#[test]
fn every_supported_setting_is_documented() {
    let reference = read_page("configuration.md");
    for table in ["", "[admin]", "[redis]", "[origin.a]", "[cache.a]", "[feed.a]", "[stock.a]"] {
        let message = ConfigDirectory::empty()
            .spawn_server(&format!("{table}\nzzzzzzzz = 1"), &[])
            .expect_failure();
        let (_, settings) = message.trim().split_once("use one of: ").expect(&message);
        for name in settings.split(", ") {
            let forms = [format!("`{name}`"), format!("`[{name}")];
            assert!(forms.iter().any(|form| reference.contains(form)), "{table} {name}");
        }
    }
}

/// Returns the first cell of each table row.
fn extract_first_cells(page: &str) -> impl Iterator<Item = &str> {
    page.lines().filter_map(|line| line.strip_prefix("| ")?.split(" |").next())
}

fn extract_code_spans(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// Concatenates the Rust files under `directory`, which is relative to `src`, without their unit
/// tests.
fn read_source(directory: &str) -> String {
    let mut code = String::new();
    let mut pending_paths = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(directory)];
    while let Some(path) = pending_paths.pop() {
        if path.is_dir() {
            pending_paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            code += fs::read_to_string(path).unwrap().split("#[cfg(test)]").next().unwrap();
        }
    }
    code
}

/// Returns the first capture group of each match.
fn find_captures<'a>(pattern: &str, text: &'a str) -> BTreeSet<&'a str> {
    let pattern = Regex::new(pattern).unwrap();
    let found = pattern.captures_iter(text).map(|groups| groups.get(1).unwrap().as_str());
    let found: BTreeSet<_> = found.collect();
    assert!(!found.is_empty(), "{pattern}");
    found
}

#[test]
fn every_documented_setting_is_supported() {
    let reference = read_page("configuration.md");
    let code = read_source("config");
    let names: Vec<_> = extract_first_cells(&reference).flat_map(extract_code_spans).collect();
    assert!(names.len() > 50);
    for name in names {
        assert!(code.contains(&format!("\"{name}\"")), "{name}");
    }
}

/// Starts a server on which `1` is a cache name, a stock name, a valid key and a valid tag.
fn start_server_for_documented_requests(directory: &ConfigDirectory) -> Server {
    let cache = PRODUCT_CONFIG.replace("cache.product", "cache.1");
    directory
        .start_server(&format!("{cache}tags = ['{{id}}']\n[stock.1]\norigin = 'shop'"))
        .wait_until_ready()
}

/// Returns the method, path and body of each request in the tables, with `1` for each placeholder.
fn list_documented_requests() -> Vec<[String; 3]> {
    let placeholder = Regex::new(r"\{\w+\}").unwrap();
    let mut requests = Vec::new();
    for (name, base) in [("http.md", ""), ("stock.md", "/stock/1")] {
        for cell in extract_first_cells(&read_page(name)) {
            let mut spans = extract_code_spans(cell);
            let Some((method, path)) = spans.next().and_then(|span| span.split_once(" /")) else {
                continue;
            };
            let path = format!("{base}/{}", placeholder.replace_all(path, "1"));
            requests.push([method.into(), path, spans.next().unwrap_or_default().into()]);
        }
    }
    requests
}

#[test]
fn every_documented_request_succeeds() {
    let directory = ConfigDirectory::with_shop_database();
    let server = start_server_for_documented_requests(&directory);
    let mut requests = list_documented_requests();
    // Send `DELETE` last, because a closed sale accepts no order.
    requests.sort_by_key(|[method, ..]| method == "DELETE");
    for [method, path, body] in requests {
        let response = send_with_body(server.admin, &method, &path, &body, "");
        assert!(matches!(response.status, 200 | 201 | 204), "{method} {path}: {}", response.text());
    }
}

/// Routes are `match` arms, so the test discovers them by probing. It extends each known path with
/// placeholders and with each word in the code, and reads the methods from the 405 response.
#[test]
fn every_admin_request_is_documented() {
    let directory = ConfigDirectory::with_shop_database();
    let code = read_source("http");
    let server = start_server_for_documented_requests(&directory);
    let candidate_segments = find_captures(r#""([a-z_-]+)""#, &code);
    let get_allowed_methods = |path: &str| {
        let response = server.admin.send("OPTIONS", path, &[]);
        assert!(matches!(response.status, 404 | 405), "{path}");
        (response.status == 405).then(|| response.header("allow").to_owned())
    };
    let mut routes = vec![("/".to_owned(), get_allowed_methods("/").unwrap())];
    let mut found = BTreeSet::new();
    while let Some((route, allowed)) = routes.pop() {
        let allowed = allowed.split(", ").filter(|&method| method != "HEAD");
        found.extend(allowed.map(|method| format!("{method} {route}")));
        for suffix in ["", "/1", "/1/1"] {
            let probe_route = |segment: &str| {
                let path = format!("{}/{segment}{suffix}", route.trim_end_matches('/'));
                get_allowed_methods(&path).map(|allowed| (path, allowed))
            };
            match probe_route("1") {
                Some(placeholder_route) => routes.push(placeholder_route),
                None => routes.extend(candidate_segments.iter().copied().filter_map(probe_route)),
            }
        }
    }
    let documented =
        list_documented_requests().into_iter().map(|[method, path, _]| method + " " + &path);
    assert_eq!(found, documented.collect());
}

#[test]
fn every_status_and_cache_status_in_the_code_is_documented() {
    let code = read_source("http");
    let reference = read_page("http.md") + &read_page("stock.md");
    let to_constant_name = |number: &str| {
        let reason = number.parse::<StatusCode>().ok()?.canonical_reason()?;
        Some(reason.to_uppercase().replace(' ', "_"))
    };
    let documented: Vec<_> =
        find_captures(r" (\d{3})\b", &reference).into_iter().filter_map(to_constant_name).collect();
    for status in find_captures("StatusCode::([A-Z_]{2,})", &code) {
        assert!(documented.iter().any(|name| name == status), "{status}");
    }
    assert_eq!(
        find_captures(r#""(seawall; [^"]+)""#, &code),
        find_captures("`(seawall; [^`]+)`", &reference)
    );
}
