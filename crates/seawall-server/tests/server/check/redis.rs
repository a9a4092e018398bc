//! Checks of Redis.

use testkit::{Deployment, RedisServer, Topology};

use super::CheckReport;
use crate::process::{ConfigDirectory, PRODUCT_CONFIG};

const FILTER_SETTING: &str = "filter.keys = 'SELECT id FROM product'";

fn run_check(url: &str, extra_settings: &str) -> CheckReport {
    let config =
        format!("redis = {{ url = '{url}', prefix = 'shop:' }}\n{PRODUCT_CONFIG}{extra_settings}");
    CheckReport::run_check(&ConfigDirectory::with_shop_database(), &config)
}

fn set_acl_rules(redis: &RedisServer, rules: &str) -> String {
    redis.execute(&format!("ACL SETUSER app on >swordfish {rules}").split(' ').collect::<Vec<_>>());
    redis.url().replace("//", "//app:swordfish@")
}

#[test]
fn unsafe_settings_are_warnings_until_they_are_fixed() {
    let redis = RedisServer::start();
    run_check(&redis.url(), "")
        .assert_error_count(0)
        .assert_finding("ok", &["tracking works"])
        .assert_finding("warning", &["set `maxmemory`", "allkeys-lru"])
        .assert_finding("warning", &["no replica"]);
    redis.enable_lru_eviction(64 << 20);
    run_check(&redis.url(), "").assert_finding("ok", &["evicts by allkeys-lru"]);
}

#[test]
fn suggested_acl_rules_match_the_configured_features() {
    let redis = RedisServer::start();
    let url =
        set_acl_rules(&redis, "~shop:@* +@all -getrange -append -zadd -decrby -client|tracking");
    run_check(&url, "")
        .assert_error_count(1)
        .assert_finding("error", &["add `~shop:product:* +getrange` to"]);
    run_check(&url, &format!("{FILTER_SETTING}\n[stock.sale]\norigin = 'shop'"))
        .assert_finding("error", &["add `~shop:product:* +getrange +append +decrby` to"])
        .assert_finding("warning", &["`+client|tracking`"])
        .assert_finding("warning", &["tracking does not work"]);
    set_acl_rules(&redis, "~shop:product:* +getrange");
    run_check(&url, "").assert_error_count(0);
    set_acl_rules(&redis, "-eval");
    run_check(&url, "").assert_error_count(1).assert_finding("error", &["`+eval`"]);
}

#[test]
fn documented_acl_passes_and_denied_checks_are_skipped() {
    let manual = include_str!("../../../../../docs/redis.md");
    let rules =
        manual.lines().find_map(|line| line.strip_prefix("ACL SETUSER seawall on >PASSWORD "));
    let redis = RedisServer::start();
    let url = set_acl_rules(&redis, rules.unwrap());
    let stock_config = "[stock.sale]\norigin = 'limited'
        [origin.limited]\nurl = 'sqlite://shop.db'\nrate_limit.per_second = 10";
    run_check(&url, &format!("{FILTER_SETTING}\n{stock_config}"))
        .assert_error_count(0)
        .assert_finding("ok", &["the ACL allows"])
        .assert_finding("warning", &["could not be checked", "SCAN"]);
    set_acl_rules(&redis, "-info");
    run_check(&url, "")
        .assert_error_count(0)
        .assert_finding("warning", &["eviction policy could not be checked"]);
}

#[test]
fn only_foreign_keys_under_the_prefix_are_counted() {
    let redis = RedisServer::start();
    let directory = ConfigDirectory::with_shop_database();
    let url = redis.url();
    let config =
        format!("redis = {{ url = '{url}', prefix = 'a[1]:', timeout = '5s' }}\n{PRODUCT_CONFIG}");
    let server = directory.start_server(&config).wait_until_ready();
    testkit::wait_until_blocking("an entry is stored", || {
        server.public.get("/product/1").status == 200 && redis.query(&["EXISTS", "a[1]:product:1"])
    });
    redis.execute(&["SET", "a[1]:products:1", "{}"]);
    CheckReport::run_check(&directory, &config)
        .assert_error_count(0)
        .assert_finding("ok", &["no other program's keys"]);

    redis.execute(&["SET", "a[1]:product:swordfish", "{}"]);
    redis.execute(&["HSET", "a[1]:product:3", "name", "Kettle"]);
    CheckReport::run_check(&directory, &config)
        .assert_error_count(1)
        .assert_finding("error", &["product:*`, 2,", "set `prefix`"]);
    assert_eq!(redis.query::<String>(&["GET", "a[1]:product:swordfish"]), "{}");
}

#[test]
fn incorrect_password_suspended_server_and_stopped_server_are_errors() {
    let redis = RedisServer::start();
    let unknown_user_url = redis.url().replace("//", "//nobody:swordfish@");
    run_check(&unknown_user_url, "")
        .assert_error_count(1)
        .assert_finding("error", &["password is wrong"]);
    redis.suspend();
    run_check(&redis.url(), "")
        .assert_error_count(1)
        .assert_finding("error", &["redis"])
        .assert_finding("ok", &["cache.product"]);
    redis.kill();
    run_check(&redis.url(), "")
        .assert_error_count(1)
        .assert_finding("error", &["cannot be reached", "check that the server is running"]);
}

#[test]
fn server_that_rejects_writes_is_an_error() {
    let redis = RedisServer::start_with_config("min-replicas-to-write 1");
    run_check(&redis.url(), "")
        .assert_error_count(1)
        .assert_finding("error", &["rejected a write", "NOREPLICAS"]);
}

#[test]
fn each_primary_of_a_cluster_is_checked() {
    let cluster = Deployment::start(Topology::Cluster);
    for (node, coverage) in cluster.list_primaries().into_iter().zip(["yes", "no", "no"]) {
        cluster.node(node).execute(&["CONFIG", "SET", "cluster-require-full-coverage", coverage]);
    }
    cluster.node(cluster.find_key_owner("shop:product:9")).execute(&[
        "SET",
        "shop:product:9",
        "{}",
    ]);
    let report = run_check(&cluster.url(0), "");
    report
        .assert_error_count(1)
        .assert_finding("ok", &["3 primaries cover every slot"])
        .assert_finding("error", &["product:*`, 1,"]);
    assert_eq!(report.0.matches("set `cluster-require-full-coverage no`").count(), 1);
    assert_eq!(report.0.matches("has 1 replica online").count(), 3);
}

#[test]
fn slots_without_a_primary_are_an_error() {
    let redis =
        RedisServer::start_with_config("cluster-enabled yes\ncluster-require-full-coverage no");
    redis.execute(&["CLUSTER", "ADDSLOTSRANGE", "0", "15999"]);
    run_check(&redis.url(), "").assert_finding("error", &["384 of 16384 slots have no primary"]);
}

#[test]
fn primary_is_discovered_through_sentinels() {
    let redis = Deployment::start(Topology::Sentinel);
    run_check(&redis.url(0), "")
        .assert_error_count(0)
        .assert_finding("ok", &["has 1 replica online"]);
}
