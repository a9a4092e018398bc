//! An entry that the first server loads is a Redis hit on the second server.

use serde_json::json;

use crate::fleet::MixedFleet;
use crate::http::Response;

pub fn check_integer_key(fleet: &MixedFleet) {
    let response = assert_entry_is_shared(fleet, "product", "/product/1");
    assert_eq!(response.parse_json(), json!({ "id": 1, "name": "Kettle 1" }));
}

/// The key contains the characters that are special in a Redis key or in a composite key.
pub fn check_text_key(fleet: &MixedFleet) {
    let response = assert_entry_is_shared(fleet, "brand", "/brand/%C3%A9%20%7Ba%7D:b%2Fc");
    assert_eq!(response.parse_json()["name"], "Acme");
}

pub fn check_composite_key(fleet: &MixedFleet) {
    let response = assert_entry_is_shared(fleet, "post", "/post/d:e%2Ff/2");
    assert_eq!(response.parse_json()["body"], "d:e/f 2");
}

pub fn check_many_rows(fleet: &MixedFleet) {
    let response = assert_entry_is_shared(fleet, "author_posts", "/posts/ann");
    assert_eq!(response.parse_json().as_array().map(Vec::len), Some(2), "{response:?}");
}

pub fn check_tags(fleet: &MixedFleet) {
    let response = assert_entry_is_shared(fleet, "timeline", "/timeline/ann/1");
    assert_eq!(response.parse_json(), json!([{ "body": "ann 1" }]));
}

pub fn check_compressed_value(fleet: &MixedFleet) {
    let body_length = assert_entry_is_shared(fleet, "product", "/product/10").body.len();
    assert!(body_length > 100_000, "the body has only {body_length} bytes");
    let stored_length: usize = fleet.redis.query(&["STRLEN", "product:10"]);
    assert!(
        (1..body_length / 10).contains(&stored_length),
        "the entry is not compressed: Redis stores {stored_length} bytes for {body_length}"
    );
}

pub fn check_negative_entry(fleet: &MixedFleet) {
    assert_eq!(assert_entry_is_shared(fleet, "product", "/product/404").status, 404);
}

/// Returns the response of the second server.
#[track_caller]
fn assert_entry_is_shared(fleet: &MixedFleet, cache: &str, path: &str) -> Response {
    let first_load_count = fleet.first.get_load_count(cache);
    let second_load_count = fleet.second.get_load_count(cache);
    let miss = fleet.first.assert_source(path, &["miss"]);
    let hit = fleet.second.assert_source(path, &["redis"]);
    assert_eq!(fleet.first.get_load_count(cache), first_load_count + 1, "first server's loads");
    assert_eq!(fleet.second.get_load_count(cache), second_load_count, "second server's loads");
    assert_eq!(hit.status, miss.status, "status of {path}");
    if miss.status == 200 {
        assert_eq!(hit.body, miss.body, "body of {path}");
        for name in ["content-type", "etag"] {
            assert_eq!(hit.get_header(name), miss.get_header(name), "{name} of {path}");
        }
    }
    hit
}
