//! A `seawall serve` process.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use testkit::{allocate_port, wait_until};

use crate::http::HttpClient;
use crate::process::{Process, capture_output};
use crate::report::parse_number_after;

/// The environment variable that passes the path of the `seawall` executable to child processes.
pub const SERVER_PATH_VARIABLE: &str = "BENCH_SERVER";

/// Builds `seawall` with the release profile, and returns the path of the executable.
pub fn build_executable() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    cargo.args(["build", "--release", "-p", "seawall-server"]);
    let messages = capture_output(cargo.arg("--message-format=json-render-diagnostics"));
    let parse_executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).unwrap();
        message["executable"].as_str().map(PathBuf::from)
    };
    messages.lines().find_map(parse_executable).expect("cargo reported no executable")
}

pub struct Server {
    port: u16,
    process: Process,
    admin: HttpClient,
    directory: TempDir,
}

impl Server {
    /// Starts a server with `sections` appended to its `seawall.toml`, and waits until it is ready.
    /// `wrap_command` may modify or replace the command.
    pub async fn start(sections: &str, wrap_command: impl FnOnce(Command) -> Command) -> Self {
        let port = allocate_port();
        let admin_port = allocate_port();
        let directory = TempDir::new().unwrap();
        // `client_timeout` is long because pooled connections may be idle for a long time.
        let config = format!(
            "listen = '127.0.0.1:{port}'\nclient_timeout = '1h'\n\
             admin.listen = '127.0.0.1:{admin_port}'\n{sections}"
        );
        std::fs::write(directory.path().join("seawall.toml"), config).unwrap();
        let process = Process::start(&mut wrap_command(build_command(&directory, "serve")));
        let server = Self { port, process, admin: HttpClient::new(admin_port, 1), directory };
        server.admin.wait_for_body("/readyz").await;
        server
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Builds the `seawall` subcommand `name` with this server's configuration file.
    pub fn build_command(&self, name: &str) -> Command {
        build_command(&self.directory, name)
    }

    /// Waits until the feed is not stalled and the filter is active.
    pub async fn wait_for_feed_and_filter(&self) {
        wait_until("the feed is current and the filter is active", async || {
            let metrics = self.admin.wait_for_body("/metrics").await;
            let is_positive = |name| {
                let mut lines = str::from_utf8(&metrics).unwrap().lines();
                lines.any(|line| line.starts_with(name) && parse_number_after("}", line) > 0.0)
            };
            is_positive("seawall_filter_bytes") && !is_positive("seawall_feed_stalled")
        })
        .await;
    }
}

fn build_command(directory: &TempDir, name: &str) -> Command {
    let mut command = Command::new(std::env::var_os(SERVER_PATH_VARIABLE).unwrap());
    command.args([name, "--log", "error", "--config"]).arg(directory.path().join("seawall.toml"));
    command
}

/// Returns the configuration of `cache_count` caches on the HTTP origin at `origin_port`. The first
/// cache has the route `/product/{id}`.
pub fn format_http_config(redis_url: &str, origin_port: u16, cache_count: u64) -> String {
    let format_cache = |name: String| {
        format!(
            "[cache.{name}]\norigin = 'shop'\nroute = '/{name}/{{id}}'\npath = '/product/{{id}}'\n\
             key = {{ type = 'integer' }}\nttl = '1h'\n"
        )
    };
    let names =
        ["product".into()].into_iter().chain((1..cache_count).map(|index| format!("other{index}")));
    let caches: String = names.map(format_cache).collect();
    format!(
        "[redis]\nurl = '{redis_url}'\n\
         [origin.shop]\nurl = 'http://127.0.0.1:{origin_port}'\n{caches}"
    )
}
