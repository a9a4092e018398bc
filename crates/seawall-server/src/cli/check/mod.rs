//! `seawall check`: checks the configuration and every dependency of a server, and changes nothing.

mod caches;
mod context;
mod feeds;
mod origins;
mod report;
mod stocks;

use std::path::{Path, PathBuf};

use context::CheckContext;
use futures_util::future::join_all;
use report::{create_finding, print_report};
use seawall::{Finding, Severity};

use crate::config::{Config, ConfigError, ConfigFile};
use crate::service::build::{inspect_redis, validate_config};

#[derive(clap::Args)]
pub struct CheckArgs {
    /// The configuration file
    #[arg(short, long, value_name = "FILE", default_value = "seawall.toml")]
    config: PathBuf,
}

pub async fn run(args: CheckArgs) -> anyhow::Result<()> {
    let file = match read_valid_config(&args.config) {
        Ok(file) => file,
        Err(error) => return print_report(&[create_finding(Severity::Error, "config", error)]),
    };
    let config_finding =
        create_finding(Severity::Ok, "config", format!("{} is valid", args.config.display()));
    let (origin_findings, redis_findings) =
        tokio::join!(check_origins_and_dependents(&file), check_redis(&file.config));
    print_report(&[vec![config_finding], origin_findings, redis_findings].concat())
}

fn read_valid_config(path: &Path) -> Result<ConfigFile, ConfigError> {
    let file = ConfigFile::read(path)?;
    validate_config(&file.config).map_err(|error| file.source_map.locate_error(error))?;
    Ok(file)
}

/// Checks all origins concurrently, and then all caches, feeds and stocks concurrently.
async fn check_origins_and_dependents(file: &ConfigFile) -> Vec<Finding> {
    let (connections, mut findings) = origins::check_origins(file).await;
    let context = CheckContext::new(file, connections);
    let config = &file.config;
    let (cache_findings, feed_findings, stock_findings) = tokio::join!(
        join_all(config.caches.values().map(|cache| caches::check_cache(&context, cache))),
        join_all(config.feeds.values().map(|feed| feeds::check_feed(&context, feed))),
        join_all(config.stocks.values().map(|stock| stocks::check_stock(&context, stock))),
    );
    findings.extend([cache_findings, feed_findings, stock_findings].concat().concat());
    findings
}

async fn check_redis(config: &Config) -> Vec<Finding> {
    match &config.redis {
        Some(redis) => inspect_redis(config, redis).await,
        None => {
            let text = "not configured, so each instance has only its local cache";
            vec![create_finding(Severity::Ok, "redis", text)]
        }
    }
}
