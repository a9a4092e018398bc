//! A connection for queries about the server: its identity, its settings and its binlog status.

use std::collections::HashMap;
use std::time::Duration;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, Opts, Params, Row};
use tokio::time::timeout;

use crate::error::Error;

/// The timeout for a query, and for the next event or heartbeat in the binlog stream.
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) const BINLOG_DISABLED_MESSAGE: &str = "the binlog is disabled; set `log_bin` in the server's configuration file, and restart the \
     server";

/// The error codes for a failed login, a missing privilege and an unknown database.
const SETUP_ERROR_CODES: [u16; 8] = [1044, 1045, 1049, 1130, 1142, 1143, 1227, 1698];

/// The properties of the server that are read when a connection opens.
#[derive(Clone, Copy)]
pub(super) struct ServerInfo {
    pub is_mariadb: bool,
    /// A checksum that distinguishes this server from other servers.
    pub identity: u32,
    /// Whether the binlog contains the rows that a foreign key action changes, as in MySQL 9.6 and
    /// later.
    pub logs_cascades: bool,
    pub has_case_sensitive_names: bool,
}

/// The end of the binlog, and the server's database filters.
pub(super) struct BinlogStatus {
    pub file: String,
    pub offset: u64,
    /// The comma-separated value of `binlog_do_db`.
    pub included_databases: String,
    /// The comma-separated value of `binlog_ignore_db`.
    pub ignored_databases: String,
}

pub(super) struct MySqlConnection {
    conn: Conn,
    server: ServerInfo,
    /// The current user, quoted for a `GRANT` statement.
    account: String,
}

impl MySqlConnection {
    pub async fn new(mut conn: Conn) -> Result<Self, Error> {
        let sql = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', \
                   'lower_case_table_names', 'innodb_native_foreign_keys')";
        let variables: HashMap<String, String> =
            with_timeout(conn.query(sql)).await?.into_iter().collect();
        let variable_contains =
            |name, text| variables.get(name).is_some_and(|value| value.contains(text));
        let is_mariadb = variable_contains("version", "MariaDB");
        let logs_cascades = variable_contains("innodb_native_foreign_keys", "OFF");
        let has_case_sensitive_names = variable_contains("lower_case_table_names", "0");

        let sql =
            format!("SELECT {}, CURRENT_USER()", build_identity_sql(is_mariadb, logs_cascades));
        let (identity, current_user): (u32, String) =
            with_timeout(conn.query_first(sql)).await?.unwrap_or_default();
        let current_user = current_user.replace('`', "``");
        let (user, host) = current_user.rsplit_once('@').unwrap_or_default();
        Ok(Self {
            conn,
            server: ServerInfo { is_mariadb, identity, logs_cascades, has_case_sensitive_names },
            account: format!("`{user}`@`{host}`"),
        })
    }

    pub fn server(&self) -> ServerInfo {
        self.server
    }

    pub fn options(&self) -> &Opts {
        self.conn.opts()
    }

    pub async fn query<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<Vec<T>, Error> {
        convert_rows(with_timeout(self.conn.query(sql)).await?)
    }

