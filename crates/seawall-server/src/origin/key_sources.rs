//! The streams of keys for a cache's filter and warm-up.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::{FutureExt, Stream, TryStreamExt, stream};
use seawall::{BoxError, Keys};
use seawall_sql::KeyQuery;
use tokio::sync::SetOnce;
use tokio::task::spawn_blocking;

use super::connections::Connection;
use super::key_file::read_keys;
use super::sql_error::describe_sql_error;
use crate::config::{CacheConfig, SettingError, WarmupKeys};

/// The number of keys that one blocking task reads from a file.
const KEYS_PER_CHUNK: usize = 1024;

/// Set when every feed has finished its first attempt to start.
///
/// The first start of a feed clears its caches, which would discard an earlier warm-up or filter.
/// A cache with rules therefore lists no keys until this event.
pub type FeedsReady = Arc<SetOnce<()>>;

pub async fn open_filter_keys(
    cache: &CacheConfig,
    connection: &Connection,
    feeds_ready: Option<&FeedsReady>,
) -> Result<Option<Keys<String>>, SettingError> {
    let Some(filter) = &cache.filter else { return Ok(None) };
    let query = prepare_key_query(cache, "filter", filter.keys_query.trim(), connection).await?;
    Ok(Some(create_key_source(feeds_ready, move || query.stream())))
}

pub async fn open_warmup_keys(
    cache: &CacheConfig,
    connection: &Connection,
    config_directory: &Path,
    feeds_ready: Option<&FeedsReady>,
) -> Result<Option<Keys<String>>, SettingError> {
    let Some(warmup) = &cache.warmup else { return Ok(None) };
    Ok(Some(match &warmup.keys {
        WarmupKeys::Query(sql) => {
            let query = prepare_key_query(cache, "warm", sql, connection).await?;
            create_key_source(feeds_ready, move || query.stream())
        }
        WarmupKeys::File(path) => {
            let path = config_directory.join(path);
            check_warmup_file(cache, &path)?;
            create_key_source(feeds_ready, move || stream_key_file(path.clone()))
        }
    }))
}

/// Prepares `sql`, the `keys` query in the cache's table `table_name`.
pub async fn prepare_key_query(
    cache: &CacheConfig,
    table_name: &str,
    sql: &str,
    connection: &Connection,
) -> Result<KeyQuery, SettingError> {
    let database = connection.database().expect("only a SQL origin has a `keys` query");
    let query = database.keys(sql, cache.key_schema.types()).await;
    query.map_err(|error| {
        cache.path().join(table_name).join("keys").error(describe_sql_error(error))
    })
}

/// Reads the first key, because opening a directory succeeds and only reading it fails.
pub fn check_warmup_file(cache: &CacheConfig, path: &Path) -> Result<(), SettingError> {
    let first_key =
        File::open(path).and_then(|file| read_keys(BufReader::new(file)).next().transpose());
    first_key.map(drop).map_err(|error| {
        cache.path().join("warm.file").error(format!("must be the path of a file of keys: {error}"))
    })
}

/// If `feeds_ready` is given, a stream from `open_stream` is not polled until that event.
fn create_key_source<S, E>(
    feeds_ready: Option<&FeedsReady>,
    open_stream: impl Fn() -> S + Send + Sync + 'static,
) -> Keys<String>
where
    S: Stream<Item = Result<String, E>> + Send + 'static,
    E: Into<BoxError> + 'static,
{
    let feeds_ready = feeds_ready.cloned();
    Keys::stream(move || {
        let feeds_ready = feeds_ready.clone();
        let keys = open_stream();
        let delayed_keys = async move {
            if let Some(feeds_ready) = feeds_ready {
                feeds_ready.wait().await;
            }
            keys
        };
        delayed_keys.flatten_stream()
    })
}

fn stream_key_file(path: PathBuf) -> impl Stream<Item = io::Result<String>> + Send {
    let chunks = stream::try_unfold(None, move |open_reader| {
        let path = path.clone();
        let read_task = spawn_blocking(move || {
            let mut reader = match open_reader {
                Some(reader) => reader,
                None => read_keys(BufReader::new(File::open(path)?)),
            };
            let chunk = reader.by_ref().take(KEYS_PER_CHUNK).collect::<io::Result<Vec<_>>>()?;
            io::Result::Ok((!chunk.is_empty()).then_some((chunk, Some(reader))))
        });
        async { read_task.await? }
    });
    chunks.map_ok(|chunk| stream::iter(chunk.into_iter().map(Ok))).try_flatten()
}
