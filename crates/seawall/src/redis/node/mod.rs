//! One Redis node. Each has its own connection, heartbeat and circuit breaker, so a failed shard
//! affects only its own keys.

pub(super) mod connection_state;
pub(super) mod monitor;
pub(super) mod tracking;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use connection_state::{ContextLookup, NodeStatus, ReadContext};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tracking::TrackingConnection;

use super::config::RedisConfig;
use super::error::{RedisError, RedisResult};
use super::url::Address;
use crate::resilience::{CallOutcome, CircuitBreaker, StateTransition};
use crate::time::{AtomicTimestamp, Timestamp};

type Connected<T> = RedisResult<(Arc<TrackingConnection>, T)>;

pub(crate) struct Node {
    address: Address,
    /// For a replica, its primary.
    primary: Option<Arc<Node>>,
    /// Until when a quorum confirms that this node owns its slots.
    quorum_valid_until: AtomicTimestamp,
    /// The hash tags whose slots this node owns.
    hash_tags: Mutex<Arc<[u16]>>,
    connection: RwLock<Option<Arc<TrackingConnection>>>,
    /// The result of the last heartbeat or connection attempt. `None` until the monitor has one.
    health: watch::Sender<Option<RedisResult<()>>>,
    breaker: CircuitBreaker,
    timeout: Duration,
    heartbeat_request: Arc<Notify>,
}

impl Node {
    pub(super) fn new(config: &RedisConfig, address: Address, primary: Option<Arc<Self>>) -> Self {
        Self {
            address,
            primary,
            quorum_valid_until: AtomicTimestamp::default(),
            hash_tags: Mutex::default(),
            connection: RwLock::default(),
            health: watch::Sender::new(None),
            breaker: CircuitBreaker::new(config.breaker),
            timeout: config.timeout,
            heartbeat_request: Arc::default(),
        }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub(super) fn is_replica(&self) -> bool {
        self.primary.is_some()
    }

    pub(super) fn is_breaker_open(&self) -> bool {
        self.breaker.try_acquire_if_closed().is_none()
    }

    pub(super) fn quorum_valid_until(&self) -> Timestamp {
        self.quorum_valid_until.get()
    }

    pub(super) fn extend_quorum(&self, valid_until: Timestamp) {
        if self.quorum_valid_until.advance(valid_until) <= Timestamp::now() {
            self.heartbeat_request.notify_one();
        }
    }

    pub(super) fn hash_tags(&self) -> Arc<[u16]> {
        self.hash_tags.lock().clone()
    }

    pub(super) fn set_hash_tags(&self, hash_tags: &Arc<[u16]>) {
        if std::mem::replace(&mut *self.hash_tags.lock(), hash_tags.clone()) != *hash_tags {
            self.heartbeat_request.notify_one();
        }
    }

    /// The local entries that the connection tracks expire before this returns.
    pub(super) fn disconnect(&self) {
        if let Some(connection) = self.connection.write().take() {
            connection.state.write().close();
        }
    }

    /// The open connection, whether or not the node is trusted.
    pub(super) fn get_connection(&self) -> RedisResult<Arc<TrackingConnection>> {
        let connection = self.connection.read().clone();
        connection.ok_or_else(|| RedisError::unavailable(&self.address, "is not connected"))
    }

    pub fn get_trusted(&self) -> Connected<NodeStatus> {
        let connection = self.get_connection()?;
        let status = connection.state.read().status();
        if status.trusted_until <= Timestamp::now() {
            let reason = "has no recent heartbeat, or no quorum confirms its role";
            return Err(RedisError::unavailable(&self.address, reason));
        }
        Ok((connection, status))
    }

    pub(super) async fn wait_for_first_attempt(&self) -> RedisResult<()> {
        let mut health = self.health.subscribe();
        let result = health.wait_for(Option::is_some).await;
        result.ok().and_then(|health| health.clone()).expect("`self` holds the sender")
    }

    /// As [`Node::get_trusted`], but waits for a new node to connect.
    pub async fn wait_until_trusted(&self) -> Connected<NodeStatus> {
        if self.health.borrow().is_none() {
            self.call(1, || self.wait_for_first_attempt()).await?;
        }
        self.get_trusted()
    }

    /// The context for `cache` from a heartbeat sent at or after `since`. `None` if there is none yet.
    pub fn try_get_context(&self, cache: &str, since: Timestamp) -> Option<Connected<ReadContext>> {
        let connection = match self.get_trusted() {
            Ok((connection, _)) => connection,
            Err(_) if self.health.borrow().is_none() => return None,
            // The first attempt may have ended since the last check.
            Err(_) => match self.get_trusted() {
                Ok((connection, _)) => connection,
                Err(error) => return Some(Err(error)),
            },
        };
        let lookup = connection.state.read().get_context(cache);
        match lookup {
            ContextLookup::Ready(context) => {
                (context.node.checked_at >= since).then_some(Ok((connection, context)))
            }
            ContextLookup::NeedsHeartbeat => None,
            ContextLookup::NoGeneration => {
                let reason = "cannot store the cache's generation";
                Some(Err(RedisError::unavailable(&self.address, reason)))
            }
        }
    }

    /// As [`Node::try_get_context`], but requests the heartbeat and waits for it.
    pub async fn wait_for_context(&self, cache: &str, since: Timestamp) -> Connected<ReadContext> {
        if let Some(result) = self.try_get_context(cache, since) {
            return result;
        }
        let wait = || async {
            let mut health = self.health.subscribe();
            loop {
                if let Some(result) = self.try_get_context(cache, since) {
                    return Ok(result);
                }
                self.heartbeat_request.notify_one();
                health.changed().await.ok();
            }
        };
        self.call(1, wait).await?
    }

    /// Runs a request of `caller_count` callers under the timeout and the circuit breaker.
    /// `start` is a closure because a future argument would be stored twice.
    pub async fn call<T, F: Future<Output = RedisResult<T>>>(
        &self,
        caller_count: usize,
        start: impl FnOnce() -> F,
    ) -> RedisResult<T> {
        let Some(permit) = self.breaker.try_acquire_if_closed() else {
            return Err(RedisError::unavailable(&self.address, "has an open circuit breaker"));
        };
        // Two half timeouts, so that the node still has time if this thread stalls before sending.
        let mut request = pin!(start());
        let mut result = timeout(self.timeout / 2, &mut request).await;
        if result.is_err() {
            result = timeout(self.timeout / 2, request).await;
        }
        let result = result.unwrap_or_else(|_| Err(RedisError::timed_out(&self.address)));
        let outcome = if result.is_ok() { CallOutcome::Success } else { CallOutcome::Failure };
        let now = Timestamp::now();
        let opened = Some(StateTransition::Opened);
        if (0..caller_count).any(|_| self.breaker.record(&permit, outcome, now) == opened) {
            tracing::warn!(node = %self.address, "the circuit breaker of a Redis node opened");
        }
        result
    }
}
