//! Reads a JSON request body within size and time limits. `Content-Type` is ignored.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::StatusCode;
use hyper::body::Incoming;
use serde_json::{Map, Value};

use crate::config::parse_duration;
use crate::http::problem::Problem;

pub const MAX_KEY_LIST_BYTES: usize = 1 << 20;
const MAX_KEY_LIST_LENGTH: usize = 10_000;
const KEY_LIST_TOO_LARGE: &str = "send at most 10,000 keys and 1 MiB in one request";

const MAX_OBJECT_BYTES: usize = 4 << 10;
const OBJECT_TOO_LARGE: &str = "the body must be at most 4 KiB";

/// A file saved on Windows may start with a byte order mark.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct RequestBody {
    body: Incoming,
    timeout: Duration,
}

impl RequestBody {
    pub fn new(body: Incoming, timeout: Duration) -> Self {
        Self { body, timeout }
    }

    /// Reads a JSON array of keys.
    pub async fn read_key_list(self) -> Result<Vec<String>, Problem> {
        let malformed =
            || Problem::bad_request(r#"the body must be a JSON array of keys, such as ["1", "7"]"#);
        let bytes = self.read_bytes(MAX_KEY_LIST_BYTES, KEY_LIST_TOO_LARGE).await?;
        let keys: Vec<Value> = serde_json::from_slice(&bytes).map_err(|_| malformed())?;
        if keys.len() > MAX_KEY_LIST_LENGTH {
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, KEY_LIST_TOO_LARGE));
        }
        keys.into_iter().map(|key| parse_id(key).ok_or_else(malformed)).collect()
    }

    /// Reads a JSON object that has no fields other than `known_fields`.
    pub async fn read_json_fields(self, known_fields: &[&str]) -> Result<JsonFields, Problem> {
        let bytes = self.read_bytes(MAX_OBJECT_BYTES, OBJECT_TOO_LARGE).await?;
        let fields: Map<String, Value> = serde_json::from_slice(&bytes).map_err(|_| {
            let example = format!(r#"{{"{}": 1}}"#, known_fields[0]);
            Problem::bad_request(format!("the body must be a JSON object, such as {example}"))
        })?;
        if let Some(name) = fields.keys().find(|name| !known_fields.contains(&name.as_str())) {
            let detail = format!("`{name}` is not a field; use {}", known_fields.join(", "));
            return Err(Problem::bad_request(detail));
        }
        Ok(JsonFields(fields))
    }

    async fn read_bytes(
        self,
        max_bytes: usize,
        too_large_detail: &'static str,
    ) -> Result<Bytes, Problem> {
        match tokio::time::timeout(self.timeout, Limited::new(self.body, max_bytes).collect()).await
        {
            Ok(Ok(body)) => {
                let bytes = body.to_bytes();
                Ok(bytes.slice_ref(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes)))
            }
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, too_large_detail))
            }
            Ok(Err(_)) => Err(Problem::bad_request("the body is incomplete")),
            Err(_) => {
                let detail = "the body was not received within client_timeout";
                Err(Problem::new(StatusCode::REQUEST_TIMEOUT, detail))
            }
        }
    }
}

/// The fields of a JSON object. A `null` field is treated as missing.
pub struct JsonFields(Map<String, Value>);

impl JsonFields {
    /// Checks only the type. The library checks the range.
    pub fn get_units(&self, name: &str) -> Result<Option<u64>, Problem> {
        self.parse_field(name, |value| {
            value.as_u64().ok_or("must be an integer from 1 to 1,000,000,000")
        })
    }

    pub fn require_units(&self, name: &str) -> Result<u64, Problem> {
        self.get_units(name)?
            .ok_or_else(|| Problem::bad_request(format!(r#"`{name}` is missing; add "{name}": 1"#)))
    }

    pub fn get_id(&self, name: &str) -> Result<Option<String>, Problem> {
        self.parse_field(name, |value| {
            parse_id(value.clone()).ok_or("must be a string or an integer")
        })
    }

    pub fn get_duration(&self, name: &str) -> Result<Option<Duration>, Problem> {
        self.parse_field(name, |value| parse_duration(value.as_str().unwrap_or_default()))
    }

    /// The error of `parse_value` is a predicate, which is appended to `name`.
    fn parse_field<T>(
        &self,
        name: &str,
        parse_value: impl FnOnce(&Value) -> Result<T, &'static str>,
    ) -> Result<Option<T>, Problem> {
        let value = self.0.get(name).filter(|value| !value.is_null());
        let parsed = value.map(parse_value).transpose();
        parsed.map_err(|message| Problem::bad_request(format!("`{name}` {message}")))
    }
}

/// Accepts a string or an integer. A floating-point number may have lost digits.
fn parse_id(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}
