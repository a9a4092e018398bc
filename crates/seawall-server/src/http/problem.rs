//! Error responses in the `application/problem+json` format of RFC 9457.

use std::borrow::Cow;
use std::time::Duration;

use hyper::StatusCode;
use hyper::header::{ALLOW, HeaderName, HeaderValue, RETRY_AFTER};
use serde_json::{Value, json};

use super::message::{Response, build_uncacheable_response};
use crate::service::ServiceError;

pub struct Problem {
    status: StatusCode,
    detail: Cow<'static, str>,
    /// A machine-readable cause.
    reason: Option<Value>,
    headers: Vec<(HeaderName, HeaderValue)>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { status, detail: detail.into(), reason: None, headers: Vec::new() }
    }

    pub fn bad_request(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn not_found(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub fn method_not_allowed(allowed_methods: &'static str) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed_methods}"))
            .with_header(ALLOW, HeaderValue::from_static(allowed_methods))
    }

    pub fn unavailable(detail: impl Into<Cow<'static, str>>, retry_after: Duration) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail).with_retry_after(retry_after)
    }

    pub fn with_reason(self, reason: impl Into<Value>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }

    /// Sets `Retry-After` to `delay` rounded up, with a minimum of one second.
    pub fn with_retry_after(self, delay: Duration) -> Self {
        let seconds = delay.as_secs().saturating_add((delay.subsec_nanos() > 0).into()).max(1);
        self.with_header(RETRY_AFTER, seconds.into())
    }

    pub fn into_response(self) -> Response {
        let mut body = json!({
            "type": "about:blank",
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "detail": self.detail,
        });
        if let Some(reason) = self.reason {
            body["reason"] = reason;
        }
        let mut response = build_uncacheable_response(body.to_string(), "application/problem+json");
        *response.status_mut() = self.status;
        response.headers_mut().extend(self.headers);
        response
    }
}

impl From<ServiceError> for Problem {
    fn from(error: ServiceError) -> Self {
        let detail = error.to_string();
        match error {
            ServiceError::InvalidKey(_) | ServiceError::InvalidTag(_) => Self::bad_request(detail),
            ServiceError::Overloaded
            | ServiceError::RedisUnavailable
            | ServiceError::InvalidationUnacknowledged(_) => {
                Self::unavailable(detail, Duration::ZERO)
            }
            ServiceError::BreakerOpen { retry_after } => Self::unavailable(detail, retry_after),
            ServiceError::OriginFailed => Self::new(StatusCode::BAD_GATEWAY, detail),
            ServiceError::OriginTimeout => Self::new(StatusCode::GATEWAY_TIMEOUT, detail),
            ServiceError::Internal => Self::new(StatusCode::INTERNAL_SERVER_ERROR, detail),
        }
    }
}
