//! [`Database`]: opens a connection pool. The URL's scheme selects the driver.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;

use crate::dialect::Dialect;
use crate::driver::Driver;
use crate::error::Error;
use crate::key::KeyType;
use crate::key_query::KeyQuery;
use crate::key_scan::KeyStatement;
use crate::ledger::{SqlLedger, get_durability_query};
#[cfg(feature = "mysql")]
use crate::mysql::{MySqlConnection, MySqlServer};
#[cfg(feature = "_network")]
use crate::network::NetworkPool;
#[cfg(feature = "postgres")]
use crate::postgres::{PostgresConnection, PostgresServer};
use crate::query::QueryBuilder;
#[cfg(feature = "sqlite")]
use crate::sqlite::SqlitePool;
use crate::table_names;
use crate::template::Template;

/// A pool of read-only connections to one database. Clones share the pool.
#[derive(Clone, Debug)]
pub struct Database {
    pool: DriverPool,
    timeout: Duration,
}

#[derive(Clone, Debug)]
enum DriverPool {
    #[cfg(feature = "mysql")]
    MySql(Arc<NetworkPool<MySqlConnection>>),
    #[cfg(feature = "postgres")]
    Postgres(Arc<NetworkPool<PostgresConnection>>),
    #[cfg(feature = "sqlite")]
    Sqlite(Arc<SqlitePool>),
}

/// Configures a [`Database`]. Created by [`Database::at`].
#[must_use]
pub struct DatabaseBuilder {
    url: String,
    base_directory: PathBuf,
    max_connections: usize,
    timeout: Duration,
}

impl Database {
    /// Returns a builder for the database at `url`.
    ///
    /// ```text
    /// postgres://app:password@db.example/shop?sslmode=verify-full
    /// mysql://app:password@db.example/shop?ssl-ca=ca.pem
    /// sqlite://shop.db            a relative path
    /// sqlite:///var/lib/shop.db   an absolute path
    /// ```
    pub fn at(url: impl Into<String>) -> DatabaseBuilder {
        DatabaseBuilder {
            url: url.into(),
            base_directory: PathBuf::new(),
            max_connections: 16,
            timeout: Duration::from_secs(3),
        }
    }

    /// Returns a builder for a query. Each `{keys}` in `sql` becomes a list of bound keys.
    /// `key_column` names the result column that contains each row's key.
    pub fn query(&self, sql: impl Into<String>, key_column: impl Into<String>) -> QueryBuilder {
        let template = Template::new("query", &sql.into(), self.dialect());
        QueryBuilder::new(self.driver(), Ok(template), key_column.into())
    }

    /// Returns a builder for a query with tuple keys, which runs once per key. `parts` names the
    /// tuple's fields in order, and each `{name}` in `sql` is bound to the part of that name.
    ///
    /// In `column = {name}`, a text part matches byte for byte, regardless of the column's
    /// collation.
    pub fn composite_query(
        &self,
        sql: impl Into<String>,
        parts: impl IntoIterator<Item = (impl Into<String>, KeyType)>,
    ) -> QueryBuilder {
        let parts: Vec<_> =
            parts.into_iter().map(|(name, key_type)| (name.into(), key_type)).collect();
        let template = Template::new_composite(&sql.into(), &parts, self.dialect());
        QueryBuilder::new(self.driver(), template, String::new())
    }

    /// Validates a statement that selects one column of keys, without running it. For composite
    /// keys, pass one type per part in `key_type`, and select one column per part.
    ///
    /// If the database is down or locked, validation is deferred to the first run.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if `sql` is invalid, writes, has a parameter or `{keys}`, or selects
    /// the wrong number of columns.
    pub async fn keys(
        &self,
        sql: impl Into<String>,
        key_type: impl AsRef<[KeyType]>,
    ) -> Result<KeyQuery, Error> {
        let template = Template::new("keys", &sql.into(), self.dialect());
        if template.has_placeholders() {
            let message = "has {keys}, but no keys are bound to this statement; select all keys";
            return Err(template.config_error(message));
        }
        let statement = KeyStatement { template, key_types: key_type.as_ref().into() };
        KeyQuery::prepare(self.driver(), self.timeout, statement).await
    }

    /// Like [`keys`](Self::keys), for a statement that finds the keys related to other values,
    /// such as `SELECT id FROM product WHERE brand_id IN ({keys})`. `key_type` is the type of
    /// the selected column. Run the statement with [`KeyQuery::stream_for`].
    ///
    /// # Errors
    ///
    /// As for [`keys`](Self::keys), except that `sql` must contain `{keys}`.
    pub async fn related_keys(
        &self,
        sql: impl Into<String>,
        key_type: impl AsRef<[KeyType]>,
    ) -> Result<KeyQuery, Error> {
        let template = Template::new("keys", &sql.into(), self.dialect());
        template.ensure_placeholders()?;
        let statement = KeyStatement { template, key_types: key_type.as_ref().into() };
        KeyQuery::prepare(self.driver(), self.timeout, statement).await
    }

    /// Opens a ledger for [`Seawall::stock`](seawall::Seawall::stock), and creates its tables if
    /// they are missing. The ledger has its own pool of up to `max_connections` read-write
    /// connections.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the database cannot store a ledger: for example, it is read-only,
    /// or its ledger has another schema version. An unreachable server is not an error.
    pub async fn ledger(&self) -> Result<SqlLedger, Error> {
        SqlLedger::open(self.driver().create_ledger_pool()).await
    }

