//! Implements [`Connector`] for MySQL and MariaDB.

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use seawall_sql::Database;

use super::connection::MySqlConnection;
use super::reader::BinlogReader;
use super::validation::validate_source;
use crate::connector::{ChangeStream, Connector, StreamOptions};
use crate::error::Error;
use crate::event::CapturedTable;

pub(crate) struct MySqlConnector {
    database: Database,
}

impl MySqlConnector {
    /// Returns `None` if `database` is not MySQL or MariaDB.
    pub fn new(database: &Database) -> Option<Self> {
        database.mysql().map(|_| Self { database: database.clone() })
    }

    async fn connect(&self) -> Result<MySqlConnection, Error> {
        let server = self.database.mysql().expect("`new` checked the database type");
        MySqlConnection::new(server.connect().await?).await
    }
}

impl Connector for MySqlConnector {
    fn validate_source<'a>(
        &'a self,
        tables: &'a [CapturedTable],
    ) -> BoxFuture<'a, Result<(), Error>> {
        async { validate_source(&mut self.connect().await?, tables).await }.boxed()
    }

    fn open_stream(&self, options: StreamOptions) -> BoxFuture<'_, Result<ChangeStream, Error>> {
        Box::pin(async move {
            let (reader, reset_offset) = BinlogReader::open(self.connect().await?, options).await?;
            let batches = stream::try_unfold(reader, async |mut reader| {
                Ok(Some((reader.read_batch().await?, reader)))
            });
            Ok(ChangeStream { reset_offset, batches: batches.boxed() })
        })
    }
}
