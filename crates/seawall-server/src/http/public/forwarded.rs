//! Finds the address of a client behind trusted proxies, from `X-Forwarded-For`.

use std::net::{IpAddr, SocketAddr};

use hyper::header::{HeaderMap, HeaderName};
use ipnet::IpNet;

use crate::access::ClientAddress;

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// The networks whose `X-Forwarded-For` entries are trusted.
pub struct TrustedProxies(Vec<IpNet>);

impl TrustedProxies {
    pub fn new(networks: Vec<IpNet>) -> Self {
        Self(networks)
    }

    /// Returns the rightmost hop that is not a trusted proxy.
    ///
    /// Each proxy appends the address of its peer, so an entry is trustworthy only if the hop to
    /// its right is trusted. The client controls all entries to the left of the first untrusted
    /// hop, and may control the entries to the left of an unparsable entry.
    pub fn resolve_client(&self, peer: IpAddr, headers: &HeaderMap) -> ClientAddress {
        let mut hops = headers
            .get_all(X_FORWARDED_FOR)
            .iter()
            .rev()
            .flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','))
            .map(<[u8]>::trim_ascii)
            .filter(|entry| !entry.is_empty());
        let mut client = peer;
        while self.contains(client)
            && let Some(hop) = hops.next().and_then(parse_hop)
        {
            client = hop;
        }
        client.into()
    }

    fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address.to_canonical()))
    }
}

/// Accepts a port and brackets, which some proxies add.
fn parse_hop(entry: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(entry).ok()?;
    let unbracketed =
        text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    unbracketed.parse().or_else(|_| text.parse().map(|address: SocketAddr| address.ip())).ok()
}

#[cfg(test)]
mod tests {
    use hyper::header::HeaderValue;

    use super::*;

    #[test]
    fn client_is_the_rightmost_untrusted_hop() {
        let proxies = TrustedProxies::new(vec!["10.0.0.0/8".parse().unwrap()]);
        for (peer, lines, expected) in [
            ("192.0.2.1", &["192.0.2.2"][..], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("10.0.0.1", &["192.0.2.9, 192.0.2.2 ,, 10.0.0.2"], "192.0.2.2"),
            ("10.0.0.1", &["192.0.2.9", "192.0.2.2:4711", "10.0.0.2"], "192.0.2.2"),
            ("10.0.0.1", &["10.0.0.3, 10.0.0.2"], "10.0.0.3"),
            ("10.0.0.1", &["192.0.2.9, unknown, 10.0.0.2"], "10.0.0.2"),
            ("10.0.0.1", &["é, 192.0.2.2"], "192.0.2.2"),
            ("::ffff:10.0.0.1", &["::ffff:192.0.2.2"], "192.0.2.2"),
            ("10.0.0.1", &["[2001:db8:0:1:2::3]:443"], "2001:db8:0:1::/64"),
            ("10.0.0.1", &["[2001:db8::3]"], "2001:db8::/64"),
        ] {
            let headers = lines
                .iter()
                .map(|line| (X_FORWARDED_FOR, HeaderValue::from_bytes(line.as_bytes()).unwrap()))
                .collect();
            let client = proxies.resolve_client(peer.parse().unwrap(), &headers);
            assert_eq!(client.to_string(), expected);
        }
    }
}
