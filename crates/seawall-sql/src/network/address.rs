//! Parses `postgres://` and `mysql://` URLs.
//!
//! No error message includes a value from the URL. If a password has an unescaped `/`, `?` or
//! `&`, part of the password is parsed as another component.

use std::fmt;
use std::path::Path;

use percent_encoding::percent_decode_str;
use url::Url;

use super::tls::{Tls, TlsMode};
use crate::error::Error;

const ENCODING_HINT: &str = "percent-encode any / ? # @ in the password";

/// The query parameters that every scheme accepts.
const COMMON_PARAMETERS: [(&str, UrlParameter); 5] = [
    ("user", UrlParameter::User),
    ("password", UrlParameter::Password),
    ("sslmode", UrlParameter::TlsMode),
    ("sslcert", UrlParameter::CertificatePath),
    ("sslkey", UrlParameter::KeyPath),
];

/// The URL syntax of one driver.
pub(crate) struct UrlScheme {
    pub default_port: u16,
    pub example_url: &'static str,
    /// The query parameters that the driver accepts in addition to the common ones.
    pub parameters: &'static [(&'static str, UrlParameter)],
}

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) enum UrlParameter {
    Host,
    Port,
    User,
    Password,
    TlsMode,
    CaPath,
    CertificatePath,
    KeyPath,
    /// Interpreted by the driver.
    DriverOption,
}

/// A server's address, credentials and TLS settings.
#[derive(Clone)]
#[non_exhaustive]
pub struct Address {
    /// A host name, an IP address without brackets, or the absolute path of a Unix socket.
    pub host: String,
    /// The TCP port.
    pub port: u16,
    /// The user name.
    pub user: String,
    /// The user's password.
    pub password: Option<String>,
    /// The database name.
    pub database: String,
    /// The TLS settings.
    pub tls: Tls,
    pub(crate) driver_options: Vec<(&'static str, String)>,
}

impl Address {
    /// Relative paths in `url` are resolved against `base_directory`.
    pub(crate) fn parse(
        url: &str,
        scheme: &UrlScheme,
        base_directory: &Path,
    ) -> Result<Self, Error> {
        // libpq allows a user without a host, which `host=` then supplies. The URL standard
        // requires a host.
        let url = Url::parse(url)
            .or_else(|_| Url::parse(&url.replacen("@/", "@localhost/", 1)))
            .map_err(|error| {
                Error::invalid_url(format!("is not a URL ({error}); {ENCODING_HINT}"))
            })?;
        let has_misplaced_at_sign =
            url.path().contains('@') || url.query_pairs().any(|(name, _)| name.contains('@'));
        if has_misplaced_at_sign || url.fragment().is_some() {
            return Err(Error::invalid_url(format!("has an unexpected # or @; {ENCODING_HINT}")));
        }
        let mut address = Self {
            host: percent_decode(url.host_str().unwrap_or_default().trim_matches(['[', ']']))?,
            port: url.port().unwrap_or(scheme.default_port),
            user: percent_decode(url.username())?,
            password: url.password().map(percent_decode).transpose()?,
            database: percent_decode(url.path().trim_matches('/'))?,
            tls: Tls::default(),
            driver_options: Vec::new(),
        };
        address.apply_query_string(url.query().unwrap_or_default(), scheme, base_directory)?;
        if address.host.is_empty() || address.user.is_empty() || address.database.is_empty() {
            return Err(Error::invalid_url(format!(
                "must include a user, a host and a database, as in {}",
                scheme.example_url
            )));
        }
        if address.host.contains(',') {
            return Err(Error::invalid_url("must include only one host"));
        }
        Ok(address)
    }

