//! Creates a cluster from newly started nodes.

use redis::Value;

use super::redis_process::{RedisProcess, wait_for_nodes};

const SLOT_COUNT: usize = 16_384;

/// Divides the slots between the first `primary_count` nodes, and assigns the other nodes to them
/// as replicas, round-robin. Returns when each primary with a replica can fail over.
pub async fn bootstrap_cluster(
    nodes: &mut [RedisProcess],
    primary_count: usize,
) -> anyhow::Result<()> {
    wait_for_nodes(nodes, "start", async |node| node.reply_contains("PING", "PONG").await).await?;
    assign_epochs_and_slots(nodes, primary_count).await?;
    connect_nodes(nodes).await?;
    assign_replicas(nodes, primary_count).await?;

    let node_count = nodes.len();
    wait_for_nodes(nodes, "report the complete topology", async |node| {
        // Each slot range lists its first slot, its last slot and then its nodes.
        let ranges: Vec<Vec<Value>> = node.query("CLUSTER SLOTS").await.unwrap_or_default();
        let listed_count: usize = ranges.iter().map(|range| range.len().saturating_sub(2)).sum();
        listed_count == node_count && node.reply_contains("CLUSTER INFO", "cluster_state:ok").await
    })
    .await
}

async fn assign_epochs_and_slots(
    nodes: &[RedisProcess],
    primary_count: usize,
) -> anyhow::Result<()> {
    for (index, node) in nodes.iter().enumerate() {
        // With distinct epochs, the nodes have no epoch collisions to resolve.
        node.execute(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1)).await?;
        if index < primary_count {
            let first_slot = SLOT_COUNT * index / primary_count;
            let last_slot = SLOT_COUNT * (index + 1) / primary_count - 1;
            node.execute(&format!("CLUSTER ADDSLOTSRANGE {first_slot} {last_slot}")).await?;
        }
    }
    Ok(())
}

async fn connect_nodes(nodes: &mut [RedisProcess]) -> anyhow::Result<()> {
    for (index, node) in nodes.iter().enumerate() {
        for peer in &nodes[..index] {
            node.execute(&format!("CLUSTER MEET 127.0.0.1 {}", peer.port())).await?;
        }
    }
    let node_count = nodes.len();
    wait_for_nodes(nodes, "complete its handshakes", async |node| {
        let known_nodes = node.query::<String>("CLUSTER NODES").await.unwrap_or_default();
        known_nodes.lines().count() == node_count && !known_nodes.contains("handshake")
    })
    .await
}

async fn assign_replicas(nodes: &mut [RedisProcess], primary_count: usize) -> anyhow::Result<()> {
    let (primaries, replicas) = nodes.split_at_mut(primary_count);
    for (replica, primary) in replicas.iter().zip(primaries.iter().cycle()) {
        let primary_id: String = primary.query("CLUSTER MYID").await?;
        replica.execute(&format!("CLUSTER REPLICATE {primary_id}")).await?;
    }
    wait_for_nodes(replicas, "synchronize with its primary", async |node| {
        node.reply_contains("INFO replication", "master_link_status:up").await
    })
    .await
}
