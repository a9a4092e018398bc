//! Queries one Sentinel, Cluster node or standalone server for its view of the topology, on a
//! connection of its own, so that queued data commands cannot delay the query.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use redis::{InfoDict, PushInfo, PushKind, Value, cmd};
use tokio::time::timeout;

use super::quorum::{SlotAssignment, TopologyView};
use crate::redis::connection::Connection;
use crate::redis::error::{RedisError, RedisResult, parse_reply};
use crate::redis::keyspace::SLOT_COUNT;
use crate::redis::shared::Shared;
use crate::redis::url::Address;
use crate::time::Timestamp;

type ViewResult = RedisResult<TopologyView>;

enum NodeKind {
    Sentinel { id: String, service: String },
    Cluster { id: String },
    Standalone,
}

pub(super) struct DiscoveryNode {
    address: Address,
    /// Kept only after a successful query.
    connection: Option<(Connection, NodeKind)>,
}

impl DiscoveryNode {
    pub fn new(address: Address) -> Self {
        Self { address, connection: None }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub async fn fetch_view(mut self, shared: Arc<Shared>) -> (Self, ViewResult) {
        let view = timeout(shared.config.connect_timeout(), self.query_view(&shared)).await;
        let view = view.unwrap_or_else(|_| Err(RedisError::timed_out(&self.address)));
        (self, view)
    }

    async fn query_view(&mut self, shared: &Arc<Shared>) -> ViewResult {
        let (connection, kind) = match self.connection.take() {
            Some(connected) => connected,
            None => connect(shared, &self.address).await?,
        };
        let view = match &kind {
            NodeKind::Sentinel { id, service } => query_sentinel(&connection, id, service).await?,
            NodeKind::Cluster { id } => query_cluster(&connection, id).await?,
            NodeKind::Standalone => query_standalone(&connection).await?,
        };
        self.connection = Some((connection, kind));
        Ok(view)
    }
}

async fn connect(shared: &Arc<Shared>, address: &Address) -> RedisResult<(Connection, NodeKind)> {
    let Shared { connector, .. } = &**shared;
    let Some(sentinels) = &connector.info().sentinels else {
        let connection = connector.connect(address, &connector.info().credentials, drop).await?;
        let id = connection.query_if_allowed(cmd("CLUSTER").arg("MYID")).await;
        let id = id.map_err(classify_noauth)?;
        return Ok((connection, id.map_or(NodeKind::Standalone, |id| NodeKind::Cluster { id })));
    };
    let shared = shared.clone();
    let on_failover = move |push: PushInfo| {
        if push.kind == PushKind::Message {
            shared.topology_refresh.notify_one();
        }
    };
    let add_hint = |error| match classify_noauth(error) {
        RedisError::AccessDenied(message) => {
            RedisError::AccessDenied(format!("{message}; for a Sentinel, set ?sentinel_password="))
        }
        error => error,
    };
    let connection =
        connector.connect(address, &sentinels.credentials, on_failover).await.map_err(add_hint)?;
    let id = connection.query_if_allowed(cmd("SENTINEL").arg("MYID")).await.map_err(add_hint)?;
    if connection.is_resp3() {
        // Without the subscription, the next poll detects the failover.
        connection.subscribe("+switch-master").await.ok();
    }
    let id = id.unwrap_or_else(|| address.to_string());
    Ok((connection, NodeKind::Sentinel { id, service: sentinels.service.clone() }))
}

/// Over RESP2, only the first command reveals a missing password.
fn classify_noauth(error: RedisError) -> RedisError {
    match error {
        RedisError::Server { node, code, .. } if code == "NOAUTH" => {
            RedisError::AccessDenied(format!("has no password, and {node} requires one"))
        }
        error => error,
    }
}

async fn query_sentinel(connection: &Connection, id: &str, service: &str) -> ViewResult {
    let sent_at = Timestamp::now();
    let address = connection.address();
    let build_query = |subcommand| cmd("SENTINEL").arg(subcommand).arg(service).take();
    let primary = connection.query_if_allowed(&build_query("GET-MASTER-ADDR-BY-NAME")).await?;
    let Some(primary) = primary else {
        let message = format!("lists {address}, which is not a Sentinel or blocks SENTINEL");
        return Err(RedisError::AccessDenied(message));
    };
    let Some((host, port)): Option<(String, u16)> = primary else {
        let message = format!("names a primary that the Sentinel {address} does not monitor");
        return Err(RedisError::AccessDenied(message));
    };
    let parse_addresses = |nodes: Vec<HashMap<String, String>>| -> Vec<Address> {
        let parse = |node: &HashMap<String, String>| {
            Some(Address::from_reported(address, node.get("ip")?, node.get("port")?.parse().ok()?))
        };
        nodes.iter().filter_map(parse).collect()
    };
    let peers = parse_addresses(connection.query(&build_query("SENTINELS")).await?);
    let replicas = parse_addresses(connection.query(&build_query("REPLICAS")).await?);
    let primary = Address::from_reported(address, &host, port);
    let assignments = vec![SlotAssignment { slots: 0..SLOT_COUNT, primary, replicas }];
    let (voter_id, voter_count) = (Some(id.into()), peers.len() + 1);
    Ok(TopologyView { sent_at, voter_id, voter_count, assignments, peers, is_cluster: false })
}

async fn query_cluster(connection: &Connection, id: &str) -> ViewResult {
    let sent_at = Timestamp::now();
    let address = connection.address();
    let parse_node = |node| -> RedisResult<(String, Address)> {
        let mut fields: Vec<Value> = parse_reply(address, node)?;
        fields.truncate(3);
        let (host, port, id): (Option<String>, _, _) = parse_reply(address, Value::Array(fields))?;
        Ok((id, Address::from_reported(address, &host.unwrap_or_default(), port)))
    };
    let mut primaries = BTreeSet::new();
    let mut assignments = Vec::new();
    for range in connection.query::<Vec<Vec<Value>>>(cmd("CLUSTER").arg("SLOTS")).await? {
        let mut fields = range.into_iter();
        let mut next_slot = || parse_reply::<u16>(address, fields.next().unwrap_or_default());
        let slots = next_slot()?..next_slot()?.saturating_add(1);
        let mut nodes = fields.map(parse_node);
        let Some((id, primary)) = nodes.next().transpose()? else { continue };
        let replicas = nodes.map(|node| Ok(node?.1)).collect::<RedisResult<_>>()?;
        primaries.insert((id, primary.clone()));
        assignments.push(SlotAssignment { slots, primary, replicas });
    }
    assignments.sort_by_key(|assignment| assignment.slots.start);
    let voter_id = primaries.iter().any(|primary| primary.0 == id).then(|| id.into());
    let voter_count = primaries.len();
    let peers = primaries.into_iter().map(|primary| primary.1).collect();
    Ok(TopologyView { sent_at, voter_id, voter_count, assignments, peers, is_cluster: true })
}

/// A replica has no vote, and reports its primary as a peer. Two primaries have no quorum.
async fn query_standalone(connection: &Connection) -> ViewResult {
    let sent_at = Timestamp::now();
    let address = connection.address();
    let info = connection.query_info("replication").await?.unwrap_or_else(|| InfoDict::new(""));
    let sentinel_query = cmd("SENTINEL").arg("MYID").take();
    if !info.contains_key(&"role") && connection.query::<()>(&sentinel_query).await.is_ok() {
        let message = format!("lists the Sentinel {address}; write redis+sentinel://host/name");
        return Err(RedisError::AccessDenied(message));
    }
    let to_address = |host: &str, port| Address::from_reported(address, host, port);
    let upstream = info.get::<String>("master_host").zip(info.get("master_port"));
    let peers: Vec<_> = upstream.iter().map(|(host, port)| to_address(host, *port)).collect();
    let parse_replica = |text: String| {
        let fields: HashMap<_, _> = text.split(',').filter_map(|f| f.split_once('=')).collect();
        Some(to_address(fields.get("ip")?, fields.get("port")?.parse().ok()?))
    };
    let replicas = (0..).map_while(|index| info.get(&format!("slave{index}")));
    let replicas = replicas.filter_map(parse_replica).collect();
    let primary = address.clone();
    let assignments = vec![SlotAssignment { slots: 0..SLOT_COUNT, primary, replicas }];
    let id = info.get("master_replid").unwrap_or_else(|| address.to_string());
    let voter_id = peers.is_empty().then_some(id);
    Ok(TopologyView { sent_at, voter_id, voter_count: 1, assignments, peers, is_cluster: false })
}
