//! HTTP client settings for requests to a Seawall server.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use reqwest::{Client, ClientBuilder, redirect};

/// The client uses no proxy and follows no redirect, because either would send the admin token to
/// another host.
pub fn direct_client_builder() -> ClientBuilder {
    Client::builder().no_proxy().redirect(redirect::Policy::none()).tls_certs_only([])
}

/// Returns the address at which to connect to a listener on `bind_address`. A wildcard address is
/// replaced with loopback.
pub fn to_connect_address(bind_address: SocketAddr) -> SocketAddr {
    match bind_address {
        _ if !bind_address.ip().is_unspecified() => bind_address,
        SocketAddr::V4(address) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(address) => (Ipv6Addr::LOCALHOST, address.port()).into(),
    }
}
