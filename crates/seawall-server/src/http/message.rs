//! Request and response types, and constructors for successful admin responses.

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use hyper::{Method, StatusCode};

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Full<Bytes>>;

/// A handler treats `HEAD` as `GET`. hyper then sends the length and omits the body.
pub fn is_get_or_head(method: &Method) -> bool {
    method == Method::GET || method == Method::HEAD
}

pub fn build_json_response(value: &serde_json::Value) -> Response {
    build_uncacheable_response(value.to_string(), "application/json")
}

pub fn build_uncacheable_response(body: String, content_type: &'static str) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

pub fn build_no_content_response() -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}
