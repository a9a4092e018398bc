//! Servers that share a Redis.

use testkit::{RedisServer, allocate_port, wait_until_blocking};

use crate::client::Response;
use crate::mock_origin::MockHttpOrigin;
use crate::process::{ConfigDirectory, EPHEMERAL_PORTS, PRODUCT_CONFIG, Server};

/// The Redis timeout is long enough for a loaded machine.
pub fn add_redis_section(redis: &RedisServer, config: &str) -> String {
    format!("redis = {{ url = '{}', timeout = '2s', prefix = 'test:' }}\n{config}", redis.url())
}

#[test]
fn two_servers_share_one_load_with_its_content_type_and_etag() {
    let redis = RedisServer::start();
    let origin = MockHttpOrigin::start();
    origin.set_response(200, &["Content-Type: text/csv; header=present"], b"a\nb\n");
    let servers =
        [(); 2].map(|()| Server::start(&add_redis_section(&redis, &origin.build_config("", ""))));
    let [first, second] = servers.each_ref().map(|server| server.public.get("/page/a"));
    assert_eq!([first.source(), second.source()], ["miss", "redis"]);
    assert_eq!((second.text(), second.header("etag")), ("a\nb\n", first.header("etag")));
    assert_eq!(second.header("content-type"), "text/csv; header=present");

    origin.block_responses();
    let start_request = |server: &Server| server.public.start_request("GET", "/page/b", &[]);
    let requests: Vec<_> = servers.iter().cycle().take(40).map(start_request).collect();
    origin.wait_for_requests(2);
    origin.unblock_responses();
    assert!(requests.into_iter().all(|request| Response::read(request).status == 200));
    assert_eq!(origin.request_count(), 2);
}

#[test]
fn invalidation_clear_and_redis_del_reach_the_other_server() {
    let redis = RedisServer::start();
    let directory = ConfigDirectory::with_shop_database();
    let [writer, reader] =
        [(); 2].map(|()| directory.start_server(&add_redis_section(&redis, PRODUCT_CONFIG)));
    let invalidations: [&dyn Fn(); 3] = [
        &|| assert_eq!(writer.admin.delete("/caches/product/keys/1").status, 204),
        &|| assert_eq!(writer.admin.delete("/caches/product").status, 204),
        &|| redis.execute(&["DEL", "test:product:1"]),
    ];
    for (round, invalidate) in invalidations.iter().enumerate() {
        wait_until_blocking("the value is in the local tier", || {
            reader.public.get("/product/1").source() == "local"
        });
        directory.execute_sql(&format!("UPDATE product SET price = {round}"));
        invalidate();
        wait_until_blocking("the new price is served", || {
            reader.public.get("/product/1").json()["price"] == round as f64
        });
    }
}

#[test]
fn changed_query_or_version_does_not_use_old_entries() {
    let directory = ConfigDirectory::with_shop_database();
    for changed_config in
        [format!("{PRODUCT_CONFIG}version = 2"), PRODUCT_CONFIG.replace('*', "id")]
    {
        // Each change gets a new Redis, because an entry of another version is not replaced
        // immediately.
        let redis = RedisServer::start();
        for config in [PRODUCT_CONFIG, &changed_config] {
            let servers =
                [(); 2].map(|()| directory.start_server(&add_redis_section(&redis, config)));
            let [first, second] = servers.each_ref().map(|server| server.public.get("/product/1"));
            assert_eq!([first.source(), second.source()], ["miss", "redis"], "{config}");
        }
    }
}

#[test]
fn server_starts_and_serves_while_redis_is_down_and_connects_later() {
    let redis = RedisServer::start();
    let directory = ConfigDirectory::with_shop_database();
    redis.kill();
    let server =
        directory.start_server(&add_redis_section(&redis, PRODUCT_CONFIG)).wait_until_ready();
    assert_eq!(server.public.get("/product/1").status, 200);
    server.admin.delete("/caches/product/keys/1").assert_problem(503);
    redis.restart();
    wait_until_blocking("the server reconnects to Redis", || {
        server.admin.delete("/caches/product/keys/1").status == 204
    });
}

#[test]
fn refuse_mode_does_not_call_the_origin_while_redis_is_down() {
    let redis = RedisServer::start();
    let origin = MockHttpOrigin::start();
    redis.kill();
    let server = Server::start(&add_redis_section(
        &redis,
        &origin.build_config("", "when_redis_is_down = 'refuse'"),
    ));
    let response = server.public.get("/page/a");
    response.assert_problem(503);
    assert!(!response.text().contains(&redis.port().to_string()));
    assert_eq!((response.header("retry-after"), origin.request_count()), ("1", 0));
}

#[test]
fn first_seed_may_be_unreachable() {
    let redis = RedisServer::start();
    let directory = ConfigDirectory::with_shop_database();
    let urls = format!("['redis://127.0.0.1:{}', '{}']", allocate_port(), redis.url());
    let server = directory.start_server(&format!("redis.url = {urls}\n{PRODUCT_CONFIG}"));
    wait_until_blocking("the entry is in Redis", || {
        server.public.get("/product/1");
        redis.query(&["EXISTS", "product:1"])
    });
}

#[test]
fn incorrect_redis_password_fails_startup_and_is_not_printed() {
    let redis = RedisServer::start_with_config("requirepass right");
    let directory = ConfigDirectory::with_shop_database();
    let url = format!("redis://:hunter2@127.0.0.1:{}", redis.port());
    let message = directory
        .spawn_server(&format!("{EPHEMERAL_PORTS}redis.url = '{url}'\n{PRODUCT_CONFIG}"), &[])
        .expect_failure();
    assert!(message.contains("seawall.toml:3: `redis.url`"), "{message}");
    assert!(!message.contains("hunter2"), "{message}");
}
