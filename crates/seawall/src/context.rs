//! What the caches, origins, feeds and stocks of one instance share.

use std::sync::Arc;

use crate::metrics::MetricsRegistry;
use crate::redis::RedisClient;
use crate::spawner::Spawner;

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub redis: Option<RedisClient>,
    pub metrics: Arc<MetricsRegistry>,
    pub spawner: Arc<Spawner>,
}
