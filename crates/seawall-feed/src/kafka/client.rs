//! A librdkafka consumer that never joins its consumer group, and that redacts secrets in errors.

use std::cmp::Reverse;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::config::Kafka;
use super::position::PartitionOffsets;
use crate::error::Error;

/// The timeout of a request to a broker.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

/// Properties that the user may override.
const DEFAULT_PROPERTIES: [(&str, &str); 5] = [
    ("client.id", "seawall"),
    ("socket.nagle.disable", "true"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "10"),
    ("queued.max.messages.kbytes", "16384"),
];

/// Properties that the user may not override.
const FIXED_PROPERTIES: [(&str, &str); 5] = [
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "false"),
    ("allow.auto.create.topics", "false"),
    ("auto.offset.reset", "error"),
    // Every change that Debezium or Canal sends is committed in the database, even if the Kafka
    // transaction aborts.
    ("isolation.level", "read_uncommitted"),
];

/// The first available offset and the end offset of every partition.
pub(super) struct OffsetRanges {
    pub start_offsets: PartitionOffsets,
    pub end_offsets: PartitionOffsets,
}

/// Stores the last error that librdkafka reported asynchronously, and discards librdkafka's log.
struct ErrorContext {
    secrets: Vec<String>,
    last_error: Mutex<Option<Error>>,
}

impl ClientContext for ErrorContext {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        let reason = redact_secrets(&self.secrets, reason);
        let error = match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AllBrokersDown) => return,
            Some(RDKafkaErrorCode::Authentication) => {
                Error::Setup(format!("Kafka authentication failed: {reason}"))
            }
            _ => build_read_error(reason),
        };
        *self.last_error.lock() = Some(error);
    }
}

impl ConsumerContext for ErrorContext {}

pub(super) struct KafkaClient {
    consumer: BaseConsumer<ErrorContext>,
    topics: Vec<String>,
}

impl KafkaClient {
    pub fn new(config: &Kafka) -> Result<Self, Error> {
        config.validate()?;
        let mut secrets: Vec<String> =
            config.properties().values().filter(|value| !value.is_empty()).cloned().collect();
        // The longest secret is redacted first, in case it contains a shorter secret.
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        let context = ErrorContext { secrets: secrets.clone(), last_error: Mutex::default() };
        let consumer =
            build_client_config(config)?.create_with_context(context).map_err(|error| {
                Error::Setup(match error {
                    // librdkafka's description is omitted because it may quote part of the value.
                    KafkaError::ClientConfig(_, _, name, _) => {
                        format!(
                            "librdkafka has no property `{name}`, or rejects the property's value"
                        )
                    }
                    error => format!(
                        "invalid Kafka properties: {}",
                        redact_secrets(&secrets, &error.to_string())
                    ),
                })
            })?;
        Ok(Self { consumer, topics: config.topics().to_vec() })
    }

    /// Fetches the end offset of every partition, including partitions that were just added.
    pub fn fetch_end_offsets(&self) -> Result<PartitionOffsets, Error> {
        self.fetch_boundary_offsets(&self.fetch_partitions()?, Offset::End)
    }

    pub fn fetch_offset_ranges(&self) -> Result<OffsetRanges, Error> {
        let end_offsets = self.fetch_end_offsets()?;
        let start_offsets = self.fetch_boundary_offsets(&end_offsets, Offset::Beginning)?;
        Ok(OffsetRanges { start_offsets, end_offsets })
    }

    /// Starts reading each partition in `offsets`, in addition to the assigned partitions.
    pub fn assign_partitions(&self, offsets: &PartitionOffsets) -> Result<(), Error> {
        to_partition_list(offsets)
            .and_then(|list| self.consumer.incremental_assign(&list))
            .map_err(|error| self.resolve_error(error))
    }

    pub fn unassign_partitions(&self) -> Result<(), Error> {
        self.consumer.unassign().map_err(|error| self.resolve_error(error))
    }

