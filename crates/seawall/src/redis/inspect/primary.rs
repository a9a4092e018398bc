//! The checks of one primary.

use std::collections::HashMap;
use std::time::Duration;

use redis::{Value, cmd};
use tokio::time::timeout;

use super::acl::check_acl;
use super::finding::{CheckResult, Finding, Severity, Usage, warn_unchecked, with_fix_hint};
use super::foreign_keys::check_foreign_keys;
use crate::redis::client::RedisClient;
use crate::redis::connection::Connection;
use crate::redis::error::{RedisError, RedisResult, parse_reply};
use crate::redis::node::Node;
use crate::redis::node::connection_state::Tracking;

/// For all checks together.
const INSPECTION_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) async fn inspect_primary(
    client: &RedisClient,
    node: &Node,
    usage: &Usage,
) -> Vec<Finding> {
    let mut results = Vec::new();
    let to_result = |error: RedisError| (Severity::Error, with_fix_hint(&error));
    let checks = async {
        let credentials = &client.connector().info().credentials;
        let connection = &client.connector().connect(node.address(), credentials, drop).await?;
        // No ACL can block HELLO, so it reveals a Cluster even to a user who cannot run CLUSTER.
        let hello: HashMap<String, Value> =
            connection.query_if_allowed(&cmd("HELLO")).await?.unwrap_or_default();
        let get_field = |name| parse_reply::<String>(node.address(), hello.get(name)?.clone()).ok();
        let is_cluster = get_field("mode").is_some_and(|mode| mode == "cluster");
        results.push(check_version(&get_field("version").unwrap_or_default()));
        results.extend(node.wait_for_first_attempt().await.err().map(to_result));
        if let Ok(tracked) = node.get_connection() {
            results.push(check_tracking(client, node, connection, tracked.tracking()).await);
        }
        results.extend(check_acl(connection, client.config(), usage, is_cluster).await?);
        results.push(check_memory(connection).await?);
        results.push(check_replicas(connection).await?);
        if is_cluster {
            results.push(check_full_coverage(connection).await?);
        }
        results.extend(check_foreign_keys(connection, client.keyspace(), &usage.caches).await?);
        Ok(())
    };
    let outcome = timeout(INSPECTION_TIMEOUT, checks).await;
    let outcome = outcome.unwrap_or_else(|_| Err(RedisError::timed_out(node.address())));
    results.extend(outcome.err().map(to_result));
    let subject = format!("redis {}", node.address());
    let to_finding = |(severity, text)| Finding { severity, subject: subject.clone(), text };
    results.into_iter().map(to_finding).collect()
}

fn check_version(version: &str) -> CheckResult {
    match version.split('.').next().and_then(|major| major.parse::<u32>().ok()) {
        Some(7..) => (Severity::Ok, format!("is reachable, and is version {version}")),
        Some(_) => (Severity::Error, format!("is version {version}; use 7.0 or later")),
        None => (Severity::Ok, "is reachable".into()),
    }
}

async fn check_tracking(
    client: &RedisClient,
    node: &Node,
    connection: &Connection,
    tracking: Tracking,
) -> CheckResult {
    if tracking == Tracking::Verified {
        return (Severity::Ok, "tracking works".into());
    }
    if tracking == Tracking::Unavailable {
        let text = "tracking does not work, so local entries last only `max_staleness` and failovers \
                    are not detected; allow CLIENT TRACKING over RESP3, without a proxy";
        return (Severity::Warning, text.into());
    }
    // Repeats the heartbeat's probe write, to get its error.
    if let Some(key) = node.hash_tags().first().map(|&tag| client.keyspace().probe_key(tag, 0))
        && let Err(RedisError::Server { code, details, .. }) =
            connection.query::<()>(cmd("SET").arg(key).arg("").arg("PX").arg(1000)).await
        && !matches!(&*code, "MOVED" | "ASK")
    {
        let text = format!("rejected a write with `{code} {details}`, so it can cache nothing");
        return (Severity::Error, text);
    }
    (Severity::Warning, "tracking could not be checked; run the check again".into())
}

/// Hosted servers block CONFIG, but report these settings in INFO.
async fn check_memory(connection: &Connection) -> RedisResult<CheckResult> {
    let info = connection.query_info("memory").await?;
    let settings = info.and_then(|info| info.get("maxmemory").zip(info.get("maxmemory_policy")));
    let Some((limit, policy)): Option<(u64, String)> = settings else {
        return Ok(warn_unchecked("maxmemory and the eviction policy", "INFO"));
    };
    let warning = match (limit, policy == "noeviction") {
        (0, true) => {
            "has no memory limit and the eviction policy noeviction, so it grows until the host \
             is out of memory; set `maxmemory`, and `maxmemory-policy allkeys-lru`"
        }
        (0, false) => "has no memory limit, so it never evicts; set `maxmemory`",
        (_, true) => {
            "has the eviction policy noeviction, so when it is full every miss goes to the \
             origin; set `maxmemory-policy allkeys-lru`"
        }
        (_, false) => {
            let limit = limit.div_ceil(1 << 20);
            return Ok((Severity::Ok, format!("evicts by {policy} at {limit} MiB")));
        }
    };
    Ok((Severity::Warning, warning.into()))
}

async fn check_replicas(connection: &Connection) -> RedisResult<CheckResult> {
    let info = connection.query_info("replication").await?;
    let Some(info) = info else { return Ok(warn_unchecked("replicas", "INFO")) };
    let replicas = (0..).map_while(|n| info.get::<String>(&format!("slave{n}")));
    let warning = "has no replica online, so its misses go to the origin while it is down; add one";
    Ok(match replicas.filter(|replica| replica.contains("state=online")).count() {
        0 => (Severity::Warning, warning.into()),
        1 => (Severity::Ok, "has 1 replica online".into()),
        count => (Severity::Ok, format!("has {count} replicas online")),
    })
}

async fn check_full_coverage(connection: &Connection) -> RedisResult<CheckResult> {
    const SETTING: &str = "cluster-require-full-coverage";
    let reply = connection.query_if_allowed(cmd("CONFIG").arg("GET").arg(SETTING)).await?;
    let settings: HashMap<String, String> = reply.unwrap_or_default();
    Ok(match settings.get(SETTING).map(String::as_str) {
        None => warn_unchecked(SETTING, "CONFIG GET"),
        Some("no") => (Severity::Ok, "keeps serving when another shard fails".into()),
        Some(_) => (Severity::Warning, format!("stops when any shard fails; set `{SETTING} no`")),
    })
}
