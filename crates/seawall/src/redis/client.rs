//! One instance's Redis client: sends commands to the node that owns a key, and follows redirects.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{FromRedisValue, Pipeline, pipe};
use tokio::sync::SetOnce;
use tokio::time::timeout;

use super::config::RedisConfig;
use super::connection::{Connection, Connector};
use super::error::{RedisError, RedisResult, parse_reply};
use super::keyspace::Keyspace;
use super::node::Node;
use super::node::connection_state::NodeStatus;
use super::script::generate_token;
use super::shared::Shared;
use super::subscribers::Subscribers;
use super::topology::Topology;
use super::topology::poller::TopologyPoller;
use super::topology::routing_table::{RoutingTable, Shard, ShardEpochs};
use super::url::Address;
use crate::entry::ValidityToken;
use crate::error::Error;
use crate::metrics::{MetricSource, SampleWriter};
use crate::spawner::{Spawner, TaskGuard};

const MAX_REDIRECTS: u8 = 4;

/// The reply to the first command of a pipeline, and the primary epoch that acknowledged it.
type AckResult<T> = RedisResult<(T, u64)>;

/// Its connections close when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct RedisClient(Arc<ClientInner>);

struct ClientInner {
    shared: Arc<Shared>,
    topology: Arc<Topology>,
    spawner: Arc<Spawner>,
    first_poll: Arc<SetOnce<Vec<RedisError>>>,
    /// Identifies this instance to the other instances.
    instance_id: u64,
    tasks: Mutex<Vec<TaskGuard>>,
}

impl RedisClient {
    /// Starts to connect in the background.
    pub(super) fn spawn_new(config: RedisConfig, spawner: Arc<Spawner>) -> Result<Self, Error> {
        let shared = Arc::new(Shared::new(Connector::new(&config)?, config));
        let topology = Arc::new(Topology::new(shared.clone(), spawner.clone()));
        let first_poll = Arc::new(SetOnce::new());
        let (polled, result) = (topology.clone(), first_poll.clone());
        let start_poller = move || TopologyPoller::new(polled.clone()).run(result.clone());
        let tasks = Mutex::new(vec![spawner.supervise(start_poller)]);
        let instance_id = generate_token();
        Ok(Self(Arc::new(ClientInner {
            shared,
            topology,
            spawner,
            first_poll,
            instance_id,
            tasks,
        })))
    }

    /// Waits for the first connection attempts. Only a wrong setting is an error.
    pub async fn connect(config: RedisConfig, spawner: Arc<Spawner>) -> Result<Self, Error> {
        let client = Self::spawn_new(config, spawner)?;
        let first_attempts = async {
            let mut errors = client.wait_for_first_poll().await;
            for node in client.0.topology.list_nodes() {
                errors.extend(node.wait_for_first_attempt().await.err());
            }
            errors
        };
        let errors = timeout(client.config().connect_timeout() * 2, first_attempts).await;
        for error in errors.unwrap_or_default() {
            if let RedisError::AccessDenied(message) = error {
                return Err(Error::config("url", message));
            }
        }
        Ok(client)
    }

    pub(super) async fn wait_for_first_poll(&self) -> Vec<RedisError> {
        self.0.first_poll.wait().await.clone()
    }

    pub(super) fn connector(&self) -> &Connector {
        &self.0.shared.connector
    }

    pub fn config(&self) -> &RedisConfig {
        &self.0.shared.config
    }

    pub fn instance_id(&self) -> u64 {
        self.0.instance_id
    }

    pub fn keyspace(&self) -> &Keyspace {
        &self.config().keyspace
    }

    pub fn subscribers(&self) -> &Arc<Subscribers> {
        &self.0.shared.subscribers
    }

    /// The validity token for a load that starts now without a lease.
    pub fn bypass_token(&self) -> ValidityToken {
        self.0.shared.bypass_token()
    }

    pub fn routing_table(&self) -> Arc<RoutingTable> {
        self.0.spawner.resume();
        self.0.topology.table().load_full()
    }

    pub fn shard_epochs(&self) -> ShardEpochs {
        let table = self.routing_table();
        ShardEpochs { by_shard: table.shards.iter().map(Shard::primary_epoch).collect(), table }
    }

    pub fn find_primary(&self, key: &str) -> RedisResult<Arc<Node>> {
        self.0.spawner.resume();
        self.0.topology.table().load().find_shard(key).get_primary()
    }

    /// The status of the primary that owns `key`.
    pub fn node_status(&self, key: &str) -> RedisResult<NodeStatus> {
        Ok(self.find_primary(key)?.get_trusted()?.1)
    }

