//! Checks the user's permissions with a script, since only an admin may run `ACL DRYRUN`.

use redis::cmd;

use super::finding::{CheckResult, Severity, Usage, warn_unchecked};
use super::foreign_keys::to_glob_pattern;
use crate::redis::config::{ReadFrom, RedisConfig};
use crate::redis::connection::Connection;
use crate::redis::error::RedisResult;

/// Complete calls, with `KEY` for a key: some servers crash on a call that lacks arguments.
const BASE_CALLS: &str = "get KEY,getex KEY,getrange KEY 0 0,mget KEY,set KEY 0,setrange KEY 0 0,\
                          del KEY,exists KEY,pttl KEY,pexpire KEY 0,zincrby KEY 0 0,zrange KEY 0 0,ping";

/// Without these calls, Seawall works with weaker guarantees.
const RECOMMENDED_CALLS: &str = "info,time,client|tracking on";

pub(super) async fn check_acl(
    connection: &Connection,
    config: &RedisConfig,
    usage: &Usage,
    is_cluster: bool,
) -> RedisResult<Vec<CheckResult>> {
    if connection.query_if_allowed::<()>(cmd("EVAL").arg("return 1").arg(0)).await?.is_none() {
        let text =
            "denies EVAL, which Seawall needs; add `+eval` to the user's ACL, and check again";
        return Ok(vec![(Severity::Error, text.into())]);
    }
    let names = usage.caches.iter().map(String::as_str).chain(["@seawall"]);
    let prefixes: Vec<_> = names.map(|name| config.keyspace.entry_prefix(name)).collect();
    // EVAL is allowed, and needs read and write permission on its keys.
    let calls = prefixes.iter().map(|prefix| encode_call("eval 0 1 KEY", prefix)).collect();
    let Some(allowed) = query_allowed(connection, calls).await? else {
        return Ok(vec![warn_unchecked("the ACL", "redis.acl_check_cmd in scripts")]);
    };
    let denied = prefixes.iter().zip(&allowed).filter(|(_, is_allowed)| !**is_allowed);
    let mut required: Vec<_> =
        denied.map(|(prefix, _)| format!("~{}", to_glob_pattern(prefix))).collect();

    // On a denied key, every command would appear to be denied.
    let prefix =
        prefixes.iter().zip(&allowed).find_map(|(prefix, allowed)| allowed.then_some(&**prefix));
    let call_groups = [
        (true, BASE_CALLS),
        (usage.filter, "append KEY 0,rename KEY KEY"),
        (usage.rate_limit, "zadd KEY 0 0,zscore KEY 0,zcard KEY,zremrangebyscore KEY 0 0,time"),
        (usage.stock, "decrby KEY 0"),
        (is_cluster, "cluster|myid,cluster|slots,asking"),
        (is_cluster && config.read_from == ReadFrom::Replicas, "readonly"),
    ];
    for (_, calls) in call_groups.into_iter().filter(|group| group.0) {
        required.extend(find_missing_rules(connection, calls, prefix).await?);
    }
    let mut recommended = find_missing_rules(connection, RECOMMENDED_CALLS, prefix).await?;
    recommended.retain(|rule| !required.contains(rule));

    let suffix = if prefix.is_none() { ", and check again" } else { "" };
    let to_fix = |rules: &[String]| format!("add `{}` to the user's ACL{suffix}", rules.join(" "));
    let mut results = vec![if required.is_empty() {
        (Severity::Ok, "the ACL allows every required command".into())
    } else {
        (Severity::Error, format!("denies required commands or keys; {}", to_fix(&required)))
    }];
    if !recommended.is_empty() {
        let text = format!("denies commands that the guarantees need; {}", to_fix(&recommended));
        results.push((Severity::Warning, text));
    }
    Ok(results)
}

/// The ACL rule for each of `calls` that is denied. Without `prefix`, skips calls that take a key.
async fn find_missing_rules(
    connection: &Connection,
    calls: &str,
    prefix: Option<&str>,
) -> RedisResult<Vec<String>> {
    let calls: Vec<_> =
        calls.split(',').filter(|call| prefix.is_some() || !call.contains("KEY")).collect();
    let encoded = calls.iter().map(|call| encode_call(call, prefix.unwrap_or(""))).collect();
    let allowed = query_allowed(connection, encoded).await?.unwrap_or_default();
    let denied = calls.iter().zip(allowed).filter(|(_, is_allowed)| !is_allowed);
    Ok(denied.filter_map(|(call, _)| Some(format!("+{}", call.split(' ').next()?))).collect())
}

async fn query_allowed(
    connection: &Connection,
    calls: Vec<String>,
) -> RedisResult<Option<Vec<bool>>> {
    connection.query_if_allowed(cmd("EVAL").arg(include_str!("acl.lua")).arg(0).arg(calls)).await
}

fn encode_call(call: &str, key_prefix: &str) -> String {
    let words = call.split([' ', '|']).map(|word| word.replace("KEY", &format!("{key_prefix}0")));
    serde_json::Value::from_iter(words).to_string()
}
