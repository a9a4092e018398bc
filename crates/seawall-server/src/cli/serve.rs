//! `seawall serve`.

use std::path::PathBuf;

use crate::config::ConfigFile;
use crate::server::{ShutdownSignals, serve};

#[derive(clap::Args)]
pub struct ServeArgs {
    /// The configuration file
    #[arg(short, long, value_name = "FILE", default_value = "seawall.toml")]
    config: PathBuf,
}

pub async fn run(args: ServeArgs) -> anyhow::Result<()> {
    let signals = ShutdownSignals::install()?;
    serve(ConfigFile::read(&args.config)?, signals, |_, _| {}).await
}
