//! `/healthz`, `/readyz` and `/feeds`.

use std::time::Duration;

use serde_json::json;

use crate::http::message::{Response, build_json_response, build_uncacheable_response};
use crate::http::problem::Problem;
use crate::service::Services;

#[derive(Clone, Copy, PartialEq)]
pub enum Readiness {
    /// Feeds, filters or warm-ups are starting. The first attempt to connect to Redis has already
    /// finished, because no connection is accepted before that.
    Starting,
    Ready,
    ShuttingDown,
}

impl Readiness {
    pub(super) fn ensure_ready(self) -> Result<(), Problem> {
        let detail = match self {
            Self::Ready => return Ok(()),
            Self::Starting => "feeds, filters and warm-up are still loading",
            Self::ShuttingDown => "the server is shutting down",
        };
        Err(Problem::unavailable(detail, Duration::ZERO))
    }
}

/// A stalled feed is listed but does not fail the check. All instances share the feed, so removing
/// one instance from a load balancer would not help.
pub fn build_health_response(services: &Services) -> Response {
    let mut body = String::from("ok\n");
    for status in services.feeds().get_statuses().filter(|status| status.is_stalled) {
        body += &format!("feed {} is stalled\n", status.name);
    }
    build_uncacheable_response(body, "text/plain")
}

pub fn build_feeds_response(services: &Services) -> Response {
    let feeds = services.feeds().get_statuses().map(|status| {
        json!({
            "name": status.name,
            "lag_seconds": status.lag.map(|lag| lag.as_millis() as f64 / 1000.0),
            "stalled": status.is_stalled,
            "last_error": status.last_error,
        })
    });
    build_json_response(&feeds.collect())
}
