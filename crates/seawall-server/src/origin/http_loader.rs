//! Loads values from an HTTP origin.
//!
//! The origin receives only the key from a client's request, because all clients share the
//! response.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use reqwest::header::{
    ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue,
};
use reqwest::{Client, Response, StatusCode, redirect};
use seawall::{BoxError, Declined};
use url::Url;

use super::failure_log::FailureLog;
use crate::template::OriginPathTemplate;
use crate::value::{Cacheability, CachedResponse};

const DEFAULT_CONTENT_TYPE: HeaderValue = HeaderValue::from_static("application/octet-stream");

/// The client has no request timeout. Closing the connection would not stop the origin's work, so
/// a slow request keeps its concurrency permit until the library drops the request.
pub fn build_http_client(
    url: &Url,
    connect_timeout: Duration,
    max_idle_connections: usize,
) -> anyhow::Result<Client> {
    let mut builder = Client::builder()
        .redirect(redirect::Policy::none())
        .no_proxy()
        .user_agent(concat!("seawall/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(connect_timeout)
        .pool_max_idle_per_host(max_idle_connections);
    if url.scheme() == "http" {
        // Plain HTTP must work on a system without root certificates.
        builder = builder.tls_certs_only([]);
    }
    Ok(builder.build()?)
}

pub struct HttpLoader {
    client: Client,
    /// Has no trailing `/`. reqwest sends credentials in the URL as Basic authentication.
    base_url: String,
    path: OriginPathTemplate,
    max_body_bytes: usize,
    origin_timeout: Duration,
    failure_log: Arc<FailureLog>,
}

impl HttpLoader {
    pub(super) fn new(
        client: Client,
        base_url: &Url,
        path: OriginPathTemplate,
        max_body_bytes: usize,
        origin_timeout: Duration,
        failure_log: Arc<FailureLog>,
    ) -> Self {
        let base_url = base_url.as_str().trim_end_matches('/').into();
        Self { client, base_url, path, max_body_bytes, origin_timeout, failure_log }
    }

    pub async fn load(self: Arc<Self>, key: String) -> Result<Option<CachedResponse>, BoxError> {
        let mut fetch = pin!(self.fetch_response(&key));
        let result = match tokio::time::timeout(self.origin_timeout, &mut fetch).await {
            Ok(result) => result,
            Err(_) => {
                // Log the timeout now. The library drops a request that hangs, so such a request
                // never returns an error.
                let timeout = humantime::format_duration(self.origin_timeout);
                self.failure_log
                    .log(&[&key], format!("the origin did not respond within {timeout}"));
                fetch.await
            }
        };
        result.inspect_err(|error| self.failure_log.log(&[&key], error))
    }

    async fn fetch_response(&self, key: &str) -> Result<Option<CachedResponse>, BoxError> {
        // The service rejects such a key in a request, but a warm-up file may contain one.
        if self.path.is_path_traversal(key) {
            return Ok(None);
        }
        let request = self.client.get(format!("{}{}", self.base_url, self.path.render(key)));
        let request = request.header(ACCEPT_ENCODING, "identity");
        let response = request.send().await.map_err(redact_http_error)?;
        let is_private = is_private(response.headers());
        match response.status() {
            StatusCode::OK => {
                let cacheability =
                    if is_private { Cacheability::Private } else { Cacheability::Shared };
                Ok(Some(self.read_body(response, cacheability).await?))
            }
            StatusCode::NOT_FOUND | StatusCode::GONE => Ok(is_private.then(|| {
                CachedResponse::new(Vec::new(), DEFAULT_CONTENT_TYPE, Cacheability::PrivateNotFound)
            })),
            status => {
                let error = format!("the origin returned {status}").into();
                // A client error is specific to the key, so the circuit breaker ignores it.
                if status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS {
                    Err(Declined(error).into())
                } else {
                    Err(error)
                }
            }
        }
    }

    async fn read_body(
        &self,
        mut response: Response,
        cacheability: Cacheability,
    ) -> anyhow::Result<CachedResponse> {
        let headers = response.headers();
        let mut encodings = headers.get_all(CONTENT_ENCODING).iter();
        if encodings.any(|encoding| !encoding.as_bytes().eq_ignore_ascii_case(b"identity")) {
            bail!("the origin compressed its response despite Accept-Encoding: identity");
        }
        // Copy the header, because a clone would keep the connection's read buffer alive.
        let content_type = headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        let content_type =
            content_type.map_or(Ok(DEFAULT_CONTENT_TYPE), HeaderValue::from_bytes)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(redact_http_error)? {
            if body.len() + chunk.len() > self.max_body_bytes {
                bail!(
                    "the origin's response exceeds {} bytes; raise max_value",
                    self.max_body_bytes
                );
            }
            body.extend_from_slice(&chunk);
        }
        Ok(CachedResponse::new(body, content_type, cacheability))
    }
}

/// Flattens the chain of causes into one message, and removes the URL, which may contain a secret.
pub fn redact_http_error(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{:#}", anyhow::Error::new(error.without_url()))
}

fn is_private(headers: &HeaderMap) -> bool {
    headers
        .get_all(CACHE_CONTROL)
        .iter()
        .flat_map(|value| value.as_bytes().split(|byte| b",;=".contains(byte)))
        .map(<[u8]>::trim_ascii)
        .any(|token| {
            token.eq_ignore_ascii_case(b"private") || token.eq_ignore_ascii_case(b"no-store")
        })
}
