//! `Cache-Status` (RFC 9211), `Cache-Control` and `If-None-Match`.

use std::time::Duration;

use hyper::header::{HeaderMap, HeaderValue, IF_NONE_MATCH};
use seawall::Source;

use crate::service::Lookup;
use crate::value::{Cacheability, CachedResponse};

pub const CACHE_STATUS_MISS: HeaderValue = HeaderValue::from_static("seawall; fwd=miss");
const CACHE_STATUS_LOCAL: HeaderValue = HeaderValue::from_static("seawall; hit; detail=local");
const CACHE_STATUS_REDIS: HeaderValue = HeaderValue::from_static("seawall; hit; detail=redis");
const CACHE_STATUS_STALE: HeaderValue = HeaderValue::from_static("seawall; hit; detail=stale");
const CACHE_STATUS_FILTER: HeaderValue = HeaderValue::from_static("seawall; hit; detail=filter");
const CACHE_STATUS_FALLBACK: HeaderValue =
    HeaderValue::from_static("seawall; hit; detail=fallback");

const NO_CACHE: HeaderValue = HeaderValue::from_static("no-cache");
const NO_STORE: HeaderValue = HeaderValue::from_static("no-store");
const PRIVATE_NO_STORE: HeaderValue = HeaderValue::from_static("private, no-store");

pub fn select_cache_status(lookup: &Lookup) -> HeaderValue {
    match lookup.source() {
        _ if lookup.is_stale() => CACHE_STATUS_STALE,
        Source::Local => CACHE_STATUS_LOCAL,
        Source::Redis => CACHE_STATUS_REDIS,
        Source::Filter => CACHE_STATUS_FILTER,
        Source::Fallback => CACHE_STATUS_FALLBACK,
        _ => CACHE_STATUS_MISS,
    }
}

pub fn select_cache_control(
    lookup: &Lookup,
    response: &CachedResponse,
    fresh_cache_control: &HeaderValue,
) -> HeaderValue {
    match lookup.source() {
        _ if response.cacheability() == Cacheability::Private => PRIVATE_NO_STORE,
        _ if lookup.is_stale() => NO_CACHE,
        Source::Fallback | Source::Filter => NO_STORE,
        _ => fresh_cache_control.clone(),
    }
}

/// Returns the `Cache-Control` header of a fresh value.
pub fn format_cache_control(
    browser_ttl: Option<Duration>,
    cdn_ttl: Option<Duration>,
) -> HeaderValue {
    let max_age = browser_ttl.unwrap_or_default().as_secs();
    let text = match (browser_ttl, cdn_ttl) {
        (None, None) => return NO_CACHE,
        (Some(_), None) => format!("max-age={max_age}"),
        (_, Some(cdn_ttl)) => format!("max-age={max_age}, s-maxage={}", cdn_ttl.as_secs()),
    };
    text.try_into().expect("the header is ASCII")
}

/// Uses weak comparison, because a proxy that compresses a response makes its ETag weak.
pub fn matches_if_none_match(request_headers: &HeaderMap, etag: &HeaderValue) -> bool {
    request_headers.get_all(IF_NONE_MATCH).iter().map(HeaderValue::as_bytes).any(|list| {
        // Seawall's ETags contain no comma, so splitting a foreign ETag at a comma is harmless.
        let mut tags = list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
        list == b"*" || tags.any(|tag| tag.strip_prefix(b"W/").unwrap_or(tag) == etag.as_bytes())
    })
}
