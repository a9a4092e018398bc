//! Determines which commits are visible to new queries. The server sends a transaction to its
//! replicas first and commits the transaction afterwards, in binlog order.

use std::collections::{HashMap, HashSet};

use super::connection::MySqlConnection;
use super::position::BinlogOffset;
use super::statement::format_xid;
use crate::error::Error;

#[derive(Clone, Copy)]
pub(super) enum VisibleCommits {
    /// MariaDB: every commit up to this offset is visible.
    UpTo(BinlogOffset),
    /// MySQL: every commit in the binlog is visible, except this number of the latest commits.
    AllExceptLatest(u64),
}

/// MariaDB's snapshot position and commit counter, from one status query.
#[derive(Clone, Copy)]
struct SnapshotStatus {
    offset: BinlogOffset,
    commit_count: u64,
}

/// Queries the visible commits. Only MariaDB needs state from earlier queries.
#[derive(Default)]
pub(super) struct VisibilityTracker {
    /// The binlog file in which MariaDB's snapshot position is known to be reliable.
    verified_file: String,
    /// The previous status, if a commit was waiting for a replica at that time.
    unverified_status: Option<SnapshotStatus>,
}

impl VisibilityTracker {
    /// Returns `None` if the server's current status is inconclusive.
    pub async fn query_visible_commits(
        &mut self,
        connection: &mut MySqlConnection,
    ) -> Result<Option<VisibleCommits>, Error> {
        Ok(if connection.server().is_mariadb {
            self.query_snapshot_offset(connection).await?.map(VisibleCommits::UpTo)
        } else {
            Some(VisibleCommits::AllExceptLatest(count_pending_commits(connection).await?))
        })
    }

    async fn query_snapshot_offset(
        &mut self,
        connection: &mut MySqlConnection,
    ) -> Result<Option<BinlogOffset>, Error> {
        let variables: HashMap<String, String> =
            connection.query("SHOW STATUS LIKE 'binlog\\_%'").await?.into_iter().collect();
        let get_number = |name| variables.get(name).and_then(|text| text.parse().ok()).unwrap_or(0);
        let Some(file) = variables.get("Binlog_snapshot_file") else { return Ok(None) };
        let byte_offset = get_number("Binlog_snapshot_position");
        if *file != self.verified_file {
            if !is_previous_file_committed(connection, file, byte_offset).await? {
                return Ok(None);
            }
            self.verified_file.clone_from(file);
        }
        let status = SnapshotStatus {
            offset: BinlogOffset::new(file, byte_offset),
            commit_count: get_number("Binlog_commits"),
        };
        let previous_status = self.unverified_status.take();
        if !is_commit_waiting_for_replica(connection).await? {
            return Ok(Some(status.offset));
        }
        // A checkpoint also advances the snapshot position, even past a commit that waits for a
        // replica. That commit is the next to increment the commit counter, so the previous
        // position is reliable once the counter has increased.
        self.unverified_status = Some(status);
        let verified =
            previous_status.filter(|previous| previous.commit_count < status.commit_count);
        Ok(verified.map(|previous| previous.offset))
    }
}

/// MariaDB's snapshot position moves to the new `file` while the last commits of the previous file
/// are still in progress. Those commits are complete once `file` contains a checkpoint for `file`
/// itself, or a commit before `snapshot_offset`.
async fn is_previous_file_committed(
    connection: &mut MySqlConnection,
    file: &str,
    snapshot_offset: u64,
) -> Result<bool, Error> {
    let file_literal = mysql_async::Value::from(file).as_sql(false);
    let first_events: Vec<(String, u64, String, u64, u64, Vec<u8>)> =
        connection.query(&format!("SHOW BINLOG EVENTS IN {file_literal} LIMIT 8")).await?;
    Ok(first_events.iter().any(|(_, offset, event_type, _, _, info)| match event_type.as_str() {
        "Binlog_checkpoint" => info == file.as_bytes(),
        "Gtid" => *offset < snapshot_offset,
        _ => false,
    }))
}

/// Returns whether MariaDB delays a commit's visibility until a semi-synchronous replica responds.
async fn is_commit_waiting_for_replica(connection: &mut MySqlConnection) -> Result<bool, Error> {
    let waiting_sessions: Vec<(String, u64)> =
        connection.query("SHOW STATUS LIKE 'Rpl_semi_sync_master_wait_sessions'").await?;
    if waiting_sessions.iter().all(|(_, count)| *count == 0) {
        return Ok(false);
    }
    let sql = "SELECT @@rpl_semi_sync_master_wait_point = 'AFTER_SYNC'";
    Ok(connection.query::<bool>(sql).await? == [true])
}

/// Counts MySQL's transactions that may be logged but not committed. From the binlog write until
/// after the commit, a transaction either owns a GTID or counts as an anonymous transaction.
async fn count_pending_commits(connection: &mut MySqlConnection) -> Result<u64, Error> {
    let owned_gtids: Vec<Option<String>> = connection.query("SELECT @@global.gtid_owned").await?;
    let owned_count: usize = owned_gtids.iter().flatten().map(|set| set.matches('#').count()).sum();
    let anonymous_rows: Vec<(String, u64)> =
        connection.query("SHOW STATUS LIKE 'Ongoing_anonymous_transaction_count'").await?;
    Ok(owned_count as u64 + anonymous_rows.first().map_or(0, |(_, count)| *count))
}

/// Returns the xids of the XA transactions that are prepared but not committed.
pub(super) async fn query_prepared_xids(
    connection: &mut MySqlConnection,
) -> Result<HashSet<String>, Error> {
    let rows: Vec<(i64, usize, usize, Vec<u8>)> = connection.query("XA RECOVER").await?;
    let xids = rows.iter().filter_map(|(format_id, global_id_length, _, data)| {
        let (global_id, branch_qualifier) = data.split_at_checked(*global_id_length)?;
        Some(format_xid(global_id, branch_qualifier, *format_id))
    });
    Ok(xids.collect())
}
