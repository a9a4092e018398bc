//! The task that keeps a node connected and sends its heartbeats.
//!
//! A frozen server does not disconnect, so the absence of invalidation messages proves nothing.
//! A reply does: it follows every message that was due when its command was sent.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use redis::{InfoDict, cmd, pipe};
use tokio::time::{sleep, timeout};
use xxhash_rust::xxh3::xxh3_64;

use super::Node;
use super::connection_state::{Generation, Generations, NodeStatus, Tracking};
use super::tracking::TrackingConnection;
use crate::redis::error::{RedisError, RedisResult, parse_reply};
use crate::redis::script::generate_token;
use crate::redis::shared::Shared;
use crate::resilience::LogThrottle;
use crate::time::Timestamp;

const RECONNECT_DELAY_MILLIS: std::ops::Range<u64> = 50..200;

/// Hash tags that are tried for the generation keys. Only one in a migrating slot fails.
const MAX_HASH_TAG_ATTEMPTS: usize = 4;

pub(in crate::redis) struct NodeMonitor {
    shared: Arc<Shared>,
    node: Arc<Node>,
    is_healthy: bool,
    log_throttle: LogThrottle,
}

impl NodeMonitor {
    pub fn new(shared: Arc<Shared>, node: Arc<Node>) -> Self {
        node.health.send_replace(None);
        Self { shared, node, is_healthy: false, log_throttle: LogThrottle::default() }
    }

    pub async fn run(mut self) {
        loop {
            let Err(error) = self.run_connection().await;
            self.node.disconnect();
            self.report_health(Err(error));
            sleep(Duration::from_millis(fastrand::u64(RECONNECT_DELAY_MILLIS))).await;
        }
    }

    async fn run_connection(&mut self) -> RedisResult<Infallible> {
        let shared = self.shared.clone();
        let node = self.node.clone();
        let timed_out = |_| RedisError::timed_out(&node.address);
        let connect = timeout(shared.config.connect_timeout(), self.connect());
        let connection = Arc::new(connect.await.map_err(timed_out)??);
        node.breaker.close();
        *node.connection.write() = Some(connection.clone());
        // A slow heartbeat is awaited, since its reply makes the local entries valid again.
        let heartbeat_timeout = shared.config.max_staleness.max(shared.config.connect_timeout());
        loop {
            let was_trusted = node.get_trusted().is_ok();
            let heartbeat = timeout(heartbeat_timeout, self.send_heartbeat(&connection));
            match heartbeat.await.map_err(timed_out)? {
                Ok(()) => {
                    self.is_healthy &= was_trusted && !self.probe_breaker(&connection).await;
                    self.report_health(node.get_trusted().map(drop));
                }
                Err(error @ RedisError::Server { .. }) => {
                    connection.state.write().fail_requests();
                    self.report_health(Err(error));
                }
                Err(error) => return Err(error),
            }
            let interval = shared.config.heartbeat_interval();
            timeout(interval, node.heartbeat_request.notified()).await.ok();
        }
    }

    async fn connect(&self) -> RedisResult<TrackingConnection> {
        let Node { address, heartbeat_request, .. } = &*self.node;
        let tracked =
            TrackingConnection::open(&self.shared, address, heartbeat_request.clone()).await?;
        if self.node.is_replica() {
            tracked.connection.query_if_allowed::<()>(&cmd("READONLY")).await?;
        }
        Ok(tracked)
    }

    /// Probes an open circuit breaker, so that no caller has to. Returns whether the breaker closed.
    async fn probe_breaker(&self, tracked: &TrackingConnection) -> bool {
        let ping = async { tracked.connection.query(&cmd("PING")).await };
        self.node.is_breaker_open()
            && matches!(timeout(self.node.timeout, ping).await, Ok(Ok(())))
            && self.node.breaker.close_if_wait_elapsed(Timestamp::now())
    }

    fn report_health(&mut self, health: RedisResult<()>) {
        let Self { shared, node, is_healthy, log_throttle } = self;
        match &health {
            Ok(()) if !*is_healthy => {
                shared.rotate_bypass_token();
                let tracking =
                    node.get_connection().is_ok_and(|c| c.tracking() == Tracking::Verified);
                tracing::info!(node = %node.address, tracking, "a Redis node is available");
            }
            // A replica is never trusted before its primary's second heartbeat.
            Err(_) if node.is_replica() && node.health.borrow().is_none() => {}
            Err(error) if log_throttle.try_acquire() || *is_healthy => {
                tracing::warn!(%error, "a Redis node is unavailable");
                shared.topology_refresh.notify_one();
            }
            _ => {}
        }
        *is_healthy = health.is_ok();
        node.health.send_replace(Some(health));
    }

