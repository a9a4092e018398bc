//! Opens the binlog dump connection, on which the server streams its binlog.

use std::time::Duration;

use futures_util::StreamExt;
use mysql_async::binlog::EventType;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, OptsBuilder, Row};
use tokio::time::{sleep, timeout};

use super::connection::{
    MySqlConnection, RESPONSE_TIMEOUT, build_timeout_error, convert_driver_error, with_timeout,
};
use super::position::BinlogPosition;
use crate::error::Error;

/// The server's error code for a binlog file or offset that does not exist.
const ER_MASTER_FATAL_ERROR_READING_BINLOG: u16 = 1236;

/// Requests a heartbeat every 500 ms. The capability makes MariaDB send its MariaDB-specific events
/// unmodified.
const SESSION_SETUP_SQL: &str =
    "SET @master_heartbeat_period = 500000000, @mariadb_slave_capability = 4";

/// One event contains a row's before and after images, so an event can exceed the server's
/// `max_allowed_packet`.
const MAX_PACKET_BYTES: usize = 1 << 30;

/// The server disconnects a replica when another replica connects with the same server id. A
/// random id above this minimum avoids the small ids that administrators assign.
const MIN_REPLICA_SERVER_ID: u32 = 1 << 31;

const NEW_FILE_RETRY_DELAY: Duration = Duration::from_millis(250);

pub(super) struct BinlogDump {
    pub stream: BinlogStream,
    /// The position where `stream` starts.
    pub position: BinlogPosition,
}

/// Opens a dump at `position`. Returns `None` if `position` belongs to another server, or if its
/// file was purged or replaced.
pub(super) async fn resume_at_position(
    connection: &MySqlConnection,
    position: &BinlogPosition,
) -> Result<Option<BinlogDump>, Error> {
    if position.server_identity != connection.server().identity {
        return Ok(None);
    }
    let dump = open_dump(connection, &position.file, position.offset).await?;
    Ok(dump.filter(|dump| dump.position.file_created_at == position.file_created_at))
}

/// Opens a dump at the end of the binlog.
pub(super) async fn start_at_end(connection: &mut MySqlConnection) -> Result<BinlogDump, Error> {
    loop {
        let server_time: Vec<u32> = connection.query("SELECT UNIX_TIMESTAMP()").await?;
        let status = connection.query_binlog_status().await?;
        let dump = open_dump(connection, &status.file, status.offset).await?;
        let dump = dump.ok_or_else(build_stream_ended_error)?;
        // If the file was created in the current second, a reset in the same second could create
        // another file with the same name and creation time.
        if server_time != [dump.position.file_created_at] {
            return Ok(dump);
        }
        sleep(NEW_FILE_RETRY_DELAY).await;
    }
}

/// Opens a dump on a second connection to the server of `connection`. Returns `None` if the server
/// does not have `file` or `offset`.
pub(super) async fn open_dump(
    connection: &MySqlConnection,
    file: &str,
    offset: u64,
) -> Result<Option<BinlogDump>, Error> {
    let options = OptsBuilder::from_opts(connection.options().clone())
        .max_allowed_packet(Some(MAX_PACKET_BYTES));
    let mut dump_connection = MySqlConnection::new(with_timeout(Conn::new(options)).await?).await?;
    let server_identity = connection.server().identity;
    if dump_connection.server().identity != server_identity {
        return Err(Error::Unavailable(
            "the feed's two connections reached different MySQL servers; use the address of a \
             single server"
                .into(),
        ));
    }
    dump_connection.query::<Row>(SESSION_SETUP_SQL).await?;
    let request = BinlogStreamRequest::new(fastrand::u32(MIN_REPLICA_SERVER_ID..))
        .with_filename(file.as_bytes())
        .with_pos(offset);
    let add_grant_hint = |error| connection.with_grant_hint(error, "REPLICATION SLAVE");
    let mut stream = dump_connection.into_binlog_stream(request).await.map_err(add_grant_hint)?;
    loop {
        let event = timeout(RESPONSE_TIMEOUT, stream.next()).await;
        match event.map_err(|_| build_timeout_error())?.ok_or_else(build_stream_ended_error)? {
            Ok(event) if event.header().event_type() == Ok(EventType::FORMAT_DESCRIPTION_EVENT) => {
                let file_created_at = event.header().timestamp();
                let position =
                    BinlogPosition { server_identity, file_created_at, offset, file: file.into() };
                return Ok(Some(BinlogDump { stream, position }));
            }
            Ok(_) => {}
            Err(mysql_async::Error::Server(error))
                if error.code == ER_MASTER_FATAL_ERROR_READING_BINLOG =>
            {
                return Ok(None);
            }
            Err(error) => return Err(add_grant_hint(convert_driver_error(error))),
        }
    }
}

pub(super) fn build_stream_ended_error() -> Error {
    Error::Unavailable("MySQL closed the binlog stream".into())
}
