//! Reads messages, decodes them, and produces offsets and watermarks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use seawall::LogThrottle;
use tokio::sync::mpsc;

use super::client::{KafkaClient, build_read_error};
use super::config::Format;
use super::decoder::decode_message;
use super::end_offsets::EndOffsets;
use super::position::{KafkaPosition, MessageFingerprint, PartitionOffsets, get_topic_partition};
use crate::error::Error;
use crate::event::{CapturedTable, ChangeEvent, ClearReason};

/// A batch is complete when it has this many messages or this many events.
const MAX_BATCH_SIZE: usize = 2048;

/// The time to wait for the first message of a batch.
const POLL_TIMEOUT: Duration = Duration::from_millis(20);

/// The stream fails if unread messages exist and no message arrives within this time.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(10);

/// A reader with a large lag needs only a few future watermarks. At this limit, a new watermark
/// replaces the newest pending watermark.
const MAX_PENDING_WATERMARKS: usize = 16;

const DECODE_ERROR_LOG_INTERVAL: Duration = Duration::from_mins(1);

pub(super) struct MessageReader {
    client: KafkaClient,
    format: Format,
    tables: Arc<[CapturedTable]>,
    position: KafkaPosition,
    end_offset_receiver: Receiver<Result<EndOffsets, Error>>,
    latest_end_offsets: PartitionOffsets,
    /// The end offsets that `position` has not reached yet, oldest first.
    pending_watermarks: VecDeque<EndOffsets>,
    /// The last time when the reader read a message or had no message to read.
    last_progress_at: Instant,
    decode_error_throttle: LogThrottle,
}

impl MessageReader {
    /// The partitions in `position` must already be assigned to `client`.
    pub fn new(
        client: KafkaClient,
        format: Format,
        tables: Arc<[CapturedTable]>,
        position: KafkaPosition,
        end_offset_receiver: Receiver<Result<EndOffsets, Error>>,
    ) -> Self {
        Self {
            client,
            format,
            tables,
            latest_end_offsets: position.next_offsets.clone(),
            position,
            end_offset_receiver,
            pending_watermarks: VecDeque::new(),
            last_progress_at: Instant::now(),
            decode_error_throttle: LogThrottle::new(DECODE_ERROR_LOG_INTERVAL),
        }
    }

    /// Sends each non-empty batch to `sender`. Returns after an error, or when the receiver is
    /// dropped.
    pub fn run_read_loop(mut self, sender: &mpsc::Sender<Result<Vec<ChangeEvent>, Error>>) {
        while !sender.is_closed() {
            let result = self.read_batch();
            if result.as_ref().is_ok_and(Vec::is_empty) {
                continue;
            }
            let has_failed = result.is_err();
            if sender.blocking_send(result).is_err() || has_failed {
                return;
            }
        }
    }

    fn read_batch(&mut self) -> Result<Vec<ChangeEvent>, Error> {
        let mut events = Vec::new();
        let mut has_advanced = self.read_messages(&mut events)? > 0;
        if let Ok(end_offsets) = self.end_offset_receiver.try_recv() {
            self.record_end_offsets(end_offsets?)?;
        }
        if !self.pending_watermarks.is_empty() {
            has_advanced |= self.skip_transaction_markers();
        }
        if has_advanced {
            events.push(ChangeEvent::Offset(self.position.to_string()));
        }
        let next_offsets = &self.position.next_offsets;
        let is_reached = |pending: &mut EndOffsets| {
            pending.offsets.iter().all(|(partition, end)| next_offsets[partition] >= *end)
        };
        while let Some(reached) = self.pending_watermarks.pop_front_if(is_reached) {
            events.push(ChangeEvent::Watermark(reached.requested_at));
        }
        if has_advanced || self.pending_watermarks.is_empty() {
            self.last_progress_at = Instant::now();
        } else if self.last_progress_at.elapsed() > PROGRESS_TIMEOUT {
            return Err(self.client.resolve_error(KafkaError::NoMessageReceived));
        }
        Ok(events)
    }

