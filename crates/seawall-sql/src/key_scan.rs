//! One execution of a statement that lists keys. Keys go to the consumer in chunks through a
//! bounded channel, so a slow consumer applies backpressure to the query.

use std::sync::Arc;
use std::time::Duration;

use seawall::Parts;
use tokio::sync::mpsc::{self, Receiver, Sender};

use crate::deadline::Deadline;
use crate::error::Error;
use crate::key::KeyType;
use crate::template::Template;
use crate::value::{Row, Value};

/// Keys per chunk: enough to amortize the cost of waking the consumer's task.
const CHUNK_SIZE: usize = 1024;

/// The number of chunks by which the query may run ahead of the consumer.
const CHANNEL_CAPACITY: usize = 4;

/// A statement that selects keys.
#[derive(Debug)]
pub(crate) struct KeyStatement {
    pub template: Template,
    /// The type of each selected column.
    pub key_types: Vec<KeyType>,
}

impl KeyStatement {
    pub fn validate_column_count(&self, column_count: usize) -> Result<(), Error> {
        let message = match self.key_types.len() {
            expected if expected == column_count => return Ok(()),
            1 => "must select one column, as in SELECT id FROM product".into(),
            expected => format!("must select {expected} columns, one for each part of the key"),
        };
        Err(self.template.config_error(message))
    }
}

/// The producer side of a scan. A driver passes it each row.
pub(crate) struct KeyScan {
    statement: Arc<KeyStatement>,
    /// The values to bind to `{keys}`.
    values: Arc<[String]>,
    deadline: Arc<Deadline>,
    sender: Sender<Vec<String>>,
    chunk: Vec<String>,
    progress: ScanProgress,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ScanProgress {
    /// No rows, or only rows with a NULL.
    Empty,
    /// At least one row without a NULL, but no valid key.
    OnlyInvalidKeys,
    FoundKeys,
}

impl KeyScan {
    /// Returns the scan and the receiver of its chunks. `timeout` limits the time per chunk, and
    /// applies only to a statement with `{keys}`.
    pub fn new(
        statement: Arc<KeyStatement>,
        values: Vec<String>,
        timeout: Duration,
    ) -> (Self, Receiver<Vec<String>>) {
        let (sender, receiver) = mpsc::channel(CHANNEL_CAPACITY);
        let deadline = Deadline::new(statement.template.has_placeholders().then_some(timeout));
        let scan = Self {
            statement,
            values: values.into(),
            deadline: Arc::new(deadline),
            sender,
            chunk: Vec::new(),
            progress: ScanProgress::Empty,
        };
        (scan, receiver)
    }

    pub fn statement(&self) -> &Arc<KeyStatement> {
        &self.statement
    }

    pub fn values(&self) -> &Arc<[String]> {
        &self.values
    }

    pub fn deadline(&self) -> &Arc<Deadline> {
        &self.deadline
    }

    /// Returns a predicate that becomes true when the consumer drops its stream. The predicate
    /// does not keep the channel open.
    #[cfg(feature = "sqlite")]
    pub fn build_cancellation_check(&self) -> impl Fn() -> bool + Clone + Send + use<> {
        let sender = self.sender.downgrade();
        move || sender.upgrade().is_none_or(|sender| sender.is_closed())
    }

    /// Adds the key in `row` to the current chunk, or skips the row if it has no valid key.
    pub fn push_row(&mut self, row: &impl Row) {
        let key_types = &self.statement.key_types[..];
        let read_part = |index: usize| row.get_value(index)?.to_key(key_types[index]);
        let key = if key_types.len() == 1 {
            read_part(0)
        } else {
            let parts: Option<_> = (0..key_types.len()).map(read_part).collect();
            parts.map(|parts| Parts(parts).to_string())
        };
        let is_null = |index| row.get_value(index).is_none_or(|value| value == Value::Null);
        if let Some(key) = key {
            self.chunk.push(key);
            self.progress = ScanProgress::FoundKeys;
        } else if !(0..key_types.len()).any(is_null) {
            self.progress = self.progress.max(ScanProgress::OnlyInvalidKeys);
        }
    }

    pub fn is_chunk_full(&self) -> bool {
        self.chunk.len() >= CHUNK_SIZE
    }

    /// If true, restarting the scan would yield duplicate keys.
    #[cfg(feature = "_network")]
    pub fn has_found_keys(&self) -> bool {
        self.progress == ScanProgress::FoundKeys
    }

    /// Sends the current chunk. Fails if the consumer has dropped its stream.
    pub async fn send_chunk(&mut self) -> Result<(), Error> {
        self.deadline.pause();
        let result = self.sender.send(std::mem::take(&mut self.chunk)).await;
        self.deadline.reset();
        result.map_err(|_| Error::Timeout)
    }

    /// Sends the last chunk.
    pub async fn finish(&mut self) -> Result<(), Error> {
        // A few related rows may all have invalid keys. If a whole table has no valid key, the
        // statement selects the wrong column.
        let template = &self.statement.template;
        if self.progress == ScanProgress::OnlyInvalidKeys && !template.has_placeholders() {
            let message = "returns no value of the key's type; select the key column";
            return Err(template.config_error(message));
        }
        self.send_chunk().await
    }
}
