//! The admin listener: authenticates each request, and dispatches by path.

mod auth;
mod caches;
mod health;
mod request_body;
mod status_page;
mod stock;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use auth::AdminAuth;
pub use health::Readiness;
use hyper::Method;
use hyper::header::HeaderMap;
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;
pub use request_body::MAX_KEY_LIST_BYTES;
use request_body::RequestBody;
use seawall::Metrics;
use tokio::sync::watch;

use super::connection::RequestHandler;
use super::message::{
    Request, Response, build_json_response, build_uncacheable_response, is_get_or_head,
};
use super::metrics::ListenerMetrics;
use super::problem::Problem;
use crate::config::ServerConfig;
use crate::service::{Services, StockService};

const QUERY_STRING_DETAIL: &str = "DELETE takes no query string; put the key in the path, as in \
                                   /caches/product/keys/42, and encode ? as %3F";

pub struct AdminHandler {
    services: Arc<Services>,
    auth: AdminAuth,
    metrics_registry: Registry,
    readiness: watch::Receiver<Readiness>,
    body_timeout: Duration,
}

impl AdminHandler {
    pub fn new(
        config: &ServerConfig,
        services: Arc<Services>,
        public_metrics: Arc<ListenerMetrics>,
        readiness: watch::Receiver<Readiness>,
    ) -> Self {
        let mut metrics_registry = Registry::default();
        metrics_registry.register_collector(Box::new(services.seawall().metrics()));
        metrics_registry.register_collector(Box::new(public_metrics));
        let auth = AdminAuth::new(config);
        Self { services, auth, metrics_registry, readiness, body_timeout: config.client_timeout }
    }

    async fn dispatch_request(&self, request: Request) -> Result<Response, Problem> {
        let (Parts { method, uri, headers, .. }, body) = request.into_parts();
        self.auth.check_cross_site(&headers)?;

        // The status page's files and the health checks need no token.
        if let Some(response) = status_page::serve_asset(uri.path()) {
            ensure_get_or_head(&method)?;
            return Ok(response);
        }
        let segments: Vec<_> = uri.path().split('/').skip(1).collect();
        if let [endpoint @ ("healthz" | "readyz")] = segments[..] {
            ensure_get_or_head(&method)?;
            if endpoint == "readyz" {
                self.readiness.borrow().ensure_ready()?;
            }
            return Ok(health::build_health_response(&self.services));
        }

        self.authorize_request(&segments, &headers)?;
        // If the query string were ignored, `DELETE /caches/product?key=1` would clear the cache.
        if method == Method::DELETE && uri.query().is_some() {
            return Err(Problem::bad_request(QUERY_STRING_DETAIL));
        }
        if let ["caches" | "feeds" | "metrics"] = segments[..] {
            ensure_get_or_head(&method)?;
        }
        let body = RequestBody::new(body, self.body_timeout);
        let response = match segments[..] {
            ["metrics"] => Some(self.build_metrics_response()),
            ["feeds"] => Some(health::build_feeds_response(&self.services)),
            ["caches"] => Some(build_json_response(&self.services.cache_names().collect())),
            ["caches", name, ref subpath @ ..] => {
                let cache = self.services.get_cache(name);
                let cache = cache.ok_or_else(|| Problem::not_found("no cache has this name"))?;
                caches::handle_request(cache, &method, subpath, body).await?
            }
            ["stock", name, ref subpath @ ..] => {
                let stock = self.services.get_stock(name);
                let stock = stock.ok_or_else(|| Problem::not_found("no stock has this name"))?;
                stock::handle_request(stock, &method, subpath, body).await?
            }
            _ => None,
        };
        response.ok_or_else(|| Problem::not_found("the admin API has no such path"))
    }

    fn authorize_request(&self, segments: &[&str], headers: &HeaderMap) -> Result<(), Problem> {
        match segments {
            // Compare after percent-decoding, because stock requests are dispatched that way.
            ["stock", name, _, resource, ..] if percent_decode_str(resource).eq(*b"orders") => {
                let stock = self.services.get_stock(name);
                self.auth.authorize_order(headers, stock.and_then(StockService::order_token))
            }
            _ => self.auth.authorize_admin(headers),
        }
    }

    fn build_metrics_response(&self) -> Response {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.metrics_registry)
            .expect("writing to a String cannot fail");
        build_uncacheable_response(text, Metrics::CONTENT_TYPE)
    }
}

impl RequestHandler for AdminHandler {
    async fn handle_request(&self, request: Request, _peer: IpAddr) -> Response {
        self.dispatch_request(request).await.unwrap_or_else(Problem::into_response)
    }
}

fn ensure_get_or_head(method: &Method) -> Result<(), Problem> {
    if is_get_or_head(method) { Ok(()) } else { Err(Problem::method_not_allowed("GET, HEAD")) }
}
