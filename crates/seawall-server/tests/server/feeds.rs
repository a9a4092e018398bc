//! Servers whose only source of invalidations is a PostgreSQL feed.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use testkit::{Postgres, RedisServer, wait_until_blocking};

use crate::config::assert_config_rejected;
use crate::process::{ConfigDirectory, EPHEMERAL_PORTS, PRODUCT_CONFIG, Process, Server};

struct ProductFixture {
    postgres: Postgres,
    redis: RedisServer,
    directory: ConfigDirectory,
}

impl ProductFixture {
    fn new() -> Self {
        let postgres = Postgres::start();
        postgres.execute(
            "CREATE TABLE brand (code text PRIMARY KEY, name text);
             CREATE TABLE product (id int PRIMARY KEY, name text, brand text);
             INSERT INTO brand VALUES ('a', 'Acme');
             INSERT INTO product VALUES (1, 'Kettle', 'a'), (2, 'Toaster', 'a')",
        );
        Self { postgres, redis: RedisServer::start(), directory: ConfigDirectory::empty() }
    }

    fn build_config(&self) -> String {
        format!(
            "redis = {{ url = '{}', max_staleness = '2s', timeout = '1s' }}
            origin.shop.url = '{}'
            feed.shop.origin = 'shop'
            [cache.product]
            origin = 'shop'
            route = '/product/{{id}}'
            key = {{ type = 'integer' }}
            query = '''SELECT p.*, b.name AS maker FROM product p JOIN brand b ON code = brand
                WHERE id IN ({{keys}})'''
            key_column = 'id'
            ttl = '1h'
            warm.keys = 'SELECT 2'
            [[cache.product.invalidate_on]]
            feed = 'shop'
            table = 'product'
            column = 'id'
            [[cache.product.invalidate_on]]
            feed = 'shop'
            table = 'brand'
            column = 'code'
            keys = 'SELECT id FROM product WHERE brand IN ({{keys}})'",
            self.redis.url(),
            self.postgres.url()
        )
    }

    fn start_server(&self) -> Server {
        let server = self.directory.start_server(&self.build_config()).wait_until_ready();
        wait_for_feed(&server);
        server
    }

    /// Asserts that a write to `table` invalidates product 1 on `server`. The first write also
    /// caches the product for the second write.
    fn assert_write_propagates(&self, server: &Server, table: &str) {
        for name in [fastrand::u64(..), fastrand::u64(..)].map(|name| name.to_string()) {
            self.postgres.execute(&format!("UPDATE {table} SET name = '{name}'"));
            wait_for_feed(server);
            wait_until_blocking("the write is visible", || {
                server.public.get("/product/1").text().contains(&name)
            });
        }
    }

    fn drop_feed(&self, name: &str) -> Process {
        let config = self.directory.path("seawall.toml");
        Process::start(&["feed", "drop", name, "--config", config.to_str().unwrap()], &[])
    }
}

fn get_feed_status(server: &Server) -> Value {
    server.admin.get("/feeds").json()[0].take()
}

/// Waits until the feed has invalidated every earlier write.
pub fn wait_for_feed(server: &Server) {
    let started_at = std::time::Instant::now();
    wait_until_blocking("the feed has caught up", || {
        let elapsed = started_at.elapsed();
        get_feed_status(server)["lag_seconds"]
            .as_f64()
            .is_some_and(|lag| Duration::from_secs_f64(lag) < elapsed)
    });
}

#[test]
fn writes_reach_every_server_and_leadership_moves_from_a_killed_or_suspended_server() {
    let fixture = ProductFixture::new();
    let first = fixture.start_server();
    let second = fixture.start_server();
    for (server, table) in [(&first, "product"), (&second, "product"), (&second, "brand")] {
        fixture.assert_write_propagates(server, table);
    }
    first.process.send_signal(Signal::KILL);
    fixture.assert_write_propagates(&second, "product");

    let third = fixture.start_server();
    second.process.send_signal(Signal::STOP);
    let result_while_suspended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        fixture.assert_write_propagates(&third, "brand")
    }));
    second.process.send_signal(Signal::CONT);
    result_while_suspended.unwrap();
    fixture.assert_write_propagates(&second, "product");
    assert_eq!(fixture.postgres.query("SELECT slot_name FROM pg_replication_slots").len(), 1);
}

#[test]
fn first_start_of_a_feed_does_not_discard_the_warmup() {
    let fixture = ProductFixture::new();
    let server = fixture.start_server();
    assert_ne!(server.public.get("/product/2").source(), "miss");
}

