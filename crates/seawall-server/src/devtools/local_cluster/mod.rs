//! `seawall cluster up`: runs a Redis Cluster on loopback until the command is stopped.

mod bootstrap;
mod redis_process;

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::value_parser;

use self::bootstrap::bootstrap_cluster;
pub use self::redis_process::{RedisProcess, wait_for_nodes};
use crate::output::print_line;
use crate::server::ShutdownSignals;

/// A node's cluster bus listens on its client port plus this offset.
const BUS_PORT_OFFSET: u16 = 10_000;

const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Subcommand)]
pub enum ClusterCommand {
    /// Start a cluster in the foreground and print its URL; Ctrl-C removes the cluster
    Up(ClusterUpArgs),
}

#[derive(clap::Args)]
pub struct ClusterUpArgs {
    /// The number of primaries
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(3..=32))]
    primaries: u16,

    /// The total number of replicas [default: one for each primary]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(..=64))]
    replicas: Option<u16>,

    /// The port of the first node; the other nodes use consecutive ports
    #[arg(long, default_value_t = 7001, value_parser = value_parser!(u16).range(1..))]
    port: u16,

    /// The Redis executable, such as valkey-server
    #[arg(long, value_name = "PROGRAM", default_value = "redis-server")]
    redis_server: PathBuf,
}

pub async fn run(ClusterCommand::Up(args): ClusterCommand) -> anyhow::Result<()> {
    let mut signals = ShutdownSignals::install()?;
    tokio::select! {
        biased;
        () = signals.recv() => Ok(()),
        result = run_cluster(args) => result,
    }
}

/// Returns only with an error. Dropping the future kills the nodes and then deletes their files.
async fn run_cluster(args: ClusterUpArgs) -> anyhow::Result<()> {
    let node_count = args.primaries + args.replicas.unwrap_or(args.primaries);
    let max_port = u16::MAX - BUS_PORT_OFFSET - node_count;
    ensure!(
        args.port <= max_port,
        "--port must be at most {max_port}, because each node also uses its port plus \
         {BUS_PORT_OFFSET} for the cluster bus"
    );
    let ports = args.port..args.port + node_count;
    ports.clone().try_for_each(ensure_node_ports_free)?;

    let data_directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    let mut nodes = ports
        .map(|port| RedisProcess::start(&args.redis_server, port, data_directory.path(), ""))
        .collect::<anyhow::Result<Vec<_>>>()?;
    let primary_count = usize::from(args.primaries);
    bootstrap_cluster(&mut nodes, primary_count).await?;
    print_topology(&nodes, primary_count, data_directory.path());

    while !nodes.is_empty() {
        tokio::time::sleep(EXIT_POLL_INTERVAL).await;
        nodes.retain_mut(|node| {
            let Some(status) = node.poll_exit_status() else { return true };
            print_line(format_args!("{node} has exited: {status}"));
            false
        });
    }
    bail!("every node has exited")
}

fn ensure_node_ports_free(client_port: u16) -> anyhow::Result<()> {
    for port in [client_port, client_port + BUS_PORT_OFFSET] {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot bind port {port}; choose other ports with --port"))?;
    }
    Ok(())
}

fn print_topology(nodes: &[RedisProcess], primary_count: usize, data_directory: &Path) {
    let (primaries, replicas) = nodes.split_at(primary_count);
    for primary in primaries {
        print_line(format_args!("{primary}  pid {}  primary", primary.pid()));
    }
    for (replica, primary) in replicas.iter().zip(primaries.iter().cycle()) {
        print_line(format_args!("{replica}  pid {}  replica of {primary}", replica.pid()));
    }
    let seeds: Vec<_> = primaries.iter().map(RedisProcess::to_string).collect();
    print_line(format_args!("files in {}", data_directory.display()));
    print_line(format_args!("\nThe cluster is up at redis://{}\n", seeds.join(",")));
    print_line("Kill a primary to see a failover. Ctrl-C stops the cluster and deletes its files.");
}
