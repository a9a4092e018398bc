//! Authentication and cross-site request checks for the admin listener.
//!
//! Binding to loopback is not sufficient protection, because any web page in a local browser can
//! send requests to loopback. Such a cross-site request has the page's origin in `Origin`. With DNS
//! rebinding a page can become same-origin, but then the page's domain is in `Host`.

use std::net::IpAddr;

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderValue, ORIGIN, WWW_AUTHENTICATE};
use hyper::http::uri::Authority;

use crate::access::Token;
use crate::config::ServerConfig;
use crate::http::problem::Problem;

pub struct AdminAuth {
    admin_token: Option<Token>,
    /// `Host` is checked only on loopback. On another address, the valid host names are unknown,
    /// and the configuration requires a token.
    is_loopback: bool,
}

impl AdminAuth {
    pub fn new(config: &ServerConfig) -> Self {
        Self {
            admin_token: config.admin_token.as_deref().map(Token::new),
            is_loopback: config.admin.is_loopback(),
        }
    }

    /// Rejects a request that may come from a page of another site.
    pub fn check_cross_site(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let detail = if self.is_loopback && !headers.get_all(HOST).iter().all(is_loopback_host) {
            "Host must be localhost or a loopback address"
        } else if !headers.get_all(ORIGIN).iter().all(|origin| is_same_origin(origin, headers)) {
            "cross-origin requests are not allowed"
        } else {
            return Ok(());
        };
        Err(Problem::new(StatusCode::FORBIDDEN, detail))
    }

    pub fn authorize_admin(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let detail = "send Authorization: Bearer <admin.token>";
        ensure_bearer_token(headers, self.admin_token.iter(), detail)
    }

    /// Accepts the stock's `order_token` or the admin token.
    pub fn authorize_order(
        &self,
        headers: &HeaderMap,
        order_token: Option<&Token>,
    ) -> Result<(), Problem> {
        let detail = "send Authorization: Bearer <the stock's token, or admin.token>";
        ensure_bearer_token(headers, order_token.into_iter().chain(&self.admin_token), detail)
    }
}

/// Succeeds if the request has one of `accepted_tokens`, or if `accepted_tokens` is empty.
fn ensure_bearer_token<'a>(
    headers: &HeaderMap,
    accepted_tokens: impl Iterator<Item = &'a Token>,
    error_detail: &'static str,
) -> Result<(), Problem> {
    let mut accepted_tokens = accepted_tokens.peekable();
    let is_authorized = accepted_tokens.peek().is_none()
        || parse_bearer_token(headers)
            .is_some_and(|candidate| accepted_tokens.any(|token| token.matches(candidate)));
    if is_authorized {
        return Ok(());
    }
    Err(Problem::new(StatusCode::UNAUTHORIZED, error_detail)
        .with_header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
}

fn parse_bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim_start())
}

fn is_same_origin(origin: &HeaderValue, headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(HOST) else { return false };
    let Some((_, authority)) = origin.to_str().ok().and_then(|url| url.split_once("://")) else {
        return false;
    };
    host.as_bytes().eq_ignore_ascii_case(authority.as_bytes())
}

fn is_loopback_host(host: &HeaderValue) -> bool {
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost")
        || name.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}
