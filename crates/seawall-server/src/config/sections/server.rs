//! The top-level settings and `[admin]`: listeners, and limits on clients.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net};

use crate::config::error::{SettingError, SettingPath};
use crate::config::parser::{ConfigNode, FromNode, Trimmed};

const DEFAULT_PUBLIC_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);
pub const DEFAULT_ADMIN_ADDRESS: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9090);
const DEFAULT_CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_MAX_CONNECTIONS: usize = 10_000;

/// The admin listener has a separate connection limit, so that load on the public listener cannot
/// block invalidations and health checks.
const MAX_ADMIN_CONNECTIONS: usize = 1024;

#[derive(Clone, PartialEq)]
pub struct ServerConfig {
    pub public: ListenerConfig,
    pub admin: ListenerConfig,
    pub admin_token: Option<String>,
    pub client_timeout: Duration,
    pub client_rate_limit: Option<RateLimitConfig>,
    pub trusted_proxies: Vec<IpNet>,
}

#[derive(Clone, PartialEq)]
pub struct ListenerConfig {
    pub address: SocketAddr,
    /// The setting that defines `address`.
    pub address_path: SettingPath,
    pub max_connections: usize,
}

/// The parameters of a token bucket.
#[derive(Clone, Copy, PartialEq)]
pub struct RateLimitConfig {
    pub per_second: u32,
    pub burst: u32,
}

impl ServerConfig {
    pub fn parse(root: &ConfigNode) -> Result<Self, SettingError> {
        let client_timeout = root.get("client_timeout")?.unwrap_or(DEFAULT_CLIENT_TIMEOUT);
        if !(Duration::from_millis(100)..=Duration::from_hours(1)).contains(&client_timeout) {
            return Err(root.error_at("client_timeout", "must be from 100 ms to 1 hour"));
        }
        let max_connections = root.get("max_connections")?.unwrap_or(DEFAULT_MAX_CONNECTIONS);
        if !(1..=1_000_000).contains(&max_connections) {
            return Err(root.error_at("max_connections", "must be from 1 to 1,000,000"));
        }

        let (admin_address, admin_token) = parse_admin_section(root)?;
        // Orders use the admin listener, and each holds a connection until the ledger commits.
        let order_connections = if root.child("stock").is_some() { max_connections } else { 0 };
        let admin = ListenerConfig {
            address: admin_address,
            address_path: SettingPath::new("admin.listen"),
            max_connections: MAX_ADMIN_CONNECTIONS + order_connections,
        };
        if admin_token.is_none() && !admin.is_loopback() {
            let message = r#"is not loopback, so it needs a token; add token = "${SEAWALL_TOKEN}""#;
            return Err(admin.address_path.error(message));
        }
        let public = ListenerConfig {
            address: root.get("listen")?.unwrap_or(DEFAULT_PUBLIC_ADDRESS),
            address_path: SettingPath::new("listen"),
            max_connections,
        };
        if public.address == admin.address && public.address.port() != 0 {
            return Err(admin.address_path.error("is the same as `listen`; use different ports"));
        }

        let client_rate_limit = parse_client_rate_limit(root)?;
        let trusted_proxies = root.child_items("trusted_proxies").iter().map(IpNet::from_node);
        let trusted_proxies = trusted_proxies.collect::<Result<_, _>>()?;
        Ok(Self { public, admin, admin_token, client_timeout, client_rate_limit, trusted_proxies })
    }
}

impl ListenerConfig {
    pub fn is_loopback(&self) -> bool {
        self.address.ip().to_canonical().is_loopback()
    }
}

impl FromNode for RateLimitConfig {
    fn from_node(table: &ConfigNode) -> Result<Self, SettingError> {
        table.reject_unknown_keys(&["per_second", "burst"])?;
        let per_second = table.require("per_second", "1000")?;
        Ok(Self { per_second, burst: table.get("burst")?.unwrap_or(per_second) })
    }
}

impl FromNode for IpNet {
    fn from_node(node: &ConfigNode) -> Result<Self, SettingError> {
        parse_network(&Trimmed::from_node(node)?.0).ok_or_else(|| {
            node.error(r#"must list addresses or networks, such as ["10.0.0.0/8", "::1"]"#)
        })
    }
}

/// Returns the address and the token of the admin listener.
pub fn parse_admin_section(
    root: &ConfigNode,
) -> Result<(SocketAddr, Option<String>), SettingError> {
    let Some(table) = root.child("admin") else { return Ok((DEFAULT_ADMIN_ADDRESS, None)) };
    table.reject_unknown_keys(&["listen", "token"])?;
    Ok((table.get("listen")?.unwrap_or(DEFAULT_ADMIN_ADDRESS), parse_token(table)?))
}

pub fn parse_token(table: &ConfigNode) -> Result<Option<String>, SettingError> {
    let Some(Trimmed(token)) = table.get("token")? else { return Ok(None) };
    if token.is_empty() {
        Err(table.error_at("token", "is empty; set it to a long random string, or remove it"))
    } else if !token.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
        Err(table.error_at("token", "must be printable ASCII, because it is sent in a header"))
    } else {
        Ok(Some(token))
    }
}

fn parse_client_rate_limit(root: &ConfigNode) -> Result<Option<RateLimitConfig>, SettingError> {
    let Some(table) = root.child("client_rate_limit") else { return Ok(None) };
    let limit = RateLimitConfig::from_node(table)?;
    for (key, value) in [("per_second", limit.per_second), ("burst", limit.burst)] {
        if !(1..=1_000_000).contains(&value) {
            return Err(table.error_at(key, "must be from 1 to 1,000,000"));
        }
    }
    Ok(Some(limit))
}

/// Parses a network in CIDR notation, or a single address.
fn parse_network(text: &str) -> Option<IpNet> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?;
    match (network, network.addr().to_canonical()) {
        // Peer addresses are canonicalized to IPv4, so an IPv4-mapped network would match no peer.
        (IpNet::V6(_), IpAddr::V4(address)) => {
            Ipv4Net::new(address, network.prefix_len().checked_sub(96)?).ok().map(IpNet::V4)
        }
        _ => Some(network),
    }
}
