//! `[feed.NAME]`.

use indexmap::IndexMap;

use super::origin::{OriginConfig, OriginUrl, resolve_origin};
use crate::config::error::{SettingError, SettingPath};
use crate::config::parser::ConfigNode;

#[derive(Clone, PartialEq)]
pub struct FeedConfig {
    pub name: String,
    pub source: FeedSource,
}

#[derive(Clone, PartialEq)]
pub enum FeedSource {
    /// The change log of the SQL origin with this name.
    Origin(String),
    #[cfg(feature = "kafka")]
    Kafka(KafkaConfig),
}

#[cfg(feature = "kafka")]
#[derive(Clone, PartialEq)]
pub struct KafkaConfig {
    pub brokers: Vec<String>,
    pub topics: Vec<String>,
    pub format: seawall_feed::Format,
    pub group: Option<String>,
    pub properties: IndexMap<String, String>,
}

impl FeedConfig {
    pub fn parse(
        name: &str,
        table: &ConfigNode,
        origins: &IndexMap<String, OriginConfig>,
    ) -> Result<Self, SettingError> {
        table.reject_unknown_keys(&["origin", "kafka"])?;
        let source = if let Some(kafka) = table.child("kafka") {
            if table.child("origin").is_some() {
                return Err(kafka.error("conflicts with `origin`; remove one"));
            }
            parse_kafka_source(kafka)?
        } else {
            let origin = resolve_origin(table, origins)?;
            if let OriginUrl::Http(_) = origin.url {
                return Err(table.error_at("origin", "must be PostgreSQL, MySQL or MariaDB"));
            }
            FeedSource::Origin(origin.name.clone())
        };
        Ok(Self { name: name.into(), source })
    }

    pub fn path(&self) -> SettingPath {
        SettingPath::new("feed").join_key(&self.name)
    }

    /// `None` if the feed reads from Kafka.
    pub fn origin_name(&self) -> Option<&str> {
        match &self.source {
            FeedSource::Origin(name) => Some(name),
            #[cfg(feature = "kafka")]
            FeedSource::Kafka(_) => None,
        }
    }
}

#[cfg(feature = "kafka")]
fn parse_kafka_source(table: &ConfigNode) -> Result<FeedSource, SettingError> {
    use crate::config::parser::{FromNode, Trimmed};

    table.reject_unknown_keys(&["brokers", "topics", "format", "group", "properties"])?;
    let require_list = |key, example| match table.child_items(key) {
        [] => Err(table.error_at(key, format!("is missing; add {key} = {example}"))),
        items => items.iter().map(String::from_node).collect::<Result<Vec<_>, _>>(),
    };
    let mut kafka = KafkaConfig {
        brokers: require_list("brokers", r#"["localhost:9092"]"#)?,
        topics: require_list("topics", r#"["shop.product"]"#)?,
        format: table.require("format", r#""debezium""#)?,
        group: table.get("group")?.map(|Trimmed(group)| group),
        properties: IndexMap::new(),
    };
    if let Some(properties) = table.child("properties") {
        for (name, value) in properties.entries()? {
            kafka.properties.insert(name.clone(), String::from_node(value)?);
        }
    }
    Ok(FeedSource::Kafka(kafka))
}

#[cfg(not(feature = "kafka"))]
fn parse_kafka_source(table: &ConfigNode) -> Result<FeedSource, SettingError> {
    Err(table.error("needs a server built with Kafka: cargo build --release --features kafka"))
}
