//! The configuration file and its error messages.

use std::net::TcpListener;

use crate::process::{ConfigDirectory, EPHEMERAL_PORTS, PRODUCT_CONFIG, Process, Server};

/// Asserts that startup fails with the message `expected`, at the line of `config` that ends in
/// `#!`.
#[track_caller]
pub fn assert_config_rejected(config: &str, expected: &str) {
    let config = [if config.contains("listen") { "" } else { EPHEMERAL_PORTS }, config].concat();
    let line = config.lines().position(|line| line.ends_with("#!")).unwrap() + 1;
    let message = ConfigDirectory::with_shop_database()
        .spawn_server(&config, &[("EMPTY", "")])
        .expect_failure();
    assert!(message.contains(&format!("seawall.toml:{line}: {expected}")), "{message}\n{config}");
    assert!(!message.contains("hunter2"), "{message}");
}

#[test]
fn invalid_cache_setting_is_reported_with_its_line_and_fix() {
    for (line, expected) in [
        ("tll = '5m'", "tll` is not a setting; did you mean `ttl`?"),
        ("colour = 1", "colour` is not a setting; remove it, or use one of: origin, route"),
        ("ttl = 300", "ttl` must be a duration with a unit, such as"),
        ("ttl = '5M'", "ttl` has the ambiguous unit M"),
        ("ttl = '0s'", "ttl` must be longer than zero"),
        ("jitter = nan", "jitter` must be at least 0 and below 1"),
        ("version = -1", "version` must not be below 0"),
        ("rows = 'all'", r#"rows` must be "one" or "many""#),
        ("max_memory = 'lots'", "max_memory` must be a size"),
        ("max_memory = 64", "max_memory` must be at least 1 KiB"),
        ("max_memory = '1MB'\nmax_entries = 5", "max_entries` conflicts with"),
        ("cdn_ttl = '1500ms'", "cdn_ttl` must be whole seconds"),
        ("fallback = { price = inf }", "fallback.price` must be a finite number"),
        ("fallback = { id = '{item}' }", "fallback` has {item}, but the route's placeholders"),
        (
            "ttl = 'never'",
            r#"ttl` must be a duration with a unit, such as "250ms", "30s" or "5m"; "for"#,
        ),
        ("filter = {}", "filter.keys` is missing"),
        ("filter.keys = 'SELECT * FROM product'", "filter.keys` must select one column"),
        ("filter.keys = 'SELECT 1'\nfilter.false_positive_rate = 1", "filter.false_positive_rate`"),
        ("filter.keys = 'SELECT 1'\nfilter.rebuild_every = '0s'", "filter.rebuild_every` must"),
        ("warm.keys = 'SELECT sku FROM product'", "warm.keys` is rejected: no such column"),
        ("warm.keys = 'SELECT 1'\nwarm.every = '0s'", "warm.every` must"),
        ("warm.keys = 'SELECT 1'\nwarm.file = 'a'", "warm.file` conflicts with `keys`"),
        ("warm.file = 'none.txt'", "warm.file` must be the path of a file of keys"),
        ("path = '/p/{id}'", "path` is for HTTP origins"),
        ("when_redis_is_down = 'refuse'", r#"when_redis_is_down` is "refuse", but there is no"#),
        ("ttl = '${SEAWALL_UNSET}'", "ttl` needs the environment variable SEAWALL_UNSET"),
    ] {
        assert_config_rejected(
            &format!("{PRODUCT_CONFIG}{line} #!"),
            &format!("`cache.product.{expected}"),
        );
    }
}

#[test]
fn cache_that_does_not_match_its_database_is_rejected_at_startup() {
    for (old, new, expected) in [
        (
            "'sqlite://shop.db'",
            "'sqlite://none.db' #!",
            "`origin.shop.url` must name a SQLite file",
        ),
        ("origin = 'shop'", "origin = 'shops' #!", "`cache.product.origin` is not defined"),
        ("'/product/{id}'", "'/product/:id' #!", "`cache.product.route` must have one"),
        ("'integer' }", "'integer', min = 2, max = 1 } #!", "`cache.product.key.min` is above"),
        ("'integer' }", "'text', pattern = '(' } #!", "`cache.product.key.pattern` is not a"),
        ("{ type = 'integer' }", "'integer' #!", "`cache.product.key` must be a table"),
        ("({keys})'", "({keys}) AND x' #!", "`cache.product.query` is rejected: no such column"),
        ("'id'", "'sku' #!", "`cache.product.key_column` must be one of the query's columns: id"),
        ("[cache.product]", "[cache.'a:b'] #!", "`cache.a:b` has an invalid name"),
        ("[cache.product]", "[cache] #!", "`cache` needs a name"),
        ("]\norigin = 'shop'", "] #!", r#"`cache.product.origin` is missing; add origin = "shop""#),
    ] {
        assert_config_rejected(&PRODUCT_CONFIG.replace(old, new), expected);
    }
}

#[test]
fn errors_in_other_sections_are_reported_without_secrets() {
    let web_origin = "origin.web.url = 'http://app:hunter2@127.0.0.1:1'";
    let page_cache = format!("{web_origin}\n[cache.page]\norigin = 'web'\nroute = '/{{id}}'");
    let redis = "[redis]\nurl = 'rediss://:hunter2@127.0.0.1:1'";
    for (lines, expected) in [
        ("listen = '8080'", "`listen` must be a host and port"),
        ("admin.listen = '0.0.0.0:0'", "`admin.listen` is not loopback, so it needs a token"),
        ("client_rate_limit.per_second = 0", "`client_rate_limit.per_second` must be from 1"),
        ("client_rate_limit.burst = 5", "`client_rate_limit.per_second` is missing"),
        ("trusted_proxies = ['10.0.0.0/33']", "`trusted_proxies` must list addresses"),
        ("admin.token = '${EMPTY}'", "`admin.token` is empty"),
        ("admin.token = hunter2", "`admin.token` is not valid TOML"),
        ("admin.token = \"hunter2", "`admin.token` is not valid TOML"),
        ("admin.tokn = 'hunter2'", "`admin.tokn` is not a setting"),
        ("redis = 'redis://:hunter2@127.0.0.1:1'", "`redis` must be a table"),
        ("redis.url = 'redis://:hunter2/@127.0.0.1:1'", "`redis.url` "),
        ("redis.url = []", "`redis.url` is empty"),
        (&format!("{redis}\ntimeout = '2m'"), "`redis.timeout` must be from"),
        (&format!("{redis}\n[redis.breaker]\nfailure_rate = 50"), "`redis.breaker.failure_rate`"),
        (&format!("{redis}\nclient_key = 'hunter2'"), "`redis.client_key` must be the path of"),
        ("origin.db.url = 'oracle://app:hunter2@db'", "`origin.db.url` must start with"),
        ("origin.web.url = 'http://app:hunter2/@web'", "`origin.web.url` is not a URL"),
        (
            &format!("{web_origin}\norigin.web.max_concurrency = 0"),
            "`origin.web.max_concurrency` must",
        ),
        (
            &format!("{web_origin}\norigin.web.rate_limit.per_second = 0"),
            "`origin.web.rate_limit.per_",
        ),
        (
            &format!("{page_cache}\npath = '/{{id}}'\nfilter = {{}}"),
            "`cache.page.filter` is for SQL",
        ),
        (
            &format!("{page_cache}\npath = '/{{id}}'\nwarm.keys = ''"),
            "`cache.page.warm.keys` is for SQL",
        ),
        (&format!("{page_cache}\nrows = 'one'"), "`cache.page.rows` is for SQL origins"),
        (&format!("{page_cache}\npath = '/{{sku}}'"), "`cache.page.path` must have the route's"),
    ] {
        assert_config_rejected(&format!("{lines} #!\n"), expected);
    }
}

#[test]
fn overlapping_routes_are_rejected() {
    let (_, cache) = PRODUCT_CONFIG.split_once("[cache.product]").unwrap();
    let other_cache = cache.replace("'/product/{id}'", "'/{kind}/all' #!");
    let expected = "`cache.other.route` matches paths of `cache.product.route`";
    assert_config_rejected(&format!("{PRODUCT_CONFIG}[cache.other]{other_cache}"), expected);
}

#[test]
fn port_in_use_is_attributed_to_its_setting() {
    let occupied_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let config =
        format!("listen = '{}' #!\n{PRODUCT_CONFIG}", occupied_listener.local_addr().unwrap());
    assert_config_rejected(&config, "`listen` cannot be opened");
}

#[test]
fn errors_are_reported_before_connecting_to_redis() {
    let redis = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis.url = 'redis://{}'\n", redis.local_addr().unwrap());
    assert_config_rejected(
        &format!("{url}{PRODUCT_CONFIG}jitter = 2 #!"),
        "`cache.product.jitter`",
    );
    assert_config_rejected(
        &(url + &PRODUCT_CONFIG.replace("'id'", "'sku' #!")),
        "`cache.product.key_column`",
    );
    redis.set_nonblocking(true).unwrap();
    assert!(redis.accept().is_err());
}

#[test]
fn missing_default_file_is_named() {
    assert!(Process::start(&["serve"], &[]).expect_failure().starts_with("error: seawall.toml: "));
}

#[test]
fn variable_value_is_never_parsed_as_syntax() {
    let directory = ConfigDirectory::with_shop_database();
    let token = r#"a'b"c\n${D} # e"#;
    let config = format!(
        "{EPHEMERAL_PORTS}admin.token = '${{TOKEN}}'\n{PRODUCT_CONFIG}max_entries = '${{N}}0'"
    );
    let server =
        Server::from_process(directory.spawn_server(&config, &[("TOKEN", token), ("N", "10")]));
    let authorization = format!("Authorization: Bearer {token}");
    assert_eq!(server.admin.send("DELETE", "/caches/product", &[&authorization]).status, 204);
}

#[test]
fn certificate_paths_are_relative_to_the_configuration_file() {
    let directory = ConfigDirectory::with_shop_database();
    std::fs::write(directory.path("client.pem"), "-----BEGIN CERTIFICATE-----\n").unwrap();
    let config = "[redis]\nurl = 'rediss://127.0.0.1:1'\nclient_certificate = 'client.pem'";
    let message = directory.spawn_server(config, &[]).expect_failure();
    assert!(message.contains("seawall.toml:1: `redis.client_key` is missing"), "{message}");
}
