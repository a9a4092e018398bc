use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::BoxError;

/// Converts values to and from the bytes stored in Redis. JSON is the default; pass another codec
/// to [`Seawall::cache_with_codec`](crate::Seawall::cache_with_codec).
///
/// The encoded length is also the value's size in the local tier. If the format omits field names,
/// increase the cache's [`version`](crate::CacheBuilder::version) at every schema change.
/// Otherwise old bytes decode to wrong values.
pub trait Codec<V>: Send + Sync + 'static {
    /// Appends `value` to `bytes`. On an error, the value is served but not stored.
    fn encode(&self, value: &V, bytes: &mut Vec<u8>) -> Result<(), BoxError>;

    /// Decodes a value. An error is treated as a cache miss.
    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError>;

    /// Returns whether two encodings represent the same value. Only the audit calls this method.
    fn same(&self, left: &[u8], right: &[u8]) -> bool {
        left == right
    }
}

pub(crate) struct Json;

impl<V: Serialize + DeserializeOwned> Codec<V> for Json {
    fn encode(&self, value: &V, bytes: &mut Vec<u8>) -> Result<(), BoxError> {
        Ok(serde_json::to_writer(bytes, value)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
        // Validating UTF-8 once is faster than serde_json's validation of each string.
        Ok(serde_json::from_str(str::from_utf8(bytes)?)?)
    }

    /// Compares parsed values, because a `HashMap` serializes its entries in any order.
    fn same(&self, left: &[u8], right: &[u8]) -> bool {
        let parse = |bytes| serde_json::from_slice::<serde_json::Value>(bytes).ok();
        parse(left).is_some_and(|left| Some(left) == parse(right))
    }
}