    async fn send_heartbeat(&self, tracked: &TrackingConnection) -> RedisResult<()> {
        let Self { shared, node, .. } = self;
        let TrackingConnection { connection, id, state } = tracked;
        let checked_at = Timestamp::now();
        let mut clock = state.read().status().clock;
        let redis_time = match connection.query_if_allowed::<(u32, u32)>(&cmd("TIME")).await? {
            Some((seconds, micros)) => u64::from(seconds) * 1_000_000 + u64::from(micros),
            None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64,
        };
        clock.observe(redis_time, checked_at, Timestamp::now());

        let info = connection.query_info("replication").await?.unwrap_or_else(|| InfoDict::new(""));
        if !node.is_replica() && info.get::<String>("role").is_some_and(|role| role != "master") {
            state.write().close();
            shared.topology_refresh.notify_one();
            return Err(RedisError::unavailable(&node.address, "is no longer a primary"));
        }
        let generations = self.read_generations(tracked, redis_time).await?;
        self.verify_tracking(tracked).await?;

        // Behind a proxy, INFO may describe a different server each time.
        let is_direct = tracked.tracking() != Tracking::Unavailable;
        let replication_id = info.get::<String>("master_replid").filter(|_| is_direct);
        let replication_id = replication_id.map_or(0, |id| xxh3_64(id.as_bytes()).max(1));
        let replication_offset = info.get("master_repl_offset").unwrap_or(0);
        let mut trusted_until =
            node.quorum_valid_until().min(checked_at + shared.config.max_staleness);
        if let Some(primary) = &node.primary {
            let primary = primary.get_connection()?;
            let primary = primary.state.read();
            let replica_limit = primary.replica_trusted_until(replication_id, replication_offset);
            trusted_until = trusted_until.min(replica_limit);
            clock = primary.status().clock;
        }
        let primary_epoch = if replication_id == 0 { *id } else { replication_id };
        let status = NodeStatus { replication_id, primary_epoch, clock, checked_at, trusted_until };
        let cleared_caches = state.write().apply_heartbeat(status, replication_offset, generations);
        for cache in cleared_caches {
            shared.subscribers.notify(&cache, |listener| listener.on_cleared());
        }
        Ok(())
    }

    /// Reading the generations also tracks them, and protects them from LRU eviction.
    async fn read_generations(
        &self,
        tracked: &TrackingConnection,
        redis_time: u64,
    ) -> RedisResult<Generations> {
        let TrackingConnection { connection, state, .. } = tracked;
        let caches = self.shared.subscribers.list_caches();
        state.write().request_generations(&caches);
        let read_or_create = async |keys: Vec<String>| -> RedisResult<Vec<Option<Vec<u8>>>> {
            let read = cmd("MGET").arg(&keys).take();
            let values: Vec<Option<Vec<u8>>> = connection.query(&read).await?;
            if self.node.is_replica() || !values.contains(&None) {
                return Ok(values);
            }
            let mut create = pipe();
            for (key, _) in keys.iter().zip(&values).filter(|(_, value)| value.is_none()) {
                let generation = format!("{:x}:{redis_time}", generate_token());
                create.cmd("SET").arg(key).arg(generation).arg("NX");
            }
            // The messages for these writes precede PING's reply, so they cannot cancel the next request.
            connection.send_pipeline(create.cmd("PING")).await?;
            state.write().request_generations(&caches);
            connection.query(&read).await
        };
        let mut values = vec![None; caches.len()];
        let attempt_count = if caches.is_empty() { 0 } else { MAX_HASH_TAG_ATTEMPTS };
        for &hash_tag in self.node.hash_tags().iter().take(attempt_count) {
            let keyspace = &self.shared.config.keyspace;
            let keys = caches.iter().map(|cache| keyspace.generation_key(hash_tag, cache));
            let result = read_or_create(keys.collect()).await;
            if !result.as_ref().is_err_and(|e| matches!(e.code(), "MOVED" | "ASK" | "TRYAGAIN")) {
                values = result?;
                break;
            }
        }
        let parse_generation = |value: Vec<u8>| {
            let created_at = String::from_utf8_lossy(&value).rsplit(':').next()?.parse().ok()?;
            Some(Generation { id: xxh3_64(&value), created_at })
        };
        let generations = values.into_iter().map(|value| parse_generation(value?));
        Ok(caches.iter().cloned().zip(generations).collect())
    }

    /// Reads a key, writes it, and checks that an invalidation message arrived. A node that is out
    /// of memory rejects the write, so the next heartbeat tries again.
    async fn verify_tracking(&self, tracked: &TrackingConnection) -> RedisResult<()> {
        if tracked.tracking() != Tracking::Unverified {
            return Ok(());
        }
        if let Some(primary) = &self.node.primary {
            let tracking = primary.get_connection()?.tracking();
            tracked.state.write().set_tracking(tracking);
        } else if let Some(&hash_tag) = self.node.hash_tags().first() {
            let key = self.shared.config.keyspace.probe_key(hash_tag, tracked.id);
            let mut probe = pipe();
            probe.get(&key).cmd("SET").arg(&key).arg("").arg("PX").arg(1000).cmd("PING");
            let replies = tracked.connection.send_pipeline(&probe).await?;
            let is_ok = |reply| parse_reply::<()>(&self.node.address, reply).is_ok();
            let was_written = replies.into_iter().all(is_ok);
            let mut state = tracked.state.write();
            if was_written && state.tracking() == Tracking::Unverified {
                state.set_tracking(Tracking::Unavailable);
            }
        }
        Ok(())
    }
}

/// The task is dropped when the node is removed or its runtime shuts down.
impl Drop for NodeMonitor {
    fn drop(&mut self) {
        self.node.disconnect();
        let error = RedisError::unavailable(&self.node.address, "is not in use");
        self.node.health.send_replace(Some(Err(error)));
    }
}
