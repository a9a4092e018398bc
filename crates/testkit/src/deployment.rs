//! Standalone, Sentinel and Cluster deployments whose connections all pass through a
//! [`FaultProxy`].

use std::ops::Range;
use std::time::Duration;

use crate::fault_proxy::{FaultProxy, Peer};
use crate::ports::allocate_port;
use crate::redis_server::RedisServer;
use crate::wait::wait_until_blocking;

/// The time after which an unreachable node counts as failed, with [`ConfigProfile::FastFailover`].
const NODE_TIMEOUT_MILLIS: u32 = 700;

const PRODUCTION_CONFIG: &str = include_str!("../../../deploy/redis-cluster.conf");

/// In a Sentinel deployment, nodes 0 and 1 store data and the Sentinels follow.
const FIRST_SENTINEL: usize = 2;
const SENTINEL_COUNT: usize = 3;

/// The first and the last slot of each shard in a Cluster deployment.
const SLOT_RANGES: [[&str; 2]; 3] = [["0", "5460"], ["5461", "10922"], ["10923", "16383"]];
const SHARD_COUNT: usize = SLOT_RANGES.len();

/// The arrangement of the Redis servers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topology {
    /// One server.
    Standalone,
    /// A primary, a replica and three Sentinels.
    Sentinel,
    /// Three primaries with one replica each.
    Cluster,
}

#[derive(Clone, Copy, PartialEq)]
enum ConfigProfile {
    FastFailover,
    Production,
}

/// A set of running Redis servers. Nodes are indexed from 0, and Sentinels come last.
pub struct Deployment {
    topology: Topology,
    profile: ConfigProfile,
    proxy: FaultProxy,
    nodes: Vec<RedisServer>,
    /// The proxy port of each node, which the node advertises as its own port.
    proxy_ports: Vec<u16>,
}

impl Deployment {
    /// Starts the servers and waits until they are healthy. A failover takes about one second.
    pub fn start(topology: Topology) -> Self {
        Self::start_with_profile(topology, ConfigProfile::FastFailover)
    }

    /// Like [`Self::start`], with the configuration that docs/redis.md recommends for production.
    pub fn start_with_production_config(topology: Topology) -> Self {
        Self::start_with_profile(topology, ConfigProfile::Production)
    }

    fn start_with_profile(topology: Topology, profile: ConfigProfile) -> Self {
        let mut deployment = Self {
            topology,
            profile,
            proxy: FaultProxy::new(),
            nodes: Vec::new(),
            proxy_ports: Vec::new(),
        };
        match topology {
            Topology::Standalone => {
                deployment.add_data_node("");
            }
            Topology::Sentinel => deployment.start_sentinel_nodes(),
            Topology::Cluster => deployment.start_cluster_nodes(),
        }
        deployment.wait_until_healthy();
        deployment
    }

    /// The arrangement of the servers.
    pub fn topology(&self) -> Topology {
        self.topology
    }

    /// The proxy in front of all nodes.
    pub fn proxy(&self) -> &FaultProxy {
        &self.proxy
    }

    /// All nodes, including Sentinels. Commands sent through a [`RedisServer`] bypass the proxy.
    pub fn nodes(&self) -> &[RedisServer] {
        &self.nodes
    }

    /// The node with this index.
    pub fn node(&self, index: usize) -> &RedisServer {
        &self.nodes[index]
    }

    /// The indexes of the nodes that store data.
    pub fn data_nodes(&self) -> Range<usize> {
        0..if self.topology == Topology::Sentinel { FIRST_SENTINEL } else { self.nodes.len() }
    }

    /// The URL for a Seawall instance. The proxy identifies its connections as
    /// [`Peer::Instance`]`(instance)`, so `instance` must be a single digit.
    pub fn url(&self, instance: u8) -> String {
        let seed_ports = match self.topology {
            Topology::Standalone => &self.proxy_ports[..],
            Topology::Cluster => &self.proxy_ports[..2],
            Topology::Sentinel => &self.proxy_ports[FIRST_SENTINEL..FIRST_SENTINEL + 2],
        };
        let hosts: Vec<_> = seed_ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let hosts = hosts.join(",");
        let password = format!("instance-{instance}");
        if self.topology == Topology::Sentinel {
            format!("redis+sentinel://:{password}@{hosts}/main?sentinel_password={password}")
        } else {
            format!("redis://:{password}@{hosts}")
        }
    }

