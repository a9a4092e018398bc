//! Selects the position where reading starts: the stored position if every later message is still
//! available, and otherwise the end of each partition.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::client::{KafkaClient, OffsetRanges, REQUEST_TIMEOUT};
use super::position::{
    KafkaPosition, MessageFingerprint, PartitionOffsets, TopicPartition, get_topic_partition,
};
use crate::error::Error;

const POLL_TIMEOUT: Duration = Duration::from_millis(100);

/// Returns the position that continues from `stored`. Returns `None` if unread messages were
/// deleted, or if a topic was added or recreated.
pub(super) fn find_resume_position(
    client: &KafkaClient,
    stored: &KafkaPosition,
    ranges: &OffsetRanges,
) -> Result<Option<KafkaPosition>, Error> {
    let Some(position) = reconcile_position(stored, ranges) else { return Ok(None) };
    let offsets_to_verify: PartitionOffsets = position
        .fingerprints
        .iter()
        .filter(|(partition, fingerprint)| fingerprint.offset >= ranges.start_offsets[*partition])
        .map(|(partition, fingerprint)| (partition.clone(), fingerprint.offset))
        .collect();
    let actual_fingerprints = fetch_fingerprints(client, &offsets_to_verify)?;
    let is_verified = offsets_to_verify.keys().all(|partition| {
        actual_fingerprints.get(partition) == position.fingerprints.get(partition)
    });
    Ok(is_verified.then_some(position))
}

/// Returns the position at the end of every partition.
pub(super) fn find_end_position(
    client: &KafkaClient,
    OffsetRanges { start_offsets, end_offsets }: OffsetRanges,
) -> Result<KafkaPosition, Error> {
    // The last offset, `end - 1`, may be a transaction marker, which the client does not deliver.
    let last_message_offsets = end_offsets
        .iter()
        .filter(|(partition, end)| **end > start_offsets[*partition])
        .map(|(partition, end)| (partition.clone(), start_offsets[partition].max(end - 2)))
        .collect();
    let fingerprints = fetch_fingerprints(client, &last_message_offsets)?;
    Ok(KafkaPosition { next_offsets: end_offsets, fingerprints })
}

/// Maps `stored` to the current set of partitions. Returns `None` if a message that follows
/// `stored` is unavailable.
fn reconcile_position(stored: &KafkaPosition, ranges: &OffsetRanges) -> Option<KafkaPosition> {
    let OffsetRanges { start_offsets, end_offsets } = ranges;
    let has_topic =
        |offsets: &PartitionOffsets, topic: &str| offsets.contains_key(&(topic.into(), 0));
    let is_deleted = |partition @ (topic, _): &TopicPartition| {
        has_topic(end_offsets, topic) && !end_offsets.contains_key(partition)
    };
    if stored.next_offsets.keys().any(is_deleted) {
        return None;
    }
    let mut position = KafkaPosition::default();
    for (partition @ (topic, _), &end_offset) in end_offsets {
        let next_offset = match stored.next_offsets.get(partition) {
            Some(&offset) => offset,
            // A new partition of a known topic is read from its first message.
            None if has_topic(&stored.next_offsets, topic) => 0,
            // A new topic has a history of changes that the feed never read.
            None => return None,
        };
        if !(start_offsets[partition]..=end_offset).contains(&next_offset) {
            return None;
        }
        position.next_offsets.insert(partition.clone(), next_offset);
        if let Some(&fingerprint) = stored.fingerprints.get(partition) {
            position.fingerprints.insert(partition.clone(), fingerprint);
        }
    }
    Some(position)
}

/// Returns the fingerprint of the first message at or after each of `offsets`. Omits a partition
/// that delivers no message within [`REQUEST_TIMEOUT`].
fn fetch_fingerprints(
    client: &KafkaClient,
    offsets: &PartitionOffsets,
) -> Result<BTreeMap<TopicPartition, MessageFingerprint>, Error> {
    client.assign_partitions(offsets)?;
    let mut fingerprints = BTreeMap::new();
    let started_at = Instant::now();
    while fingerprints.len() < offsets.len() && started_at.elapsed() < REQUEST_TIMEOUT {
        if let Some(Ok(message)) = client.poll_message(POLL_TIMEOUT) {
            let fingerprint = MessageFingerprint::from_message(&message);
            fingerprints.entry(get_topic_partition(&message)).or_insert(fingerprint);
        }
    }
    client.unassign_partitions()?;
    Ok(fingerprints)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn position_is_invalid_if_an_unread_message_is_unavailable() {
        let parse_position = |text: &str| KafkaPosition::parse(&format!("kafka1 {text}")).unwrap();
        for (stored, start_offsets, end_offsets, expected) in [
            ("a:0:5", "a:0:5", "a:0:9", Some("a:0:5")),
            ("a:0:5", "a:0:6", "a:0:9", None),
            ("a:0:5", "a:0:0", "a:0:4", None),
            ("a:0:5", "a:0:0 a:1:0", "a:0:9 a:1:3", Some("a:0:5 a:1:0")),
            ("a:0:5", "a:0:0 a:1:1", "a:0:9 a:1:3", None),
            ("a:0:5 a:1:0", "a:0:0", "a:0:9", None),
            ("a:0:5", "a:0:0 b:0:0", "a:0:9 b:0:3", None),
            ("a:0:5 b:0:1", "a:0:0", "a:0:9", Some("a:0:5")),
        ] {
            let ranges = OffsetRanges {
                start_offsets: parse_position(start_offsets).next_offsets,
                end_offsets: parse_position(end_offsets).next_offsets,
            };
            assert_eq!(
                reconcile_position(&parse_position(stored), &ranges),
                expected.map(parse_position),
                "position {stored}, start offsets {start_offsets}, end offsets {end_offsets}"
            );
        }
    }
}
