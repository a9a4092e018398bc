//! Finds another program's keys under the name of a cache.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::{cmd, pipe};

use super::finding::{CheckResult, Severity, warn_unchecked};
use crate::redis::connection::Connection;
use crate::redis::error::{RedisResult, parse_reply};
use crate::redis::keyspace::{ENTRY_MAGIC, Keyspace, ParsedKey};
use crate::time::Timestamp;

const KEYS_PER_SCAN: usize = 1000;
const MAX_SCANS: usize = 100;
const SCAN_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) fn to_glob_pattern(prefix: &str) -> String {
    let escaped = prefix.chars().flat_map(|c| [r"*?[]\".contains(c).then_some('\\'), Some(c)]);
    escaped.flatten().chain(['*']).collect()
}

/// Only counts the keys, since another program's keys may be secrets, such as session ids.
pub(super) async fn check_foreign_keys(
    connection: &Connection,
    keyspace: &Keyspace,
    caches: &[String],
) -> RedisResult<Vec<CheckResult>> {
    let blocked = |command| Ok(vec![warn_unchecked("other programs' keys", command)]);
    let find_cache = |key: &[u8]| match keyspace.parse_key(&String::from_utf8_lossy(key))? {
        ParsedKey::Entry { cache, .. } => caches.iter().find(|name| *name == cache),
        _ => None,
    };
    let deadline = Timestamp::now() + SCAN_TIMEOUT;
    let mut foreign_counts = BTreeMap::<&String, u64>::new();
    let mut cursor = 0_u64;
    let mut scope = String::new();
    for scan_count in 1.. {
        let mut scan = cmd("SCAN");
        scan.arg((cursor, "MATCH", to_glob_pattern(&keyspace.0), "COUNT", KEYS_PER_SCAN));
        let page: Option<(u64, Vec<Vec<u8>>)> = connection.query_if_allowed(&scan).await?;
        let Some((next_cursor, keys)) = page else { return blocked("SCAN") };
        let mut reads = pipe();
        let mut owners = Vec::new();
        for (cache, key) in keys.iter().filter_map(|key| Some((find_cache(key)?, key))) {
            reads.cmd("GETRANGE").arg(key).arg(0).arg(ENTRY_MAGIC.len() - 1);
            owners.push(cache);
        }
        let replies =
            if owners.is_empty() { Vec::new() } else { connection.send_pipeline(&reads).await? };
        for (cache, reply) in owners.into_iter().zip(replies) {
            let is_foreign = match parse_reply::<Vec<u8>>(connection.address(), reply) {
                Err(error) if error.code() == "NOPERM" => return blocked("GETRANGE on them"),
                Err(error) => error.code() == "WRONGTYPE",
                // An entry that has expired since the scan is empty.
                Ok(magic) => !magic.is_empty() && magic != ENTRY_MAGIC,
            };
            if is_foreign {
                *foreign_counts.entry(cache).or_default() += 1;
            }
        }
        cursor = next_cursor;
        if cursor == 0 {
            break;
        } else if scan_count == MAX_SCANS || deadline < Timestamp::now() {
            scope = format!(" among about {} scanned keys", scan_count * KEYS_PER_SCAN);
            break;
        }
    }
    if foreign_counts.is_empty() {
        let text = format!("has no other program's keys under a cache's name{scope}");
        return Ok(vec![(Severity::Ok, text)]);
    }
    let describe = |(cache, count): (&String, u64)| {
        let pattern = to_glob_pattern(&keyspace.entry_prefix(cache));
        let text = format!(
            "has another program's keys under `{pattern}`, {count}{scope}, which cache `{cache}` \
             cannot use; set `prefix`, or rename the cache"
        );
        (Severity::Error, text)
    };
    Ok(foreign_counts.into_iter().map(describe).collect())
}
