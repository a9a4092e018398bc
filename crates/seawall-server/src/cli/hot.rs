//! `seawall hot`.

use std::cmp::Reverse;

use super::admin_client::{AdminArgs, AdminClient, HotKey};
use crate::output::print_line;

#[derive(clap::Args)]
pub struct HotArgs {
    /// The name of the cache [default: all caches]
    cache: Option<String>,

    #[command(flatten)]
    server: AdminArgs,
}

pub async fn run(args: HotArgs) -> anyhow::Result<()> {
    let client = AdminClient::from_args(&args.server)?;
    let cache_names = match args.cache {
        Some(name) => vec![name],
        None => client.get_cache_names().await?,
    };
    let mut rows = Vec::new();
    for name in &cache_names {
        rows.extend(client.get_hot_keys(name).await?.into_iter().map(|hot_key| (name, hot_key)));
    }
    if rows.is_empty() {
        print_line("no hot keys");
        return Ok(());
    }
    rows.sort_by_key(|(_, hot_key)| Reverse(hot_key.reads_per_second));
    let name_width = rows.iter().map(|(name, _)| name.len()).fold("CACHE".len(), usize::max);
    print_line(format!("{:>10}  {:name_width$}  KEY", "READS/S", "CACHE"));
    for (name, HotKey { key, reads_per_second }) in rows {
        // A key is untrusted input, and may contain terminal escape sequences.
        print_line(format!("{reads_per_second:>10}  {name:name_width$}  {}", key.escape_debug()));
    }
    Ok(())
}
