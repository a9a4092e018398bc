//! A `seawall serve` child process.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use testkit::wait_until_blocking;

use crate::http::{Response, send_request};

/// Dropping this value kills the process.
struct ChildGuard(Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

pub struct ServerProcess {
    child: Mutex<ChildGuard>,
    log_path: PathBuf,
    public_address: SocketAddr,
    admin_address: SocketAddr,
}

impl ServerProcess {
    /// Starts `binary` with the environment `variables`, and waits until it is ready. Its standard
    /// output and its log both go to `log_path`.
    pub fn start(
        binary: &Path,
        config_path: &Path,
        variables: &[(&str, String)],
        log_path: PathBuf,
    ) -> Self {
        let log_file = File::create(&log_path).expect("failed to create the log file");
        let child = Command::new(binary)
            .args(["serve", "--config"])
            .arg(config_path)
            .envs(variables.iter().cloned())
            .stdin(Stdio::null())
            .stdout(log_file.try_clone().expect("failed to clone the log file"))
            .stderr(log_file)
            .spawn()
            .unwrap_or_else(|error| panic!("failed to run {}: {error}", binary.display()));
        let mut child = ChildGuard(child);
        let public_address = wait_for_address(&mut child.0, &log_path, "listening on http://");
        let admin_address = wait_for_address(&mut child.0, &log_path, "admin on http://");
        let server = Self { child: Mutex::new(child), log_path, public_address, admin_address };
        wait_until_blocking("the server is ready", || {
            server.send_admin_request("GET", "/readyz", "").status == 200
        });
        server
    }

    pub fn read_log(&self) -> String {
        fs::read_to_string(&self.log_path).unwrap_or_default()
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child.lock().0), signal).expect("failed to signal");
    }

    /// Sends SIGTERM, as a rolling upgrade does, and waits for the process to exit.
    pub fn shut_down(&self) {
        self.send_signal(Signal::TERM);
        let status = self.child.lock().0.wait().expect("failed to wait for the server");
        assert!(status.success(), "the server exited with {status}");
    }

    pub fn get(&self, path: &str) -> Response {
        send_request(self.public_address, "GET", path, "")
    }

    pub fn send_admin_request(&self, method: &str, path: &str, body: &str) -> Response {
        send_request(self.admin_address, method, path, body)
    }

    /// Sends `DELETE /caches/{scope}`, and asserts that Redis acknowledged the invalidation.
    #[track_caller]
    pub fn invalidate(&self, scope: &str) {
        let response = self.send_admin_request("DELETE", &format!("/caches/{scope}"), "");
        assert_eq!(response.status, 204, "DELETE /caches/{scope}: {response:?}");
    }

    /// Reads `path`, and asserts that `Cache-Status` names one of `expected_sources`.
    #[track_caller]
    pub fn assert_source(&self, path: &str, expected_sources: &[&str]) -> Response {
        let response = self.get(path);
        let source = response.get_source();
        assert!(
            expected_sources.contains(&source),
            "GET {path}: the source is {source}, expected one of {expected_sources:?}"
        );
        response
    }

    /// Reads `path` until it is a local hit.
    #[track_caller]
    pub fn wait_for_local_hit(&self, path: &str) {
        wait_until_blocking(&format!("{path} is a local hit"), || {
            self.get(path).get_source() == "local"
        });
    }

    /// Reads `path` until the body contains `expected`.
    #[track_caller]
    pub fn wait_for_body(&self, path: &str, expected: &str) {
        wait_until_blocking(&format!("{path} contains {expected}"), || {
            self.get(path).body.contains(expected)
        });
    }

    /// Returns the number of keys that this server has loaded from the origin for `cache`.
    pub fn get_load_count(&self, cache: &str) -> u64 {
        self.get_counter(&format!("seawall_loads_total{{cache=\"{cache}\"}}"))
    }

    /// Returns the number of keys and tags of `cache` that this server has invalidated.
    pub fn get_invalidation_count(&self, cache: &str) -> u64 {
        self.get_counter(&format!("seawall_invalidations_total{{cache=\"{cache}\"}}"))
    }

    fn get_counter(&self, series: &str) -> u64 {
        let metrics = self.send_admin_request("GET", "/metrics", "").body;
        let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok());
        value.unwrap_or_else(|| panic!("no counter {series} in /metrics"))
    }

    /// Waits until this server knows that every write committed before the call is invalidated.
    #[track_caller]
    pub fn wait_for_feed(&self) {
        let started_at = Instant::now();
        wait_until_blocking("the feed has caught up", || {
            let elapsed_seconds = started_at.elapsed().as_secs_f64();
            let feeds = self.send_admin_request("GET", "/feeds", "").parse_json();
            let lag_seconds = feeds[0]["lag_seconds"].as_f64();
            feeds[0]["stalled"] == false && lag_seconds.is_some_and(|lag| lag < elapsed_seconds)
        });
    }
}

/// Waits for a complete line that contains `prefix`, and parses the rest of that line.
fn wait_for_address(child: &mut Child, log_path: &Path, prefix: &str) -> SocketAddr {
    let mut address = None;
    wait_until_blocking(&format!("the server prints {prefix:?}"), || {
        let exit_status = child.try_wait().expect("failed to poll the server");
        let log = fs::read_to_string(log_path).expect("failed to read the log file");
        assert!(exit_status.is_none(), "the server exited during startup:\n{log}");
        address = log
            .split_once(prefix)
            .and_then(|(_, remaining)| remaining.split_once('\n')?.0.parse().ok());
        address.is_some()
    });
    address.expect("the wait ends only with an address")
}
