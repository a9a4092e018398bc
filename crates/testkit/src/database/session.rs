//! A blocking connection to PostgreSQL or MySQL.

use std::sync::{Arc, LazyLock, mpsc};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder};
use seawall::BoxError;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Mutex;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

/// A result set. Each value is in the database's text format, and NULL is `None`.
pub type ResultRows = Vec<Vec<Option<String>>>;

/// Drives all sessions, because a blocked caller cannot drive its own runtime.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("failed to build the session runtime")
});

enum Connection {
    Postgres(Client),
    MySql(Mutex<Conn>),
}

/// One connection. Dropping it rolls back an open transaction.
pub struct Session {
    /// `None` only during `drop`.
    connection: Option<Arc<Connection>>,
}

impl Session {
    pub(super) fn connect_postgres(url: String) -> Result<Self, String> {
        block_on(async move {
            let (client, driver) = tokio_postgres::connect(&url, NoTls).await?;
            tokio::spawn(driver);
            Ok(Self { connection: Some(Arc::new(Connection::Postgres(client))) })
        })
    }

    pub(super) fn connect_mysql(url: String) -> Result<Self, String> {
        block_on(async move {
            let options = OptsBuilder::from_opts(Opts::from_url(&url)?)
                .prefer_socket(false)
                .init(vec!["SET NAMES utf8mb4"]);
            let connection = Mutex::new(Conn::new(options).await?);
            Ok(Self { connection: Some(Arc::new(Connection::MySql(connection))) })
        })
    }

    /// Executes semicolon-separated `statements` and returns the rows of all statements. PostgreSQL
    /// runs them in one transaction, unless they contain transaction control statements.
    ///
    /// # Errors
    ///
    /// Returns the driver's error message if a statement or the connection fails.
    pub fn try_query(&self, statements: &str) -> Result<ResultRows, String> {
        let connection = self.connection.clone().expect("the connection exists until drop");
        let sql = statements.to_owned();
        block_on(async move {
            match &*connection {
                Connection::Postgres(client) => query_postgres(client, &sql).await,
                Connection::MySql(client) => query_mysql(&mut *client.lock().await, sql).await,
            }
        })
    }

    /// Executes `statements`, which must succeed, and returns their rows.
    pub fn query(&self, statements: &str) -> ResultRows {
        self.try_query(statements)
            .unwrap_or_else(|error| panic!("{statements:.500} failed: {error}"))
    }

    /// Executes `statements`, which must succeed, and discards their rows.
    pub fn execute(&self, statements: &str) {
        self.query(statements);
    }

    /// Returns the first column of the first row, which must exist and must not be NULL.
    pub fn query_value(&self, sql: &str) -> String {
        self.query(sql)
            .first()
            .and_then(|row| row[0].clone())
            .unwrap_or_else(|| panic!("{sql} returned no row or NULL"))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // mysql_async closes a connection on the runtime that is current when it is dropped.
        let _runtime_guard = RUNTIME.enter();
        self.connection.take();
    }
}

fn block_on<T: Send + 'static>(
    future: impl Future<Output = Result<T, BoxError>> + Send + 'static,
) -> Result<T, String> {
    let (sender, receiver) = mpsc::channel();
    RUNTIME.spawn(async move { sender.send(future.await).ok() });
    receiver.recv().expect("the query task panicked").map_err(|error| match error.source() {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    })
}

async fn query_postgres(client: &Client, sql: &str) -> Result<ResultRows, BoxError> {
    let mut rows = ResultRows::new();
    for message in client.simple_query(sql).await? {
        if let SimpleQueryMessage::Row(row) = message {
            rows.push((0..row.len()).map(|index| row.get(index).map(Into::into)).collect());
        }
    }
    Ok(rows)
}

async fn query_mysql(connection: &mut Conn, sql: String) -> Result<ResultRows, BoxError> {
    let format_value = |value| {
        let bytes = mysql_async::from_value::<Option<Vec<u8>>>(value)?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    let format_row = |row: mysql_async::Row| row.unwrap().into_iter().map(format_value).collect();
    let mut rows = ResultRows::new();
    let mut result_sets = connection.query_iter(sql).await?;
    while !result_sets.is_empty() {
        rows.extend(result_sets.map(format_row).await?);
    }
    result_sets.drop_result().await?;
    Ok(rows)
}
