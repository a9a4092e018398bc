//! Runs Prometheus and `promtool`.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{allocate_port, wait_until_blocking};
use url::form_urlencoded::byte_serialize;

use crate::client::HttpClient;

/// Resolves `path` against the root of the repository.
pub fn get_project_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Runs `promtool` in `deploy/`, and asserts that it succeeds.
pub fn run_promtool(arguments: &[&str], input: &str) {
    let mut command = Command::new("promtool");
    command.args(arguments).current_dir(get_project_path("deploy"));
    let mut child = command.stdin(Stdio::piped()).spawn().expect("promtool is installed");
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success(), "promtool {arguments:?}");
}

pub struct Prometheus {
    child: Child,
    client: HttpClient,
    _data_directory: TempDir,
}

impl Prometheus {
    /// Scrapes `targets` twice a second, and evaluates the project's alerts.
    pub fn start(targets: &[HttpClient], token: &str) -> Self {
        let targets: Vec<_> = targets.iter().map(|client| client.address().to_string()).collect();
        let config = json!({
            "global": { "scrape_interval": "500ms", "evaluation_interval": "500ms" },
            "rule_files": [get_project_path("deploy/alerts.yml")],
            "scrape_configs": [{
                "job_name": "seawall",
                "authorization": { "credentials": token },
                "static_configs": [{ "targets": targets }],
            }],
        });
        let data_directory = TempDir::new().unwrap();
        let client = HttpClient::new(([127, 0, 0, 1], allocate_port()).into());
        fs::write(data_directory.path().join("prometheus.yml"), config.to_string()).unwrap();
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=.", "--log.level=warn"]);
        command
            .arg(format!("--web.listen-address={}", client.address()))
            .current_dir(&data_directory);
        let child = command.spawn().expect("prometheus is installed");
        let prometheus = Self { child, client, _data_directory: data_directory };
        wait_until_blocking("Prometheus is ready", || {
            TcpStream::connect(client.address()).is_ok() && client.get("/-/ready").status == 200
        });
        prometheus
    }

    /// Returns the current values of `query`, without NaN and infinite values.
    pub fn query_values(&self, query: &str) -> Vec<f64> {
        let encoded: String = byte_serialize(query.as_bytes()).collect();
        let response = self.client.get(&format!("/api/v1/query?query={encoded}"));
        assert_eq!(response.status, 200, "{query}: {}", response.text());
        // A long response is chunked: each chunk follows a line with its length.
        let text = match response.header("transfer-encoding") {
            "chunked" => response.text().split("\r\n").skip(1).step_by(2).collect(),
            _ => response.text().to_owned(),
        };
        let response: Value = serde_json::from_str(&text).unwrap();
        let series = response["data"]["result"].as_array().unwrap().iter();
        let values = series.map(|series| series["value"][1].as_str().unwrap().parse().unwrap());
        values.filter(|value: &f64| value.is_finite()).collect()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
