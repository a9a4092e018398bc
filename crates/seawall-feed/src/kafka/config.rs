//! The configuration of a Kafka source: brokers, topics and client properties.

use std::collections::BTreeMap;
use std::fmt;

use crate::error::Error;

/// The message format of a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Debezium's JSON, with or without the `schema` and `payload` envelope.
    Debezium,
    /// Canal's flat JSON.
    Canal,
}

/// The configuration for reading Kafka topics that contain a database's changes.
///
/// ```
/// use seawall_feed::{Format, Kafka};
///
/// let kafka = Kafka::new(["localhost:9092"], ["shop.public.product"], Format::Debezium)
///     .property("security.protocol", "ssl");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Kafka {
    brokers: Vec<String>,
    topics: Vec<String>,
    format: Format,
    group: Option<String>,
    properties: BTreeMap<String, String>,
}

impl Kafka {
    /// Creates a configuration that reads every partition of each of `topics`. Each of `brokers`
    /// has the form `host:port`.
    pub fn new(
        brokers: impl IntoIterator<Item = impl Into<String>>,
        topics: impl IntoIterator<Item = impl Into<String>>,
        format: Format,
    ) -> Self {
        Self {
            brokers: brokers.into_iter().map(|broker| broker.into().trim().into()).collect(),
            topics: topics.into_iter().map(|topic| topic.into().trim().into()).collect(),
            format,
            group: None,
            properties: BTreeMap::new(),
        }
    }

    /// Sets the consumer group that the feed commits its offsets to, for lag monitors. The default
    /// is `seawall-<feed name>`.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Sets a librdkafka property, for example for TLS or SASL. `value` is never logged.
    pub fn property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(name.into(), value.into());
        self
    }

    /// Sets the default consumer group of the feed `feed_name`, unless a group is set.
    pub(super) fn with_default_group(mut self, feed_name: &str) -> Self {
        self.group.get_or_insert_with(|| format!("seawall-{feed_name}"));
        self
    }

    pub(super) fn brokers(&self) -> &[String] {
        &self.brokers
    }

    pub(super) fn topics(&self) -> &[String] {
        &self.topics
    }

    pub(super) fn format(&self) -> Format {
        self.format
    }

    pub(super) fn group_id(&self) -> &str {
        self.group.as_deref().unwrap_or_default()
    }

    pub(super) fn properties(&self) -> &BTreeMap<String, String> {
        &self.properties
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        let message = if self.brokers.iter().all(String::is_empty) {
            "`brokers` is empty; specify at least one `host:port`".into()
        } else if self.topics.is_empty() {
            "`topics` is empty; specify at least one topic".into()
        } else if self.group.as_ref().is_some_and(|group| group.trim().is_empty()) {
            "`group` is empty; specify a group name, or remove the setting".into()
        } else if let Some(topic) = self.topics.iter().find(|topic| !is_valid_topic_name(topic)) {
            format!("{topic:?} is not a valid topic name; list each topic by its full name")
        } else {
            return Ok(());
        };
        Err(Error::Setup(message))
    }
}

fn is_valid_topic_name(name: &str) -> bool {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    !name.is_empty() && name.chars().all(is_allowed)
}

/// Omits the values of the properties, which may be secrets.
impl fmt::Debug for Kafka {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Kafka")
            .field("brokers", &self.brokers)
            .field("topics", &self.topics)
            .field("format", &self.format)
            .field("group", &self.group)
            .field("properties", &self.properties.keys())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_group_matches_release_0_1_0() {
        let config = Kafka::new(["localhost:9092"], ["topic"], Format::Canal);
        assert_eq!(config.clone().with_default_group("My-Shop").group_id(), "seawall-My-Shop");
        assert_eq!(config.group("custom").with_default_group("shop").group_id(), "custom");
    }
}
