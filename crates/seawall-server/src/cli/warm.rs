//! `seawall warm`.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use clap::ArgGroup;
use futures_util::TryStreamExt;

use super::admin_client::{AdminArgs, AdminClient, format_cache_path};
use super::key_batches::KeyBatches;
use crate::config::ConfigFile;
use crate::origin::{Connection, describe_sql_error, read_keys};
use crate::output::{format_count, print_line};
use crate::service::build::validate_config;

/// Warm-up loads have a lower priority than client loads, and respect the origin's rate limit, so
/// one batch can take minutes.
const BATCH_TIMEOUT: Duration = Duration::from_mins(30);

#[derive(clap::Args)]
#[command(group = ArgGroup::new("source").required(true).args(["keys", "file", "query", "hot"]))]
#[command(override_usage = "seawall warm [OPTIONS] <CACHE> <KEY...|--file FILE|--query SQL|--hot>")]
pub struct WarmArgs {
    /// The name of the cache
    cache: String,

    /// The keys to load
    #[arg(value_name = "KEY", allow_negative_numbers = true)]
    keys: Vec<String>,

    /// Load the keys in this file, one on each line; - is standard input
    #[arg(long)]
    file: Option<PathBuf>,

    /// Load the keys that this query selects from the cache's origin
    #[arg(long, value_name = "SQL")]
    query: Option<String>,

    /// Load the fleet's hot keys
    #[arg(long)]
    hot: bool,

    #[command(flatten)]
    server: AdminArgs,
}

pub async fn run(args: WarmArgs) -> anyhow::Result<()> {
    let cache_name = &args.cache;
    let warm_path = format!("{}/warm", format_cache_path(cache_name)?);
    let client = AdminClient::from_args(&args.server)?;
    // This request is sent for every source of keys. It reveals an incorrect address, token or
    // cache name before a long read, and even if there are no keys.
    let hot_keys = client.get_hot_keys(cache_name).await?;
    let batches = if let Some(path) = &args.file {
        read_key_file(path).context(format!("cannot read keys from {}", path.display()))?
    } else if let Some(sql) = &args.query {
        query_keys(args.server.config_path(), cache_name, sql).await?
    } else if args.hot {
        let mut batches = KeyBatches::default();
        hot_keys.iter().try_for_each(|hot_key| batches.push(&hot_key.key))?;
        batches
    } else {
        KeyBatches::from_args(&args.keys)?
    };
    let result = batches.post_all(&client, &warm_path, BATCH_TIMEOUT).await;
    let key_count = result.context(format!("cache `{cache_name}`"))?;
    print_line(format!("warmed {} of {cache_name}", format_count(key_count, "key")));
    Ok(())
}

fn read_key_file(path: &Path) -> anyhow::Result<KeyBatches> {
    let reader: Box<dyn BufRead> = if path == "-" {
        Box::new(io::stdin().lock())
    } else {
        Box::new(BufReader::new(File::open(path)?))
    };
    let mut batches = KeyBatches::default();
    read_keys(reader).try_for_each(|key| batches.push(&key?))?;
    Ok(batches)
}

/// The query runs in this process, so that the admin API does not need to accept SQL.
async fn query_keys(config_path: &Path, cache_name: &str, sql: &str) -> anyhow::Result<KeyBatches> {
    let ConfigFile { config, source_map } = ConfigFile::read(config_path)?;
    validate_config(&config).map_err(|error| source_map.locate_error(error))?;
    let Some(cache) = config.caches.get(cache_name) else {
        bail!("the configuration file has no [cache.{cache_name}]");
    };
    let connection =
        Connection::open(&config.origins[&cache.origin_name], &config.config_directory)
            .await
            .map_err(|error| source_map.locate_error(error))?;
    let Some(database) = connection.database() else {
        bail!("--query is for SQL origins, but cache `{cache_name}` has an HTTP origin");
    };
    let query = database.keys(sql, cache.key_schema.types()).await;
    let query = query.map_err(|error| anyhow!("--query {}", describe_sql_error(error)))?;
    let mut keys = pin!(query.stream::<String>());
    let mut batches = KeyBatches::default();
    while let Some(key) = keys.try_next().await.context("--query failed")? {
        batches.push(&key)?;
    }
    Ok(batches)
}
