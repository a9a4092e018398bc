//! The nodes of one deployment, and the routing table that assigns keys to them.

mod discovery;
pub(super) mod poller;
mod quorum;
pub(super) mod routing_table;

use std::collections::BTreeSet;
use std::sync::Arc;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;
use quorum::{QuorumResult, SlotMap};
use routing_table::{RoutingTable, Shard, find_slot_owner};
use tokio::runtime::Handle;

use super::config::ReadFrom;
use super::node::Node;
use super::node::monitor::NodeMonitor;
use super::shared::Shared;
use super::url::Address;
use crate::spawner::{Spawner, TaskGuard};
use crate::time::Timestamp;

/// A node's address, and its primary's address if the node is used as a replica.
type NodeId = (Address, Option<Address>);

pub(super) struct Topology {
    shared: Arc<Shared>,
    spawner: Arc<Spawner>,
    /// The poller's runtime. The runtime of a caller that follows a redirect may become idle.
    runtime: Mutex<Handle>,
    nodes: Mutex<HashMap<NodeId, (Arc<Node>, TaskGuard)>>,
    table: ArcSwap<RoutingTable>,
}

impl Topology {
    pub fn new(shared: Arc<Shared>, spawner: Arc<Spawner>) -> Self {
        let runtime = Mutex::new(Handle::current());
        Self { shared, spawner, runtime, nodes: Mutex::default(), table: ArcSwap::default() }
    }

    pub fn table(&self) -> &ArcSwap<RoutingTable> {
        &self.table
    }

    pub fn runtime(&self) -> Handle {
        self.runtime.lock().clone()
    }

    pub fn list_nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.lock().values().map(|(node, _)| node.clone()).collect()
    }

    /// Returns the node at `address`, which a quorum confirms until at least `valid_until`.
    pub fn get_or_add_node(
        &self,
        address: &Address,
        primary: Option<&Arc<Node>>,
        valid_until: Timestamp,
    ) -> Arc<Node> {
        let id = (address.clone(), primary.map(|primary| primary.address().clone()));
        let mut nodes = self.nodes.lock();
        let (node, _) = nodes.entry(id).or_insert_with(|| {
            let node = Arc::new(Node::new(&self.shared.config, address.clone(), primary.cloned()));
            node.extend_quorum(valid_until);
            let (shared, monitored) = (self.shared.clone(), node.clone());
            let start = move || NodeMonitor::new(shared.clone(), monitored.clone()).run();
            let runtime = self.runtime();
            let _context = runtime.enter();
            (node, self.spawner.supervise(start))
        });
        node.extend_quorum(valid_until);
        node.clone()
    }

    /// Extends the quorum of the nodes in `result`. With `is_changed`, it replaces the routing table.
    fn apply_quorum(&self, result: &QuorumResult, is_changed: bool) {
        let config = &self.shared.config;
        let SlotMap { owners, replicas, is_cluster } = &result.slot_map;
        let primaries: BTreeSet<_> = owners.iter().map(|(_, owner)| owner).collect();
        let build_shard = |primary: &&Option<Address>| {
            let Some(address) = primary else { return Shard::default() };
            let confirmed_at = result.confirmed_at.get(address).copied().unwrap_or(Timestamp::MIN);
            let valid_until = confirmed_at + config.max_staleness;
            let primary = self.get_or_add_node(address, None, valid_until);
            let replicas = replicas.get(address).filter(|_| config.read_from == ReadFrom::Replicas);
            let add_replica = |replica| self.get_or_add_node(replica, Some(&primary), valid_until);
            let replicas = replicas.into_iter().flatten().map(add_replica).collect();
            Shard { primary: Some(primary), replicas, hash_tags: Arc::default() }
        };
        let mut shards: Vec<_> = primaries.iter().map(build_shard).collect();
        let old_table = self.table.load_full();
        if is_changed {
            let hash_tags = config.keyspace.list_hash_tags(*is_cluster);
            for (shard, &primary) in shards.iter_mut().zip(&primaries) {
                let owned =
                    hash_tags.iter().filter(|tag| find_slot_owner(owners, tag.0) == primary);
                shard.hash_tags = owned.map(|&(_, hash_tag)| hash_tag).collect();
                shard.nodes().for_each(|node| node.set_hash_tags(&shard.hash_tags));
            }
            let find_index = |owner| primaries.iter().take_while(|other| **other < owner).count();
            let ranges = owners.iter().map(|(slot, owner)| (*slot, find_index(owner))).collect();
            self.table.store(Arc::new(RoutingTable { shards, ranges, is_cluster: *is_cluster }));
            self.shared.rotate_bypass_token();
        }
        // A node that left the table is removed at once, and a redirect's target when its quorum expires.
        let table = self.table.load();
        self.nodes.lock().retain(|_, (node, _)| {
            let is_redirect_target =
                !old_table.contains(node) && Timestamp::now() < node.quorum_valid_until();
            let is_used = table.contains(node) || is_redirect_target;
            if !is_used {
                node.disconnect();
            }
            is_used
        });
    }
}
