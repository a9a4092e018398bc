//! The task that polls the topology. A partitioned primary still replies and reports itself as
//! the primary, so a node is used only while a quorum confirms it: a majority of the Sentinels or
//! of a Cluster's primaries. A standalone primary is its own quorum.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::SetOnce;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Topology;
use super::discovery::DiscoveryNode;
use super::quorum::{SlotMap, TopologyView, count_votes};
use crate::redis::error::{RedisError, RedisResult};
use crate::redis::url::Address;
use crate::resilience::LogThrottle;
use crate::time::Timestamp;

/// The minimum delay between polls, however many redirects arrive.
const MIN_POLL_DELAY: Duration = Duration::from_millis(50);

pub(in crate::redis) struct TopologyPoller {
    topology: Arc<Topology>,
    /// The seeds, and the peers that they report.
    addresses: BTreeSet<Address>,
    idle_nodes: Vec<DiscoveryNode>,
    running_queries: JoinSet<(DiscoveryNode, RedisResult<TopologyView>)>,
    /// The last view of each node that is idle or being queried.
    views: BTreeMap<Address, Option<TopologyView>>,
}

impl TopologyPoller {
    pub fn new(topology: Arc<Topology>) -> Self {
        *topology.runtime.lock() = Handle::current();
        let addresses = topology.shared.connector.info().seeds.iter().cloned().collect();
        let (idle_nodes, running_queries, views) = Default::default();
        Self { topology, addresses, idle_nodes, running_queries, views }
    }

    /// Sets `first_poll` to the errors of the first poll.
    pub async fn run(mut self, first_poll: Arc<SetOnce<Vec<RedisError>>>) {
        let shared = self.topology.shared.clone();
        let log_throttle = LogThrottle::default();
        let mut slot_map = SlotMap::default();
        self.discover_peers();
        loop {
            let deadline = Timestamp::now() + shared.config.heartbeat_interval();
            let errors = self.query_nodes(deadline).await;
            let result = count_votes(&self.list_recent_views(), &slot_map);
            self.topology.apply_quorum(&result, result.slot_map != slot_map);
            slot_map = result.slot_map;
            if self.discover_peers() {
                continue;
            }
            let has_quorum = !result.confirmed_at.is_empty();
            let is_complete = self.running_queries.is_empty();
            let fails_connect = !first_poll.initialized()
                && errors.iter().any(|error| matches!(error, RedisError::AccessDenied(_)));
            let is_cause_known = is_complete || !errors.is_empty();
            if !has_quorum && is_cause_known && !fails_connect && log_throttle.try_acquire() {
                match errors.first() {
                    Some(error) => tracing::warn!(%error, "continuing without Redis"),
                    None => tracing::warn!(seeds = ?shared.connector.info().seeds,
                        "continuing without Redis: no majority of these nodes reports one primary"),
                }
            }
            if is_complete || has_quorum {
                first_poll.set(errors).ok();
            }
            sleep(MIN_POLL_DELAY.min(shared.config.heartbeat_interval())).await;
            timeout(deadline.remaining(), shared.topology_refresh.notified()).await.ok();
        }
    }

    /// A later poll collects the view of a node that misses `deadline`.
    async fn query_nodes(&mut self, deadline: Timestamp) -> Vec<RedisError> {
        let mut awaited = BTreeSet::new();
        for node in self.idle_nodes.drain(..) {
            awaited.insert(node.address().clone());
            self.running_queries.spawn(node.fetch_view(self.topology.shared.clone()));
        }
        let mut errors = Vec::new();
        loop {
            let finished = if awaited.is_empty() {
                self.running_queries.try_join_next()
            } else {
                timeout(deadline.remaining(), self.running_queries.join_next()).await.ok().flatten()
            };
            let Some(Ok((node, view))) = finished else { return errors };
            awaited.remove(node.address());
            let view = view.map_err(|error| errors.push(error)).ok();
            self.views.insert(node.address().clone(), view);
            self.idle_nodes.push(node);
        }
    }

    /// Seeds come first, so that a node with two addresses is known by the configured address.
    fn list_recent_views(&self) -> Vec<&TopologyView> {
        let shared = &self.topology.shared;
        let addresses = shared.connector.info().seeds.iter().chain(self.views.keys());
        let views = addresses.filter_map(|address| self.views.get(address)?.as_ref());
        views.filter(|view| Timestamp::now() < view.sent_at + shared.config.max_staleness).collect()
    }

    /// Updates the set of nodes to query from their views. Returns whether any node is new.
    fn discover_peers(&mut self) -> bool {
        let views = self.list_recent_views();
        if !views.is_empty() {
            let peers = views.into_iter().flat_map(|view| &view.peers);
            let seeds = &self.topology.shared.connector.info().seeds;
            self.addresses = peers.chain(seeds).cloned().collect();
        }
        let is_obsolete = |node: &mut DiscoveryNode| !self.addresses.contains(node.address());
        for node in self.idle_nodes.extract_if(.., is_obsolete) {
            self.views.remove(node.address());
        }
        let old_count = self.views.len();
        for address in &self.addresses {
            if !self.views.contains_key(address) {
                self.views.insert(address.clone(), None);
                self.idle_nodes.push(DiscoveryNode::new(address.clone()));
            }
        }
        self.views.len() > old_count
    }
}