    fn apply_query_string(
        &mut self,
        query: &str,
        scheme: &UrlScheme,
        base_directory: &Path,
    ) -> Result<(), Error> {
        let mut tls_mode = None;
        // An unescaped password may continue from a `?` to an `@`, or from `password=` past an `&`.
        let mut may_be_password = query.contains('@');
        // `Url::query_pairs` would decode `+` as a space, which applies only to HTML forms.
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let can_print_name = !may_be_password && pair.contains('=');
            let (name, parameter) = scheme.find_parameter(name, can_print_name)?;
            let value = percent_decode(value)?;
            match parameter {
                UrlParameter::Host => self.host = value,
                UrlParameter::Port => {
                    let message = "has a `port` that is not a number from 0 to 65535";
                    self.port = value.parse().map_err(|_| Error::invalid_url(message))?;
                }
                UrlParameter::User => self.user = value,
                UrlParameter::Password => {
                    self.password = Some(value);
                    may_be_password = true;
                }
                UrlParameter::TlsMode => tls_mode = Some(parse_tls_mode(name, &value)?),
                UrlParameter::CaPath if value == "system" => {
                    tls_mode.get_or_insert(TlsMode::VerifyFull);
                }
                UrlParameter::CaPath => self.tls.ca_path = Some(base_directory.join(value)),
                UrlParameter::CertificatePath => {
                    self.tls.certificate_path = Some(base_directory.join(value));
                }
                UrlParameter::KeyPath => self.tls.key_path = Some(base_directory.join(value)),
                UrlParameter::DriverOption => self.driver_options.push((name, value)),
            }
        }
        self.tls.mode = match (tls_mode, &self.tls.ca_path) {
            _ if self.is_unix_socket() => TlsMode::Disable,
            // A CA file implies that the server's certificate must be verified.
            (None, Some(_)) => TlsMode::VerifyFull,
            (Some(TlsMode::Prefer | TlsMode::Require), Some(_)) => TlsMode::VerifyCa,
            (tls_mode, _) => tls_mode.unwrap_or_default(),
        };
        Ok(())
    }

    pub(crate) fn is_unix_socket(&self) -> bool {
        self.host.starts_with('/')
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}/{}", self.host, self.port, self.database)
    }
}

impl UrlScheme {
    /// Returns the canonical name and the meaning of the parameter `name`. The error for an
    /// unknown parameter includes `name` only if `can_print_name` is true.
    fn find_parameter(
        &self,
        name: &str,
        can_print_name: bool,
    ) -> Result<(&'static str, UrlParameter), Error> {
        let parameters = COMMON_PARAMETERS.iter().chain(self.parameters);
        let normalized_name = normalize_name(name);
        if let Some(&parameter) =
            parameters.clone().find(|(known, _)| normalize_name(known) == normalized_name)
        {
            return Ok(parameter);
        }
        let supported: Vec<_> = parameters.map(|(name, _)| *name).collect();
        let is_identifier = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let printed_name =
            if can_print_name && is_identifier { format!(", `{name}`") } else { String::new() };
        Err(Error::invalid_url(format!(
            "has an unknown parameter{printed_name}; the supported parameters are {}",
            supported.join(", ")
        )))
    }
}

fn parse_tls_mode(parameter_name: &str, value: &str) -> Result<TlsMode, Error> {
    match normalize_name(value).as_str() {
        "disable" | "disabled" => Ok(TlsMode::Disable),
        "allow" | "prefer" | "preferred" => Ok(TlsMode::Prefer),
        "require" | "required" => Ok(TlsMode::Require),
        "verifyca" => Ok(TlsMode::VerifyCa),
        "verifyfull" | "verifyidentity" => Ok(TlsMode::VerifyFull),
        _ => Err(Error::invalid_url(format!(
            "has an invalid `{parameter_name}`; use disable, prefer, require, verify-ca or \
             verify-full"
        ))),
    }
}

/// Removes the differences in case, hyphens and underscores between database clients.
fn normalize_name(name: &str) -> String {
    name.replace(['-', '_'], "").to_ascii_lowercase()
}

fn percent_decode(encoded: &str) -> Result<String, Error> {
    match percent_decode_str(encoded).decode_utf8() {
        Ok(decoded) if !decoded.contains('\0') => Ok(decoded.into()),
        _ => Err(Error::invalid_url(
            "has a percent escape that decodes to NUL or invalid UTF-8; write % as %25",
        )),
    }
}
