//! The future that represents work running on a database connection.

use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;

use crate::error::Error;

/// Resolves only after the database has stopped executing the query.
pub(crate) type QueryFuture<T> = BoxFuture<'static, Result<T, Error>>;

/// Waits for `task`, and converts a panic to an error.
pub(crate) async fn join_task<T>(task: JoinHandle<Result<T, Error>>) -> Result<T, Error> {
    task.await.unwrap_or_else(|error| Err(Error::Database(error.to_string())))
}
