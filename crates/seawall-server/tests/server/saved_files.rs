//! Variations in the encoding, whitespace and letter case of configuration and key files.

use std::fs;

use testkit::Postgres;

use crate::commands::run_command;
use crate::process::{ConfigDirectory, EPHEMERAL_PORTS, PRODUCT_CONFIG, Process, Server};

fn encode_utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn byte_order_mark_crlf_whitespace_and_letter_case_are_accepted() {
    let settings = "ttl = 'Forever'\nbrowser_ttl = '5 min'\ncdn_ttl = ' 1H 30 Minutes'\n\
                    max_memory = '64mb'\nmax_value = '1.5 MiB'\nrows = 'MANY'\npriority = 'Low'\n\
                    refresh_ahead = 1\nserve_stale = 0";
    let config =
        format!("\u{feff}{EPHEMERAL_PORTS}{PRODUCT_CONFIG}{settings}").replace('\n', " \r\n\r\n\t");
    let directory = ConfigDirectory::with_shop_database();
    let server =
        Server::from_process(directory.spawn_server(&config.replace("integer", "Integer"), &[]));
    let response = server.public.get("/product/001");
    assert_eq!(response.json()[0]["name"], "Kettle");
    assert_eq!(response.header("cache-control"), "max-age=300, s-maxage=5400");
}

#[test]
fn postgresql_url_scheme_is_accepted() {
    let database = Postgres::start();
    let url = format!("postgresql://{}", database.url().split_once("://").unwrap().1);
    let config = PRODUCT_CONFIG.replace("sqlite://shop.db", &url);
    let server = Server::start(&config.replace("FROM product", "FROM generate_series(1, 9) id"));
    assert_eq!(server.public.get("/product/7").json()["id"], 7);
}

#[test]
fn confusable_characters_get_a_hint() {
    for (old, new, location, hint) in [
        ("origin = ", "origin =\u{a0}", "4: `origin`", "non-ASCII space"),
        ("'shop'", "“shop”", "4: `origin`", "curly quotes"),
        ("origin =", "origin ＝", "4: this line", "full-width"),
        ("[origin", "```toml\n[origin", "1: this line", "code fence"),
        ("'shop'", "'ｓｈｏｐ'", "4: `cache.product.origin`", "full-width"),
        ("SELECT *", "SELECT\u{a0}*", "7: `cache.product.query`", "non-ASCII space"),
        ("SELECT *", "SELECT id，name", "7: `cache.product.query`", "full-width"),
    ] {
        let message = ConfigDirectory::with_shop_database()
            .spawn_server(&PRODUCT_CONFIG.replace(old, new), &[])
            .expect_failure();
        assert!(
            message.contains(&format!("toml:{location}")) && message.contains(hint),
            "{message}"
        );
    }
}

#[test]
fn file_with_an_unsupported_encoding_is_rejected_with_the_cause() {
    let directory = ConfigDirectory::with_shop_database();
    let config = directory.path("seawall.toml");
    let keys = directory.path("keys.txt");
    let get_startup_error =
        || Process::start(&["serve", "-c", config.to_str().unwrap()], &[]).expect_failure();
    let gbk_comment = b"# \xCB\xAE\xBA\xF8\n";
    for (bytes, cause) in [
        (encode_utf16(&format!("\u{feff}{PRODUCT_CONFIG}")), "saved as UTF-8"),
        ([gbk_comment, PRODUCT_CONFIG.as_bytes()].concat(), "saved as UTF-8"),
        (PRODUCT_CONFIG.replace('\n', "\r").into(), "carriage return"),
    ] {
        fs::write(&config, bytes).unwrap();
        assert!(get_startup_error().contains(cause), "{}", get_startup_error());
    }
    fs::write(&config, format!("{EPHEMERAL_PORTS}{PRODUCT_CONFIG}warm.file = 'keys.txt'")).unwrap();
    for (bytes, cause) in [
        (encode_utf16("\u{feff}1\r\n7\r\n"), "line 1 is not UTF-8"),
        (encode_utf16("1\n7\n"), "line 1 has a NUL; save the keys as UTF-8"),
        (gbk_comment.into(), "line 1 is not UTF-8"),
        ("1\r7\r".into(), "line 1 has a CR without LF"),
    ] {
        fs::write(&keys, bytes).unwrap();
        assert!(get_startup_error().contains(cause), "{}", get_startup_error());
    }
}

#[test]
fn key_file_may_have_chinese_keys_and_extra_whitespace() {
    let directory = ConfigDirectory::with_shop_database();
    directory.execute_sql("INSERT INTO product VALUES (2, '水壶', 1), (3, '茶 杯', 1)");
    let file = directory.path("热门 商品.txt");
    fs::write(&file, "\u{feff}水壶 \r\n\r\n \t\r\n\u{feff}茶 杯\u{3000}\n\tKettle").unwrap();
    let config_by_name = PRODUCT_CONFIG.replace("integer", "text").replace("id IN", "name IN");
    let config = config_by_name.replace("'id'", "'name'") + "warm.file = '热门 商品.txt' # 预热";
    let server = directory.start_server(&config).wait_until_ready();
    let assert_warm = || {
        for (key, id) in [("%E6%B0%B4%E5%A3%B6", 2), ("%E8%8C%B6%20%E6%9D%AF", 3), ("Kettle", 1)] {
            let response = server.public.get(&format!("/product/{key}"));
            assert_eq!((response.source(), &response.json()["id"]), ("local", &id.into()));
        }
    };
    assert_warm();
    server.admin.delete("/caches/product");
    let output = run_command(&server, &["warm", "product", "--file", file.to_str().unwrap()])
        .expect_success();
    assert_eq!(output, "warmed 3 keys of product\n");
    assert_warm();
}
