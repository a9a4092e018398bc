//! Deletes entries from Redis, and retries until Redis acknowledges the deletion.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use redis::pipe;
use tokio::time::sleep;

use super::header::{Header, LAG_UNTIL_OFFSET};
use super::invalidation_log::InvalidationLog;
use crate::redis::{AckStatus, ENTRY_MAGIC, RedisClient, RedisResult, Shard, build_script};
use crate::time::Timestamp;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const MAX_CONCURRENT_RETRIES: usize = 256;

/// An acknowledged invalidation is replayed after a failover for at least this long.
const MIN_RETENTION: Duration = Duration::from_mins(1);

/// An invalidation of one key or of the whole cache. Dropping it, sent or not, records it in the log.
pub(crate) struct Invalidation<'a> {
    client: &'a RedisClient,
    log: &'a InvalidationLog,
    key: Option<&'a str>,
    started_at: Timestamp,
    /// The primary epochs that acknowledged it.
    epochs: Vec<u64>,
}

impl<'a> Invalidation<'a> {
    pub(super) fn new(
        client: &'a RedisClient,
        log: &'a InvalidationLog,
        key: Option<&'a str>,
        started_at: Timestamp,
    ) -> Self {
        Self { client, log, key, started_at, epochs: Vec::new() }
    }

    pub async fn send(mut self) -> RedisResult<()> {
        let Some(key) = self.key else {
            let table = self.client.routing_table();
            return self.clear_shards(table.shards.iter().collect()).await;
        };
        let lag_millis = self.log.replica_lag().as_micros().div_ceil(1000) as u64;
        let lag_marker = &Header::default().encode()[..LAG_UNTIL_OFFSET];
        let mut script = build_script(include_str!("scripts/invalidate.lua"), &[key]);
        script.arg(&ENTRY_MAGIC[..]).arg(lag_marker).arg(lag_millis);
        self.epochs.push(self.client.execute::<()>(key, &script).await?.1);
        Ok(())
    }

    async fn clear_shards(mut self, shards: Vec<&Shard>) -> RedisResult<()> {
        let results = join_all(shards.into_iter().map(|shard| self.clear_shard(shard))).await;
        self.epochs.extend(results.iter().flatten());
        results.into_iter().try_for_each(|result| result.map(drop))
    }

    /// Deletes the generation under every hash tag, since instances may use different ones while slots migrate.
    async fn clear_shard(&self, shard: &Shard) -> RedisResult<u64> {
        let (connection, status) = shard.get_primary()?.wait_until_trusted().await?;
        let delete_generation = |&hash_tag: &u16| async move {
            let key = self.client.keyspace().generation_key(hash_tag, self.log.cache());
            self.client.execute_on::<()>(shard.get_primary()?, pipe().del(&key)).await
        };
        for result in join_all(shard.hash_tags.iter().map(delete_generation)).await {
            result?;
        }
        // Without tracking, a heartbeat sent before the deletion could still install the old generation.
        connection.remove_generation(self.log.cache());
        Ok(status.primary_epoch)
    }
}

impl Drop for Invalidation<'_> {
    fn drop(&mut self) {
        let started_at = self.started_at;
        let Some(key) = self.key else {
            return self.log.record_clear(started_at, std::mem::take(&mut self.epochs));
        };
        let acknowledged = self.epochs.pop().map(|epoch| (epoch, Timestamp::now()));
        let status = AckStatus { started_at, acknowledged };
        self.log.record_key(key, status, || self.client.shard_epochs());
    }
}

type Logs = Mutex<HashMap<String, Arc<InvalidationLog>>>;

/// Owns the logs of one instance's caches, which are retried while the client lives. A log with records outlives its
/// cache, and passes to the next cache of that name.
pub(crate) struct InvalidationRetrier {
    client: RedisClient,
    logs: Arc<Logs>,
}

impl InvalidationRetrier {
    pub fn new(client: RedisClient) -> Self {
        let logs = Arc::<Logs>::default();
        let task_logs = logs.clone();
        client.run_periodically(RETRY_INTERVAL, move |client| {
            retry_pending(client, task_logs.clone())
        });
        Self { client, logs }
    }

    pub fn client(&self) -> &RedisClient {
        &self.client
    }

    pub(super) fn get_log(&self, cache: &str, replica_lag: Duration) -> Arc<InvalidationLog> {
        let mut logs = self.logs.lock();
        let log = logs.entry(cache.into()).or_insert_with(|| Arc::new(InvalidationLog::new(cache)));
        log.set_replica_lag(replica_lag);
        log.clone()
    }

    pub async fn wait_until_acknowledged(&self) {
        let subscribers = self.client.subscribers();
        let has_pending = |log: &Arc<InvalidationLog>| {
            log.count_pending(&self.client.shard_epochs()) > 0
                || subscribers.notify(log.cache(), |cache| cache.has_pending_writes()) == Some(true)
        };
        while list_logs(&self.logs).iter().any(has_pending) {
            sleep(RETRY_INTERVAL).await;
        }
    }
}

fn list_logs(logs: &Logs) -> Vec<Arc<InvalidationLog>> {
    let mut logs = logs.lock();
    logs.retain(|_, log| Arc::strong_count(log) > 1 || log.has_records());
    logs.values().cloned().collect()
}

/// A retry that fails stays pending, so its error needs no handling.
async fn retry_pending(client: RedisClient, logs: Arc<Logs>) {
    let retention = MIN_RETENTION.max(client.config().max_staleness * 2);
    for log in list_logs(&logs) {
        if !log.has_records() {
            continue;
        }
        let (client, log, epochs) = (&client, &*log, client.shard_epochs());
        let batch = log.take_retry_batch(&epochs, retention, Timestamp::now());
        if let Some((started_at, indexes)) = batch.clear.filter(|clear| !clear.1.is_empty()) {
            let shards = indexes.into_iter().map(|index| &epochs.table.shards[index]).collect();
            Invalidation::new(client, log, None, started_at).clear_shards(shards).await.ok();
        }
        let retry_key = |(key, started_at): (Box<str>, Timestamp)| async move {
            Invalidation::new(client, log, Some(&key), started_at).send().await.ok();
        };
        stream::iter(batch.keys).for_each_concurrent(MAX_CONCURRENT_RETRIES, retry_key).await;
    }
}
