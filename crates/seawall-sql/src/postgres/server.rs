//! Opens connections to PostgreSQL.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres::{CancelToken, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::error::classify_login_error;
use crate::error::Error;
use crate::network::address::{Address, UrlParameter, UrlScheme};
use crate::network::timeouts::{TCP_KEEPALIVE, with_connect_timeout};
use crate::network::tls::TlsMode;

const URL_SCHEME: UrlScheme = UrlScheme {
    default_port: 5432,
    example_url: "postgres://app:password@localhost/shop",
    parameters: &[
        ("sslrootcert", UrlParameter::CaPath),
        ("host", UrlParameter::Host),
        ("port", UrlParameter::Port),
        ("application_name", UrlParameter::DriverOption),
        ("channel_binding", UrlParameter::DriverOption),
        ("connect_timeout", UrlParameter::DriverOption),
        ("options", UrlParameter::DriverOption),
    ],
};

/// The address and credentials of a PostgreSQL server.
pub struct PostgresServer {
    address: Address,
    config: Config,
    tls_connector: MakeRustlsConnect,
    connect_timeout: Duration,
}

impl PostgresServer {
    /// The URL's `connect_timeout` parameter overrides the `connect_timeout` argument.
    pub(crate) fn new(
        url: &str,
        base_directory: &Path,
        mut connect_timeout: Duration,
    ) -> Result<Self, Error> {
        let address = Address::parse(url, &URL_SCHEME, base_directory)?;
        let mut config = Config::new();
        config.host(&address.host).port(address.port).user(&address.user).dbname(&address.database);
        config.application_name("seawall").keepalives_idle(TCP_KEEPALIVE);
        config.ssl_mode(match address.tls.mode {
            TlsMode::Disable => SslMode::Disable,
            TlsMode::Prefer => SslMode::Prefer,
            TlsMode::Require | TlsMode::VerifyCa | TlsMode::VerifyFull => SslMode::Require,
        });
        if let Some(password) = &address.password {
            config.password(password);
        }
        for (name, value) in &address.driver_options {
            match (*name, value.as_str()) {
                ("application_name", _) => _ = config.application_name(value),
                ("options", _) => _ = config.options(value),
                ("channel_binding", "disable") => {
                    config.channel_binding(ChannelBinding::Disable);
                }
                ("channel_binding", "require") => {
                    config.channel_binding(ChannelBinding::Require);
                }
                ("channel_binding", "prefer") => {}
                ("connect_timeout", _) if let Ok(seconds) = value.parse() => {
                    if seconds > 0 {
                        connect_timeout = Duration::from_secs(seconds);
                    }
                }
                _ => return Err(Error::invalid_url(format!("has an invalid value for `{name}`"))),
            }
        }
        let tls_connector = MakeRustlsConnect::new(address.tls.build_client_config()?);
        Ok(Self { address, config, tls_connector, connect_timeout })
    }

    /// The parsed URL.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Opens a read-write connection outside the pool.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the server rejects the login. [`Error::Unreachable`] if the
    /// connection fails or times out.
    pub async fn connect(&self) -> Result<Client, Error> {
        let (client, _io_task) = self.connect_with_options("").await?;
        Ok(client)
    }

    /// Connects with additional command-line `options`. Also returns the task that owns the socket.
    pub(super) async fn connect_with_options(
        &self,
        options: &str,
    ) -> Result<(Client, AbortHandle), Error> {
        let mut config = self.config.clone();
        if !options.is_empty() {
            config.options(format!("{} {options}", self.config.get_options().unwrap_or_default()));
        }
        let connect = config.connect(self.tls_connector.clone());
        let (client, connection) = with_connect_timeout(self.connect_timeout, connect)
            .await?
            .map_err(|error| classify_login_error(&error))?;
        Ok((client, tokio::spawn(connection).abort_handle()))
    }

    /// Ignores errors, because the pool repeats the request until the query stops.
    pub(super) async fn send_cancel_request(&self, token: &CancelToken) {
        token.cancel_query(self.tls_connector.clone()).await.ok();
    }
}

impl fmt::Debug for PostgresServer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(formatter)
    }
}
