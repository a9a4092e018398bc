//! The control connection: a regular SQL connection for the information that the replication
//! stream does not contain.

use std::time::Duration;

use pgwire_replication::Lsn;
use seawall_sql::PostgresServer;
use tokio::time::{sleep, timeout};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use crate::error::Error;

/// A server that does not respond within this time is treated as unavailable.
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

const MIN_VISIBILITY_POLL_DELAY: Duration = Duration::from_millis(1);
const MAX_VISIBILITY_POLL_DELAY: Duration = Duration::from_millis(50);

const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A statement that times out on the client must also end on the server, and no statement may wait
/// for a synchronous standby.
const SESSION_SETUP_SQL: &str = "SET statement_timeout = '4s'; SET synchronous_commit = local; \
    SET default_transaction_read_only = off; SET jit = off";

/// At a page boundary, the insert LSN points past the page header (24 bytes, or 40 bytes in the
/// first page of a segment). The stream reports the end of the last record, so the query subtracts
/// the header.
const WAL_END_SQL: &str = "\
    SELECT (lsn - CASE WHEN lsn % segment_size = 40 THEN 40 WHEN lsn % page_size = 24 THEN 24
            ELSE 0 END)::int8,
        (pg_current_wal_flush_lsn() - '0/0')::int8
    FROM (SELECT pg_current_wal_insert_lsn() - '0/0' AS lsn,
        pg_size_bytes(current_setting('wal_segment_size')) AS segment_size,
        current_setting('wal_block_size')::int AS page_size OFFSET 0) AS wal";

const SNAPSHOT_SQL: &str = "\
    SELECT txid_snapshot_xmax(current_snapshot), ARRAY(SELECT txid_snapshot_xip(current_snapshot))
    FROM txid_current_snapshot() AS current_snapshot";

/// Lists the transactions that have a write lock on any relation in `$1`. A transaction releases
/// its locks only after its commit is visible.
const WRITERS_SQL: &str = "\
    WITH granted_locks AS (SELECT * FROM pg_locks WHERE granted)
    SELECT transactionid::text::int8 FROM granted_locks
    WHERE locktype = 'transactionid' AND virtualtransaction IN (
        SELECT virtualtransaction FROM granted_locks
        WHERE relation = ANY($1) AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))";

type TypedParameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub(super) struct WalEnd {
    /// No visible commit is past this LSN, even with `synchronous_commit = off`.
    pub insert_lsn: Lsn,
    /// The replication stream does not advance past this LSN.
    pub flush_lsn: Lsn,
}

pub(super) struct ControlConnection {
    client: Client,
}

impl ControlConnection {
    pub async fn connect(server: &PostgresServer) -> Result<Self, Error> {
        let connection = Self { client: with_timeout(server.connect()).await?? };
        connection.execute(SESSION_SETUP_SQL).await?;
        Ok(connection)
    }

    pub async fn execute(&self, statements: &str) -> Result<(), Error> {
        Ok(with_timeout(self.client.batch_execute(statements)).await??)
    }

    pub async fn query(
        &self,
        sql: &str,
        parameters: &[TypedParameter<'_>],
    ) -> Result<Vec<Row>, Error> {
        Ok(with_timeout(self.client.query_typed(sql, parameters)).await??)
    }

    /// Runs `sql`, which must always return one row.
    pub async fn query_one(
        &self,
        sql: &str,
        parameters: &[TypedParameter<'_>],
    ) -> Result<Row, Error> {
        Ok(self.query(sql, parameters).await?.remove(0))
    }

    pub async fn query_wal_end(&self) -> Result<WalEnd, Error> {
        let row = self.query_one(WAL_END_SQL, &[]).await?;
        let get_lsn = |column: usize| Lsn(row.get::<_, i64>(column) as u64);
        Ok(WalEnd { insert_lsn: get_lsn(0), flush_lsn: get_lsn(1) })
    }

    /// Waits until the commit or rollback of each transaction in `xids` is visible to new queries.
    /// A commit that waits for a synchronous standby is in the stream long before it is visible.
    pub async fn wait_until_visible(&self, mut xids: Vec<u32>) -> Result<(), Error> {
        let mut poll_delay = Duration::ZERO;
        while !xids.is_empty() {
            if !poll_delay.is_zero() {
                sleep(poll_delay).await;
            }
            let snapshot = self.query_one(SNAPSHOT_SQL, &[]).await?;
            let xmax: i64 = snapshot.get(0);
            let running_xids: Vec<i64> = snapshot.get(1);
            // The stream has only the low 32 bits of a transaction id, which wrap around.
            xids.retain(|&xid| {
                xid.wrapping_sub(xmax as u32) as i32 >= 0
                    || running_xids.iter().any(|&running| running as u32 == xid)
            });
            poll_delay =
                (poll_delay * 2).clamp(MIN_VISIBILITY_POLL_DELAY, MAX_VISIBILITY_POLL_DELAY);
        }
        Ok(())
    }

    /// Waits until every earlier write to `relation_oids` is either visible or rolled back.
    pub async fn wait_for_writers(&self, relation_oids: Vec<u32>) -> Result<(), Error> {
        let rows = self.query(WRITERS_SQL, &[(&relation_oids, Type::OID_ARRAY)]).await?;
        self.wait_until_visible(rows.iter().map(|row| row.get::<_, i64>(0) as u32).collect()).await
    }

    /// Runs health checks until one fails, and returns the error of that check.
    pub async fn wait_for_failure(&self) -> Error {
        loop {
            sleep(HEALTH_CHECK_INTERVAL).await;
            if let Err(error) = self.execute("SELECT").await {
                return error;
            }
        }
    }
}

/// Applies [`RESPONSE_TIMEOUT`] to `request`.
pub(super) async fn with_timeout<T>(request: impl Future<Output = T>) -> Result<T, Error> {
    timeout(RESPONSE_TIMEOUT, request).await.map_err(|_| {
        let seconds = RESPONSE_TIMEOUT.as_secs();
        Error::Unavailable(format!("PostgreSQL did not respond within {seconds} s"))
    })
}
