//! `seawall invalidate`, `warm` and `hot`, and their admin API requests.

use std::fs;

use testkit::{RedisServer, wait_until_blocking};

use crate::fleet::add_redis_section;
use crate::mock_origin::MockHttpOrigin;
use crate::process::{ConfigDirectory, PRODUCT_CONFIG, Process, Server};

pub fn run_command(server: &Server, arguments: &[&str]) -> Process {
    Process::start(&[arguments, &["--admin", &server.admin.address().to_string()]].concat(), &[])
}

fn get_sources(server: &Server) -> [String; 2] {
    [1, 7].map(|id| server.public.get(&format!("/product/{id}")).source().into())
}

/// Reads `path` fast enough to make its key hot, until `is_done` returns true.
pub fn make_key_hot(server: &Server, path: &str, mut is_done: impl FnMut() -> bool) {
    wait_until_blocking("the key is hot", || {
        for _ in 0..300 {
            server.public.get(path);
        }
        is_done()
    });
}

#[test]
fn keys_are_invalidated_by_name_and_a_whole_cache_only_with_a_flag() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(PRODUCT_CONFIG);
    get_sources(&server);
    let output = run_command(&server, &["invalidate", "product", "007", "-3"]).expect_success();
    assert_eq!(output, "invalidated 2 keys of product\n");
    assert_eq!(get_sources(&server), ["local", "miss"]);
    for invalid_arguments in [
        &["product"][..],
        &["product", ""],
        &["product", "1", "--all"],
        &["product/keys/1", "--all"],
    ] {
        assert!(
            !run_command(&server, &[&["invalidate"], invalid_arguments].concat()).wait().success()
        );
    }
    assert_eq!(get_sources(&server), ["local", "local"]);
    run_command(&server, &["invalidate", "product", "--all"]).expect_success();
    assert_eq!(get_sources(&server), ["miss", "miss"]);
}

