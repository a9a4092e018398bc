//! Opens connections to MySQL or MariaDB.

use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mysql_async::{ClientIdentity, Conn, DriverError, Opts, OptsBuilder, SslOpts};

use super::error::classify_login_error;
use crate::driver::STATEMENT_CACHE_CAPACITY;
use crate::error::Error;
use crate::network::address::{Address, UrlParameter, UrlScheme};
use crate::network::timeouts::{TCP_KEEPALIVE, with_connect_timeout};
use crate::network::tls::{Tls, TlsMode};

const URL_SCHEME: UrlScheme = UrlScheme {
    default_port: 3306,
    example_url: "mysql://app:password@localhost/shop",
    parameters: &[
        ("ssl-ca", UrlParameter::CaPath),
        ("socket", UrlParameter::Host),
        ("charset", UrlParameter::DriverOption),
    ],
};

/// The address and credentials of a MySQL or MariaDB server.
pub struct MySqlServer {
    address: Address,
    options: Opts,
    /// Whether the previous connection fell back to plaintext. Detecting a server without TLS
    /// aborts a handshake, which the server logs and counts toward blocking this host.
    is_tls_unsupported: AtomicBool,
    connect_timeout: Duration,
}

impl MySqlServer {
    pub(crate) fn new(
        url: &str,
        base_directory: &Path,
        connect_timeout: Duration,
    ) -> Result<Self, Error> {
        let address = Address::parse(url, &URL_SCHEME, base_directory)?;
        let mut charsets = address.driver_options.iter().map(|(_, charset)| charset);
        if charsets.any(|charset| !charset.to_lowercase().starts_with("utf8")) {
            return Err(Error::invalid_url(
                "has an unsupported `charset`; use utf8mb4, regardless of the tables' character set",
            ));
        }
        let options = OptsBuilder::default()
            .ip_or_hostname(&address.host)
            .tcp_port(address.port)
            .socket(address.is_unix_socket().then_some(&address.host))
            .user(Some(&address.user))
            .pass(address.password.as_ref())
            .db_name(Some(&address.database))
            // Otherwise `mysql_async` switches to the socket path that the server reports, which
            // may belong to a different server on this host.
            .prefer_socket(false)
            .tcp_keepalive(Some(TCP_KEEPALIVE))
            .stmt_cache_size(STATEMENT_CACHE_CAPACITY)
            .ssl_opts(build_ssl_options(&address.tls)?);
        Ok(Self {
            address,
            options: options.into(),
            is_tls_unsupported: AtomicBool::new(false),
            connect_timeout,
        })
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
    pub async fn connect(&self) -> Result<Conn, Error> {
        let result = with_connect_timeout(self.connect_timeout, self.negotiate_tls()).await?;
        result.map_err(|error| classify_login_error(&error))
    }

    /// Connects, and falls back to plaintext in [`TlsMode::Prefer`] if the server has no TLS.
    async fn negotiate_tls(&self) -> mysql_async::Result<Conn> {
        if !self.is_tls_unsupported.load(Ordering::Relaxed) {
            match Conn::new(self.options.clone()).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if self.address.tls.mode == TlsMode::Prefer => {}
                result => return result,
            }
        }
        let result = Conn::new(OptsBuilder::from_opts(self.options.clone()).ssl_opts(None)).await;
        self.is_tls_unsupported.store(result.is_ok(), Ordering::Relaxed);
        result
    }
}

/// The host name is verified in [`TlsMode::VerifyCa`] too, because `mysql_async`'s option to skip
/// that check has no effect.
fn build_ssl_options(tls: &Tls) -> Result<Option<SslOpts>, Error> {
    // `mysql_async` builds its own config, but would detect an invalid file only when the server
    // is reachable.
    tls.build_client_config()?;
    let roots = tls.load_ca_certificates()?.into_iter().map(|der| der.to_vec().into()).collect();
    let identity_paths = tls.certificate_path.clone().zip(tls.key_path.clone());
    let identity = identity_paths
        .map(|(certificate, key)| ClientIdentity::new(certificate.into(), key.into()));
    let options = SslOpts::default()
        .with_root_certs(roots)
        .with_disable_built_in_roots(tls.mode >= TlsMode::VerifyCa)
        .with_danger_accept_invalid_certs(tls.mode < TlsMode::VerifyCa)
        .with_client_identity(identity);
    Ok((tls.mode != TlsMode::Disable).then_some(options))
}

impl fmt::Debug for MySqlServer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(formatter)
    }
}
