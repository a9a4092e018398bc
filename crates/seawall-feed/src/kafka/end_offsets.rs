//! Polls the end offsets of the partitions, from which the reader derives watermarks.

use std::sync::mpsc::SyncSender;
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::client::KafkaClient;
use super::position::{KafkaPosition, PartitionOffsets};
use crate::error::Error;

/// The end offset of every partition, at some time after `requested_at`.
pub(super) struct EndOffsets {
    pub requested_at: Instant,
    pub offsets: PartitionOffsets,
}

/// Sends the end offsets to `sender` once per `poll_interval`, and commits `committed_offset` to
/// the consumer group. Returns when the receiver is dropped.
pub(super) fn run_end_offset_loop(
    client: &KafkaClient,
    committed_offset: &watch::Receiver<Option<String>>,
    poll_interval: Duration,
    sender: &SyncSender<Result<EndOffsets, Error>>,
) {
    let mut group_offsets = None;
    loop {
        let requested_at = Instant::now();
        let result = client.fetch_end_offsets().map(|offsets| EndOffsets { requested_at, offsets });
        if sender.send(result).is_err() {
            return;
        }
        let position = committed_offset.borrow().as_deref().and_then(KafkaPosition::parse);
        if let Some(KafkaPosition { next_offsets, .. }) = position
            && group_offsets.as_ref() != Some(&next_offsets)
        {
            // Only lag monitors read the group's offsets, so a failed commit is harmless.
            client.commit_group_offsets(&next_offsets).ok();
            group_offsets = Some(next_offsets);
        }
        client.drain_error_queue();
        thread::sleep(poll_interval.saturating_sub(requested_at.elapsed()));
    }
}
