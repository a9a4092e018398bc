//! A user's loader, with its future and error types erased.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};

use super::batcher::{BatchGroup, Batcher};
use super::executor::{CallOptions, Loaded, Origin, QUEUE_TIMEOUT};
use crate::error::{BoxError, Error};
use crate::key::Key;
use crate::time::Timestamp;

type LoadFuture<V> = BoxFuture<'static, Result<Option<V>, BoxError>>;

/// The loader of a cache.
pub(crate) enum Loader<K, V> {
    Single(Arc<dyn Fn(K) -> LoadFuture<V> + Send + Sync>),
    Batch(Arc<Batcher<K, V>>),
}

impl<K: Key, V: Send + 'static> Loader<K, V> {
    pub fn single<F, E: Into<BoxError>>(load: impl Fn(K) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
    {
        Self::Single(Arc::new(move |key| box_future(load(key))))
    }

    pub fn batch<F, Rows, E, KeyError>(load: impl Fn(Vec<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Rows, E>> + Send + 'static,
        Rows: IntoIterator<Item = (K, Result<V, KeyError>)> + 'static,
        E: Into<BoxError>,
        KeyError: Into<BoxError>,
    {
        let convert_rows = |rows: Rows| {
            rows.into_iter().map(|(key, row)| (key, row.map_err(Error::loader))).collect()
        };
        let load = move |keys| box_future(load(keys).map_ok(convert_rows));
        Self::Batch(Arc::new(Batcher::new(Arc::new(load))))
    }

    pub fn is_batch(&self) -> bool {
        matches!(self, Self::Batch(_))
    }

    /// Only a batch loader uses `group`.
    pub fn to_load_fn(&self, group: Option<BatchGroup>) -> LoadFn<K, V> {
        match self {
            Self::Single(load) => {
                let load = load.clone();
                LoadFn::Single(Box::new(move |key| load(key)))
            }
            Self::Batch(batcher) => LoadFn::Batch(batcher.clone(), group),
        }
    }
}

/// The loader for one load.
pub(crate) enum LoadFn<K, V> {
    Single(Box<dyn FnOnce(K) -> LoadFuture<V> + Send>),
    Batch(Arc<Batcher<K, V>>, Option<BatchGroup>),
}

impl<K: Key, V: Send + 'static> LoadFn<K, V> {
    pub fn single<F, E: Into<BoxError>>(load: impl FnOnce(K) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
    {
        Self::Single(Box::new(|key| box_future(load(key))))
    }

    /// `load_id` identifies the cache and the key, to detect a loader that reads its own key.
    pub async fn load(
        self,
        origin: &Origin,
        key: K,
        load_id: u64,
        options: CallOptions<'_>,
    ) -> Result<Loaded<Option<V>>, Error> {
        match self {
            // Boxed, so that this branch does not enlarge the future of a batched load.
            Self::Single(load) => {
                let call = async {
                    let deadline = Timestamp::now() + QUEUE_TIMEOUT;
                    let slot = origin.acquire_slot(options, deadline).await?;
                    let future = async { load(key).await };
                    origin.call_loader(slot, options, vec![load_id], deadline, future).await
                };
                Box::pin(call).await
            }
            Self::Batch(batcher, group) => batcher.load(origin, key, load_id, options, group).await,
        }
    }
}

fn box_future<T, E: Into<BoxError>>(
    future: impl Future<Output = Result<T, E>> + Send + 'static,
) -> BoxFuture<'static, Result<T, BoxError>> {
    async { future.await.map_err(Into::into) }.boxed()
}