    /// Adds a node and returns its index. `start_server` receives the configuration line that sets
    /// the node's source address, and the node's proxy port.
    fn add_node(&mut self, start_server: impl FnOnce(&str, u16) -> RedisServer) -> usize {
        let node = self.nodes.len();
        let proxy_port = self.proxy.open_port(node);
        let source_address_config = format!("bind-source-addr 127.0.1.{}", node + 1);
        let server = start_server(&source_address_config, proxy_port.port());
        proxy_port.set_upstream_port(server.port());
        self.nodes.push(server);
        self.proxy_ports.push(proxy_port.port());
        node
    }

    /// Adds a node with `config` in its `redis.conf`. `{proxy_port}` expands to its proxy port.
    fn add_data_node(&mut self, config: &str) -> usize {
        let config = match (self.profile, self.topology) {
            (ConfigProfile::FastFailover, _) => format!("repl-ping-replica-period 1\n{config}"),
            (ConfigProfile::Production, Topology::Cluster) => {
                format!("{config}\n{PRODUCTION_CONFIG}")
            }
            (ConfigProfile::Production, _) => {
                format!("{config}\n{PRODUCTION_CONFIG}\ncluster-enabled no")
            }
        };
        self.add_node(|source_address_config, proxy_port| {
            let config = config.replace("{proxy_port}", &proxy_port.to_string());
            RedisServer::start_with_config(&format!(
                "{source_address_config}\n\
                 replica-announce-ip 127.0.0.1\n\
                 replica-announce-port {proxy_port}\n\
                 {config}"
            ))
        })
    }

    /// Adds a replica of a standalone `primary`, waits for its initial sync and returns its index.
    pub fn add_replica(&mut self, primary: usize) -> usize {
        let config = format!("replicaof 127.0.0.1 {}", self.proxy_ports[primary]);
        let replica = self.add_data_node(&config);
        wait_until_blocking("the replica is in sync", || self.find_primary(replica).is_some());
        replica
    }

    fn start_sentinel_nodes(&mut self) {
        let primary = self.add_data_node("");
        self.add_replica(primary);
        let primary_port = self.proxy_ports[primary];
        let (down_after_millis, failover_timeout_millis) = match self.profile {
            ConfigProfile::FastFailover => (NODE_TIMEOUT_MILLIS, 1500),
            ConfigProfile::Production => (5000, 10_000),
        };
        for _ in 0..SENTINEL_COUNT {
            let node = self.add_node(|source_address_config, proxy_port| {
                RedisServer::start_sentinel(&format!(
                    "{source_address_config}\n\
                     sentinel announce-ip 127.0.0.1\n\
                     sentinel announce-port {proxy_port}\n\
                     sentinel monitor main 127.0.0.1 {primary_port} 2\n\
                     sentinel down-after-milliseconds main {down_after_millis}\n\
                     sentinel failover-timeout main {failover_timeout_millis}"
                ))
            });
            if self.profile == ConfigProfile::FastFailover {
                for period in ["info-period", "ping-period", "ask-period", "publish-period"] {
                    self.nodes[node].execute(&["SENTINEL", "DEBUG", period, "200"]);
                }
            }
        }
    }

    /// Adds a Cluster node that owns no slot, joins it to the cluster and returns its index.
    pub fn add_cluster_node(&mut self) -> usize {
        let bus_proxy = self.proxy.open_port(self.nodes.len());
        let bus_port = allocate_port();
        bus_proxy.set_upstream_port(bus_port);
        let bus_proxy_port = bus_proxy.port().to_string();
        let node = self.add_data_node(&format!(
            "cluster-enabled yes\n\
             cluster-port {bus_port}\n\
             cluster-node-timeout {NODE_TIMEOUT_MILLIS}\n\
             cluster-announce-ip 127.0.0.1\n\
             cluster-announce-port {{proxy_port}}\n\
             cluster-announce-bus-port {bus_proxy_port}\n\
             cluster-require-full-coverage no\n\
             cluster-replica-validity-factor 0\n\
             cluster-allow-replica-migration no"
        ));
        self.nodes[node].execute(&["CLUSTER", "SET-CONFIG-EPOCH", &(node + 1).to_string()]);
        let proxy_port = self.proxy_ports[node].to_string();
        for other in &self.nodes[..node] {
            other.execute(&["CLUSTER", "MEET", "127.0.0.1", &proxy_port, &bus_proxy_port]);
        }
        node
    }