    /// Like [`ledger`](Self::ledger), but uses the read-only connections. This ledger creates no
    /// tables and cannot accept orders.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if a read-only check shows that the database cannot store a ledger.
    /// [`Error::Unreachable`] or [`Error::Timeout`] if the database does not respond.
    pub async fn read_only_ledger(&self) -> Result<SqlLedger, Error> {
        SqlLedger::open_read_only(self.driver()).await
    }

    /// Returns the server settings, such as `fsync = on`, that are not in effect but are required
    /// for a [ledger](Self::ledger) to retain every committed order after a power failure.
    ///
    /// # Errors
    ///
    /// Fails if the database does not respond, or rejects the query for its settings.
    pub async fn durability_gaps(&self) -> Result<Vec<String>, Error> {
        let Some(sql) = get_durability_query(self.dialect()) else { return Ok(Vec::new()) };
        self.keys(sql, KeyType::Text).await?.stream().try_collect().await
    }

    /// Checks that the database responds.
    ///
    /// # Errors
    ///
    /// Fails if the database is unreachable, rejects the login or exceeds the timeout.
    pub async fn ping(&self) -> Result<(), Error> {
        self.driver().ping().await
    }

    /// Returns the tables and views that `sql` reads: sorted, in lower case and without a schema.
    /// Table functions and common table expressions are excluded. Returns `None` if `sql` cannot
    /// be parsed, which does not mean that the database would reject it.
    #[doc(hidden)]
    pub fn find_table_names(&self, sql: &str) -> Option<Vec<String>> {
        table_names::find_table_names(sql, self.dialect())
    }

    /// The server, if the database is PostgreSQL.
    #[doc(hidden)]
    #[cfg(feature = "postgres")]
    pub fn postgres(&self) -> Option<&PostgresServer> {
        #[allow(irrefutable_let_patterns, reason = "this may be the only enabled driver")]
        if let DriverPool::Postgres(pool) = &self.pool { Some(pool.server()) } else { None }
    }

    /// The server, if the database is MySQL or MariaDB.
    #[doc(hidden)]
    #[cfg(feature = "mysql")]
    pub fn mysql(&self) -> Option<&MySqlServer> {
        #[allow(irrefutable_let_patterns, reason = "this may be the only enabled driver")]
        if let DriverPool::MySql(pool) = &self.pool { Some(pool.server()) } else { None }
    }

    fn dialect(&self) -> Dialect {
        self.driver().dialect()
    }

    fn driver(&self) -> Arc<dyn Driver> {
        match self.pool {
            #[cfg(feature = "mysql")]
            DriverPool::MySql(ref pool) => pool.clone(),
            #[cfg(feature = "postgres")]
            DriverPool::Postgres(ref pool) => pool.clone(),
            #[cfg(feature = "sqlite")]
            DriverPool::Sqlite(ref pool) => pool.clone(),
        }
    }
}

impl DatabaseBuilder {
    /// Sets the directory that relative paths in the URL are resolved against. The default is
    /// the working directory.
    pub fn relative_to(self, directory: impl Into<PathBuf>) -> Self {
        Self { base_directory: directory.into(), ..self }
    }

    /// Sets the pool size. Connections are opened on demand. The default is 16. Use the same
    /// value as the origin's `max_concurrency`.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// Sets the time, including lock waits, after which a load's query is cancelled. The default
    /// is 3 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Validates the settings and opens the pool.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the URL or `max_connections` is invalid, the server rejects the
    /// login, or the SQLite file does not exist. The file is never created. An unreachable
    /// server is not an error.
    pub async fn open(self) -> Result<Database, Error> {
        let Self { url, base_directory, max_connections, timeout } = self;
        if !(1..=100_000).contains(&max_connections) {
            return Err(Error::config("max_connections", "must be from 1 to 100,000"));
        }
        #[cfg_attr(not(feature = "sqlite"), allow(unused_variables))]
        let (scheme, after_scheme) = url.trim().split_once(':').unwrap_or_default();
        let pool = match scheme.to_ascii_lowercase().as_str() {
            #[cfg(feature = "mysql")]
            "mysql" | "mariadb" => {
                let server = MySqlServer::new(&url, &base_directory, timeout)?;
                DriverPool::MySql(NetworkPool::open(server, max_connections, timeout).await?)
            }
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => {
                let server = PostgresServer::new(&url, &base_directory, timeout)?;
                DriverPool::Postgres(NetworkPool::open(server, max_connections, timeout).await?)
            }
            #[cfg(feature = "sqlite")]
            "sqlite" => {
                let path = after_scheme.strip_prefix("//").unwrap_or(after_scheme);
                let path = base_directory.join(path);
                DriverPool::Sqlite(SqlitePool::open(&path, max_connections, timeout).await?)
            }
            "jdbc" => return Err(Error::invalid_url("is a JDBC URL; remove the leading jdbc:")),
            _ => {
                return Err(Error::invalid_url(
                    "must start with postgres://, mysql:// or sqlite://, \
                     and the cargo feature of the same name must be enabled",
                ));
            }
        };
        Ok(Database { pool, timeout })
    }
}
