//! The key-value store of the cache-aside variant: Redis, or an in-process map without Redis.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, cmd};
use tokio_util::task::AbortOnDropHandle;

use super::deployment::REDIS_TIMEOUT;

/// The interval between connection checks. It is close to Seawall's reconnection delay.
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The connection to the primary, or `None` while no node is the primary.
type SharedConnection = Arc<Mutex<Option<MultiplexedConnection>>>;

pub enum CacheAsideStore {
    Redis { connection: SharedConnection, _reconnect_task: AbortOnDropHandle<()> },
    Memory(Mutex<HashMap<String, MemoryEntry>>),
}

pub struct MemoryEntry {
    value: i64,
    expires_at: Instant,
}

impl CacheAsideStore {
    /// Connects to the primary among `urls`, and reconnects after a restart or a promotion.
    /// If `urls` is empty, the store is in memory.
    pub async fn open(urls: Vec<String>) -> anyhow::Result<Self> {
        if urls.is_empty() {
            return Ok(Self::Memory(Mutex::default()));
        }
        let primary =
            connect_to_primary(&urls).await.context("cannot connect to the drill's Redis")?;
        let connection = Arc::new(Mutex::new(Some(primary)));
        let reconnect_task = tokio::spawn(run_reconnect_loop(connection.clone(), urls));
        Ok(Self::Redis { connection, _reconnect_task: AbortOnDropHandle::new(reconnect_task) })
    }

    pub async fn get(&self, key: &str) -> anyhow::Result<Option<i64>> {
        match self {
            Self::Redis { connection, .. } => send_command(connection, cmd("GET").arg(key)).await,
            Self::Memory(entries) => Ok(entries
                .lock()
                .get(key)
                .filter(|entry| Instant::now() < entry.expires_at)
                .map(|entry| entry.value)),
        }
    }

    pub async fn set(&self, key: &str, value: i64, ttl: Duration) -> anyhow::Result<()> {
        match self {
            Self::Redis { connection, .. } => {
                let ttl_ms = ttl.as_millis() as u64;
                send_command(connection, cmd("SET").arg(key).arg(value).arg("PX").arg(ttl_ms)).await
            }
            Self::Memory(entries) => {
                let entry = MemoryEntry { value, expires_at: Instant::now() + ttl };
                entries.lock().insert(key.into(), entry);
                Ok(())
            }
        }
    }

    pub async fn delete(&self, key: &str) -> anyhow::Result<()> {
        match self {
            Self::Redis { connection, .. } => send_command(connection, cmd("DEL").arg(key)).await,
            Self::Memory(entries) => {
                entries.lock().remove(key);
                Ok(())
            }
        }
    }

    /// Returns the value after the decrement.
    pub async fn decrement(&self, key: &str) -> anyhow::Result<i64> {
        match self {
            Self::Redis { connection, .. } => send_command(connection, cmd("DECR").arg(key)).await,
            Self::Memory(entries) => {
                let mut entries = entries.lock();
                let entry =
                    entries.get_mut(key).with_context(|| format!("counter `{key}` is not set"))?;
                entry.value -= 1;
                Ok(entry.value)
            }
        }
    }
}

async fn send_command<T: FromRedisValue>(
    connection: &SharedConnection,
    command: &Cmd,
) -> anyhow::Result<T> {
    let mut connection = connection.lock().clone().context("Redis has no reachable primary")?;
    Ok(command.query_async(&mut connection).await?)
}

async fn run_reconnect_loop(connection: SharedConnection, urls: Vec<String>) {
    loop {
        tokio::time::sleep(HEALTH_CHECK_INTERVAL).await;
        if send_command::<()>(&connection, &cmd("PING")).await.is_err() {
            let primary = connect_to_primary(&urls).await;
            *connection.lock() = primary;
        }
    }
}

async fn connect_to_primary(urls: &[String]) -> Option<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(REDIS_TIMEOUT * 4))
        .set_response_timeout(Some(REDIS_TIMEOUT));
    for url in urls {
        let client = redis::Client::open(url.as_str()).ok()?;
        let Ok(mut connection) = client.get_multiplexed_async_connection_with_config(&config).await
        else {
            continue;
        };
        let info = cmd("INFO").arg("replication").query_async::<String>(&mut connection).await;
        if info.is_ok_and(|info| info.contains("role:master")) {
            return Some(connection);
        }
    }
    None
}
