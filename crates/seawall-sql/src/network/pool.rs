//! A connection pool with server-side cancellation.
//!
//! Dropping a future does not stop a query on the server. So each job runs in its own task, which
//! cancels the query and holds the pool's permit until the query has stopped.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, StatementError};
use super::jobs::{Job, Ping};
use super::timeouts::with_connect_timeout;
use crate::deadline::Deadline;
use crate::driver::PoolMode;
use crate::error::Error;
use crate::ledger::ensure_schema;
use crate::task::{QueryFuture, join_task};

/// The server ignores a cancel request that arrives between two statements, so it is repeated.
const CANCEL_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// The server-side statement timeout is the pool's timeout plus this margin. It stops a query that
/// no cancel request reaches, because the server is at its connection limit or this process died.
const SERVER_TIMEOUT_MARGIN: Duration = Duration::from_millis(500);

pub(crate) struct NetworkPool<C: Connection> {
    server: Arc<C::Server>,
    max_connections: usize,
    mode: PoolMode,
    timeout: Duration,
    permits: Semaphore,
    idle_connections: Mutex<Vec<PooledConnection<C>>>,
}

struct PooledConnection<C> {
    connection: C,
    /// The session's current server-side statement timeout.
    statement_timeout: Option<Duration>,
}

impl<C: Connection> NetworkPool<C> {
    /// Creates a read-only pool. Fails if the server rejects the login, but not if it is down.
    pub async fn open(
        server: C::Server,
        max_connections: usize,
        timeout: Duration,
    ) -> Result<Arc<Self>, Error> {
        let pool = Self::new(Arc::new(server), max_connections, timeout, PoolMode::ReadOnly);
        pool.clone().spawn_job(Ping).await.or_else(Error::ignore_transient)?;
        Ok(pool)
    }

    pub(super) fn to_ledger_pool(&self) -> Arc<Self> {
        Self::new(self.server.clone(), self.max_connections, self.timeout, PoolMode::Ledger)
    }

    fn new(
        server: Arc<C::Server>,
        max_connections: usize,
        timeout: Duration,
        mode: PoolMode,
    ) -> Arc<Self> {
        Arc::new(Self {
            server,
            max_connections,
            mode,
            timeout,
            permits: Semaphore::new(max_connections),
            idle_connections: Mutex::default(),
        })
    }

    pub fn server(&self) -> &C::Server {
        &self.server
    }

    /// Starts `job` immediately. Dropping the returned future cancels the job.
    pub(super) fn spawn_job<J: Job>(self: Arc<Self>, job: J) -> QueryFuture<J::Output> {
        let cancellation = CancellationToken::new();
        let cancel_on_drop = cancellation.clone().drop_guard();
        let task = tokio::spawn(async move { Ok(self.run_job(job, &cancellation).await?) });
        join_task(task).inspect(|_| drop(cancel_on_drop)).boxed()
    }

    async fn run_job<J: Job>(
        &self,
        mut job: J,
        cancellation: &CancellationToken,
    ) -> Result<J::Output, StatementError> {
        let (deadline, statement_timeout) = match job.custom_deadline() {
            Some(deadline) => (deadline, None),
            None => (
                Arc::new(Deadline::new(Some(self.timeout))),
                Some(self.timeout.saturating_add(SERVER_TIMEOUT_MARGIN)),
            ),
        };
        let _permit = with_deadline(&deadline, cancellation, self.permits.acquire()).await?;
        let mut idle_connection = self.idle_connections.lock().pop();
        loop {
            // The server may have restarted, or closed the connection, while it was idle.
            let is_reused = idle_connection.is_some();
            let prepare = self.prepare_connection(idle_connection.take(), statement_timeout);
            let prepare = with_connect_timeout(self.timeout, prepare);
            let result = match with_deadline(&deadline, cancellation, prepare).await?? {
                Ok(pooled) => self.run_attempt(pooled, &mut job, &deadline, cancellation).await,
                Err(error) => Err(error),
            };
            let is_connection_lost = matches!(result, Err(StatementError::ConnectionLost(_)));
            if !(is_reused && is_connection_lost && job.can_retry()) {
                return result;
            }
        }
    }

