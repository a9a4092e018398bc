//! A database of any engine, for tests that run on SQLite, PostgreSQL and MySQL.

use std::time::Duration;

use rusqlite::Connection;
use rusqlite::types::ValueRef;
use tempfile::TempDir;

use super::mysql::MySql;
use super::postgres::Postgres;
use super::server::DatabaseServer;
use super::session::ResultRows;

/// A SQLite file or a running database server.
pub enum AnyDatabase {
    /// The directory that contains `shop.db`.
    Sqlite(TempDir),
    /// A PostgreSQL server.
    Postgres(Postgres),
    /// A MariaDB or MySQL server.
    MySql(MySql),
}

impl AnyDatabase {
    /// Creates an empty SQLite file.
    pub fn sqlite() -> Self {
        let directory = TempDir::new().expect("failed to create a temporary directory");
        std::fs::write(directory.path().join("shop.db"), "").expect("failed to create shop.db");
        Self::Sqlite(directory)
    }

    /// Starts a PostgreSQL server whose defaults lose commits in a crash and fail concurrent
    /// transactions, so the code under test must override them.
    pub fn postgres() -> Self {
        Self::Postgres(Postgres::start_with_config(
            "synchronous_commit = off\n\
             wal_writer_delay = 10s\n\
             default_transaction_isolation = 'repeatable read'",
        ))
    }

    /// Starts a MySQL server whose default storage engine has no transactions.
    pub fn mysql() -> Self {
        Self::MySql(MySql::start_with_config("default_storage_engine = MyISAM"))
    }

    /// The database server, or `None` for SQLite.
    pub fn server(&self) -> Option<&DatabaseServer> {
        match self {
            Self::Sqlite(_) => None,
            Self::Postgres(server) => Some(server),
            Self::MySql(server) => Some(server),
        }
    }

    /// A URL with all privileges.
    pub fn url(&self) -> String {
        match self {
            Self::Sqlite(directory) => format!("sqlite://{}/shop.db", directory.path().display()),
            Self::Postgres(server) => server.url(),
            Self::MySql(server) => server.url(),
        }
    }

    /// Returns the argument that corresponds to this database's engine.
    pub fn select_by_engine<T>(&self, sqlite: T, postgres: T, mysql: T) -> T {
        match self {
            Self::Sqlite(_) => sqlite,
            Self::Postgres(_) => postgres,
            Self::MySql(_) => mysql,
        }
    }

    /// Executes `statements`, which must succeed.
    pub fn execute(&self, statements: &str) {
        match self {
            Self::Sqlite(directory) => {
                open_sqlite(directory).execute_batch(statements).expect(statements);
            }
            Self::Postgres(server) => server.execute(statements),
            Self::MySql(server) => server.execute(statements),
        }
    }

    /// Returns the rows of one query, with NULL as an empty string.
    pub fn query(&self, sql: &str) -> Vec<Vec<String>> {
        let rows = match self {
            Self::Sqlite(directory) => query_sqlite(&open_sqlite(directory), sql).expect(sql),
            Self::Postgres(server) => server.query(sql),
            Self::MySql(server) => server.query(sql),
        };
        rows.into_iter()
            .map(|row| row.into_iter().map(Option::unwrap_or_default).collect())
            .collect()
    }

    /// Terminates all client connections of a server. SQLite has no connections to terminate, so
    /// its file is write-locked for 300 ms instead.
    pub fn terminate_connections(&self) {
        match self {
            Self::Sqlite(directory) => {
                let connection = open_sqlite(directory);
                connection.execute_batch("BEGIN IMMEDIATE").expect("failed to lock shop.db");
                std::thread::sleep(Duration::from_millis(300));
            }
            Self::Postgres(server) => server.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                 WHERE datname = 'shop' AND pid <> pg_backend_pid()",
            ),
            Self::MySql(server) => {
                let session = server.connect();
                let rows = session.query(
                    "SELECT id FROM information_schema.processlist \
                     WHERE user = 'shop' AND id <> CONNECTION_ID()",
                );
                for id in rows.into_iter().flatten().flatten() {
                    // The connection may have closed since the query.
                    session.try_query(&format!("KILL {id}")).ok();
                }
            }
        }
    }

    /// Kills the server, awaits `during_outage` and restarts the server. For SQLite, which has no
    /// server, it returns without awaiting `during_outage`.
    pub async fn crash_during(&self, during_outage: impl Future<Output = ()>) {
        if let Some(server) = self.server() {
            server.kill();
            during_outage.await;
            server.restart();
        }
    }

    /// Kills and restarts the server. Does nothing for SQLite.
    pub fn restart(&self) {
        if let Some(server) = self.server() {
            server.restart();
        }
    }
}

fn open_sqlite(directory: &TempDir) -> Connection {
    let connection =
        Connection::open(directory.path().join("shop.db")).expect("failed to open shop.db");
    connection.busy_timeout(Duration::from_secs(30)).expect("failed to set the busy timeout");
    connection
}

fn query_sqlite(connection: &Connection, sql: &str) -> rusqlite::Result<ResultRows> {
    let mut statement = connection.prepare(sql)?;
    let column_count = statement.column_count();
    let get_text = |row: &rusqlite::Row, index| match row.get_ref(index)? {
        ValueRef::Integer(number) => Ok(Some(number.to_string())),
        _ => row.get(index),
    };
    statement
        .query_map([], |row| (0..column_count).map(|index| get_text(row, index)).collect())?
        .collect()
}
