//! Requests under `/caches/{cache}`.

use std::borrow::Cow;

use hyper::Method;
use percent_encoding::percent_decode_str;
use seawall::Parts;
use serde_json::json;

use super::request_body::RequestBody;
use crate::http::message::{Response, build_json_response, build_no_content_response};
use crate::http::problem::Problem;
use crate::service::{CacheService, ServiceError};

/// `subpath` has the percent-encoded segments after the cache's name. Returns `None` for an unknown
/// path.
pub async fn handle_request(
    cache: &CacheService,
    method: &Method,
    subpath: &[&str],
    body: RequestBody,
) -> Result<Option<Response>, Problem> {
    match (method.as_str(), subpath) {
        (_, ["keys" | "tags", ""]) => return Ok(None),
        ("DELETE", []) => cache.clear().await?,
        ("DELETE", ["keys", key]) => invalidate_key(cache, key).await?,
        ("DELETE", ["tags", tag]) => {
            cache
                .invalidate_tag(&percent_decode_str(tag).decode_utf8().unwrap_or_default())
                .await?;
        }
        (_, [] | ["keys" | "tags", _]) => return Err(Problem::method_not_allowed("DELETE")),
        ("POST", ["invalidate"]) => cache.invalidate_keys(body.read_key_list().await?).await?,
        ("POST", ["warm"]) => cache.warm_keys(body.read_key_list().await?).await?,
        (_, ["invalidate" | "warm"]) => return Err(Problem::method_not_allowed("POST")),
        ("GET" | "HEAD", ["hot"]) => return Ok(Some(build_hot_keys_response(cache))),
        (_, ["hot"]) => return Err(Problem::method_not_allowed("GET, HEAD")),
        _ => return Ok(None),
    }
    Ok(Some(build_no_content_response()))
}

/// A client may percent-encode either the whole text of a composite key or each part, so `segment`
/// is decoded in both ways.
async fn invalidate_key(cache: &CacheService, segment: &str) -> Result<(), ServiceError> {
    let key = Cow::from(percent_decode_str(segment));
    let alternative_key = if cache.has_composite_keys() { decode_each_part(segment) } else { None };
    cache.invalidate_key(&key, alternative_key.as_deref()).await
}

fn decode_each_part(segment: &str) -> Option<String> {
    let parts =
        segment.split(':').map(|part| percent_decode_str(part).decode_utf8().map(String::from));
    Some(Parts(parts.collect::<Result<_, _>>().ok()?).to_string())
}

fn build_hot_keys_response(cache: &CacheService) -> Response {
    let hot_keys = cache.get_hot_keys().into_iter();
    let hot_keys =
        hot_keys.map(|hot_key| json!({ "key": hot_key.key, "per_second": hot_key.per_second }));
    build_json_response(&hot_keys.collect())
}