    /// Runs a clean-up, such as the release of a lease, on the runtime of the connections.
    pub fn spawn(&self, future: impl Future<Output: Send> + Send + 'static) {
        self.0.spawner.resume();
        self.0.topology.runtime().spawn(async move { drop(future.await) });
    }

    /// Runs `task` after each `delay`, for as long as any clone of this client lives.
    pub fn run_periodically<F>(
        &self,
        delay: Duration,
        task: impl Fn(Self) -> F + Clone + Send + Sync + 'static,
    ) where
        F: Future<Output = ()> + Send,
    {
        let client = Arc::downgrade(&self.0);
        let guard = self.0.spawner.supervise(move || {
            let (client, task) = (client.clone(), task.clone());
            async move {
                loop {
                    tokio::time::sleep(delay).await;
                    let Some(client) = client.upgrade() else { return };
                    task(Self(client)).await;
                }
            }
        });
        self.0.tasks.lock().push(guard);
    }

    /// Sends `commands` to the primary that owns `key`.
    pub async fn execute<T: FromRedisValue>(&self, key: &str, commands: &Pipeline) -> AckResult<T> {
        self.execute_on(self.find_primary(key)?, commands).await
    }

    pub async fn execute_on<T: FromRedisValue>(
        &self,
        node: Arc<Node>,
        commands: &Pipeline,
    ) -> AckResult<T> {
        let mut route = Route::new(node);
        loop {
            let (tracked, status) = route.node.wait_until_trusted().await?;
            match route.send(&tracked.connection, commands).await {
                Ok(value) => return Ok((value, status.primary_epoch)),
                Err(error) => route.follow_redirect(self, error)?,
            }
        }
    }
}

impl MetricSource for RedisClient {
    fn write_samples(&self, writer: &mut SampleWriter) {
        let mut write_node = |address: String, role, is_trusted, is_open: Option<bool>| {
            let mut writer = writer.with_label("node", address);
            let mut writer = writer.with_label("role", role);
            writer.write_flag("redis_link_trusted", "1 while the node is in use.", is_trusted);
            if let Some(is_open) = is_open {
                writer.write_flag("redis_breaker_open", "1 while its breaker is open.", is_open);
            }
        };
        let table = self.routing_table();
        if table.shards.iter().any(|shard| shard.primary.is_none()) {
            write_node("unknown".into(), "primary", false, None);
        }
        for node in table.shards.iter().flat_map(|shard| shard.nodes()) {
            let role = if node.is_replica() { "replica" } else { "primary" };
            let is_trusted = node.get_trusted().is_ok();
            write_node(node.address().to_string(), role, is_trusted, Some(node.is_breaker_open()));
        }
    }
}

/// The target of one request, which changes with each MOVED or ASK redirect.
pub(crate) struct Route {
    node: Arc<Node>,
    is_asking: bool,
    redirect_count: u8,
}

impl Route {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, is_asking: false, redirect_count: 0 }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Returns the reply to the first of `commands`.
    pub async fn send<T: FromRedisValue>(
        &self,
        connection: &Connection,
        commands: &Pipeline,
    ) -> RedisResult<T> {
        let with_asking = self.is_asking.then(|| {
            let mut pipeline = pipe();
            pipeline.cmd("ASKING");
            commands.cmd_iter().for_each(|command| _ = pipeline.add_command(command.clone()));
            pipeline
        });
        let commands = with_asking.as_ref().unwrap_or(commands);
        let replies = self.node.call(1, || connection.send_pipeline(commands)).await?;
        let reply = replies.into_iter().nth(usize::from(self.is_asking)).unwrap_or_default();
        parse_reply(self.node.address(), reply)
    }

    /// Returns `error` unless it is a redirect that can be followed.
    pub fn follow_redirect(&mut self, client: &RedisClient, error: RedisError) -> RedisResult<()> {
        let RedisError::Server { code, details, .. } = &error else { return Err(error) };
        let is_redirect = matches!(&**code, "MOVED" | "ASK") && self.redirect_count < MAX_REDIRECTS;
        let target = details.split_once(' ').and_then(|(_, node)| node.rsplit_once(':'));
        let target = target.and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let Some((host, port)) = target.filter(|_| is_redirect) else { return Err(error) };
        self.is_asking = code == "ASK";
        self.redirect_count += 1;
        if !self.is_asking {
            client.0.shared.topology_refresh.notify_one();
        }
        // A node that is importing its first slot has no quorum yet, so it inherits the redirecting node's.
        let address = Address::from_reported(self.node.address(), host, port);
        self.node =
            client.0.topology.get_or_add_node(&address, None, self.node.quorum_valid_until());
        Ok(())
    }
}
