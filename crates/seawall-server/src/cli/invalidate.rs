//! `seawall invalidate`.

use anyhow::{Context, ensure};
use reqwest::Method;

use super::admin_client::{AdminArgs, AdminClient, REQUEST_TIMEOUT, format_cache_path};
use super::key_batches::KeyBatches;
use crate::output::{format_count, print_line};
use crate::template::encode_path_segment;

#[derive(clap::Args)]
pub struct InvalidateArgs {
    /// The name of the cache
    cache: String,

    /// The keys to invalidate; join the parts of a composite key with :
    #[arg(
        value_name = "KEY",
        required_unless_present_any = ["all", "tags"],
        allow_negative_numbers = true
    )]
    keys: Vec<String>,

    /// Invalidate every key that has this tag; may be repeated
    #[arg(
        long = "tag",
        value_name = "TAG",
        conflicts_with_all = ["keys", "all"],
        allow_negative_numbers = true
    )]
    tags: Vec<String>,

    /// Invalidate every key of the cache
    #[arg(long, conflicts_with = "keys")]
    all: bool,

    #[command(flatten)]
    server: AdminArgs,
}

pub async fn run(args: InvalidateArgs) -> anyhow::Result<()> {
    let InvalidateArgs { cache, keys, tags, all, server } = args;
    let cache_path = format_cache_path(&cache)?;
    let client = AdminClient::from_args(&server)?;
    let summary = if all {
        let result = client.send_command(Method::DELETE, &cache_path, Vec::new(), REQUEST_TIMEOUT);
        result.await.map(|()| "every key".into())
    } else if !tags.is_empty() {
        let result = invalidate_tags(&client, &cache_path, &tags).await;
        result.map(|()| format_count(tags.len() as u64, "tag"))
    } else {
        let path = format!("{cache_path}/invalidate");
        let result = KeyBatches::from_args(&keys)?.post_all(&client, &path, REQUEST_TIMEOUT).await;
        result.map(|key_count| format_count(key_count, "key"))
    };
    print_line(format!("invalidated {} of {cache}", summary.context(format!("cache `{cache}`"))?));
    Ok(())
}

/// Sends every tag even after a failure, and returns the first error.
async fn invalidate_tags(
    client: &AdminClient,
    cache_path: &str,
    tags: &[String],
) -> anyhow::Result<()> {
    // URL normalization would remove these path segments.
    let has_invalid_tag = tags.iter().any(|tag| matches!(tag.as_str(), "" | "." | ".."));
    ensure!(!has_invalid_tag, "a tag must not be empty, `.` or `..`");
    let mut combined_result = Ok(());
    for tag in tags {
        let path = format!("{cache_path}/tags/{}", encode_path_segment(tag));
        let result = client.send_command(Method::DELETE, &path, Vec::new(), REQUEST_TIMEOUT).await;
        combined_result = combined_result.and(result.context(format!("tag {tag:?}")));
    }
    combined_result
}