#[test]
fn special_characters_in_keys_are_preserved_and_path_traversal_is_rejected() {
    let origin = MockHttpOrigin::start();
    let server = Server::start(&origin.build_config("", ""));
    let message = run_command(&server, &["warm", "page", "..", "a/b?\"é"]).expect_failure();
    assert!(message.contains(r#""..": invalid key: contains a dot segment"#), "{message}");
    assert_eq!(server.public.get("/page/a%2Fb%3F%22%C3%A9").source(), "local");
    assert_eq!(origin.request_count(), 1);
    run_command(&server, &["invalidate", "page", "a/b?\"é"]).expect_success();
    assert_eq!(server.public.get("/page/a%2Fb%3F%22%C3%A9").source(), "miss");
}

#[test]
fn key_file_is_warmed_completely_despite_an_invalid_key() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(PRODUCT_CONFIG);
    let file_path = directory.path("keys.txt");
    let run_warm =
        || run_command(&server, &["warm", "product", "--file", file_path.to_str().unwrap()]);
    fs::write(&file_path, "\u{feff}1\r\n\r\n  \r\n").unwrap();
    assert_eq!(run_warm().expect_success(), "warmed 1 key of product\n");
    fs::write(&file_path, format!("id\n{}7", "1\n".repeat(12_000))).unwrap();
    assert!(run_warm().expect_failure().contains(r#""id": invalid key: it is not an integer"#));
    assert_eq!(get_sources(&server), ["local", "local"]);
    fs::write(&file_path, b"\xff\xfe1\0").unwrap();
    assert!(run_warm().expect_failure().contains("line 1 is not UTF-8"));
}

#[test]
fn keys_come_from_standard_input_or_a_query() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(PRODUCT_CONFIG);
    let config = directory.path("seawall.toml");
    let mut process = run_command(&server, &["warm", "product", "--file", "-"]);
    process.write_stdin("1\n");
    process.expect_success();
    let warm_from_query = |sql| {
        run_command(&server, &["warm", "product", "--query", sql, "-c", config.to_str().unwrap()])
    };
    warm_from_query("SELECT id FROM product WHERE price IS NULL").expect_success();
    assert_eq!(get_sources(&server), ["local", "local"]);
    assert!(
        warm_from_query("SELECT * FROM product")
            .expect_failure()
            .contains("--query must select one column")
    );
    assert!(
        warm_from_query("DELETE FROM product").expect_failure().contains("--query must only read")
    );
}

#[test]
fn address_and_token_are_read_from_the_file_without_its_other_variables() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(&format!("admin.token = 'hunter2'\n{PRODUCT_CONFIG}"));
    let file_path = directory.path("b");
    let admin = format!("[admin]\nlisten = '{}'\ntoken = '${{TOKEN}}'", server.admin.address());
    fs::write(&file_path, format!("redis.url = '${{SEAWALL_UNSET}}'\n{admin}")).unwrap();
    let run_hot = |extra_arguments: &[&str], variables| {
        Process::start(
            &[&["hot", "--config", file_path.to_str().unwrap()], extra_arguments].concat(),
            variables,
        )
    };
    assert_eq!(run_hot(&[], &[("TOKEN", "hunter2")]).expect_success(), "no hot keys\n");
    run_hot(&["--token", "hunter2"], &[]).expect_success();
    let message = run_hot(&[], &[("TOKEN", "hunter3")]).expect_failure();
    assert!(message.contains("the token is missing or incorrect") && !message.contains("hunter"));
}

#[test]
fn failed_command_reports_the_cause() {
    let directory = ConfigDirectory::with_shop_database();
    let mut server = directory.start_server(PRODUCT_CONFIG);
    let message = run_command(&server, &["warm", "products", "1"]).expect_failure();
    assert!(message.contains("cache `products`: no cache has this name"), "{message}");
    let message = Process::start(&["hot", "--admin", &server.public.address().to_string()], &[])
        .expect_failure();
    assert!(message.contains("is not a Seawall admin port"), "{message}");
    directory.execute_sql("DROP TABLE product");
    assert!(
        run_command(&server, &["warm", "product", "1"])
            .expect_failure()
            .contains("the origin failed")
    );
    server.process.send_signal(rustix::process::Signal::TERM);
    server.process.wait();
    assert!(
        run_command(&server, &["hot"])
            .expect_failure()
            .contains("check that the server is running")
    );
}

#[test]
fn hot_key_of_one_server_is_listed_and_warmed_on_another() {
    let redis = RedisServer::start();
    let directory = ConfigDirectory::with_shop_database();
    let [busy_server, idle_server] =
        [(); 2].map(|()| directory.start_server(&add_redis_section(&redis, PRODUCT_CONFIG)));
    let read_hot_key_until =
        |is_done: &dyn Fn() -> bool| make_key_hot(&busy_server, "/product/7", is_done);
    read_hot_key_until(&|| {
        let hot_keys = idle_server.admin.get("/caches/product/hot").json();
        hot_keys[0]["key"] == "7" && hot_keys[0]["per_second"].as_u64() > Some(0)
    });
    read_hot_key_until(&|| {
        run_command(&idle_server, &["hot"]).expect_success().ends_with("  product  7\n")
    });
    read_hot_key_until(&|| {
        run_command(&idle_server, &["warm", "product", "--hot"]).expect_success().contains("1 key ")
    });
    assert_eq!(idle_server.public.get("/product/7").source(), "local");
}

#[test]
fn key_list_must_be_json_within_the_limits() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(&format!("client_timeout = '1s'\n{PRODUCT_CONFIG}"));
    for path in ["/caches/product/invalidate", "/caches/product/warm"] {
        for body in ["", "1\n7", "{}", "[1.5]", "[null]", r#"["kettle"]"#] {
            server.admin.post(path, body).assert_problem(400);
        }
        server.admin.post(path, &format!("{:?}", [1; 10_001])).assert_problem(413);
        server.admin.post(path, &" ".repeat((1 << 20) + 1)).assert_problem(413);
        server.admin.send("POST", path, &["Content-Length: 5"]).assert_problem(408);
        server.admin.get(path).assert_problem(405);
        assert_eq!(server.admin.post(path, r#"[1, "007"]"#).status, 204);
    }
    assert_eq!(get_sources(&server), ["local", "local"]);
}
