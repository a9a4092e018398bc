//! `seawall cluster up`.

use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use testkit::{allocate_ports, wait_until_blocking};

use crate::demo::start_demo;
use crate::process::Process;

fn start_cluster(port: u16, extra_arguments: &[&str]) -> Process {
    let program = std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
    let arguments = ["cluster", "up", "--port", &port.to_string(), "--redis-server", &program];
    Process::start(&[&arguments, extra_arguments].concat(), &[])
}

fn query_node<T: redis::FromRedisValue>(port: u16, command: &[&str]) -> T {
    let client = redis::Client::open(("127.0.0.1", port)).unwrap();
    redis::Cmd::new().arg(command).query(&mut client.get_connection().unwrap()).unwrap()
}

/// Returns the numbers of primaries and of replicas that the node at `port` knows.
fn count_roles(port: u16) -> [usize; 2] {
    let nodes: String = query_node(port, &["CLUSTER", "NODES"]);
    ["master", "slave"].map(|role| nodes.matches(role).count())
}

fn assert_signal_removes_cluster(
    mut cluster: Process,
    signal: Signal,
    ports: std::ops::Range<u16>,
) {
    cluster.send_signal(signal);
    assert!(cluster.wait().success());
    assert_eq!(cluster.count_temp_files(), 0);
    assert!(ports.into_iter().all(|port| TcpStream::connect(("127.0.0.1", port)).is_err()));
}

#[test]
fn cluster_uses_the_production_settings_and_serves_a_cache() {
    let port = allocate_ports(6);
    let mut cluster = start_cluster(port, &[]);
    let url = cluster.wait_for_output("The cluster is up at ");
    assert_eq!(count_roles(port), [3, 3]);
    let [_, policy]: [String; 2] = query_node(port + 5, &["CONFIG", "GET", "maxmemory-policy"]);
    assert_eq!(policy, "allkeys-lru");

    let server = start_demo(&["--redis", &url]);
    wait_until_blocking("every shard stores products", || {
        assert!((1..30).all(|id| server.public.get(&format!("/api/product/{id}")).status == 200));
        (port..port + 3).all(|primary| query_node::<u32>(primary, &["DBSIZE"]) > 3)
    });
    assert_signal_removes_cluster(cluster, Signal::INT, port..port + 6);
}

#[test]
fn larger_cluster_keeps_running_after_a_node_exits() {
    let port = allocate_ports(12);
    let mut cluster = start_cluster(port, &["--primaries", "6"]);
    cluster.wait_for_output("The cluster is up at ");
    assert_eq!(count_roles(port + 11), [6, 6]);
    let mut connection =
        redis::Client::open(("127.0.0.1", port)).unwrap().get_connection().unwrap();
    redis::cmd("SHUTDOWN").exec(&mut connection).ok();
    cluster.wait_for_output(&format!("127.0.0.1:{port} has exited"));
    assert_eq!(query_node::<String>(port + 1, &["PING"]), "PONG");
    assert_signal_removes_cluster(cluster, Signal::TERM, port..port + 12);
}

#[test]
fn signal_during_bootstrap_removes_the_cluster() {
    let port = allocate_ports(6);
    let cluster = start_cluster(port, &[]);
    wait_until_blocking("a node listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    assert_signal_removes_cluster(cluster, Signal::HUP, port..port + 6);
}

#[test]
fn port_in_use_error_names_the_port() {
    let port = allocate_ports(6);
    let _listener = TcpListener::bind(("127.0.0.1", port + 4)).unwrap();
    let message = start_cluster(port, &[]).expect_failure();
    assert!(message.contains(&format!("port {}; choose other ports", port + 4)), "{message}");
}

#[test]
fn missing_redis_server_error_explains_how_to_install_it() {
    let arguments = ["cluster", "up", "--port", &allocate_ports(6).to_string()];
    let mut cluster = Process::start(&arguments, &[("PATH", "")]);
    assert!(cluster.expect_failure().contains("cannot run redis-server; install Redis"));
    assert_eq!(cluster.count_temp_files(), 0);
}