    /// Returns `idle_connection` or a new connection, with `statement_timeout` in effect.
    async fn prepare_connection(
        &self,
        idle_connection: Option<PooledConnection<C>>,
        statement_timeout: Option<Duration>,
    ) -> Result<PooledConnection<C>, StatementError> {
        let mut connection = match idle_connection {
            Some(pooled) if pooled.statement_timeout == statement_timeout => return Ok(pooled),
            Some(pooled) => pooled.connection,
            None if self.mode == PoolMode::Ledger => {
                let mut connection = C::connect_ledger(&self.server, self.timeout).await?;
                ensure_schema(&mut connection).await?;
                connection
            }
            None => C::connect_read_only(&self.server).await?,
        };
        connection.set_statement_timeout(statement_timeout).await?;
        Ok(PooledConnection { connection, statement_timeout })
    }

    /// Runs `job` once, and returns the connection to the pool if it is reusable. A connection
    /// that was sent a cancel request is closed, because the request could hit a later query.
    async fn run_attempt<J: Job>(
        &self,
        mut pooled: PooledConnection<C>,
        job: &mut J,
        deadline: &Deadline,
        cancellation: &CancellationToken,
    ) -> Result<J::Output, StatementError> {
        let cancel_handle = pooled.connection.cancel_handle();
        let result = {
            let mut query = pin!(async {
                let result = job.run(&mut pooled.connection, deadline).await;
                // The job stopped reading early: cancel the statement and wait for it to end.
                if pooled.connection.has_unread_rows() {
                    cancellation.cancel();
                    pooled.connection.ping().await.ok();
                }
                result
            });
            match with_deadline(deadline, cancellation, &mut query).await {
                Ok(result) => result,
                Err(timeout_error) => {
                    let is_expired = deadline.is_expired();
                    // MySQL can end a cancelled statement with partial rows and no error, so a
                    // result that arrives after the deadline is discarded.
                    return match self.cancel_until_stopped(&cancel_handle, query).await {
                        Some(result) if !is_expired => result,
                        _ => Err(timeout_error),
                    };
                }
            }
        };
        let is_reusable = match &result {
            Ok(_) => true,
            Err(StatementError::ConnectionLost(_)) => false,
            // After any error, a ledger connection may have an open transaction.
            Err(_) => self.mode == PoolMode::ReadOnly,
        };
        if is_reusable && !cancellation.is_cancelled() {
            self.idle_connections.lock().push(pooled);
        }
        result
    }

    /// Sends cancel requests until `query` completes. Returns `None` if `query` outlasts the
    /// server-side timeout, which means that the server is hung or unreachable.
    async fn cancel_until_stopped<T>(
        &self,
        cancel_handle: &C::CancelHandle,
        query: impl Future<Output = T>,
    ) -> Option<T> {
        let cancel_loop = async {
            loop {
                C::cancel_query(&self.server, cancel_handle).await;
                sleep(CANCEL_RETRY_INTERVAL).await;
            }
        };
        let cancel_timeout = self.timeout.saturating_add(SERVER_TIMEOUT_MARGIN * 2);
        tokio::select! {
            result = timeout(cancel_timeout, query) => result.ok(),
            never = cancel_loop => never,
        }
    }
}

/// Polls `future` until `deadline` expires or `cancellation` is triggered.
async fn with_deadline<T>(
    deadline: &Deadline,
    cancellation: &CancellationToken,
    future: impl Future<Output = T>,
) -> Result<T, StatementError> {
    tokio::select! {
        biased;
        () = deadline.wait_until_expired() => Err(Error::Timeout.into()),
        () = cancellation.cancelled() => Err(Error::Timeout.into()),
        output = future => Ok(output),
    }
}

impl<C: Connection> fmt::Debug for NetworkPool<C> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.server.fmt(formatter)
    }
}
