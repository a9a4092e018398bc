//! Which node owns a key.

use std::sync::Arc;

use crate::redis::error::{RedisError, RedisResult};
use crate::redis::keyspace::compute_slot;
use crate::redis::node::Node;

#[derive(Default)]
pub(crate) struct Shard {
    pub primary: Option<Arc<Node>>,
    pub replicas: Vec<Arc<Node>>,
    /// The hash tags whose slots this shard owns.
    pub hash_tags: Arc<[u16]>,
}

impl Shard {
    pub fn get_primary(&self) -> RedisResult<Arc<Node>> {
        let message = "no primary has been discovered; the log has the cause";
        self.primary.clone().ok_or_else(|| RedisError::Unavailable(message.into()))
    }

    /// `None` while the primary is not trusted.
    pub fn primary_epoch(&self) -> Option<u64> {
        Some(self.primary.as_ref()?.get_trusted().ok()?.1.primary_epoch)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.primary.iter().chain(&self.replicas)
    }
}

pub(crate) struct RoutingTable {
    pub shards: Vec<Shard>,
    /// The first slot of each range, in order, and the index of its shard.
    pub ranges: Vec<(u16, usize)>,
    /// In a Cluster, keys of different slots cannot share a command, even on one shard.
    pub is_cluster: bool,
}

impl Default for RoutingTable {
    fn default() -> Self {
        Self { shards: vec![Shard::default()], ranges: vec![(0, 0)], is_cluster: false }
    }
}

impl RoutingTable {
    pub fn find_shard_index(&self, key: &str) -> usize {
        if self.shards.len() == 1 { 0 } else { *find_slot_owner(&self.ranges, compute_slot(key)) }
    }

    pub fn find_shard(&self, key: &str) -> &Shard {
        &self.shards[self.find_shard_index(key)]
    }

    pub fn contains(&self, node: &Arc<Node>) -> bool {
        self.shards.iter().flat_map(Shard::nodes).any(|other| Arc::ptr_eq(other, node))
    }
}

/// `ranges` has the first slot of each range, in order from slot 0, and its owner.
pub(super) fn find_slot_owner<T>(ranges: &[(u16, T)], slot: u16) -> &T {
    &ranges[ranges.partition_point(|range| range.0 <= slot) - 1].1
}

/// A snapshot of each shard's primary epoch, which is `None` while the primary is not trusted.
#[derive(Clone)]
pub(crate) struct ShardEpochs {
    pub table: Arc<RoutingTable>,
    pub by_shard: Vec<Option<u64>>,
}

impl ShardEpochs {
    pub fn find_epoch(&self, key: &str) -> Option<u64> {
        self.by_shard[self.table.find_shard_index(key)]
    }
}
