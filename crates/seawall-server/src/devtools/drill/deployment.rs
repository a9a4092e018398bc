//! The Redis processes of one run, and fault injection into them.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::path::Path;
use std::slice;
use std::time::Duration;

use anyhow::Context;
use seawall::{Origin, Seawall};
use tokio::sync::watch;

use super::database::MAX_CONCURRENT_QUERIES;
use super::fault::{Fault, ScheduledFault};
use super::origin_load::MAX_INSTANCES;
use super::workload::REQUESTS_PER_SECOND;
use crate::devtools::local_cluster::{RedisProcess, wait_for_nodes};

/// The Redis command timeout of both variants. It is long, so that a busy machine is not mistaken
/// for an outage.
pub const REDIS_TIMEOUT: Duration = Duration::from_secs(2);

/// Below the ephemeral port range, so that no outgoing connection takes a port during a restart.
const PORT_RANGE: Range<u16> = 30_000..32_768;

/// A primary, and a replica if the faults include a promotion. There are no processes if Redis is
/// not installed. Dropping the deployment kills its processes.
pub struct Deployment<'a> {
    redis_server: Option<&'a Path>,
    data_directory: &'a Path,
    faults: &'static [ScheduledFault],
    /// Keeps the drill's commands out of another Redis that binds the port of a killed process.
    password: String,
    /// The port of the primary, then the port of the replica.
    ports: Vec<u16>,
    primary: Option<RedisProcess>,
    replica: Option<RedisProcess>,
}

impl<'a> Deployment<'a> {
    pub async fn start(
        redis_server: Option<&'a Path>,
        data_directory: &'a Path,
        faults: &'static [ScheduledFault],
    ) -> anyhow::Result<Self> {
        let mut deployment = Self {
            redis_server,
            data_directory,
            faults,
            password: format!("{:x}", fastrand::u128(..)),
            ports: Vec::new(),
            primary: None,
            replica: None,
        };
        if redis_server.is_none() {
            return Ok(deployment);
        }
        let primary = deployment.start_node(find_free_port()?, "").await?;
        deployment.ports.push(primary.port());
        if faults.iter().any(|scheduled| scheduled.fault == Fault::PromoteReplica) {
            let replica = deployment.start_replica(&primary).await?;
            deployment.ports.push(replica.port());
            deployment.replica = Some(replica);
        }
        deployment.primary = Some(primary);
        Ok(deployment)
    }

    async fn start_node(&self, port: u16, extra_config: &str) -> anyhow::Result<RedisProcess> {
        let redis_server = self.redis_server.context("cannot start Redis: it is not installed")?;
        let acl_rule = format!("user drill on >{} ~* &* +@all", self.password);
        let config = format!("cluster-enabled no\n{acl_rule}\n{extra_config}");
        let mut node = RedisProcess::start(redis_server, port, self.data_directory, &config)?;
        // The process id is checked because another Redis may have bound the port first.
        let is_ready = async |node: &RedisProcess| {
            node.reply_contains("INFO server", &format!("process_id:{}\r", node.pid())).await
                && node.reply_contains("PING", "PONG").await
        };
        wait_for_nodes(slice::from_mut(&mut node), "start", is_ready).await?;
        Ok(node)
    }

    async fn start_replica(&self, primary: &RedisProcess) -> anyhow::Result<RedisProcess> {
        let config = format!("replicaof 127.0.0.1 {}", primary.port());
        let mut replica = self.start_node(find_free_port()?, &config).await?;
        // Even with the link up, the primary streams no writes until the replica's first
        // acknowledgement, so a test write must arrive too.
        let is_replicating = async |node: &RedisProcess| {
            node.reply_contains("INFO replication", "master_link_status:up").await
                && primary.query::<()>("SET replicated yes").await.is_ok()
                && node.reply_contains("GET replicated", "yes").await
        };
        let step = "replicate its primary";
        wait_for_nodes(slice::from_mut(&mut replica), step, is_replicating).await?;
        Ok(replica)
    }

    pub fn redis_urls(&self) -> Vec<String> {
        let format_url = |port| format!("redis://drill:{}@127.0.0.1:{port}", self.password);
        self.ports.iter().map(format_url).collect()
    }

    /// The number of application instances. Without Redis there is one, because instances could
    /// not exchange invalidations.
    pub fn instance_count(&self) -> usize {
        if self.redis_server.is_some() { MAX_INSTANCES } else { 1 }
    }

    /// The database's concurrency limit, divided evenly between the instances.
    pub fn max_concurrency(&self) -> usize {
        MAX_CONCURRENT_QUERIES / self.instance_count()
    }

    /// Creates a Seawall instance and its origin.
    pub async fn connect_instance(&self) -> anyhow::Result<(Seawall, Origin)> {
        let mut urls = self.redis_urls().into_iter();
        let seawall = match urls.next() {
            Some(first_url) => {
                let builder =
                    urls.fold(Seawall::redis(first_url), |builder, url| builder.seed(url));
                builder.timeout(REDIS_TIMEOUT).connect().await?
            }
            None => Seawall::local(),
        };
        let origin = seawall.origin("shop").max_concurrency(self.max_concurrency()).build()?;
        Ok((seawall, origin))
    }

    /// Injects each fault when `sent_count` reaches the request that is scheduled at its offset.
    pub async fn inject_faults(
        &mut self,
        mut sent_count: watch::Receiver<u64>,
    ) -> anyhow::Result<()> {
        for scheduled in self.faults {
            let threshold = scheduled.offset_ms * REQUESTS_PER_SECOND / 1000;
            sent_count.wait_for(|&count| count >= threshold).await?;
            self.inject_fault(scheduled.fault).await?;
        }
        Ok(())
    }

    async fn inject_fault(&mut self, fault: Fault) -> anyhow::Result<()> {
        match fault {
            Fault::Flush => self.primary()?.execute("FLUSHALL").await?,
            Fault::KillPrimary => self.primary = None,
            Fault::RestartPrimary => self.primary = Some(self.start_node(self.ports[0], "").await?),
            Fault::DisconnectReplica => {
                // The wrong password makes each reconnection fail.
                self.replica()?.execute("CONFIG SET masterauth wrong").await?;
                self.replica()?.execute("CLIENT KILL TYPE master").await?;
            }
            Fault::PromoteReplica => self.replica()?.execute("REPLICAOF NO ONE").await?,
        }
        Ok(())
    }

    fn primary(&self) -> anyhow::Result<&RedisProcess> {
        self.primary.as_ref().context("the Redis primary is not running")
    }

    fn replica(&self) -> anyhow::Result<&RedisProcess> {
        self.replica.as_ref().context("the Redis replica is not running")
    }
}

fn find_free_port() -> anyhow::Result<u16> {
    std::iter::repeat_with(|| fastrand::u16(PORT_RANGE))
        .take(100)
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .with_context(|| {
            format!("found no free port from {} to {}", PORT_RANGE.start, PORT_RANGE.end - 1)
        })
}
