//! Pre-deploy diagnostics. A client without caches discovers the primaries and verifies tracking,
//! as an instance does. Each primary is then checked on a connection of its own.

mod acl;
mod finding;
mod foreign_keys;
mod primary;

use std::time::Duration;

use finding::with_fix_hint;
pub use finding::{Finding, Severity, Usage};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::client::RedisClient;
use super::config::{DEFAULT_MAX_STALENESS, RedisConfig};
use super::error::RedisError;
use super::keyspace::SLOT_COUNT;

/// Gives a connect timeout of 5 s, whatever the configured `timeout`.
const COMMAND_TIMEOUT: Duration = Duration::from_millis(1250);

pub(crate) async fn inspect_deployment(config: RedisConfig, usage: &Usage) -> Vec<Finding> {
    let to_finding = |severity, text| Finding { severity, subject: "redis".into(), text };
    let config =
        RedisConfig { timeout: COMMAND_TIMEOUT, max_staleness: DEFAULT_MAX_STALENESS, ..config };
    let client = match RedisClient::spawn_new(config, Default::default()) {
        Ok(client) => client,
        Err(error) => return vec![to_finding(Severity::Error, error.to_string())],
    };
    let first_poll = timeout(client.config().connect_timeout() * 2, client.wait_for_first_poll());
    let errors = first_poll.await.unwrap_or_default();
    let table = client.routing_table();
    let ends = table.ranges.iter().skip(1).map(|range| range.0).chain([SLOT_COUNT]);
    let ranges = table.ranges.iter().zip(ends);
    let unowned = ranges.filter(|((_, shard), _)| table.shards[*shard].primary.is_none());
    let unowned_count: u16 = unowned.map(|((start, _), end)| end - start).sum();

    let mut findings = Vec::new();
    for error in &errors {
        // One seed or Sentinel may be down while the others report the primaries.
        let is_fatal = unowned_count == SLOT_COUNT || matches!(error, RedisError::AccessDenied(_));
        let severity = if is_fatal { Severity::Error } else { Severity::Warning };
        findings.push(to_finding(severity, with_fix_hint(error)));
    }
    let primaries: Vec<_> =
        table.shards.iter().filter_map(|shard| shard.primary.as_ref()).collect();
    if unowned_count == SLOT_COUNT && errors.is_empty() {
        let text = "no majority of the nodes reports a primary; list the nodes of one deployment in \
                    `url`, and check that they are running and that a Cluster's slots are assigned";
        findings.push(to_finding(Severity::Error, text.into()));
    } else if (1..SLOT_COUNT).contains(&unowned_count) {
        let fix = "assign them with `redis-cli --cluster fix`";
        let text = format!("{unowned_count} of {SLOT_COUNT} slots have no primary; {fix}");
        findings.push(to_finding(Severity::Error, text));
    } else if primaries.len() > 1 {
        let text = format!("{} primaries cover every slot", primaries.len());
        findings.push(to_finding(Severity::Ok, text));
    }
    let inspections = primaries.iter().map(|node| primary::inspect_primary(&client, node, usage));
    findings.extend(join_all(inspections).await.into_iter().flatten());
    findings
}
