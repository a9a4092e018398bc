//! A standalone Redis or a Cluster, and redis-rs connections in their fastest configuration.
//!
//! The Cluster has three primaries. It has no replicas and no fault proxy, which would take CPU
//! time from the code under measurement.

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo};
use testkit::{RedisServer, wait_until_blocking};

pub struct Shards(Vec<RedisServer>);

impl Shards {
    pub fn start_standalone() -> Self {
        Self(vec![RedisServer::start()])
    }

    pub fn start_cluster() -> Self {
        let start_node = |[first_slot, last_slot]: [&str; 2]| {
            let node = RedisServer::start_with_config("cluster-enabled yes");
            node.execute(&["CLUSTER", "ADDSLOTSRANGE", first_slot, last_slot]);
            node
        };
        let nodes = [["0", "5460"], ["5461", "10922"], ["10923", "16383"]].map(start_node);
        for node in &nodes[1..] {
            node.execute(&["CLUSTER", "MEET", "127.0.0.1", &nodes[0].port().to_string()]);
        }
        let is_healthy = |node: &RedisServer| {
            node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
        };
        wait_until_blocking("the cluster is healthy", || nodes.iter().all(is_healthy));
        Self(nodes.into())
    }

    pub fn is_cluster(&self) -> bool {
        self.0.len() > 1
    }

    pub fn url(&self) -> String {
        self.0[0].url()
    }

    /// Returns the sum of an `INFO` field over all nodes.
    pub fn sum_info_field(&self, field: &str) -> f64 {
        self.0.iter().map(|node| node.get_info_field::<f64>(field).unwrap()).sum()
    }
}

/// Connects with `TCP_NODELAY`, a deep pipeline and no per-command timeout.
pub async fn connect(url: &str) -> MultiplexedConnection {
    let client =
        Client::open(url.into_connection_info().unwrap().set_tcp_settings(build_tcp_settings()));
    let config =
        AsyncConnectionConfig::new().set_pipeline_buffer_size(4096).set_response_timeout(None);
    client.unwrap().get_multiplexed_async_connection_with_config(&config).await.unwrap()
}

/// Connects with `TCP_NODELAY`. A Cluster connection has no per-command timeout by default.
pub async fn connect_to_cluster(url: &str) -> ClusterConnection {
    let client = ClusterClient::builder([url]).tcp_settings(build_tcp_settings()).build().unwrap();
    client.get_async_connection().await.unwrap()
}

fn build_tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}
