//! `seawall demo`.

use std::net::TcpListener;

use rusqlite::Connection;
use rustix::process::Signal;
use testkit::RedisServer;

use crate::commands::{make_key_hot, run_command};
use crate::process::{Process, Server};

/// Starts the demo on free ports with an empty `PATH`, because the demo must need no other program.
pub fn start_demo(extra_arguments: &[&str]) -> Server {
    let arguments = ["demo", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"];
    Server::from_process(Process::start(&[&arguments, extra_arguments].concat(), &[("PATH", "")]))
}

#[test]
fn printed_commands_work_and_shutdown_deletes_the_database() {
    let mut server = start_demo(&[]);
    let product_path =
        server.process.wait_for_output(&format!("curl -i http://{}", server.public.address()));
    let invalidation_path = server
        .process
        .wait_for_output(&format!("curl -X DELETE http://{}", server.admin.address()));
    let sqlite_arguments = server.process.wait_for_output("sqlite3 ");
    assert_eq!(server.public.get(&product_path).source(), "miss");

    let (database_path, update) = sqlite_arguments.split_once(" '").unwrap();
    Connection::open(database_path).unwrap().execute_batch(update.trim_end_matches('\'')).unwrap();
    assert_ne!(server.public.get(&product_path).json()["price_cents"], 1);
    assert_eq!(server.admin.delete(&invalidation_path).status, 204);
    assert_eq!(server.public.get(&product_path).json()["price_cents"], 1);

    server.process.send_signal(Signal::INT);
    assert!(server.process.wait().success());
    assert_eq!(server.process.count_temp_files(), 0);
}

#[test]
fn printed_commands_show_the_filter_and_the_hot_keys() {
    let mut server = start_demo(&[]).wait_until_ready();
    server.process.wait_for_output("/api/product/[20001-20020]");
    let responses = (20_001..=20_020).map(|id| server.public.get(&format!("/api/product/{id}")));
    assert!(responses.filter(|response| response.source() == "filter").count() >= 10);
    assert_eq!(server.process.wait_for_output(" hot --admin "), server.admin.address().to_string());
    make_key_hot(&server, "/api/product/7?1", || {
        run_command(&server, &["hot"]).expect_success().ends_with(" 7\n")
    });
}

#[test]
fn demos_with_the_same_database_share_entries_through_redis() {
    let redis = RedisServer::start();
    let mut owner = start_demo(&["--redis", &redis.url()]);
    let database_path = owner.process.wait_for_output("--shop ");
    let demos = [owner, start_demo(&["--redis", &redis.url(), "--shop", &database_path])];
    let [first, second] = demos.each_ref().map(|demo| demo.public.get("/api/product/10000"));
    assert_eq!([first.source(), second.source()], ["miss", "redis"]);
}

#[test]
fn demos_with_different_databases_do_not_share_entries() {
    let redis = RedisServer::start();
    let [mut modified, unmodified] = [(); 2].map(|()| start_demo(&["--redis", &redis.url()]));
    let connection = Connection::open(modified.process.wait_for_output("--shop ")).unwrap();
    connection.execute_batch("UPDATE product SET price_cents = 1").unwrap();
    assert_eq!(modified.public.get("/api/product/42").json()["price_cents"], 1);
    assert_ne!(unmodified.public.get("/api/product/42").json()["price_cents"], 1);
}

#[test]
fn sighup_stops_the_demo_and_deletes_its_files() {
    let mut server = start_demo(&[]);
    server.process.send_signal(Signal::HUP);
    assert!(server.process.wait().success());
    assert_eq!(server.process.count_temp_files(), 0);
}

#[test]
fn port_in_use_error_names_the_flag() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    for [flag, other_flag] in [["--listen", "--admin-listen"], ["--admin-listen", "--listen"]] {
        let message = Process::start(&["demo", flag, &address, other_flag, "127.0.0.1:0"], &[])
            .expect_failure();
        assert!(message.starts_with(&format!("error: {flag} cannot be opened at")), "{message}");
    }
}

#[test]
fn invalid_address_error_names_the_flag_and_leaves_no_files() {
    let mut process = Process::start(&["demo", "--listen", "nowhere"], &[]);
    assert!(process.expect_failure().contains("--listen"));
    assert_eq!(process.count_temp_files(), 0);
}