    fn start_cluster_nodes(&mut self) {
        for _ in 0..2 * SHARD_COUNT {
            self.add_cluster_node();
        }
        for (primary, [first_slot, last_slot]) in self.nodes.iter().zip(SLOT_RANGES) {
            primary.execute(&["CLUSTER", "ADDSLOTSRANGE", first_slot, last_slot]);
        }
        for primary in 0..SHARD_COUNT {
            let command = ["CLUSTER", "REPLICATE", &self.get_cluster_id(primary)];
            wait_until_blocking("the replica has discovered its primary", || {
                self.nodes[primary + SHARD_COUNT].try_query::<()>(&command).is_ok()
            });
        }
    }

    /// Whether `node` reports the primary role.
    pub fn is_primary(&self, node: usize) -> bool {
        self.nodes[node].get_info_field::<String>("role").is_some_and(|role| role == "master")
    }

    /// Returns the nodes that report the primary role. No node may be suspended.
    pub fn list_primaries(&self) -> Vec<usize> {
        self.data_nodes().filter(|&node| self.is_primary(node)).collect()
    }

    /// Returns the primary that serves `key`.
    pub fn find_key_owner(&self, key: &str) -> usize {
        self.list_primaries()
            .into_iter()
            .find(|&node| self.nodes[node].try_query::<()>(&["EXISTS", key]).is_ok())
            .unwrap_or_else(|| panic!("no primary serves the key {key}"))
    }

    /// Returns the primary of `replica`, if the replication link is up.
    fn find_primary(&self, replica: usize) -> Option<usize> {
        let server = &self.nodes[replica];
        server.get_info_field::<String>("master_link_status").filter(|status| status == "up")?;
        let primary_port: u16 = server.get_info_field("master_port")?;
        self.proxy_ports.iter().position(|&port| port == primary_port)
    }

    /// Returns a replica that is in sync with `primary`.
    pub fn find_replica(&self, primary: usize) -> usize {
        self.data_nodes()
            .find(|&node| self.find_primary(node) == Some(primary))
            .unwrap_or_else(|| panic!("node {primary} has no replica in sync"))
    }

    /// Partitions `node` from all other nodes. Instances can still reach it.
    pub fn isolate_node(&self, node: usize) {
        for other in (0..self.nodes.len()).filter(|&other| other != node) {
            self.proxy.drop_packets(Peer::Node(node), other);
            self.proxy.drop_packets(Peer::Node(other), node);
        }
    }

    /// Performs a planned failover from a healthy primary to `replica`.
    pub fn fail_over_to(&self, replica: usize) {
        let (node, command): (_, &[&str]) = match self.topology {
            Topology::Standalone => (replica, &["REPLICAOF", "NO", "ONE"]),
            Topology::Sentinel => (FIRST_SENTINEL, &["SENTINEL", "FAILOVER", "main"]),
            Topology::Cluster => (replica, &["CLUSTER", "FAILOVER"]),
        };
        wait_until_blocking("the failover command is accepted", || {
            self.nodes[node].try_query::<()>(command).is_ok()
        });
        self.wait_for_promotion(replica);
    }

    /// Waits until `replica` reports the primary role.
    pub fn wait_for_promotion(&self, replica: usize) {
        wait_until_blocking("the replica is promoted", || self.is_primary(replica));
    }

    fn get_cluster_id(&self, node: usize) -> String {
        self.nodes[node].query(&["CLUSTER", "MYID"])
    }