    pub async fn query_with_parameters<T: FromRow + Send + 'static>(
        &mut self,
        sql: &str,
        parameters: impl Into<Params> + Send,
    ) -> Result<Vec<T>, Error> {
        convert_rows(with_timeout(self.conn.exec(sql, parameters)).await?)
    }

    pub async fn query_binlog_status(&mut self) -> Result<BinlogStatus, Error> {
        let is_mariadb = self.server.is_mariadb;
        let has_new_syntax = !is_mariadb && self.conn.server_version() >= (8, 2, 0);
        let sql = if has_new_syntax { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" };
        let privilege = if is_mariadb { "BINLOG MONITOR" } else { "REPLICATION CLIENT" };
        let rows: Vec<Row> =
            self.query(sql).await.map_err(|error| self.with_grant_hint(error, privilege))?;
        let row = rows.first().ok_or_else(|| Error::Setup(BINLOG_DISABLED_MESSAGE.into()))?;
        let get_text = |index: usize| row.get_opt(index).and_then(Result::ok).unwrap_or_default();
        Ok(BinlogStatus {
            file: get_text(0),
            offset: row.get_opt(1).and_then(Result::ok).unwrap_or(0),
            included_databases: get_text(2),
            ignored_databases: get_text(3),
        })
    }

    /// Returns the number of `RESET` statements that the server has executed.
    pub async fn query_reset_count(&mut self) -> Result<Option<u64>, Error> {
        let rows: Vec<(String, u64)> = self.query("SHOW GLOBAL STATUS LIKE 'Com_reset'").await?;
        Ok(rows.first().map(|(_, count)| *count))
    }

    /// Builds the statement that grants `privilege` on `object` to the current user.
    pub fn build_grant_sql(&self, privilege: &str, object: &str) -> String {
        format!("GRANT {privilege} ON {object} TO {};", self.account)
    }

    /// If `error` is an access error, replaces its message with the `GRANT` of the global
    /// `privilege`.
    pub fn with_grant_hint(&self, error: Error, privilege: &str) -> Error {
        match error {
            Error::Setup(_) => Error::Setup(format!(
                "the feed's user lacks the {privilege} privilege; as an administrator, run: {}",
                self.build_grant_sql(privilege, "*.*")
            )),
            error => error,
        }
    }

    pub async fn into_binlog_stream(
        self,
        request: BinlogStreamRequest<'_>,
    ) -> Result<BinlogStream, Error> {
        with_timeout(self.conn.get_binlog_stream(request)).await
    }
}

/// Builds the SQL expression for [`ServerInfo::identity`]. The identity is part of the stored
/// position, so the expression must give the same value in every release.
fn build_identity_sql(is_mariadb: bool, logs_cascades: bool) -> String {
    let variables = if is_mariadb { "@@server_id, @@hostname, @@port" } else { "@@server_uuid" };
    format!("CRC32(CONCAT_WS(' ', {variables}, {logs_cascades}))")
}

fn convert_rows<T: FromRow>(rows: Vec<Row>) -> Result<Vec<T>, Error> {
    rows.into_iter()
        .map(T::from_row_opt)
        .collect::<Result<_, _>>()
        .map_err(|_| Error::Unavailable("MySQL returned a row with unexpected columns".into()))
}

/// Applies [`RESPONSE_TIMEOUT`] to `request`, and converts the driver's error.
pub(super) async fn with_timeout<T>(
    request: impl Future<Output = mysql_async::Result<T>>,
) -> Result<T, Error> {
    let result = timeout(RESPONSE_TIMEOUT, request).await.map_err(|_| build_timeout_error())?;
    result.map_err(convert_driver_error)
}

pub(super) fn build_timeout_error() -> Error {
    Error::Unavailable(format!("MySQL did not respond within {} s", RESPONSE_TIMEOUT.as_secs()))
}

pub(super) fn convert_driver_error(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(error) if SETUP_ERROR_CODES.contains(&error.code) => {
            Error::Setup(format!("MySQL rejected the feed's request: {}", error.message))
        }
        // The driver's message would contain the packet's bytes, which may be row values.
        mysql_async::Error::Driver(mysql_async::DriverError::UnexpectedPacket { .. }) => {
            Error::Unavailable("MySQL sent an unexpected packet".into())
        }
        error => Error::Unavailable(format!("cannot read from MySQL: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn server_identity_matches_release_0_1_0() {
        let mariadb_sql = "CRC32(CONCAT_WS(' ', @@server_id, @@hostname, @@port, false))";
        assert_eq!(build_identity_sql(true, false), mariadb_sql);
        assert_eq!(build_identity_sql(false, true), "CRC32(CONCAT_WS(' ', @@server_uuid, true))");
    }
}
