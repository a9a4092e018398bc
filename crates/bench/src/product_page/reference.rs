//! The reference design: well-tuned, hand-written two-tier caching.
//!
//! A read checks a Bloom filter, then moka, which coalesces misses, then Redis. On a miss, it
//! acquires a `SET NX` lock and runs a prepared statement, or polls every 50 ms if the lock is
//! held. Negative results are cached too. After a commit, the writer deletes the keys from Redis
//! and from its own instance, and notifies the other instance through pub/sub. Behind hyper, both
//! instances are notified through pub/sub, and they cache the JSON without decoding it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use deadpool_postgres::{Manager, Pool};
use fastbloom::BloomFilter;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use redis::AsyncCommands;
use redis::cluster_async::ClusterConnection;
use tokio_postgres::{NoTls, Row};

use super::config::{POOL_SIZE, TTL, get_local_capacity};
use super::table::{ProductRow, SELECT, SELECT_IDS, get_product_count};
use crate::shards::connect_to_cluster;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const CHANNEL: &str = "changed";

/// The representation of a product in the local tier.
pub trait LocalValue: Clone + Send + Sync + 'static {
    fn from_json(json: String) -> Self;
    fn from_origin(page: ProductRow, json: String) -> Self;
}

impl LocalValue for Arc<ProductRow> {
    fn from_json(json: String) -> Self {
        Arc::new(serde_json::from_str(&json).unwrap())
    }

    fn from_origin(page: ProductRow, _: String) -> Self {
        Arc::new(page)
    }
}

impl LocalValue for Bytes {
    fn from_json(json: String) -> Self {
        json.into()
    }

    fn from_origin(_: ProductRow, json: String) -> Self {
        json.into()
    }
}

pub struct ReferenceCache<V> {
    filter: BloomFilter,
    moka: moka::future::Cache<i64, Option<V>>,
    redis: ClusterConnection,
    pool: Pool,
    select: String,
}

/// The hash tag places an entry and its lock on the same node, so that they can share a pipeline.
fn format_redis_key(id: i64) -> String {
    format!("product:{{{id}}}")
}

fn decode_row(row: &Row) -> ProductRow {
    ProductRow {
        id: row.get(0),
        version: row.get(1),
        name: row.get(2),
        brand: row.get(3),
        price_cents: row.get(4),
        in_stock: row.get(5),
        description: row.get(6),
    }
}

fn build_pool(postgres: &str) -> Pool {
    let manager = Manager::new(postgres.parse().unwrap(), NoTls);
    Pool::builder(manager).max_size(POOL_SIZE).build().unwrap()
}

impl<V: LocalValue> ReferenceCache<V> {
    pub async fn start(redis: &str, postgres: &str) -> Self {
        let pool = build_pool(postgres);
        let mut filter =
            BloomFilter::with_false_pos(0.01).expected_items(get_product_count() as usize);
        for row in pool.get().await.unwrap().query(SELECT_IDS, &[]).await.unwrap() {
            filter.insert(&row.get::<_, i64>(0));
        }
        let moka =
            moka::future::Cache::builder().max_capacity(get_local_capacity()).time_to_live(TTL);
        let redis = connect_to_cluster(redis).await;
        let select = format!("{SELECT} = $1");
        Self { filter, moka: moka.build(), redis, pool, select }
    }

    /// Spawns a task that applies the writer's invalidation messages until Redis stops.
    pub async fn subscribe_to_invalidations(&self, redis: &str) {
        let mut messages = redis::Client::open(redis).unwrap().get_async_pubsub().await.unwrap();
        messages.subscribe(CHANNEL).await.unwrap();
        let moka = self.moka.clone();
        tokio::spawn(async move {
            while let Some(message) = messages.on_message().next().await {
                for id in serde_json::from_slice::<Vec<i64>>(message.get_payload_bytes()).unwrap() {
                    moka.invalidate(&id).await;
                }
            }
        });
    }

    pub async fn get(&self, id: i64) -> Option<V> {
        if !self.filter.contains(&id) {
            return None;
        }
        // A separate `get` is faster for a hit, because it does not build the large future of a
        // miss.
        match self.moka.get(&id).await {
            Some(value) => value,
            None => Box::pin(self.moka.get_with(id, self.read_redis_or_load(id))).await,
        }
    }

    async fn read_redis_or_load(&self, id: i64) -> Option<V> {
        let mut redis = self.redis.clone();
        let key = format_redis_key(id);
        let decode = |json: String| (!json.is_empty()).then(|| V::from_json(json));
        loop {
            if let Some(json) = redis.get(&key).await.unwrap() {
                return decode(json);
            }
            let lock = format!("lock:{key}");
            let mut try_lock = redis::pipe();
            try_lock.cmd("SET").arg(&lock).arg(&["1", "NX", "EX", "3"]).get(&key);
            match try_lock.query_async(&mut redis).await.unwrap() {
                (true, None) => return self.load_and_store(id, &key, &lock).await,
                (false, None) => tokio::time::sleep(POLL_INTERVAL).await,
                (has_lock, Some(json)) => {
                    if has_lock {
                        let () = redis.del(lock).await.unwrap();
                    }
                    return decode(json);
                }
            }
        }
    }

    async fn load_and_store(&self, id: i64, key: &str, lock: &str) -> Option<V> {
        let client = self.pool.get().await.unwrap();
        let select = client.prepare_cached(&self.select).await.unwrap();
        let page = client.query_opt(&select, &[&id]).await.unwrap().as_ref().map(decode_row);
        drop(client);
        let json = page.as_ref().map(|page| serde_json::to_string(page).unwrap());
        let mut store = redis::pipe();
        match &json {
            Some(json) => store.set_ex(key, json, TTL.as_secs()),
            None => store.set_ex(key, "", 30),
        };
        store.del(lock).exec_async(&mut self.redis.clone()).await.unwrap();
        Some(V::from_origin(page?, json?))
    }
}

/// Invalidates `ids` after the writer's commit.
pub async fn invalidate_keys<V: LocalValue>(
    redis: &ClusterConnection,
    writer_instance: Option<&ReferenceCache<V>>,
    ids: &[i64],
) {
    let delete = async |&id: &i64| redis.clone().del::<_, ()>(format_redis_key(id)).await;
    try_join_all(ids.iter().map(delete)).await.unwrap();
    if let Some(writer_instance) = writer_instance {
        for id in ids {
            writer_instance.moka.invalidate(id).await;
        }
    }
    let () = redis.clone().publish(CHANNEL, serde_json::to_vec(ids).unwrap()).await.unwrap();
}

/// Writes every product to Redis.
pub async fn warm_redis(redis: &ClusterConnection, postgres: &str) {
    let client = build_pool(postgres).get().await.unwrap();
    let rows = client.query_raw(&format!("{SELECT} >= $1"), [0_i64]).await.unwrap();
    let store = async |page: ProductRow| {
        let json = serde_json::to_vec(&page).unwrap();
        let () =
            redis.clone().set_ex(format_redis_key(page.id), json, TTL.as_secs()).await.unwrap();
    };
    let pages = rows.map(|row| decode_row(&row.unwrap()));
    pages.for_each_concurrent(512, store).await;
}

/// The entry point of the `reference` role: one instance behind hyper.
pub async fn serve(port: &str, redis: &str, postgres: &str) {
    let reference = &*Box::leak(Box::new(ReferenceCache::<Bytes>::start(redis, postgres).await));
    reference.subscribe_to_invalidations(redis).await;
    crate::http::serve(port.parse().unwrap(), move |id| reference.get(id as i64)).await
}
