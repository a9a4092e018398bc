//! [`KeyQuery`]: a statement that streams keys.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use seawall::Key;

use crate::driver::Driver;
use crate::error::Error;
use crate::key_scan::{KeyScan, KeyStatement};

/// A validated statement that lists keys. Created by [`Database::keys`](crate::Database::keys)
/// or [`Database::related_keys`](crate::Database::related_keys). Cloning is cheap.
#[derive(Clone, Debug)]
pub struct KeyQuery {
    driver: Arc<dyn Driver>,
    timeout: Duration,
    statement: Arc<KeyStatement>,
}

impl KeyQuery {
    pub(crate) async fn prepare(
        driver: Arc<dyn Driver>,
        timeout: Duration,
        statement: KeyStatement,
    ) -> Result<Self, Error> {
        let query = Self { driver, timeout, statement: Arc::new(statement) };
        query.check().await.or_else(Error::ignore_transient)?;
        Ok(query)
    }

    /// Validates the statement against the database now, without running it.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the statement is invalid. [`Error::Unreachable`] or
    /// [`Error::Timeout`] if the database does not respond.
    pub async fn check(&self) -> Result<(), Error> {
        self.driver.clone().validate_key_statement(self.statement.clone()).await
    }

    /// The statement's text, without a trailing semicolon. A feed hashes this text into the
    /// fingerprint that it stores in Redis, so the text must be the same in every release.
    #[doc(hidden)]
    pub fn sql(&self) -> String {
        self.statement.template.to_source()
    }

    /// Runs the statement and yields each key as its row arrives, so memory use does not grow
    /// with the number of keys. NULL is skipped, as is any value that is not a valid key of both
    /// the statement's [`KeyType`](crate::KeyType) and `K`.
    ///
    /// The stream holds one of the pool's connections from its first poll. The pool's timeout
    /// does not apply. Dropping the stream cancels the query.
    ///
    /// # Errors
    ///
    /// If the query fails, the stream's last item is the error. A stream that ends without an
    /// error has yielded every key.
    pub fn stream<K: Key>(&self) -> impl Stream<Item = Result<K, Error>> + Send + use<K> {
        self.stream_for(Vec::new())
    }

    /// Like [`stream`](Self::stream), for a statement from
    /// [`Database::related_keys`](crate::Database::related_keys).
    ///
    /// `values` are bound to `{keys}` with the type of the column that they are compared with.
    /// A value that is invalid for that type matches no row. The stream may yield duplicates.
    ///
    /// # Errors
    ///
    /// As for [`stream`](Self::stream). The stream also fails with [`Error::Timeout`] if the
    /// database needs longer than the pool's timeout to return the next 1,024 keys.
    pub fn stream_for<K: Key>(
        &self,
        values: Vec<String>,
    ) -> impl Stream<Item = Result<K, Error>> + Send + use<K> {
        let Self { driver, timeout, statement } = self.clone();
        let chunks = stream::once(async move {
            let (scan, receiver) = KeyScan::new(statement, values, timeout);
            stream::try_unfold((receiver, driver.start_scan(scan)), |(mut receiver, scan)| async {
                match receiver.recv().await {
                    Some(chunk) => Ok(Some((chunk, (receiver, scan)))),
                    // A failure also closes the channel, and must not look like the end of the
                    // keys: a filter built from some of the keys would reject the others.
                    None => scan.await.map(|()| None),
                }
            })
        });
        let parse_chunk = |chunk: Vec<String>| {
            stream::iter(chunk.into_iter().filter_map(|text| K::parse(&text))).map(Ok)
        };
        chunks.flatten().map_ok(parse_chunk).try_flatten().boxed()
    }
}