    /// Waits up to [`POLL_TIMEOUT`] for one message, then reads the messages that are already
    /// buffered. Appends their events to `events`, and returns the number of messages.
    fn read_messages(&mut self, events: &mut Vec<ChangeEvent>) -> Result<usize, Error> {
        let mut message_count = 0;
        while message_count < MAX_BATCH_SIZE && events.len() < MAX_BATCH_SIZE {
            let timeout = if message_count == 0 { POLL_TIMEOUT } else { Duration::ZERO };
            let message = match self.client.poll_message(timeout) {
                Some(Ok(message)) => message,
                Some(Err(error)) if !is_retriable(&error) => return Err(build_read_error(error)),
                _ => break,
            };
            match decode_message(self.format, &self.tables, message.key(), message.payload()) {
                Some(decoded_events) => events.extend(decoded_events),
                None => {
                    self.log_decode_error(&message);
                    let all_tables = 0..self.tables.len();
                    let reason = ClearReason::DecodeError;
                    events.extend(ChangeEvent::for_changed_tables(all_tables, reason));
                }
            }
            let partition = get_topic_partition(&message);
            let fingerprint = MessageFingerprint::from_message(&message);
            self.position.next_offsets.insert(partition.clone(), fingerprint.offset + 1);
            self.position.fingerprints.insert(partition, fingerprint);
            message_count += 1;
        }
        Ok(message_count)
    }

    fn log_decode_error(&self, message: &impl Message) {
        if self.decode_error_throttle.try_acquire() {
            tracing::warn!(
                topic = message.topic(),
                partition = message.partition(),
                offset = message.offset(),
                "cannot decode a Kafka message; clearing all caches of the feed"
            );
        }
    }

    /// Queues a watermark for `end_offsets`, and starts reading any new partition.
    fn record_end_offsets(&mut self, end_offsets: EndOffsets) -> Result<(), Error> {
        let offsets = &end_offsets.offsets;
        let truncated = self.latest_end_offsets.iter().find(|(partition, previous_end)| {
            offsets.get(*partition).is_none_or(|end| end < *previous_end)
        });
        if let Some(((topic, number), _)) = truncated {
            return Err(Error::Unavailable(format!(
                "partition {number} of Kafka topic `{topic}` was truncated or deleted"
            )));
        }
        let new_partitions: PartitionOffsets = offsets
            .keys()
            .filter(|partition| !self.position.next_offsets.contains_key(partition))
            .map(|partition| (partition.clone(), 0))
            .collect();
        if !new_partitions.is_empty() {
            self.client.assign_partitions(&new_partitions)?;
            self.position.next_offsets.extend(new_partitions);
        }
        self.latest_end_offsets.clone_from(offsets);
        self.pending_watermarks.truncate(MAX_PENDING_WATERMARKS - 1);
        self.pending_watermarks.push_back(end_offsets);
        Ok(())
    }

    /// Advances `position` past transaction markers, which have offsets but which librdkafka does
    /// not deliver. Returns whether `position` advanced.
    fn skip_transaction_markers(&mut self) -> bool {
        let next_offsets = &mut self.position.next_offsets;
        let mut consumed_offsets = self.client.get_consumed_offsets();
        consumed_offsets.retain(|partition, consumed| {
            next_offsets.get(partition).is_some_and(|next| next < consumed)
        });
        let has_advanced = !consumed_offsets.is_empty();
        next_offsets.extend(consumed_offsets);
        has_advanced
    }
}

/// Returns whether librdkafka recovers from `error` without skipping a message.
fn is_retriable(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(
            RDKafkaErrorCode::BrokerTransportFailure
                | RDKafkaErrorCode::AllBrokersDown
                | RDKafkaErrorCode::Resolve
                | RDKafkaErrorCode::OperationTimedOut
                | RDKafkaErrorCode::GroupAuthorizationFailed
        )
    )
}
