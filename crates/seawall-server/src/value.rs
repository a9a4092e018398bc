//! The value type of the server's caches, and its encoding in Redis.

use bytes::Bytes;
use hyper::header::HeaderValue;
use seawall::{BoxError, Codec};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

const JSON_CONTENT_TYPE: &str = "application/json";

/// The JSON for a key with no rows, with `rows = "many"`.
pub const EMPTY_JSON_ARRAY: &[u8] = b"[]";

/// A response body with precomputed header values, so that a hit formats nothing.
pub struct CachedResponse {
    body: Bytes,
    content_type: HeaderValue,
    /// A hash of `body` and `content_type`, so every instance computes the same ETag.
    etag: HeaderValue,
    cacheability: Cacheability,
}

/// Whether an origin's response may be stored and shared between clients.
#[derive(Clone, Copy, PartialEq)]
pub enum Cacheability {
    Shared,
    /// Served only to the request that loaded the response.
    Private,
    /// A private "not found". The loader returns it as a value, because the cache would store
    /// `None` as a negative entry.
    PrivateNotFound,
}

impl CachedResponse {
    pub fn new(mut body: Vec<u8>, content_type: HeaderValue, cacheability: Cacheability) -> Self {
        // The local tier weighs a value by its length, not by its capacity.
        body.shrink_to_fit();
        let hash = xxh3_128_with_seed(&body, xxh3_64(content_type.as_bytes()));
        let etag = format!("\"{hash:032x}\"").try_into().expect("hex digits are valid in a header");
        Self { body: body.into(), content_type, etag, cacheability }
    }

    pub fn from_json(json: Vec<u8>) -> Self {
        Self::new(json, HeaderValue::from_static(JSON_CONTENT_TYPE), Cacheability::Shared)
    }

    pub fn body(&self) -> &Bytes {
        &self.body
    }

    pub fn content_type(&self) -> &HeaderValue {
        &self.content_type
    }

    pub fn etag(&self) -> &HeaderValue {
        &self.etag
    }

    pub fn cacheability(&self) -> Cacheability {
        self.cacheability
    }
}

/// Encodes a response as its content type, a line feed and its body. Releases that share a Redis
/// read each other's entries, so the format must not change.
pub struct ResponseCodec;

impl Codec<CachedResponse> for ResponseCodec {
    fn encode(&self, response: &CachedResponse, output: &mut Vec<u8>) -> Result<(), BoxError> {
        output.extend_from_slice(response.content_type.as_bytes());
        output.push(b'\n');
        output.extend_from_slice(&response.body);
        Ok(())
    }

    fn decode(&self, encoded: &[u8]) -> Result<CachedResponse, BoxError> {
        let separator_index = encoded
            .iter()
            .position(|&byte| byte == b'\n')
            .ok_or("the stored response has no content type")?;
        let content_type = &encoded[..separator_index];
        let body = encoded[separator_index + 1..].to_vec();
        // A static header value needs no allocation here, and no reference counting on a hit.
        if content_type == JSON_CONTENT_TYPE.as_bytes() {
            return Ok(CachedResponse::from_json(body));
        }
        Ok(CachedResponse::new(body, HeaderValue::from_bytes(content_type)?, Cacheability::Shared))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The encodings and ETags are the output of release 0.1.0.
    #[test]
    fn encoding_and_etag_match_release_0_1_0() {
        let cases: [(&str, &[u8], &[u8], &str); 2] = [
            (
                JSON_CONTENT_TYPE,
                br#"{"id":1}"#,
                b"application/json\n{\"id\":1}",
                "\"72191401f72740880bf1ce831c26dc1d\"",
            ),
            (
                "text/csv; a=b",
                b"a\n\xff\0",
                b"text/csv; a=b\na\n\xff\0",
                "\"07f7da8e9b2a8dc38ebd3af488c0c6b8\"",
            ),
        ];
        for (content_type, body, expected_encoding, expected_etag) in cases {
            let header = HeaderValue::from_static(content_type);
            let response = CachedResponse::new(body.into(), header, Cacheability::Shared);
            let mut encoded = Vec::new();
            ResponseCodec.encode(&response, &mut encoded).unwrap();
            assert_eq!(encoded, expected_encoding);
            assert_eq!(response.etag(), expected_etag);

            let decoded = ResponseCodec.decode(expected_encoding).unwrap();
            assert_eq!(decoded.body(), body);
            assert_eq!(decoded.content_type(), content_type);
            assert_eq!(decoded.etag(), expected_etag);
        }
    }

    #[test]
    fn decoding_fails_without_a_valid_content_type() {
        assert!(ResponseCodec.decode(b"{}").is_err());
        assert!(ResponseCodec.decode(b"text\0\n{}").is_err());
    }
}
