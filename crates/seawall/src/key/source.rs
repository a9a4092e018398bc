use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryFutureExt, TryStreamExt};

use crate::error::BoxError;

const IDLE_TIMEOUT: Duration = Duration::from_mins(5);

/// A repeatable source of keys for a filter or a warm-up, such as a query.
///
/// Reading the source holds one of the origin's `max_concurrency` permits, and times out only if
/// no key arrives for five minutes. Keys that violate the cache's key rule are skipped.
#[derive(Clone)]
pub struct Keys<K>(Arc<dyn Fn() -> KeyStream<K> + Send + Sync>);

type KeyStream<K> = BoxStream<'static, Result<K, BoxError>>;

impl<K: Send + 'static> Keys<K> {
    /// Creates a source that streams its keys, so they need not all be in memory.
    pub fn stream<S, E>(open: impl Fn() -> S + Send + Sync + 'static) -> Self
    where
        S: Stream<Item = Result<K, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Self(Arc::new(move || open().map_err(Into::into).boxed()))
    }

    /// Creates a source that fetches all its keys in one call.
    pub fn list<F, E>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<K>, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Self::stream(move || fetch().map_ok(|keys| stream::iter(keys).map(Ok)).try_flatten_stream())
    }

    /// Reads all keys, and collects the results of `map_key`, which is `None` for an invalid key.
    pub(crate) async fn collect<T>(
        &self,
        mut map_key: impl FnMut(K) -> Option<T>,
        limit: usize,
    ) -> Result<Vec<T>, BoxError> {
        let mut chunks = self.0().ready_chunks(1024);
        let mut items = Vec::new();
        let mut key_count = 0;
        while let Some(chunk) = tokio::time::timeout(IDLE_TIMEOUT, chunks.next()).await? {
            key_count += chunk.len();
            for key in chunk {
                items.extend(map_key(key?));
            }
            if items.len() > limit {
                return Err(format!("the key source returned more than {limit} keys").into());
            }
            tokio::task::yield_now().await;
        }
        if items.is_empty() && key_count > 0 {
            return Err(format!("all {key_count} keys violate the cache's key rule").into());
        }
        Ok(items)
    }
}
