//! Runs the shop's binary, and sends it requests with curl, as the README does.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

struct ShopProcess {
    child: Child,
    base_url: String,
    data_directory: PathBuf,
}

impl ShopProcess {
    /// Starts the shop on a free port, with a new database.
    fn start(test_name: &str) -> Self {
        let directory_name = format!("shop-{test_name}-{}", std::process::id());
        let data_directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(directory_name);
        std::fs::create_dir(&data_directory).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_axum-shop"));
        command.env_clear().env("LISTEN", "127.0.0.1:0").current_dir(&data_directory);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, base_url: line.replace("listening on ", ""), data_directory }
    }

    /// Returns the response's headers and body.
    fn send_request(&self, path: &str, curl_flags: &[&str]) -> String {
        let url = format!("{}{path}", self.base_url);
        let output = Command::new("curl").env_clear().args(["-si", &url]).args(curl_flags).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    }

    #[track_caller]
    fn assert_response_contains(&self, path: &str, expected_texts: &[&str]) {
        let response = self.send_request(path, &[]);
        for expected in expected_texts {
            assert!(response.contains(expected), "expected {expected:?} in {response}");
        }
    }
}

impl Drop for ShopProcess {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        std::fs::remove_dir_all(&self.data_directory).unwrap();
    }
}

#[test]
fn product_is_cached_until_its_price_changes() {
    let shop = ShopProcess::start("price");
    shop.assert_response_contains("/api/product/42", &["x-source: Origin", r#""cents":1999"#]);
    shop.assert_response_contains("/api/product/42", &["x-source: Local", r#""cents":1999"#]);
    let content_type = "Content-Type: application/json";
    shop.send_request("/api/product/42/cents", &["-X", "PUT", "-H", content_type, "-d", "1499"]);
    shop.assert_response_contains("/api/product/42", &[r#""cents":1499"#]);
    shop.assert_response_contains("/api/product/0", &["400 Bad Request"]);
}

#[test]
fn twenty_misses_are_loaded_with_one_query() {
    let shop = ShopProcess::start("batch");
    shop.assert_response_contains("/api/catalogue/0", &[r#""Kettle 1""#, r#""Kettle 20""#]);
    let load_count = "seawall_loads_total{cache=\"product\"} 20\n";
    let call_count = "seawall_origin_calls_total{origin=\"shop\",outcome=\"ok\"} 1\n";
    shop.assert_response_contains("/metrics", &[load_count, call_count]);
}

#[test]
fn filter_rejects_nonexistent_ids() {
    let shop = ShopProcess::start("filter");
    // The filter rejects only the reads above 100 per second, so several attempts may be needed.
    let has_rejected_reads = (1..100).any(|attempt| {
        shop.send_request(&format!("/api/product/{attempt}0[000-499]"), &["--parallel"]);
        let metrics = shop.send_request("/metrics", &[]);
        !metrics.split_once("source=\"filter\"} ").unwrap().1.starts_with('0')
    });
    assert!(has_rejected_reads);
}

#[test]
fn failed_load_returns_the_fallback() {
    let shop = ShopProcess::start("fallback");
    let status = Command::new("sqlite3")
        .args(["shop.db", "ALTER TABLE product RENAME TO broken"])
        .current_dir(&shop.data_directory)
        .status();
    assert!(status.unwrap().success());
    let expected_texts = ["200 OK", "x-source: Fallback", "Unavailable"];
    shop.assert_response_contains("/api/product/7", &expected_texts);
}
