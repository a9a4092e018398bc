//! Statuses and headers of the public listener.

use crate::process::{ConfigDirectory, PRODUCT_CONFIG};

#[test]
fn value_is_loaded_once_and_then_served_from_the_local_tier() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(PRODUCT_CONFIG);
    let first = server.public.get("/product/1");
    assert_eq!((first.status, first.source()), (200, "miss"));
    assert_eq!(first.text(), r#"{"id":1,"name":"Kettle","price":19.99}"#);
    assert_eq!(first.header("content-type"), "application/json");
    assert_eq!(first.header("cache-control"), "no-cache");

    directory.execute_sql("DELETE FROM product");
    for path in ["/product/1", "/product/001", "/product/%31?page=2"] {
        let response = server.public.get(path);
        assert_eq!((response.source(), response.text()), ("local", first.text()), "{path}");
    }
}

#[test]
fn not_found_is_cached_as_a_negative_entry() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(&format!("{PRODUCT_CONFIG}browser_ttl = '1h'"));
    for source in ["miss", "local"] {
        let response = server.public.get("/product/2");
        response.assert_problem(404);
        assert_eq!(response.source(), source);
    }
}

#[test]
fn key_that_violates_its_rule_is_a_bad_request() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(&PRODUCT_CONFIG.replace("'integer'", "'integer', min = 1"));
    for key in ["kettle", "0", "1.0", "18446744073709551616", "%ff", "1%00", &"1".repeat(300)] {
        server.public.get(&format!("/product/{key}")).assert_problem(400);
    }
    for key in [i64::MAX.cast_unsigned(), u64::MAX] {
        server.public.get(&format!("/product/{key}")).assert_problem(404);
    }
}

#[test]
fn other_paths_and_methods_are_rejected() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(PRODUCT_CONFIG);
    for path in ["/", "/product", "/product/", "/product/1/", "/healthz"] {
        server.public.get(path).assert_problem(404);
    }
    for method in ["POST", "PUT", "DELETE", "OPTIONS"] {
        let response = server.public.send(method, "/product/1", &[]);
        response.assert_problem(405);
        assert_eq!(response.header("allow"), "GET, HEAD");
    }
}

#[test]
fn head_has_the_headers_of_get_and_no_body() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(PRODUCT_CONFIG);
    for path in ["/product/7", "/product/2"] {
        let get = server.public.get(path);
        let head = server.public.send("HEAD", path, &[]);
        assert_eq!((head.status, head.text()), (get.status, ""));
        assert_eq!(head.header("content-length"), get.body.len().to_string());
        assert_eq!(head.header("etag"), get.header("etag"));
    }
}

#[test]
fn matching_if_none_match_gets_304() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(&format!("{PRODUCT_CONFIG}browser_ttl = '1m'"));
    let etag = server.public.get("/product/1").header("etag").to_owned();
    let get_if_none_match =
        |path, etags: &str| server.public.send("GET", path, &[&format!("If-None-Match: {etags}")]);
    for etags in [&etag, &format!("W/{etag}"), &format!(r#""a,b", W/"c" ,{etag}"#), "*"] {
        let response = get_if_none_match("/product/1", etags);
        assert_eq!(
            (response.status, response.text(), response.header("etag")),
            (304, "", &*etag),
            "{etags}"
        );
        assert_eq!(response.header("cache-control"), "max-age=60");
    }
    for etags in [r#""other""#, r#""a,*,b""#, etag.trim_matches('"')] {
        assert_eq!(get_if_none_match("/product/1", etags).status, 200, "{etags}");
    }
    assert_eq!(get_if_none_match("/product/2", "*").status, 404);

    server.admin.delete("/caches/product/keys/1");
    assert_eq!(
        get_if_none_match("/product/1", &etag).status,
        304,
        "an unchanged row must keep its ETag"
    );
    directory.execute_sql("UPDATE product SET price = 5");
    server.admin.delete("/caches/product/keys/1");
    assert_eq!(get_if_none_match("/product/1", &etag).status, 200);
}

#[test]
fn browser_ttl_and_cdn_ttl_set_cache_control() {
    let directory = ConfigDirectory::with_shop_database();
    for (settings, header) in [
        ("cdn_ttl = '5m'", "max-age=0, s-maxage=300"),
        ("browser_ttl = '60s'\ncdn_ttl = '5m'", "max-age=60, s-maxage=300"),
    ] {
        let server = directory.start_server(&format!("{PRODUCT_CONFIG}{settings}"));
        assert_eq!(server.public.get("/product/1").header("cache-control"), header);
    }
}

#[test]
fn request_headers_do_not_leak_into_the_response() {
    let directory = ConfigDirectory::with_shop_database();
    let server = directory.start_server(PRODUCT_CONFIG);
    let response = server.public.send("GET", "/product/1", &["Cookie: a=b"]);
    assert_eq!([response.header("cookie"), response.header("host")], ["", ""]);
}

#[test]
fn each_path_reaches_its_own_cache_in_any_percent_encoding() {
    let directory = ConfigDirectory::with_shop_database();
    let routes = ["/商品/{id}", "/p/v{id}.json", "/p/{id}.xml", "/p/{id}/name", "/a%2Fb/{id}"];
    let mut config = String::from("origin.shop.url = 'sqlite://shop.db'\n");
    for (index, route) in routes.iter().enumerate() {
        config += &format!(
            "[cache.c{index}]\norigin = 'shop'\nroute = '{route}'\nkey.type = 'integer'
            query = 'SELECT id, {index} AS cache FROM product WHERE id IN ({{keys}})'
            key_column = 'id'\n"
        );
    }
    let server = directory.start_server(&config);
    let paths = ["/%E5%95%86%e5%93%81/7", "/p/%767%2Ejson", "/p/7.xml", "/%70/7/name", "/a%2fb/7"];
    for (index, path) in paths.iter().enumerate() {
        assert_eq!(server.public.get(path).text(), format!(r#"{{"id":7,"cache":{index}}}"#));
    }
    for path in ["/a/b/7", "/p/7.json", "/p/v.json", "/p%2F7.xml"] {
        assert_eq!(server.public.get(path).json()["detail"], "no route has this path", "{path}");
    }
}
