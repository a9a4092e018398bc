//! The replication connection, which receives the decoded WAL.

use std::convert::Infallible;
use std::time::Duration;

use pgwire_replication::{
    Lsn, PgWireError, ReplicationClient, ReplicationConfig, ReplicationEvent, SslMode, TlsConfig,
};
use seawall_sql::{Address, TlsMode};
use tokio::sync::{mpsc, watch};

use super::control::{ControlConnection, with_timeout};
use super::error::build_unavailable_error;
use super::pgoutput::PgOutputDecoder;
use super::position::WalPosition;
use super::slot::format_application_name;
use crate::error::Error;
use crate::event::ChangeEvent;

/// The number of undecoded messages that may queue. The limit is low because each message contains
/// a complete row.
const MAX_QUEUED_MESSAGES: usize = 64;

/// The server disconnects a client that sends no status update, even if the client is only slow.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// A decoded element of the replication stream.
pub(super) enum WalItem {
    /// The transaction that made the following changes.
    Transaction {
        xid: u32,
    },
    Change(ChangeEvent),
    /// Every transaction that committed before this LSN has been sent.
    Progress(Lsn),
}

/// The stream that [`ReplicationConnection::start_replication`] will start.
pub(super) struct ReplicationTarget<'a> {
    pub publication_name: &'a str,
    pub slot_name: &'a str,
    pub site_id: u64,
    pub start_lsn: Lsn,
}

pub(super) struct ReplicationConnection {
    client: ReplicationClient,
}

/// Without the abort, the client would wait indefinitely for an unresponsive server, and the slot
/// would stay active.
impl Drop for ReplicationConnection {
    fn drop(&mut self) {
        self.client.abort();
    }
}

impl ReplicationConnection {
    /// Connects in the background. The first command returns any connection error.
    pub async fn connect(address: &Address, target: ReplicationTarget<'_>) -> Result<Self, Error> {
        Ok(Self { client: ReplicationClient::connect_gated(build_config(address, target)).await? })
    }

    /// Returns `<system id>/<timeline>`, which changes after a restore or a failover.
    pub async fn identify_system(&mut self, control: &ControlConnection) -> Result<String, Error> {
        match with_timeout(self.client.identify_system()).await? {
            Ok(system) => Ok(format!("{}/{}", system.system_id, system.timeline)),
            // SQLSTATE 42501 is `insufficient_privilege`.
            Err(PgWireError::Server(message)) if message.ends_with("42501)") => {
                let user: String = control.query_one("SELECT quote_ident(user)", &[]).await?.get(0);
                Err(Error::Setup(format!(
                    "the feed's user lacks the REPLICATION attribute; as a superuser, run: \
                     ALTER ROLE {user} REPLICATION;"
                )))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Creates the slot `name`, and returns the LSN where the slot starts.
    ///
    /// The server first waits for every open transaction that has written, so this call has no
    /// timeout. Health checks on `control` detect an unresponsive server instead.
    pub async fn create_slot(
        &mut self,
        control: &ControlConnection,
        name: &str,
        is_temporary: bool,
    ) -> Result<Lsn, Error> {
        let slot_type = if is_temporary { "TEMPORARY LOGICAL" } else { "LOGICAL" };
        let command =
            format!("CREATE_REPLICATION_SLOT {name} {slot_type} pgoutput NOEXPORT_SNAPSHOT");
        let rows = tokio::select! {
            rows = self.client.simple_query(&command) => rows?,
            error = control.wait_for_failure() => return Err(error),
        };
        let parse_lsn = || Lsn::parse(str::from_utf8(rows.first()?.get(1)?.as_ref()?).ok()?).ok();
        parse_lsn().ok_or_else(|| {
            build_unavailable_error(format!("the server returned no start LSN for slot {name}"))
        })
    }

    pub async fn start_replication(&mut self) -> Result<(), Error> {
        self.client.start().await?;
        Ok(with_timeout(self.client.wait_started()).await??)
    }

    /// Decodes the stream and sends the items to `sender`, until an error occurs. Confirms each
    /// `committed_offset` to the server, so that the slot releases the earlier WAL.
    pub async fn run_receive_loop(
        mut self,
        mut decoder: PgOutputDecoder,
        site_id: u64,
        mut committed_offset: watch::Receiver<Option<String>>,
        sender: mpsc::Sender<WalItem>,
    ) -> Result<Infallible, Error> {
        let build_closed_error = || build_unavailable_error("the replication stream was closed");
        let send_item = async |item| sender.send(item).await.map_err(|_| build_closed_error());
        // A transaction is reported only if it changes a captured table.
        let mut unreported_xid = None;
        let mut changes = Vec::new();
        loop {
            let message = tokio::select! {
                message = self.client.recv() => message?.ok_or_else(build_closed_error)?,
                Ok(()) = committed_offset.changed() => {
                    let position = committed_offset.borrow().as_deref().and_then(WalPosition::parse);
                    // After an offset reset, the committed offset is the old, invalid position
                    // until the new position has been stored.
                    if let Some(position) = position.filter(|position| position.site_id == site_id) {
                        self.client.update_applied_lsn(position.lsn);
                    }
                    continue;
                }
            };
            match message {
                ReplicationEvent::Begin { xid, .. } => unreported_xid = Some(xid),
                ReplicationEvent::XLogData { data, .. } => {
                    decoder.decode_message(&data, &mut changes)
                }
                // A keepalive in the middle of a transaction has an LSN before the commit.
                ReplicationEvent::Commit { end_lsn: lsn, .. }
                | ReplicationEvent::KeepAlive { wal_end: lsn, .. } => {
                    send_item(WalItem::Progress(lsn)).await?;
                }
                _ => {}
            }
            if let Some(xid) = unreported_xid.take_if(|_| !changes.is_empty()) {
                send_item(WalItem::Transaction { xid }).await?;
            }
            for change in changes.drain(..) {
                send_item(WalItem::Change(change)).await?;
            }
        }
    }
}

fn build_config(address: &Address, target: ReplicationTarget) -> ReplicationConfig {
    let Address { host, user, password, database, tls, .. } = address;
    let password = password.as_deref().unwrap_or_default();
    let mut config = ReplicationConfig::new(
        host,
        user,
        password,
        database,
        target.slot_name,
        target.publication_name,
    );
    config.port = address.port;
    config.start_lsn = target.start_lsn;
    config.application_name = Some(format_application_name(target.site_id));
    config.options = Some("-c bytea_output=hex -c DateStyle=ISO -c TimeZone=UTC".into());
    config.buffer_events = MAX_QUEUED_MESSAGES;
    config.status_interval = STATUS_INTERVAL;
    config.idle_wakeup_interval = STATUS_INTERVAL;
    config.tls = TlsConfig {
        mode: match tls.mode {
            TlsMode::Disable => SslMode::Disable,
            TlsMode::Prefer => SslMode::Prefer,
            TlsMode::Require => SslMode::Require,
            TlsMode::VerifyCa => SslMode::VerifyCa,
            TlsMode::VerifyFull => SslMode::VerifyFull,
        },
        ca_pem_path: tls.ca_path.clone(),
        // Without `sni_hostname`, the client cannot verify a certificate for an IP address.
        sni_hostname: Some(host.clone()),
        client_cert_pem_path: tls.certificate_path.clone(),
        client_key_pem_path: tls.key_path.clone(),
    };
    config
}