    pub fn poll_message(&self, timeout: Duration) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        self.consumer.poll(timeout)
    }

    /// Returns the next offset that librdkafka will deliver, for each partition where it is known.
    pub fn get_consumed_offsets(&self) -> PartitionOffsets {
        self.consumer.position().map(|list| from_partition_list(&list)).unwrap_or_default()
    }

    /// Commits `offsets` to the consumer group, without waiting for the result.
    pub fn commit_group_offsets(&self, offsets: &PartitionOffsets) -> KafkaResult<()> {
        self.consumer.commit(&to_partition_list(offsets)?, CommitMode::Async)
    }

    /// Polls the queued errors, which librdkafka then reports to the [`ErrorContext`].
    pub fn drain_error_queue(&self) {
        while let Some(Err(_)) = self.consumer.poll(Duration::from_millis(1)) {}
    }

    /// Returns the cause of `error`. A failed call reports only a timeout, and librdkafka delivers
    /// the cause through the client's queue.
    pub fn resolve_error(&self, error: KafkaError) -> Error {
        self.drain_error_queue();
        let cause = self.consumer.context().last_error.lock().take();
        cause.unwrap_or_else(|| build_read_error(error))
    }

    /// Returns every partition of every topic, with offset 0.
    fn fetch_partitions(&self) -> Result<PartitionOffsets, Error> {
        let mut partitions = PartitionOffsets::new();
        for name in &self.topics {
            let metadata = self.consumer.fetch_metadata(Some(name), REQUEST_TIMEOUT);
            for topic in metadata.map_err(|error| self.resolve_error(error))?.topics() {
                if let Some(code) = topic.error() {
                    return Err(self.convert_topic_error(name, code.into()));
                }
                let ids = topic.partitions().iter().map(|partition| partition.id());
                partitions.extend(ids.map(|id| ((name.clone(), id), 0)));
            }
        }
        Ok(partitions)
    }

    fn convert_topic_error(&self, topic: &str, code: RDKafkaErrorCode) -> Error {
        match code {
            RDKafkaErrorCode::UnknownTopicOrPartition => {
                Error::Setup(format!("topic `{topic}` does not exist; create the topic"))
            }
            RDKafkaErrorCode::TopicAuthorizationFailed => Error::Setup(format!(
                "authorization failed for topic `{topic}`; grant read access to the feed's user"
            )),
            code => self.resolve_error(KafkaError::MetadataFetch(code)),
        }
    }

    /// Fetches `boundary`, which is `Offset::Beginning` or `Offset::End`, for each of `partitions`.
    fn fetch_boundary_offsets(
        &self,
        partitions: &PartitionOffsets,
        boundary: Offset,
    ) -> Result<PartitionOffsets, Error> {
        let fetch_offsets = || {
            let mut request = to_partition_list(partitions)?;
            request.set_all_offsets(boundary)?;
            let response = self.consumer.offsets_for_times(request, REQUEST_TIMEOUT)?;
            response.elements().iter().try_for_each(|partition| partition.error())?;
            let offsets = from_partition_list(&response);
            if offsets.len() != partitions.len() {
                return Err(KafkaError::MetadataFetch(RDKafkaErrorCode::LeaderNotAvailable));
            }
            Ok(offsets)
        };
        fetch_offsets().map_err(|error| self.resolve_error(error))
    }
}

pub(super) fn build_read_error(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("cannot read from Kafka: {cause}"))
}

fn build_client_config(config: &Kafka) -> Result<ClientConfig, Error> {
    let brokers = config.brokers().join(",");
    let derived_properties = [
        ("bootstrap.servers", brokers.as_str()),
        ("metadata.broker.list", &brokers),
        ("group.id", config.group_id()),
    ];
    let reserved_properties = FIXED_PROPERTIES.iter().chain(&derived_properties);
    let mut client_config = ClientConfig::new();
    for &(name, value) in DEFAULT_PROPERTIES.iter().chain(reserved_properties.clone()) {
        client_config.set(name, value);
    }
    for (name, value) in config.properties() {
        if reserved_properties.clone().any(|(reserved_name, _)| reserved_name == name) {
            return Err(Error::Setup(format!(
                "the Kafka property `{name}` is set by Seawall; remove the property"
            )));
        }
        client_config.set(name, value);
    }
    Ok(client_config)
}

fn redact_secrets(secrets: &[String], text: &str) -> String {
    secrets.iter().fold(text.into(), |text, secret| text.replace(secret, "…"))
}

fn to_partition_list(offsets: &PartitionOffsets) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, partition), &offset) in offsets {
        list.add_partition_offset(topic, *partition, Offset::Offset(offset))?;
    }
    Ok(list)
}

/// Omits each partition that has no numeric offset.
fn from_partition_list(list: &TopicPartitionList) -> PartitionOffsets {
    list.to_topic_map()
        .into_iter()
        .filter_map(|(partition, offset)| match offset {
            Offset::Offset(offset) => Some((partition, offset)),
            _ => None,
        })
        .collect()
}
