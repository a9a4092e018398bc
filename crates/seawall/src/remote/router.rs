//! Decides whether a node can be used for one cache's key, without waiting.

use std::sync::Arc;

use super::invalidation_log::{InvalidationLog, InvalidationStatus};
use crate::redis::{Node, ReadContext, RedisClient, Registration, TrackingConnection};
use crate::time::Timestamp;

pub(super) struct Router {
    pub client: RedisClient,
    pub registration: Registration,
    pub log: Arc<InvalidationLog>,
}

impl Router {
    /// `None` if `node` is not trusted, or needs a heartbeat for this cache.
    pub fn try_route(&self, node: &Node) -> Option<(Arc<TrackingConnection>, ReadContext)> {
        node.try_get_context(self.log.cache(), Timestamp::MIN)?.ok()
    }

    /// Check this before sending: a retried invalidation may arrive just after the command.
    pub fn is_pending(&self, key: &str, context: &ReadContext) -> bool {
        self.log.get_status(key, context.node.primary_epoch) == InvalidationStatus::Pending
    }
}
