//! The static files of the status page.
//!
//! They contain no data, so they are served without authentication. The page prompts for the admin
//! token, and then polls the admin listener like any other client.

use bytes::Bytes;
use http_body_util::Full;
use hyper::Response;
use hyper::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};

const JAVASCRIPT: &str = "text/javascript; charset=utf-8";

/// The request path, content type and body of each file.
const ASSETS: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/status/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/status/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/status/chart.js", JAVASCRIPT, include_str!("chart.js")),
    ("/status/dom.js", JAVASCRIPT, include_str!("dom.js")),
    ("/status/format.js", JAVASCRIPT, include_str!("format.js")),
    ("/status/health.js", JAVASCRIPT, include_str!("health.js")),
    ("/status/main.js", JAVASCRIPT, include_str!("main.js")),
    ("/status/metrics.js", JAVASCRIPT, include_str!("metrics.js")),
    ("/status/panels.js", JAVASCRIPT, include_str!("panels.js")),
];

/// The page displays keys that untrusted clients choose, and it stores the admin token. The last
/// two directives make the browser reject every attempt to parse a string as HTML.
const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
                               img-src 'self'; connect-src 'self'; base-uri 'none'; \
                               form-action 'none'; frame-ancestors 'none'; \
                               require-trusted-types-for 'script'; trusted-types 'none'";

/// Returns `None` if `path` is not a file of the status page.
pub fn serve_asset(path: &str) -> Option<Response<Full<Bytes>>> {
    let &(_, content_type, body) = ASSETS.iter().find(|(asset_path, ..)| *asset_path == path)?;
    let response = Response::builder()
        .header(CONTENT_TYPE, content_type)
        .header(CONTENT_SECURITY_POLICY, SECURITY_POLICY)
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(CACHE_CONTROL, "no-store");
    Some(response.body(body.into()).expect("the headers are valid"))
}
