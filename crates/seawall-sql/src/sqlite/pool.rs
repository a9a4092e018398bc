//! A pool of SQLite connections.
//!
//! Dropping a future does not stop a query. So the thread that runs a query enforces the deadline,
//! and holds the pool's permit until the query has stopped.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::Semaphore;

use super::error::classify_error;
use super::ledger::initialize_ledger_connection;
use crate::deadline::Deadline;
use crate::driver::{PoolMode, SCAN_LOCK_TIMEOUT, STATEMENT_CACHE_CAPACITY};
use crate::error::Error;
use crate::task::join_task;

/// The number of SQLite virtual machine instructions between deadline checks.
const INSTRUCTIONS_PER_DEADLINE_CHECK: i32 = 1000;

/// The delay between attempts to acquire a lock that a writer holds.
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub(crate) struct SqlitePool {
    path: PathBuf,
    /// The file's inode when the pool was created.
    inode: Option<u64>,
    max_connections: usize,
    mode: PoolMode,
    timeout: Duration,
    permits: Arc<Semaphore>,
    idle_connections: Mutex<Vec<Connection>>,
}

impl SqlitePool {
    /// Creates a read-only pool. Fails if `path` is not an existing SQLite database.
    pub async fn open(
        path: &Path,
        max_connections: usize,
        timeout: Duration,
    ) -> Result<Arc<Self>, Error> {
        let invalid_file_error = |cause: &dyn std::fmt::Display| {
            let path = path.display();
            Error::invalid_url(format!("must name a SQLite file, but {path} is not one: {cause}"))
        };
        // SQLite cannot interpret an absolute path as `:memory:` or as a `file:` URI.
        let path = std::path::absolute(path).map_err(|error| invalid_file_error(&error))?;
        path.metadata().map_err(|error| invalid_file_error(&error))?;
        let pool = Self::new(path, max_connections, timeout, PoolMode::ReadOnly);
        match pool.clone().read_file_header().await {
            Err(Error::Database(cause)) => Err(invalid_file_error(&cause)),
            // A timeout means that a writer holds the lock, so the file is a database.
            _ => Ok(pool),
        }
    }

    pub(super) fn to_ledger_pool(&self) -> Arc<Self> {
        Self::new(self.path.clone(), self.max_connections, self.timeout, PoolMode::Ledger)
    }

    fn new(path: PathBuf, max_connections: usize, timeout: Duration, mode: PoolMode) -> Arc<Self> {
        Arc::new(Self {
            inode: read_inode(&path),
            path,
            max_connections,
            mode,
            timeout,
            permits: Arc::new(Semaphore::new(max_connections)),
            idle_connections: Mutex::default(),
        })
    }

    /// Fails if the file was deleted or replaced. SQLite would keep committing to the unlinked
    /// file, and those commits would be lost.
    pub(super) fn ensure_same_file(&self) -> Result<(), Error> {
        if read_inode(&self.path) == self.inode {
            return Ok(());
        }
        let message = "the SQLite file was removed or replaced; restart to open the new file";
        Err(Error::Database(message.into()))
    }

    pub(super) async fn read_file_header(self: Arc<Self>) -> Result<(), Error> {
        self.run_job(|connection| {
            connection.query_row("PRAGMA schema_version", [], |_| Ok(())).map_err(classify_error)
        })
        .await
    }

    /// Runs `job` on a blocking thread within the pool's timeout, and waits until it has stopped.
    pub(super) async fn run_job<T: Send + 'static>(
        self: Arc<Self>,
        job: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let started_at = Instant::now();
        let timeout = self.timeout;
        let permit = tokio::time::timeout(timeout, self.permits.clone().acquire_owned())
            .await
            .map_err(|_| Error::Timeout)?;
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let is_expired = move || started_at.elapsed() >= timeout;
            let connection = self.prepare_connection(is_expired, is_expired)?;
            let result = job(&connection);
            // After any other error the file may have been replaced, so the next job reopens it.
            if matches!(result, Ok(_) | Err(Error::Timeout)) && connection.is_autocommit() {
                self.idle_connections.lock().push(connection);
            }
            result
        });
        join_task(task).await
    }

    /// Runs `scan` on a blocking thread, until `deadline` expires or `is_cancelled` returns true.
    pub(super) async fn run_scan(
        self: Arc<Self>,
        deadline: Arc<Deadline>,
        is_cancelled: impl Fn() -> bool + Clone + Send + 'static,
        scan: impl FnOnce(&Connection) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let permit = tokio::select! {
            permit = self.permits.clone().acquire_owned() => permit,
            () = deadline.wait_until_expired() => return Err(Error::Timeout),
        };
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let started_at = Instant::now();
            let should_interrupt = move || is_cancelled() || deadline.is_expired();
            let should_stop_waiting = {
                let should_interrupt = should_interrupt.clone();
                move || should_interrupt() || started_at.elapsed() >= SCAN_LOCK_TIMEOUT
            };
            // The connection is not reused, because a scan fills its page cache with cold pages.
            scan(&self.prepare_connection(should_interrupt, should_stop_waiting)?)
        });
        join_task(task).await
    }

    /// Returns an idle or new connection. The connection polls `should_interrupt` during a query,
    /// and `should_stop_waiting` during a lock wait.
    fn prepare_connection(
        &self,
        should_interrupt: impl Fn() -> bool + Send + 'static,
        should_stop_waiting: impl Fn() -> bool + Clone + Send + 'static,
    ) -> Result<Connection, Error> {
        let idle_connection = self.idle_connections.lock().pop();
        let is_new = idle_connection.is_none();
        let mut connection = match idle_connection {
            Some(connection) => connection,
            None => self.open_connection().map_err(classify_error)?,
        };
        connection
            .progress_handler(INSTRUCTIONS_PER_DEADLINE_CHECK, Some(should_interrupt))
            .map_err(classify_error)?;
        let wait_for_retry = move || {
            std::thread::sleep(LOCK_RETRY_DELAY);
            !should_stop_waiting()
        };
        let busy_handler = wait_for_retry.clone();
        connection.busy_handler(Some(move |_attempts| busy_handler())).map_err(classify_error)?;
        if is_new && self.mode == PoolMode::Ledger {
            initialize_ledger_connection(&connection, wait_for_retry)?;
        }
        Ok(connection)
    }

    fn open_connection(&self) -> rusqlite::Result<Connection> {
        let access = match self.mode {
            PoolMode::ReadOnly => OpenFlags::SQLITE_OPEN_READ_ONLY,
            PoolMode::Ledger => OpenFlags::SQLITE_OPEN_READ_WRITE,
        };
        let connection =
            Connection::open_with_flags(&self.path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        connection.set_prepared_statement_cache_capacity(STATEMENT_CACHE_CAPACITY);
        Ok(connection)
    }
}

#[cfg(unix)]
fn read_inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|metadata| std::os::unix::fs::MetadataExt::ino(&metadata))
}

/// On other platforms, an open file cannot be removed.
#[cfg(not(unix))]
fn read_inode(_: &Path) -> Option<u64> {
    None
}
