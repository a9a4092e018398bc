//! Checks the source of a feed, and the `keys` query of each of its rules.

use std::time::Duration;

use bytesize::ByteSize;
use futures_util::future::join_all;
use seawall::{Finding, Severity};
use seawall_feed::{Error, Source};

use super::context::{CheckContext, describe_skipped_check};
use super::report::create_finding;
use crate::config::{CacheConfig, FeedConfig, RuleConfig};
use crate::origin::Connection;
use crate::service::build::{build_feed_source, check_feed_source};
use crate::service::{get_keys_query_origin, prepare_rule_keys_query};

const SLOT_QUERY_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn check_feed(context: &CheckContext<'_>, feed: &FeedConfig) -> Vec<Finding> {
    let subject = feed.path().to_string();
    let query_checks = context
        .config()
        .find_feed_rules(&feed.name)
        .filter(|(_, rule)| rule.keys_query.is_some())
        .map(|(cache, rule)| check_keys_query(context, cache, rule, &subject));
    let (source_findings, query_findings) =
        tokio::join!(check_source(context, feed, &subject), join_all(query_checks));
    [source_findings, query_findings].concat()
}

async fn check_source(
    context: &CheckContext<'_>,
    feed: &FeedConfig,
    subject: &str,
) -> Vec<Finding> {
    let Some(source) = build_feed_source(feed, context.connections()) else {
        let origin_name = feed.origin_name().expect("a Kafka source needs no connection");
        return vec![describe_skipped_check(subject, "the source", origin_name)];
    };
    let (severity, text) = match check_feed_source(context.config(), feed, source.clone()).await {
        Ok(()) => (Severity::Ok, "the source provides the changes that the rules need".into()),
        Err(Error::Setup(message)) => (Severity::Error, message),
        Err(error) => {
            (Severity::Error, format!("{error}; check that the source is running and reachable"))
        }
    };
    let mut findings = vec![create_finding(severity, subject, text)];
    for (slot, retained_bytes) in find_idle_slots(&source, &feed.name).await {
        let text = format!(
            "replication slot {slot} is inactive and retains {} of WAL; start the server that \
             reads the slot, or run `seawall feed drop {}`",
            ByteSize(retained_bytes),
            feed.name
        );
        findings.push(create_finding(Severity::Warning, subject, text));
    }
    findings
}

/// Ignores an error, because the check of the source reports the same error.
async fn find_idle_slots(source: &Source, feed_name: &str) -> Vec<(String, u64)> {
    let result = tokio::time::timeout(SLOT_QUERY_TIMEOUT, source.idle_slots(feed_name)).await;
    result.ok().and_then(Result::ok).unwrap_or_default()
}

async fn check_keys_query(
    context: &CheckContext<'_>,
    cache: &CacheConfig,
    rule: &RuleConfig,
    subject: &str,
) -> Finding {
    let description = format!("the `keys` query of cache `{}` for {}", cache.name, rule.table);
    let origin_name = get_keys_query_origin(context.config(), cache, rule);
    let check = async |connection: &Connection| {
        let query = prepare_rule_keys_query(rule, connection.database()).await?;
        Ok(query.expect("the rule has a `keys` query").check().await?)
    };
    context.check_on_origin(subject, &description, origin_name, check).await
}
