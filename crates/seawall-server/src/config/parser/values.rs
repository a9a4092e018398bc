//! Conversions from nodes to the scalar types of settings.
//!
//! A number may be written as a string, so that it can come from `${NAME}`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use bytesize::ByteSize;
use seawall::{FOREVER, Priority, ReadFrom, WhenRedisIsDown};
#[cfg(feature = "kafka")]
use seawall_feed::Format;
use seawall_sql::{KeyType, Rows};

use super::node::{ConfigNode, FromNode, NodeValue};
use crate::config::error::SettingError;

/// Returns a trimmed string, or the digits of a number. Any other node gives the empty string,
/// which the caller then rejects with the error message of the expected type.
fn to_scalar_text(node: &ConfigNode) -> String {
    match node.value() {
        NodeValue::Text(text) => text.trim().into(),
        NodeValue::Integer(number) => number.to_string(),
        NodeValue::Float(number) => number.to_string(),
        _ => String::new(),
    }
}

impl FromNode for String {
    fn from_node(node: &ConfigNode) -> Result<Self, SettingError> {
        match node.value() {
            NodeValue::Text(text) => Ok(text.clone()),
            _ => Err(node.error("must be a quoted string")),
        }
    }
}

/// A string in which leading and trailing whitespace is never intended, such as a name or a URL.
pub struct Trimmed(pub String);

impl FromNode for Trimmed {
    fn from_node(node: &ConfigNode) -> Result<Self, SettingError> {
        String::from_node(node).map(|text| Self(text.trim().into()))
    }
}

macro_rules! impl_from_node_for_integers {
    ($($integer:ty),*) => {$(
        impl FromNode for $integer {
            fn from_node(node: &ConfigNode) -> Result<Self, SettingError> {
                let number: i128 =
                    to_scalar_text(node).parse().map_err(|_| node.error("must be an integer"))?;
                number.try_into().map_err(|_| {
                    if number < 0 {
                        node.error(format!("must not be below {}", Self::MIN))
                    } else {
                        node.error("is too large; use a smaller value")
                    }
                })
            }
        }
    )*};
}

impl_from_node_for_integers!(i64, u16, u32, u64, usize);

impl FromNode for f64 {
    fn from_node(node: &ConfigNode) -> Result<Self, SettingError> {
        to_scalar_text(node).parse().map_err(|_| node.error("must be a number, such as 0.5"))
    }
}

impl FromNode for Duration {
    fn from_node(node: &ConfigNode) -> Result<Self, SettingError> {
        parse_duration(&to_scalar_text(node)).map_err(|message| node.error(message))
    }
}

/// The error is a predicate, which the caller appends to the name of the value.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    // humantime parses `M` as months, but a user who writes "5M" for a cache usually means minutes.
    if text.split(|character: char| !character.is_alphabetic()).any(|unit| unit == "M") {
        return Err("has the ambiguous unit M; write m for minutes, or months");
    }
    humantime::parse_duration(&text.to_lowercase())
        .map_err(|_| r#"must be a duration with a unit, such as "250ms", "30s" or "5m""#)
}

/// A duration, or `"forever"`.
pub struct Ttl(pub Duration);

impl FromNode for Ttl {
    fn from_node(node: &ConfigNode) -> Result<Self, SettingError> {
        let text = to_scalar_text(node);
        if text.eq_ignore_ascii_case("forever") {
            return Ok(Self(FOREVER));
        }
        parse_duration(&text)
            .map(Self)
            .map_err(|message| node.error(format!(r#"{message}; "forever" is also valid"#)))
    }
}

impl FromNode for ByteSize {
    fn from_node(node: &ConfigNode) -> Result<Self, SettingError> {
        to_scalar_text(node).parse().map_err(|_| node.error(r#"must be a size, such as "64MiB""#))
    }
}

impl FromNode for SocketAddr {
    fn from_node(node: &ConfigNode) -> Result<Self, SettingError> {
        let addresses = to_scalar_text(node).to_socket_addrs().ok();
        addresses
            .and_then(|mut addresses| addresses.next())
            .ok_or_else(|| node.error(r#"must be a host and port, such as "127.0.0.1:8080""#))
    }
}

macro_rules! impl_from_node_for_enum {
    ($enum:ident: $($name:literal => $variant:ident),*) => {
        impl FromNode for $enum {
            fn from_node(node: &ConfigNode) -> Result<Self, SettingError> {
                match to_scalar_text(node).to_lowercase().as_str() {
                    $($name => Ok(Self::$variant),)*
                    _ => {
                        let names = [$(stringify!($name)),*].join(" or ");
                        Err(node.error(format!("must be {names}")))
                    }
                }
            }
        }
    };
}

#[cfg(feature = "kafka")]
impl_from_node_for_enum!(Format: "debezium" => Debezium, "canal" => Canal);
impl_from_node_for_enum!(KeyType: "text" => Text, "integer" => Integer, "uuid" => Uuid);
impl_from_node_for_enum!(Priority: "normal" => Normal, "low" => Low);
impl_from_node_for_enum!(ReadFrom: "primaries" => Primaries, "replicas" => Replicas);
impl_from_node_for_enum!(Rows: "one" => One, "many" => Many);
impl_from_node_for_enum!(WhenRedisIsDown: "load" => Load, "refuse" => Refuse);
