//! `seawall demo`: runs the server on a generated SQLite database of products.

mod instructions;
mod sample_data;
mod traffic;

use std::env::VarError;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use xxhash_rust::xxh3::xxh3_64;

use self::instructions::{DemoInfo, format_instructions};
use self::traffic::generate_traffic;
use crate::config::{ConfigError, ConfigFile};
use crate::output::print_line;
use crate::server::{ShutdownSignals, serve};

const BASE_CONFIG: &str = include_str!("seawall.toml");

/// The prefix separates the demo's keys from those of a real cache named `product`, and from those
/// of other demos, whose databases may have different rows.
const REDIS_CONFIG: &str = "\n[redis]\nurl = \"${REDIS_URL}\"\nprefix = \"demo:${DATABASE_ID}:\"\n";

#[derive(clap::Args)]
pub struct DemoArgs {
    /// Also store entries in this Redis, such as redis://127.0.0.1:6379
    #[arg(long, value_name = "URL")]
    redis: Option<String>,

    /// Serve the database file of a running demo instead of generating one
    #[arg(long, value_name = "FILE")]
    shop: Option<PathBuf>,

    /// Generate up to 1,000 requests per second for an hour, to show on the status page
    #[arg(long)]
    traffic: bool,

    /// The address of the public listener; port 0 selects a free port
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: String,

    /// The address of the admin listener, on loopback
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9090")]
    admin_listen: String,
}

pub async fn run(args: DemoArgs) -> anyhow::Result<()> {
    let signals = ShutdownSignals::install()?;
    let data_directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    let database_path = prepare_database(&args, data_directory.path())?;
    let config = build_config(&args, data_directory.path(), &database_path)
        .map_err(|error| map_setting_to_flag(error.into()))?;
    let on_started = |public_address, admin_address| {
        print_line(format_instructions(&DemoInfo {
            public_address,
            admin_address,
            database_path: &database_path,
            owns_database: args.shop.is_none(),
            has_redis: args.redis.is_some(),
            has_traffic: args.traffic,
        }));
        if args.traffic {
            tokio::spawn(generate_traffic(public_address, admin_address, database_path.clone()));
        }
    };
    serve(config, signals, on_started).await.map_err(map_setting_to_flag)
}

/// Returns the canonical path of the `--shop` file, or of a new database in `data_directory`.
fn prepare_database(args: &DemoArgs, data_directory: &Path) -> anyhow::Result<PathBuf> {
    let path = args.shop.clone().unwrap_or_else(|| data_directory.join("shop.db"));
    if args.shop.is_none() {
        sample_data::create_database(&path).context("cannot create the demo's database")?;
    }
    path.canonicalize().context("--shop must be the database file of a running demo")
}

fn build_config(
    args: &DemoArgs,
    config_directory: &Path,
    database_path: &Path,
) -> Result<ConfigFile, ConfigError> {
    let redis_config = if args.redis.is_some() { REDIS_CONFIG } else { "" };
    // Each database is in a directory with a random name, so its canonical path is unique.
    let database_id = xxh3_64(database_path.as_os_str().as_encoded_bytes());
    let get_variable = |name: &str| match name {
        "LISTEN" => Ok(args.listen.clone()),
        "ADMIN_LISTEN" => Ok(args.admin_listen.clone()),
        "AUDITS_PER_SECOND" => Ok(if args.traffic { "20" } else { "0" }.into()),
        "DATABASE_PATH" => Ok(database_path.display().to_string()),
        "DATABASE_ID" => Ok(format!("{database_id:016x}")),
        "REDIS_URL" => args.redis.clone().ok_or(VarError::NotPresent),
        _ => Err(VarError::NotPresent),
    };
    ConfigFile::parse(
        "demo",
        config_directory,
        &[BASE_CONFIG, redis_config].concat(),
        &get_variable,
    )
}

/// Rewrites a configuration error to name the command-line flag instead of the setting, because
/// the demo has no configuration file that the user can edit.
fn map_setting_to_flag(error: anyhow::Error) -> anyhow::Error {
    let Some(ConfigError { setting: Some(setting), message, .. }) = error.downcast_ref() else {
        return error;
    };
    let flag = match setting.split('.').next() {
        Some("listen") => "--listen",
        Some("admin") if message.contains("token") => {
            return anyhow!("--admin-listen must be on loopback, such as 127.0.0.1:9090");
        }
        Some("admin") => "--admin-listen",
        Some("redis") => "--redis",
        _ => "--shop",
    };
    anyhow!("{flag} {}", message.replace("`listen`", "--listen"))
}
