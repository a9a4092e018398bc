//! Redis URLs. No error repeats any part of a URL, which may hold a password.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::error::{Error, ensure};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// An address that `reporter` returned. An empty `host` means the host of `reporter`.
    pub fn from_reported(reporter: &Self, host: &str, port: u16) -> Self {
        let host = if matches!(host, "" | "?") { &reporter.host } else { host };
        Self { host: host.trim_matches(['[', ']']).into(), port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Credentials {
    pub username: Option<String>,
    pub password: Option<String>,
    pub database: u32,
}

#[derive(Clone, PartialEq)]
pub(super) struct SentinelInfo {
    /// The name under which the Sentinels monitor the primary.
    pub service: String,
    pub credentials: Credentials,
}

/// The parsed URLs of one deployment.
#[derive(Clone, PartialEq)]
pub(super) struct ConnectionInfo {
    pub seeds: Vec<Address>,
    pub tls: bool,
    pub credentials: Credentials,
    /// If set, the seeds are Sentinels.
    pub sentinels: Option<SentinelInfo>,
}

const UNKNOWN_PARAMETER: &str = "has an unknown parameter; the only ones are \
                                 sentinel_username and sentinel_password, for Sentinel";

fn url_error(message: impl Into<String>) -> Error {
    Error::config("url", message)
}

impl ConnectionInfo {
    /// Merges URLs, each of which may list several hosts.
    pub fn parse(urls: &[String]) -> Result<Self, Error> {
        let single_host_urls = urls.iter().flat_map(|url| split_hosts(url.trim()));
        let mut parsed = single_host_urls.map(|url| Self::parse_single(&url));
        let mut merged = parsed.next().ok_or_else(|| url_error("needs at least one node"))??;
        for info in parsed {
            let Self { seeds, tls, credentials, sentinels } = info?;
            let is_default = credentials == Credentials::default();
            let is_consistent = tls == merged.tls
                && sentinels == merged.sentinels
                && (is_default || credentials == merged.credentials);
            let message = "lists nodes that differ in scheme, credentials or database";
            ensure(is_consistent, "url", message)?;
            merged.seeds.extend(seeds);
        }
        Ok(merged)
    }

    fn parse_single(text: &str) -> Result<Self, Error> {
        let url = Url::parse(text).map_err(|error| {
            let hint = "percent-encode any / ? # in a password";
            url_error(format!("is not a URL like redis://host:6379 ({error}); {hint}"))
        })?;
        let (tls, sentinel) = match url.scheme() {
            "redis" => (false, false),
            "rediss" => (true, false),
            "redis+sentinel" => (false, true),
            "rediss+sentinel" => (true, true),
            _ => return Err(url_error("must start with redis://, rediss:// or redis+sentinel://")),
        };
        ensure(cfg!(feature = "tls") || !tls, "url", "needs TLS; enable the `tls` feature")?;
        ensure(url.fragment().is_none(), "url", "has a #; in a password, write it as %23")?;
        let host = url.host_str().filter(|host| !host.is_empty());
        let host = host.ok_or_else(|| url_error("has no host"))?.trim_matches(['[', ']']).into();
        let port = url.port().unwrap_or(if sentinel { 26379 } else { 6379 });

        let mut path = url.path().split('/').filter_map(decode_component);
        let mut sentinels = None;
        if sentinel {
            let service =
                path.next().ok_or_else(|| url_error("must end with the primary's name"))?;
            sentinels = Some(SentinelInfo { service, credentials: Credentials::default() });
        }
        let database = path.next().map_or(Some(0), |number| number.parse().ok());
        let database = database.filter(|_| path.next().is_none());
        let database =
            database.ok_or_else(|| url_error("has a path that is not a database number"))?;
        // `query_pairs` would decode a + in a password as a space.
        for pair in url.query().into_iter().flat_map(|query| query.split('&')) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let field = match (name, &mut sentinels) {
                ("sentinel_username", Some(sentinels)) => &mut sentinels.credentials.username,
                ("sentinel_password", Some(sentinels)) => &mut sentinels.credentials.password,
                _ => return Err(url_error(UNKNOWN_PARAMETER)),
            };
            *field = decode_component(value);
        }
        let username = decode_component(url.username());
        let password = url.password().and_then(decode_component);
        if username.is_some() && password.is_none() {
            return Err(url_error(
                "has a user but no password; write user:password@ or :password@",
            ));
        }
        let credentials = Credentials { username, password, database };
        Ok(Self { seeds: vec![Address { host, port }], tls, credentials, sentinels })
    }
}

fn decode_component(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into())
}

/// Splits `scheme://user@a,b/path` into one URL for `a` and one for `b`.
fn split_hosts(url: &str) -> Vec<String> {
    let authority = url.find("://").map_or(0, |index| index + 3);
    let end = url[authority..].find(['/', '?', '#']).map_or(url.len(), |index| authority + index);
    let start = url[..end].rfind('@').map_or(authority, |index| index + 1).max(authority);
    let hosts = url[start..end].split(',');
    hosts.map(|host| [&url[..start], host.trim(), &url[end..]].concat()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_url(url: &str) -> Result<ConnectionInfo, Error> {
        ConnectionInfo::parse(&[url.into()])
    }

    #[test]
    fn sentinel_url_has_hosts_credentials_and_database() {
        let url = "redis+sentinel://app:a%2Fb,c@one,[::1]:5000/main/3?sentinel_password=s+%26";
        let ConnectionInfo { seeds, credentials, sentinels, .. } = parse_url(url).unwrap();
        let seeds: Vec<_> = seeds.iter().map(Address::to_string).collect();
        assert_eq!(seeds, ["one:26379", "[::1]:5000"]);
        assert_eq!((credentials.password.as_deref(), credentials.database), (Some("a/b,c"), 3));
        let SentinelInfo { service, credentials } = sentinels.unwrap();
        assert_eq!((&*service, credentials.password.as_deref()), ("main", Some("s+&")));
    }

    #[test]
    fn error_for_an_invalid_url_omits_the_password() {
        for url in [
            "redis://:hunter/2@host",
            "redis://user:12#hunter@host",
            "redis://user:12?hunter@host",
            "redis://hunter@host",
            "http://:hunter@host",
            "redis://:hunter@",
            "redis://:hunter@host/db",
            "redis+sentinel://:hunter@host",
            "hunter:6379",
            "",
        ] {
            let error = parse_url(url).err().expect(url).to_string();
            assert!(error.starts_with("`url`") && !error.contains("hunter"), "{error}");
        }
    }
}
