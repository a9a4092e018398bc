//! Implements [`Connector`] with two threads, each with its own Kafka client.
//!
//! One thread reads messages. The other thread polls the end offsets, because on the first
//! thread's connection that request would queue behind a fetch.

use std::sync::mpsc::sync_channel;
use std::thread;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::client::KafkaClient;
use super::config::Kafka;
use super::end_offsets::run_end_offset_loop;
use super::position::KafkaPosition;
use super::reader::MessageReader;
use super::start_position::{find_end_position, find_resume_position};
use crate::connector::{ChangeStream, Connector, StreamOptions};
use crate::error::Error;
use crate::event::CapturedTable;

/// The number of event batches that may queue between the reader thread and the consumer.
const MAX_QUEUED_BATCHES: usize = 2;

pub(crate) struct KafkaConnector {
    config: Kafka,
}

impl KafkaConnector {
    pub fn new(config: &Kafka, feed_name: &str) -> Self {
        Self { config: config.clone().with_default_group(feed_name) }
    }
}

impl Connector for KafkaConnector {
    fn validate_source<'a>(&'a self, _: &'a [CapturedTable]) -> BoxFuture<'a, Result<(), Error>> {
        let config = self.config.clone();
        run_blocking(move || KafkaClient::new(&config)?.fetch_end_offsets().map(drop)).boxed()
    }

    fn open_stream(&self, options: StreamOptions) -> BoxFuture<'_, Result<ChangeStream, Error>> {
        let config = self.config.clone();
        run_blocking(move || start_threads(&config, options)).boxed()
    }
}

/// Starts both threads. The threads exit soon after the returned stream is dropped.
fn start_threads(config: &Kafka, options: StreamOptions) -> Result<ChangeStream, Error> {
    let StreamOptions { tables, resume_offset, committed_offset, watermark_interval } = options;
    let offset_client = KafkaClient::new(config)?;
    let message_client = KafkaClient::new(config)?;
    let ranges = offset_client.fetch_offset_ranges()?;
    let resume_position = match resume_offset.as_deref().and_then(KafkaPosition::parse) {
        Some(stored) => find_resume_position(&offset_client, &stored, &ranges)?,
        None => None,
    };
    let is_reset = resume_position.is_none();
    let position = match resume_position {
        Some(position) => position,
        None => find_end_position(&offset_client, ranges)?,
    };
    message_client.assign_partitions(&position.next_offsets)?;
    let reset_offset = is_reset.then(|| position.to_string());

    let (end_offset_sender, end_offset_receiver) = sync_channel(1);
    let (batch_sender, mut batch_receiver) = mpsc::channel(MAX_QUEUED_BATCHES);
    let reader =
        MessageReader::new(message_client, config.format(), tables, position, end_offset_receiver);
    spawn_thread("kafka-reader", move || reader.run_read_loop(&batch_sender))?;
    spawn_thread("kafka-offsets", move || {
        run_end_offset_loop(
            &offset_client,
            &committed_offset,
            watermark_interval,
            &end_offset_sender,
        );
    })?;
    let batches = stream::poll_fn(move |context| batch_receiver.poll_recv(context));
    Ok(ChangeStream { reset_offset, batches: batches.boxed() })
}

fn spawn_thread(name: &str, task: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let result = thread::Builder::new().name(name.into()).spawn(task);
    result
        .map(drop)
        .map_err(|error| Error::Unavailable(format!("cannot start thread `{name}`: {error}")))
}

/// Runs `task` on the blocking thread pool. Most librdkafka calls block, and so does dropping a
/// client.
async fn run_blocking<T: Send + 'static>(
    task: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    spawn_blocking(task).await.map_err(|_| {
        Error::Unavailable("the Kafka client's task panicked or was cancelled".into())
    })?
}
