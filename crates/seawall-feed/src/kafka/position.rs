//! The read position in each partition, and the stored format of the position.

use std::collections::BTreeMap;
use std::fmt;

use rdkafka::Message;

/// A topic name and a partition number.
pub(super) type TopicPartition = (String, i32);

pub(super) type PartitionOffsets = BTreeMap<TopicPartition, i64>;

pub(super) fn get_topic_partition(message: &impl Message) -> TopicPartition {
    (message.topic().into(), message.partition())
}

/// Identifies a message that was read. A topic that was deleted and created again reuses its
/// offsets, but has a different timestamp at the same offset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct MessageFingerprint {
    pub offset: i64,
    pub timestamp_ms: i64,
}

impl MessageFingerprint {
    pub fn from_message(message: &impl Message) -> Self {
        let timestamp_ms = message.timestamp().to_millis().unwrap_or(-1);
        Self { offset: message.offset(), timestamp_ms }
    }
}

/// The text form is stored in Redis, so every later release must be able to parse it:
/// `kafka1 <topic>:<partition>:<next offset>[:<fingerprint offset>:<fingerprint timestamp>] ...`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct KafkaPosition {
    /// The offset of the next message to read in each partition.
    pub next_offsets: PartitionOffsets,
    pub fingerprints: BTreeMap<TopicPartition, MessageFingerprint>,
}

impl KafkaPosition {
    pub fn parse(text: &str) -> Option<Self> {
        let mut position = Self::default();
        for entry in text.strip_prefix("kafka1 ")?.split(' ') {
            let (topic, numbers) = entry.split_once(':')?;
            let numbers: Vec<i64> =
                numbers.split(':').map(|number| number.parse().ok()).collect::<Option<_>>()?;
            let [partition, next_offset, ref fingerprint @ ..] = numbers[..] else { return None };
            let partition = (topic.to_owned(), partition.try_into().ok()?);
            if let &[offset, timestamp_ms] = fingerprint {
                let fingerprint = MessageFingerprint { offset, timestamp_ms };
                position.fingerprints.insert(partition.clone(), fingerprint);
            }
            position.next_offsets.insert(partition, next_offset);
        }
        Some(position)
    }
}

impl fmt::Display for KafkaPosition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("kafka1")?;
        for (partition @ (topic, number), next_offset) in &self.next_offsets {
            write!(formatter, " {topic}:{number}:{next_offset}")?;
            if let Some(fingerprint) = self.fingerprints.get(partition) {
                write!(formatter, ":{}:{}", fingerprint.offset, fingerprint.timestamp_ms)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_format_matches_release_0_1_0() {
        let text = "kafka1 shop.product:0:12:11:1700000000000 shop.product:1:0";
        let [first, second] = [0, 1].map(|number| ("shop.product".to_owned(), number));
        let fingerprint = MessageFingerprint { offset: 11, timestamp_ms: 1_700_000_000_000 };
        let position = KafkaPosition {
            next_offsets: [(first.clone(), 12), (second, 0)].into(),
            fingerprints: [(first, fingerprint)].into(),
        };
        assert_eq!(position.to_string(), text);
        assert_eq!(KafkaPosition::parse(text), Some(position));
        assert_eq!(KafkaPosition::parse("kafka2 shop.product:1:0"), None);
    }
}
