//! `seawall drill`.

use std::net::TcpStream;
use std::process::{Command, Output};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::wait_until_blocking;

use crate::process::Process;

fn get_redis_program() -> String {
    std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".into())
}

/// Returns the standard output. A drill can exceed the timeout of [`Process`], so this function
/// runs the binary directly.
fn run_drill(redis_program: &str, arguments: &[&str]) -> String {
    let temp_directory = TempDir::new().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_seawall"));
    command
        .args(["drill", "--redis-server", redis_program])
        .args(arguments)
        .env("TMPDIR", temp_directory.path());
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [output, log] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(status.success() && log.is_empty(), "{output}{log}");
    assert_eq!(temp_directory.path().read_dir().unwrap().count(), 0);
    output
}

#[test]
fn every_scenario_runs_and_seawall_satisfies_the_invariants() {
    let report: Value =
        serde_json::from_str(&run_drill(&get_redis_program(), &["--json"])).unwrap();
    assert_eq!((&report["passed"], &report["left_out"]), (&json!(true), &json!([])));
    let scenarios = report["scenarios"].as_array().unwrap();
    assert_eq!(scenarios.len(), 10);
    // Returns the field for cache-aside and for Seawall.
    let get_counts = |name: &str, field: &str| {
        let scenario = scenarios.iter().find(|scenario| scenario["name"] == name).unwrap();
        ["cache_aside", "seawall"].map(|variant| scenario[variant][field].as_u64().unwrap())
    };
    for name in ["absent-ids", "crawler", "hot-key"] {
        let [cache_aside, seawall] = get_counts(name, "origin_queries");
        assert!(cache_aside > seawall && seawall > 0, "{name}: {report:#}");
    }
    // A nonzero count shows that the fault took effect in the variant.
    for (name, field) in
        [("flush", "origin_queries"), ("restart", "errors"), ("primary-lost", "errors")]
    {
        assert!(get_counts(name, field).iter().all(|&count| count > 0), "{name}: {report:#}");
    }
    assert!(get_counts("write-race", "stale_reads")[0] > 0, "{report:#}");
    assert!(
        get_counts("flash-sale", "sold").iter().all(|sold| (1..=1000).contains(sold)),
        "{report:#}"
    );
}

#[test]
fn without_redis_the_scenarios_with_redis_faults_are_skipped_and_listed() {
    let table = run_drill("no-such-redis", &["hot-key", "restart", "Flash-Sale"]);
    for expected in [
        "| A hot key expiring | cache-aside |",
        "| A flash sale ",
        "no-such-redis was not found; install Redis",
        "Skipped scenarios that need Redis: restart.",
        "Seawall satisfied every invariant.",
    ] {
        assert!(table.contains(expected), "{table}");
    }
    let mut process = Process::start(&["drill", "flush"], &[("PATH", "")]);
    assert!(process.expect_failure().contains("the selected scenarios need Redis"));
}

#[test]
fn sigint_stops_the_redis_processes_and_deletes_their_files() {
    let mut drill =
        Process::start(&["drill", "sale-failover", "--redis-server", &get_redis_program()], &[]);
    let is_listening = |port: &u16| TcpStream::connect(("127.0.0.1", *port)).is_ok();
    let mut ports = Vec::new();
    // The directory of each Redis process is named after its port.
    wait_until_blocking("a primary and its replica are listening", || {
        let run_directories = drill.temp_directory().read_dir().unwrap().flatten();
        let files = run_directories.flat_map(|entry| entry.path().read_dir()).flatten().flatten();
        ports = files.filter_map(|file| file.file_name().to_str()?.parse().ok()).collect();
        ports.len() == 2 && ports.iter().all(is_listening)
    });
    drill.send_signal(Signal::INT);
    assert!(drill.expect_failure().contains("interrupted by a signal"));
    assert_eq!(drill.count_temp_files(), 0);
    assert!(!ports.iter().any(is_listening));
}
