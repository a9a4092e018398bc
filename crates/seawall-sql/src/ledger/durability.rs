//! The server settings that durable commits require, and that a session cannot change.

use crate::dialect::Dialect;

const POSTGRES_QUERY: &str = "SELECT 'fsync = on' WHERE current_setting('fsync') = 'off'";

/// MariaDB also has `innodb_flush_log_at_trx_commit = 3`, which flushes more often than 1.
const MYSQL_QUERY: &str = "\
SELECT 'innodb_flush_log_at_trx_commit = 1' FROM DUAL
WHERE @@innodb_flush_log_at_trx_commit IN (0, 2)
UNION ALL SELECT 'sync_binlog = 1' FROM DUAL WHERE @@log_bin AND @@sync_binlog <> 1";

/// Returns a query with one row per required setting that is not in effect. SQLite needs no
/// query, because each ledger connection sets its own durability.
pub(crate) fn get_durability_query(dialect: Dialect) -> Option<&'static str> {
    match dialect {
        Dialect::Postgres => Some(POSTGRES_QUERY),
        Dialect::MySql => Some(MYSQL_QUERY),
        Dialect::Sqlite => None,
    }
}
