//! The public listener: `GET` and `HEAD` on the route of each cache.

mod forwarded;
mod headers;
mod router;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use forwarded::TrustedProxies;
use headers::{
    CACHE_STATUS_MISS, format_cache_control, matches_if_none_match, select_cache_control,
    select_cache_status,
};
use hyper::StatusCode;
use hyper::header::{CACHE_CONTROL, CACHE_STATUS, CONTENT_TYPE, ETAG, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use router::Router;

use super::connection::RequestHandler;
use super::message::{Request, Response, is_get_or_head};
use super::metrics::ListenerMetrics;
use super::problem::Problem;
use crate::access::{ClientRateLimiter, SecurityEvent, SecurityLog};
use crate::config::Config;
use crate::connection::ConnectionUsage;
use crate::service::{CacheService, Lookup, ServiceError, Services};

/// The admin client compares `detail` with this text to detect that it reached a public listener.
pub const NO_ROUTE_DETAIL: &str = "no route has this path";

pub struct PublicHandler {
    router: Router<RoutedCache>,
    trusted_proxies: TrustedProxies,
    rate_limiter: Option<ClientRateLimiter>,
    /// For requests that match no route.
    security_log: SecurityLog,
    metrics: Arc<ListenerMetrics>,
}

struct RoutedCache {
    service: Arc<CacheService>,
    /// The `Cache-Control` header of a fresh value.
    fresh_cache_control: HeaderValue,
}

impl PublicHandler {
    /// `services` must have been built from `config`.
    pub fn new(config: &Config, services: &Services, connections: ConnectionUsage) -> Self {
        let mut router = Router::default();
        for (name, cache) in &config.caches {
            let target = RoutedCache {
                service: services.get_cache(name).expect("every cache has a service").clone(),
                fresh_cache_control: format_cache_control(cache.browser_ttl, cache.cdn_ttl),
            };
            router.insert(&cache.route, cache.key_schema.names(), target);
        }
        Self {
            router,
            trusted_proxies: TrustedProxies::new(config.server.trusted_proxies.clone()),
            rate_limiter: config.server.client_rate_limit.map(ClientRateLimiter::new),
            security_log: SecurityLog::new(None),
            metrics: Arc::new(ListenerMetrics::new(connections)),
        }
    }

    pub fn metrics(&self) -> &Arc<ListenerMetrics> {
        &self.metrics
    }

    async fn read_cache(&self, request: Request, peer: IpAddr) -> Result<Response, Problem> {
        let (Parts { method, uri, headers, .. }, _) = request.into_parts();
        let resolve_client = || self.trusted_proxies.resolve_client(peer, &headers);
        let route_match = self.router.match_path(uri.path());
        if let Some(rate_limiter) = &self.rate_limiter {
            let client = resolve_client();
            if let Err(retry_after) = rate_limiter.try_acquire(client, Instant::now()) {
                let security_log = match route_match {
                    Some((cache, _)) => cache.service.security_log(),
                    None => &self.security_log,
                };
                security_log.record_event(SecurityEvent::RateLimited, client);
                let detail = "this client exceeded its rate limit";
                let problem = Problem::new(StatusCode::TOO_MANY_REQUESTS, detail);
                return Err(problem.with_retry_after(retry_after));
            }
        }
        let Some((cache, key)) = route_match else {
            return Err(Problem::not_found(NO_ROUTE_DETAIL));
        };
        if !is_get_or_head(&method) {
            return Err(Problem::method_not_allowed("GET, HEAD"));
        }
        match cache.service.get(&key, resolve_client).await {
            Ok(lookup) => build_lookup_response(&lookup, &cache.fresh_cache_control, headers),
            Err(error @ (ServiceError::OriginFailed | ServiceError::OriginTimeout)) => {
                Err(Problem::from(error).with_header(CACHE_STATUS, CACHE_STATUS_MISS))
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl RequestHandler for PublicHandler {
    async fn handle_request(&self, request: Request, peer: IpAddr) -> Response {
        let response = self.read_cache(request, peer).await.unwrap_or_else(Problem::into_response);
        self.metrics.record_response(response.status());
        response
    }
}

fn build_lookup_response(
    lookup: &Lookup,
    fresh_cache_control: &HeaderValue,
    request_headers: HeaderMap,
) -> Result<Response, Problem> {
    let cache_status = select_cache_status(lookup);
    let Some(cached) = lookup.response() else {
        return Err(Problem::not_found("key not found").with_header(CACHE_STATUS, cache_status));
    };
    let is_not_modified = matches_if_none_match(&request_headers, cached.etag());

    // The response reuses the request's header map, and hyper reuses the response's map for the
    // next request, so a hit allocates no map.
    let mut headers = request_headers;
    headers.clear();
    let mut response = Response::default();
    if is_not_modified {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
    } else {
        *response.body_mut() = cached.body().clone().into();
        headers.insert(CONTENT_TYPE, cached.content_type().clone());
    }
    headers.insert(ETAG, cached.etag().clone());
    headers.insert(CACHE_CONTROL, select_cache_control(lookup, cached, fresh_cache_control));
    headers.insert(CACHE_STATUS, cache_status);
    *response.headers_mut() = headers;
    Ok(response)
}