#[test]
fn stalled_feed_is_reported_in_health_and_staleness_stays_bounded() {
    let fixture = ProductFixture::new();
    let server = fixture.start_server();
    assert_eq!(server.admin.get("/healthz").text(), "ok\n");
    assert!(server.public.get("/product/1").text().contains("Kettle"));
    fixture.postgres.execute("ALTER TABLE brand DROP CONSTRAINT brand_pkey");
    wait_until_blocking("the cause is reported", || {
        get_feed_status(&server)["last_error"].to_string().contains("IDENTITY")
    });
    fixture.postgres.execute("UPDATE product SET name = 'Whisk'");
    std::thread::sleep(Duration::from_secs(2));
    assert!(server.public.get("/product/1").text().contains("Whisk"));
    assert_eq!(get_feed_status(&server)["stalled"], true);
    for health in ["/healthz", "/readyz"].map(|path| server.admin.get(path)) {
        assert_eq!((health.status, health.text()), (200, "ok\nfeed shop is stalled\n"));
    }

    let message = fixture
        .directory
        .spawn_server(&format!("{EPHEMERAL_PORTS}{}", fixture.build_config()), &[])
        .expect_failure();
    assert!(message.contains("seawall.toml:5: `feed.shop` cannot start: "), "{message}");
    fixture.postgres.execute(message.split_once("run: ").unwrap().1);
    wait_for_feed(&server);
    assert_eq!(get_feed_status(&server)["last_error"], Value::Null);
}

#[test]
fn server_starts_while_its_database_is_down() {
    let fixture = ProductFixture::new();
    fixture.postgres.kill();
    let server = fixture.directory.start_server(&fixture.build_config()).wait_until_ready();
    assert_eq!(get_feed_status(&server)["stalled"], true);
    fixture.postgres.restart();
    fixture.assert_write_propagates(&server, "brand");
    assert!(!server.process.read_stderr().contains("swordfish"));
}

#[test]
fn feed_drop_removes_only_objects_that_are_not_in_use() {
    let fixture = ProductFixture::new();
    let server = fixture.start_server();
    assert!(
        fixture
            .drop_feed("shop")
            .expect_failure()
            .contains("cannot drop seawall_shop_1: still in use")
    );
    assert!(fixture.drop_feed("shpo").expect_failure().contains("has no [feed.shpo]"));
    fixture.assert_write_propagates(&server, "product");
    drop(server);
    wait_until_blocking("the slot is idle", || {
        fixture.postgres.query_value("SELECT active FROM pg_replication_slots") == "f"
    });
    let dropped = "dropped slot seawall_shop_1\ndropped publication seawall_shop\n";
    assert_eq!(fixture.drop_feed("shop").expect_success(), dropped);
    assert_eq!(fixture.drop_feed("shop").expect_success(), "nothing to drop\n");
}

#[test]
fn invalid_feed_or_rule_is_reported_with_its_line_and_fix() {
    let rule = "feed = 'a', table = 'product', column = 'id'";
    let feed = "[feed.a]\norigin = 'shop'";
    for (text, expected) in [
        (
            format!("invalidate_on = [\n{{ {rule} }} #!\n]"),
            "invalidate_on.feed` is not defined; add [feed.a]",
        ),
        (
            format!("invalidate_on = [{{ feed = 'a' }}] #!\n{feed}"),
            "invalidate_on.table` is missing",
        ),
        (format!("invalidate_on = ['product'] #!\n{feed}"), "invalidate_on` must be a table"),
        (
            format!("invalidate_on = {{ {rule}, key = '' }} #!\n{feed}"),
            "invalidate_on.key` is not a setting; did you mean `keys`?",
        ),
        (
            format!("invalidate_on = {{ {rule}, keys = 'SELECT 1' }} #!\n{feed}"),
            "invalidate_on.keys` ",
        ),
    ] {
        assert_config_rejected(
            &format!("{PRODUCT_CONFIG}{text}"),
            &format!("`cache.product.{expected}"),
        );
    }
    for (text, expected) in [
        ("[feed.a] #!".into(), "a.origin` is missing"),
        ("[feed.a]\norigin = 'shpo' #!".into(), "a.origin` is not defined"),
        (format!("{feed}\nkafka = {{}} #!"), "a.kafka` conflicts with `origin`"),
        ("[feed.a] #!\norigin = 'shop'".into(), "a` cannot start: no cache has a rule"),
        (
            format!("invalidate_on = {{ {rule} }}\n[feed.a] #!\norigin = 'shop'"),
            "a` cannot start: a feed's origin must be PostgreSQL",
        ),
        (
            "[feed.a]\nkafka = { brokers = 'localhost:1', topics = ['a'], format = 'avro' } #!"
                .into(),
            if cfg!(feature = "kafka") {
                "a.kafka.format` must be"
            } else {
                "a.kafka` needs a server built"
            },
        ),
    ] {
        assert_config_rejected(&format!("{PRODUCT_CONFIG}{text}"), &format!("`feed.{expected}"));
    }
}
