//! `seawall feed drop`. This command connects to the database, and needs no running server.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use seawall_feed::{Removal, Source};

use crate::config::read_feed_origin;
use crate::origin::Connection;
use crate::output::print_line;
use crate::service::build::validate_origin;

#[derive(clap::Subcommand)]
pub enum FeedCommand {
    /// Drop the replication slots and the publication of a stopped feed
    Drop(DropArgs),
}

#[derive(clap::Args)]
pub struct DropArgs {
    /// The name of the feed
    name: String,
    /// The configuration file
    #[arg(short, long, value_name = "FILE", default_value = "seawall.toml")]
    config: PathBuf,
}

pub async fn run(FeedCommand::Drop(args): FeedCommand) -> anyhow::Result<()> {
    let report = drop_feed(&args.name, &args.config).await?;
    for object in &report.dropped {
        print_line(format!("dropped {object}"));
    }
    ensure!(
        report.in_use.is_empty(),
        "cannot drop {}: still in use; stop the servers that read the feed, and retry",
        report.in_use.join(", ")
    );
    if let Some(sql) = report.for_owner {
        bail!(
            "cannot drop the publication, which this user does not own; as a superuser, run: {sql}"
        );
    }
    if report.dropped.is_empty() {
        print_line("nothing to drop");
    }
    Ok(())
}

async fn drop_feed(feed_name: &str, config_path: &Path) -> anyhow::Result<Removal> {
    let Some((origin, source_map)) = read_feed_origin(config_path, feed_name)? else {
        return Ok(Removal::default());
    };
    validate_origin(&origin).map_err(|error| source_map.locate_error(error))?;
    let connection = Connection::open(&origin, config_path.parent().unwrap_or(config_path)).await;
    match connection.map_err(|error| source_map.locate_error(error))?.database() {
        Some(database) => Ok(Source::database(database).drop_feed(feed_name).await?),
        None => Ok(Removal::default()),
    }
}
