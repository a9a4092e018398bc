//! Checks that each origin is reachable.

use futures_util::future::join_all;
use reqwest::StatusCode;
use seawall::{Finding, Severity};

use super::context::MAX_CHECK_TIMEOUT;
use super::report::create_finding;
use crate::config::{ConfigFile, OriginConfig};
use crate::origin::{Connection, Connections, redact_http_error};

const UNREACHABLE_HINT: &str = "check that the origin is running and that `url` is correct";

/// Returns the connections of the reachable origins, and one finding for each origin.
pub async fn check_origins(file: &ConfigFile) -> (Connections, Vec<Finding>) {
    let origins = &file.config.origins;
    let results = join_all(origins.values().map(async |origin| {
        let result = tokio::time::timeout(MAX_CHECK_TIMEOUT, probe_origin(file, origin)).await;
        result.unwrap_or_else(|_| Err(format!("timed out; {UNREACHABLE_HINT}")))
    }));
    let mut connections = Connections::default();
    let mut findings = Vec::new();
    for (name, result) in origins.keys().zip(results.await) {
        let subject = format!("origin.{name}");
        findings.push(match result {
            Ok((connection, severity, text)) => {
                connections.insert(name, connection);
                create_finding(severity, &subject, text)
            }
            Err(message) => create_finding(Severity::Error, &subject, message),
        });
    }
    (connections, findings)
}

/// Returns the connection, with the severity and the text of the origin's finding.
async fn probe_origin(
    file: &ConfigFile,
    origin: &OriginConfig,
) -> Result<(Connection, Severity, String), String> {
    let connection = Connection::open(origin, &file.config.config_directory)
        .await
        .map_err(|error| file.source_map.locate_error(error).to_string())?;
    let (severity, text) =
        ping_origin(&connection).await.map_err(|error| format!("{error}; {UNREACHABLE_HINT}"))?;
    Ok((connection, severity, text))
}

async fn ping_origin(connection: &Connection) -> anyhow::Result<(Severity, String)> {
    match connection {
        Connection::Sql(database) => {
            database.ping().await?;
            Ok((Severity::Ok, "is reachable".into()))
        }
        Connection::Http { client, base_url } => {
            let response = client.head(base_url.clone()).send().await.map_err(redact_http_error)?;
            Ok(classify_head_status(response.status()))
        }
    }
}

/// The base URL need not be a resource, so most statuses imply nothing about the paths of keys.
fn classify_head_status(status: StatusCode) -> (Severity, String) {
    let text = format!("responds to a HEAD request with {status}");
    let hint = match status.as_u16() {
        401 => "check the credentials in `url`",
        300..=399 => "loads do not follow redirects, so set `url` to the final location",
        500 | 502.. => "check that the origin is healthy",
        _ => return (Severity::Ok, text),
    };
    (Severity::Warning, format!("{text}; {hint}"))
}
