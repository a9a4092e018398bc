//! The `seawall` command: a read-through HTTP cache for SQL databases and HTTP services.
//!
//! Imports point to the right:
//!
//! ```text
//! main → cli, devtools → server → http → service → origin → config → template
//!                                   └──────┴─────→ access → config
//! ```
//!
//! [`connection`], [`http_client`], [`output`] and [`value`] import no other module.

mod access;
mod cli;
mod config;
mod connection;
mod devtools;
mod http;
mod http_client;
mod origin;
mod output;
mod server;
mod service;
mod template;
mod value;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::cli::{check, feed, hot, invalidate, serve, warm};
use crate::devtools::{demo, drill, local_cluster};

/// A miss makes dozens of short-lived allocations. With the system allocator, these allocations
/// take a quarter of the time of the miss.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A read-through cache that protects a database from overload and stays consistent with it.
#[derive(Parser)]
#[command(name = "seawall", version)]
struct GlobalArgs {
    #[command(subcommand)]
    command: Command,

    /// The log level: off, error, warn, info or debug
    /// [default: info, but off for check and drill]
    #[arg(long, global = true, value_name = "LEVEL")]
    log: Option<LevelFilter>,
}

#[derive(Subcommand)]
enum Command {
    /// Serve a sample shop from SQLite, with no setup
    Demo(demo::DemoArgs),
    /// Run the server
    Serve(serve::ServeArgs),
    /// Check the configuration, origins, queries, feeds and Redis, without changing anything
    Check(check::CheckArgs),
    /// Run each failure scenario with and without protection, on temporary servers
    Drill(drill::DrillArgs),
    /// Invalidate keys, tags or a whole cache on a running server
    Invalidate(invalidate::InvalidateArgs),
    /// Preload keys on a running server
    Warm(warm::WarmArgs),
    /// List the keys with the highest read rates in the fleet
    Hot(hot::HotArgs),
    /// Manage the database objects of a change feed
    #[command(subcommand)]
    Feed(feed::FeedCommand),
    /// Run a local Redis Cluster for development
    #[command(subcommand)]
    Cluster(local_cluster::ClusterCommand),
}

fn main() -> ExitCode {
    let GlobalArgs { command, log } = GlobalArgs::parse();
    // These commands expect failures, and describe the failures in their own output.
    let default_level = match command {
        Command::Check(_) | Command::Drill(_) => LevelFilter::OFF,
        _ => LevelFilter::INFO,
    };
    init_logging(log.unwrap_or(default_level));
    let result = match command {
        Command::Demo(args) => block_on(demo::run(args)),
        Command::Serve(args) => block_on(serve::run(args)),
        Command::Check(args) => block_on(check::run(args)),
        Command::Drill(args) => block_on(drill::run(args)),
        Command::Invalidate(args) => block_on(invalidate::run(args)),
        Command::Warm(args) => block_on(warm::run(args)),
        Command::Hot(args) => block_on(hot::run(args)),
        Command::Feed(command) => block_on(feed::run(command)),
        Command::Cluster(command) => block_on(local_cluster::run(command)),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn init_logging(level: LevelFilter) {
    // A feed logs the errors of the replication client itself, with fix hints and a rate limit.
    let targets =
        Targets::new().with_default(level).with_target("pgwire_replication", LevelFilter::OFF);
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(std::io::stderr)
        // After the terminal has closed, reporting a failed write would panic, which would abort
        // the graceful shutdown.
        .log_internal_errors(false)
        .finish()
        .with(targets)
        .init();
}

/// Runs `command` on a new multi-threaded runtime.
fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    // Dropping the runtime would wait for blocking queries whose results are no longer needed.
    runtime.shutdown_background();
    result
}