    /// Migrates the slot of `key` to `target_node` with the same commands as `redis-cli`. Sleeps for
    /// `reassignment_delay` after the keys have moved and before the slot is reassigned.
    pub fn migrate_slot(&self, key: &str, target_node: usize, reassignment_delay: Duration) {
        let source_node = self.find_key_owner(key);
        if source_node == target_node {
            return;
        }
        let source = &self.nodes[source_node];
        let target = &self.nodes[target_node];
        let target_id = self.get_cluster_id(target_node);
        let target_port = target.port().to_string();
        let slot = source.query::<u16>(&["CLUSTER", "KEYSLOT", key]).to_string();
        let import = ["CLUSTER", "SETSLOT", &slot, "IMPORTING", &self.get_cluster_id(source_node)];
        wait_until_blocking("the target node imports the slot", || {
            target.try_query::<()>(&import).is_ok()
        });
        source.execute(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &target_id]);
        wait_until_blocking("the slot is empty on the source node", || {
            let keys: Vec<String> = source.query(&["CLUSTER", "GETKEYSINSLOT", &slot, "1000"]);
            for key in &keys {
                source.execute(&[
                    "MIGRATE",
                    "127.0.0.1",
                    &target_port,
                    key,
                    "0",
                    "5000",
                    "REPLACE",
                ]);
            }
            keys.is_empty()
        });
        std::thread::sleep(reassignment_delay);
        for node in [target_node, source_node].into_iter().chain(self.list_primaries()) {
            self.nodes[node].execute(&["CLUSTER", "SETSLOT", &slot, "NODE", &target_id]);
        }
    }

    /// Waits until every replica is in sync and all nodes agree on the roles and the slots.
    pub fn wait_until_healthy(&self) {
        wait_until_blocking("the deployment is healthy", || self.is_healthy());
    }

    fn is_healthy(&self) -> bool {
        let primaries = self.list_primaries();
        let has_role = |node| primaries.contains(&node) || self.find_primary(node).is_some();
        self.data_nodes().all(has_role)
            && match self.topology {
                Topology::Standalone => true,
                Topology::Sentinel => {
                    primaries.len() == 1 && self.has_sentinel_consensus(primaries[0])
                }
                Topology::Cluster => self.has_cluster_consensus(),
            }
    }

    fn has_sentinel_consensus(&self, primary: usize) -> bool {
        const FAILURE_FLAGS: [&str; 4] = ["s_down", "disconnected", "failover_in", "\"err\""];
        let expected_status = format!(
            "status=ok,address=127.0.0.1:{},slaves=1,sentinels={SENTINEL_COUNT}",
            self.proxy_ports[primary]
        );
        self.nodes[FIRST_SENTINEL..].iter().all(|sentinel| {
            let replies = ["MASTER", "REPLICAS"].map(|subcommand| {
                sentinel.query::<redis::Value>(&["SENTINEL", subcommand, "main"])
            });
            let state = format!("{replies:?}");
            !FAILURE_FLAGS.iter().any(|flag| state.contains(flag))
                && sentinel
                    .get_info_field::<String>("master0")
                    .is_some_and(|status| status.ends_with(&expected_status))
        })
    }

    fn has_cluster_consensus(&self) -> bool {
        let views: Vec<_> = self.nodes.iter().map(fetch_cluster_view).collect();
        views.iter().all(|view| view.is_some() && *view == views[0])
    }
}

/// Returns the id, the primary and the slots of each node as `server` reports them, or `None` if
/// `server` reports a failure or a missing replica.
fn fetch_cluster_view(server: &RedisServer) -> Option<Vec<String>> {
    let info: String = server.query(&["CLUSTER", "INFO"]);
    let nodes: String = server.query(&["CLUSTER", "NODES"]);
    let mut view: Vec<_> = nodes
        .lines()
        .map(|line| {
            let fields: Vec<_> = line.split(' ').collect();
            format!("{} {} {:?}", fields[0], fields[3], &fields[8..])
        })
        .collect();
    view.sort();
    let replica_count = nodes.matches("slave").count();
    let is_healthy = info.contains("cluster_state:ok")
        && !nodes.contains("fail")
        && replica_count == SHARD_COUNT;
    is_healthy.then_some(view)
}
