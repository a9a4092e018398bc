//! Loads keys before they are requested, through the read path, at low priority.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::SetOnce;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::cache::read::CacheInner;
use crate::error::{BoxError, Error};
use crate::key::{Key, Keys};
use crate::load::LoadOptions;
use crate::origin::MAX_BATCH_SIZE;
use crate::time::{AtomicTimestamp, Timestamp};

/// The most keys that a scheduled warm-up holds in memory.
const MAX_KEYS: usize = 10_000_000;

/// An overloaded origin is retried after `RETRY_DELAY`, until it has accepted no key for `STALL_TIMEOUT`.
const RETRY_DELAY: Duration = Duration::from_millis(100);
const STALL_TIMEOUT: Duration = Duration::from_mins(1);

/// Loads every key that is not fresh, and returns the first error.
pub(in crate::cache) async fn warm_keys<K: Key, V: Send + Sync + 'static>(
    cache: &CacheInner<K, V>,
    keys: Vec<K>,
) -> Result<(), Error> {
    let origin = cache.loads.origin();
    let mut first_error = None;
    for batch in keys.chunks(MAX_BATCH_SIZE) {
        let mut remaining = batch.to_vec();
        let mut deadline = Timestamp::now() + STALL_TIMEOUT;
        while !remaining.is_empty() {
            // A batch of fresh keys would otherwise never yield.
            tokio::task::yield_now().await;
            let permit = if cache.loads.is_batched() {
                origin.warmup_permits().acquire().await.ok()
            } else {
                None
            };
            let mut reads = Vec::new();
            let group = cache.loads.build_group_options(remaining.len(), origin.warmup_permits());
            for (key, options) in remaining.iter().zip(group) {
                let options = LoadOptions { is_warmup: true, ..options };
                reads.push(Box::pin(cache.read_through(key.clone(), options)));
            }
            let results = join_all(reads).await;
            drop(permit);
            let key_count = remaining.len();
            for (key, result) in std::mem::take(&mut remaining).into_iter().zip(results) {
                match result {
                    Err(Error::Overloaded { .. }) => remaining.push(key),
                    result => first_error = first_error.or(result.err()),
                }
            }
            if remaining.len() < key_count {
                deadline = Timestamp::now() + STALL_TIMEOUT;
            } else if deadline < Timestamp::now() {
                return Err(origin.overloaded_error());
            } else {
                sleep(RETRY_DELAY).await;
            }
        }
    }
    first_error.map_or(Ok(()), Err)
}

/// Sets `warmed` after the first warm-up. `due_at` keeps the schedule when the task restarts.
pub(super) async fn run_warmup_loop<K: Key, V: Send + Sync + 'static>(
    cache: Arc<CacheInner<K, V>>,
    keys: Keys<K>,
    warmed: Arc<SetOnce<()>>,
    due_at: Arc<AtomicTimestamp>,
) {
    loop {
        if warmed.initialized() {
            sleep(due_at.get().remaining()).await;
        }
        let (task_cache, keys) = (cache.clone(), keys.clone());
        // In a task of its own, so that a panic in the user's code is only an error.
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let to_canonical = |key| Some(task_cache.keys.resolve(key).ok()?.key);
            let origin = task_cache.loads.origin();
            let keys = origin.run_with_permit(keys.collect(to_canonical, MAX_KEYS)).await?;
            let key_count = keys.len();
            warm_keys(&task_cache, keys).await?;
            Ok::<_, BoxError>(key_count)
        }));
        let name = cache.name();
        match task.await.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(keys) => tracing::info!(cache = name, keys, "the warm-up is complete"),
            Err(error) => {
                tracing::warn!(cache = name, error = error.to_string(), "the warm-up is incomplete")
            }
        }
        warmed.set(()).ok();
        let Some(interval) = cache.store.config().warm_every else { return };
        // With jitter, so that instances that started together drift apart.
        due_at.set(Timestamp::now() + (interval - (interval / 1000) * fastrand::u32(..100)));
    }
}
