//! Shared fixtures and waits.
//!
//! A test must attribute every changed value to an invalidation by the feed, so no entry may be
//! reloaded for another reason. The TTL exceeds the duration of any test. An entry also goes stale
//! while its feed is stalled, so tests read a cache only after [`wait_until_fresh`].

use std::time::{Duration, Instant};

use seawall::{Cache, Key, Seawall, Source};
use seawall_feed::{Feed, FeedBuilder};
use seawall_sql::{Database, KeyType};
use testkit::{RedisServer, wait_until};

pub const MAX_STALENESS: Duration = Duration::from_secs(2);
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
pub const TTL: Duration = Duration::from_hours(1);

/// A cache whose values are rows in JSON format.
pub type RowCache<K = i64> = Cache<K, String>;

pub async fn connect_instance(redis: &RedisServer) -> Seawall {
    let builder = Seawall::redis(redis.url()).max_staleness(MAX_STALENESS);
    builder.timeout(Duration::from_secs(1)).connect().await.unwrap()
}

pub async fn open_database(url: impl Into<String>) -> Database {
    Database::at(url).timeout(REQUEST_TIMEOUT).open().await.unwrap()
}

/// Builds a cache of the rows of `sql`, whose key column is the integer `id`.
pub async fn build_row_cache(
    seawall: &Seawall,
    name: &str,
    database: &Database,
    sql: &str,
) -> RowCache {
    build_row_cache_with_key_type(seawall, name, database, sql, KeyType::Integer).await
}

pub async fn build_row_cache_with_key_type<K: Key>(
    seawall: &Seawall,
    name: &str,
    database: &Database,
    sql: &str,
    key_type: KeyType,
) -> RowCache<K> {
    let query = database.query(sql, "id").key_type(key_type).prepare().await.unwrap();
    let loader = move |key: K| {
        let load = query.load(vec![key]);
        async move {
            let json = load.await?.pop().map(|(_, json)| json).transpose()?;
            Ok::<_, seawall_sql::Error>(json.map(|json| String::from_utf8(json).unwrap()))
        }
    };
    seawall.cache(name).ttl(TTL).absent_ttl(TTL).loader(loader).build().unwrap()
}

/// Starts the feed, and waits until the feed has caught up.
pub async fn start_feed(builder: FeedBuilder) -> Feed {
    let feed = builder.start().await.unwrap();
    wait_until_caught_up(&feed).await;
    feed
}

/// Waits until `feed` has invalidated the keys of every write before this call.
pub async fn wait_until_caught_up(feed: &Feed) {
    let started_at = Instant::now();
    let is_caught_up = async || started_at.elapsed() > feed.lag().unwrap_or(Duration::MAX);
    wait_until("the feed has caught up", is_caught_up).await;
}

/// Waits until no entry can go stale within the next `MAX_STALENESS / 2`. A read that follows
/// immediately calls the loader only if the key was invalidated or was never cached. `feeds` must
/// contain every feed of the cache.
pub async fn wait_until_fresh(feeds: &[&Feed]) {
    let has_low_lag = |feed: &&Feed| feed.lag().is_some_and(|lag| lag < MAX_STALENESS / 2);
    wait_until("no feed is stalled", async || feeds.iter().all(has_low_lag)).await;
}

/// Waits until the local tier serves a row for `key` that contains `expected`. An empty `expected`
/// matches a negative entry. Never reads while one of `feeds` is stalled, so only an invalidation
/// can replace an older value.
pub async fn wait_for_local_value<K: Key>(
    feeds: &[&Feed],
    cache: &RowCache<K>,
    key: K,
    expected: &str,
) {
    wait_until(&format!("the local entry contains {expected:?}"), async || {
        wait_until_fresh(feeds).await;
        has_local_value(cache, &key, expected).await
    })
    .await;
}

/// Caches the row of `key`, which must contain `expected`, even while the feed is stalled. The row
/// may come from a reload of a stale entry, so this function does not verify an invalidation.
pub async fn populate_local_value<K: Key>(cache: &RowCache<K>, key: K, expected: &str) {
    let description = format!("the local entry is populated with {expected:?}");
    wait_until(&description, async || has_local_value(cache, &key, expected).await).await;
}

async fn has_local_value<K: Key>(cache: &RowCache<K>, key: &K, expected: &str) -> bool {
    let Ok(result) = cache.lookup(key).await else { return false };
    let is_match = match result.value() {
        Some(row) => !expected.is_empty() && row.contains(expected),
        None => expected.is_empty(),
    };
    is_match && result.source() == Source::Local && !result.is_stale()
}

/// Returns the SQL statements that a setup error tells the user to run.
pub fn extract_suggested_sql(message: &str) -> Vec<&str> {
    message.lines().filter_map(|line| Some(line.split_once("run: ")?.1)).collect()
}
