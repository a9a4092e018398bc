//! Opens a connection to one node.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ErrorKind, FromRedisValue, InfoDict,
    IntoConnectionInfo, Pipeline, ProtocolVersion, PushInfo, RedisConnectionInfo, Value, cmd,
};

use super::config::RedisConfig;
use super::error::{RedisError, RedisResult, parse_reply};
use super::url::{Address, ConnectionInfo, Credentials};
use crate::error::{Error, ensure};

/// Commands that may await a reply on one connection. More commands queue, within their timeout.
const MAX_IN_FLIGHT: usize = 4096;

pub(crate) struct Connector {
    info: ConnectionInfo,
    #[cfg_attr(not(feature = "tls"), expect(dead_code))]
    ca_certificate: Option<Vec<u8>>,
    client_certificate: Option<(Vec<u8>, Vec<u8>)>,
    timeout: Duration,
}

impl Connector {
    /// Validates all of `config`, without connecting.
    pub fn new(config: &RedisConfig) -> Result<Self, Error> {
        config.validate()?;
        let info = ConnectionInfo::parse(&config.urls)?;
        let needs_tls = config.ca_certificate.is_some() || config.client_certificate.is_some();
        ensure(info.tls || !needs_tls, "url", "must start with rediss:// to use certificates")?;
        let ca_certificate = config.ca_certificate.clone();
        let timeout = config.connect_timeout();
        let mut connector = Self { info, ca_certificate, client_certificate: None, timeout };
        connector.validate_certificate("ca_certificate")?;
        connector.client_certificate = config.client_certificate.clone();
        connector.validate_certificate("client_certificate")?;
        Ok(connector)
    }

    fn validate_certificate(&self, setting: &'static str) -> Result<(), Error> {
        let client = self.build_client(&self.info.seeds[0], &Credentials::default(), true);
        ensure(client.is_ok(), setting, "is not valid PEM, or has no valid private key")
    }

    pub(super) fn info(&self) -> &ConnectionInfo {
        &self.info
    }

    /// `on_push` is called in order with the replies: a push is handled before any later reply.
    pub(super) async fn connect(
        &self,
        address: &Address,
        credentials: &Credentials,
        on_push: impl Fn(PushInfo) + Send + Sync + 'static,
    ) -> RedisResult<Connection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(self.timeout))
            .set_response_timeout(None)
            .set_pipeline_buffer_size(MAX_IN_FLIGHT)
            .set_concurrency_limit(MAX_IN_FLIGHT);
        let resp3_config = config.clone().set_push_sender(move |push| {
            on_push(push);
            Ok::<(), ()>(())
        });
        let open = |is_resp3, config| async move {
            let client = self.build_client(address, credentials, is_resp3)?;
            let inner = client.get_multiplexed_async_connection_with_config(&config).await?;
            redis::RedisResult::Ok(Connection { inner, address: address.clone(), is_resp3 })
        };
        let connection = match open(true, resp3_config).await {
            Err(error) if is_resp3_unsupported(&error) => open(false, config).await,
            connection => connection,
        };
        connection.map_err(|error| classify_connect_error(address, &error))
    }

    fn build_client(
        &self,
        node: &Address,
        credentials: &Credentials,
        is_resp3: bool,
    ) -> redis::RedisResult<Client> {
        let protocol = if is_resp3 { ProtocolVersion::RESP3 } else { ProtocolVersion::RESP2 };
        let mut settings = RedisConnectionInfo::default()
            .set_protocol(protocol)
            .set_db(credentials.database.into())
            .set_skip_set_lib_name();
        if let Some(username) = &credentials.username {
            settings = settings.set_username(username);
        }
        if let Some(password) = &credentials.password {
            settings = settings.set_password(password);
        }
        let info = ConnectionAddr::Tcp(node.host.clone(), node.port)
            .into_connection_info()?
            .set_redis_settings(settings)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        #[cfg(feature = "tls")]
        if self.info.tls {
            // This fails only if the program has installed a provider, which is then used.
            rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
            let Address { host, port } = node.clone();
            let address = ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None };
            let to_config =
                |(client_cert, client_key)| redis::ClientTlsConfig { client_cert, client_key };
            let client_tls = self.client_certificate.clone().map(to_config);
            let root_cert = self.ca_certificate.clone();
            let certificates = redis::TlsCertificates { client_tls, root_cert };
            return Client::build_with_tls(info.set_addr(address), certificates);
        }
        Client::open(info)
    }
}

/// Before AUTH, some servers reply NOAUTH to any command that they do not know.
fn is_resp3_unsupported(error: &redis::RedisError) -> bool {
    matches!(error.code(), Some("ERR" | "NOPROTO" | "NOPERM" | "NOAUTH"))
        || error.kind() == ErrorKind::RESP3NotSupported
}

/// Omits the server's message, since some servers repeat the command with its password.
fn classify_connect_error(address: &Address, error: &redis::RedisError) -> RedisError {
    let is_wrong_password = matches!(error.code(), Some("WRONGPASS" | "NOAUTH"));
    if is_wrong_password || error.kind() == ErrorKind::AuthenticationFailed {
        let reason = "the user or password is wrong or missing";
        RedisError::AccessDenied(format!("was rejected by {address}: {reason}"))
    } else if error.to_string().contains("refused to switch database") {
        RedisError::AccessDenied(format!("names a database that {address} does not have or allow"))
    } else if error.kind() == ErrorKind::Parse {
        RedisError::unavailable(address, "does not use the Redis protocol")
    } else if let Some(code) = error.code() {
        RedisError::unavailable(address, format_args!("replied {code} to a new connection"))
    } else {
        RedisError::unavailable(address, format_args!("cannot be reached: {error}"))
    }
}

/// It has no timeout of its own, and closes when dropped.
pub(crate) struct Connection {
    inner: MultiplexedConnection,
    address: Address,
    is_resp3: bool,
}

impl Connection {
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Push messages need RESP3.
    pub fn is_resp3(&self) -> bool {
        self.is_resp3
    }

    /// Returns one reply for each of `commands`. A server's error is such a reply.
    pub async fn send_pipeline(&self, commands: &Pipeline) -> RedisResult<Vec<Value>> {
        let replies = self.inner.clone().send_packed_commands(commands, 0, commands.len()).await;
        replies.map_err(|error| self.to_error(&error))
    }

    pub async fn send_command(&self, command: &Cmd) -> RedisResult<Value> {
        self.inner.clone().send_packed_command(command).await.map_err(|error| self.to_error(&error))
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        parse_reply(&self.address, self.send_command(command).await?)
    }

    /// `None` if the node lacks or blocks `command`. A transient error, such as BUSY, is an error.
    pub async fn query_if_allowed<T: FromRedisValue>(
        &self,
        command: &Cmd,
    ) -> RedisResult<Option<T>> {
        match self.query(command).await {
            Err(error) if matches!(error.code(), "ERR" | "NOPERM") => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// One section of INFO. `None` if the node lacks or blocks INFO.
    pub async fn query_info(&self, section: &str) -> RedisResult<Option<InfoDict>> {
        self.query_if_allowed(cmd("INFO").arg(section)).await
    }

    pub async fn subscribe(&self, channel: &str) -> RedisResult<()> {
        self.inner.clone().subscribe(channel).await.map_err(|error| self.to_error(&error))
    }

    fn to_error(&self, error: &redis::RedisError) -> RedisError {
        let reason = format_args!("closed the connection ({})", error.category());
        RedisError::unavailable(&self.address, reason)
    }
}
