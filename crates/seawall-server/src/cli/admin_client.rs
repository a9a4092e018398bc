//! A client of the admin API, and the flags that locate a server.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use reqwest::{Client, Method, StatusCode};
use serde_json::Value;

use crate::config::AdminEndpoint;
use crate::http::NO_ROUTE_DETAIL;
use crate::http_client::{direct_client_builder, to_connect_address};

const DEFAULT_CONFIG_PATH: &str = "seawall.toml";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The timeout of a request that does not wait for an origin.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(id = "server")]
pub struct AdminArgs {
    /// The server's configuration file, for the admin address and token [default: seawall.toml]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The admin address; overrides admin.listen
    #[arg(long, value_name = "ADDRESS")]
    admin: Option<String>,

    /// The admin token; overrides admin.token, which overrides $SEAWALL_TOKEN
    #[arg(long)]
    token: Option<String>,
}

impl AdminArgs {
    pub fn config_path(&self) -> &Path {
        self.config.as_deref().unwrap_or(DEFAULT_CONFIG_PATH.as_ref())
    }
}

pub struct AdminClient {
    client: Client,
    address: SocketAddr,
    token: Option<String>,
}

/// An error response of the admin API.
#[derive(Debug, thiserror::Error)]
#[error("{detail} ({status})")]
pub struct ApiError {
    pub status: StatusCode,
    pub detail: String,
}

pub struct HotKey {
    pub key: String,
    pub reads_per_second: u64,
}

impl AdminClient {
    pub fn from_args(args: &AdminArgs) -> anyhow::Result<Self> {
        // The demo has no configuration file, and listens on the default address.
        let endpoint = if args.config.is_some() || args.config_path().exists() {
            AdminEndpoint::read(args.config_path(), args.admin.is_none(), args.token.is_none())?
        } else {
            AdminEndpoint::default()
        };
        let address = args.admin.as_deref().map_or(Ok(endpoint.address), parse_admin_address)?;
        ensure!(address.port() != 0, "the admin port is 0; pass the assigned port with --admin");
        let token = args.token.clone().or(endpoint.token);
        let token = token.or_else(|| std::env::var("SEAWALL_TOKEN").ok());
        let token = token.map(|token| token.trim().to_owned());
        let is_printable = |token: &String| token.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        ensure!(token.iter().all(is_printable), "the token must be printable ASCII");
        let client = direct_client_builder().connect_timeout(CONNECT_TIMEOUT).build()?;
        Ok(Self { client, address: to_connect_address(address), token })
    }

    pub async fn get_cache_names(&self) -> anyhow::Result<Vec<String>> {
        let names = self.get_json_array("/caches").await?;
        Ok(names.iter().filter_map(Value::as_str).map(str::to_owned).collect())
    }

    pub async fn get_hot_keys(&self, cache_name: &str) -> anyhow::Result<Vec<HotKey>> {
        let path = format!("{}/hot", format_cache_path(cache_name)?);
        let items = self.get_json_array(&path).await.context(format!("cache `{cache_name}`"))?;
        let parse_hot_key = |item: &Value| {
            let key = item["key"].as_str()?.into();
            Some(HotKey { key, reads_per_second: item["per_second"].as_u64()? })
        };
        let hot_keys: Option<_> = items.iter().map(parse_hot_key).collect();
        hot_keys.context("the server's response is not a list of hot keys")
    }

    /// Sends a request whose successful response is `204 No Content`.
    pub async fn send_command(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
        timeout: Duration,
    ) -> anyhow::Result<()> {
        self.send_request(method, path, body, StatusCode::NO_CONTENT, timeout).await.map(drop)
    }

    async fn get_json_array(&self, path: &str) -> anyhow::Result<Vec<Value>> {
        let body = self
            .send_request(Method::GET, path, Vec::new(), StatusCode::OK, REQUEST_TIMEOUT)
            .await?;
        serde_json::from_slice(&body).map_err(|_| self.wrong_server_error(StatusCode::OK))
    }

    async fn send_request(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
        expected_status: StatusCode,
        timeout: Duration,
    ) -> anyhow::Result<Bytes> {
        let url = format!("http://{}{path}", self.address);
        let mut request = self.client.request(method, url).body(body).timeout(timeout);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let response = request.send().await.map_err(|error| self.transport_error(error))?;
        let status = response.status();
        let body = response.bytes().await.map_err(|error| self.transport_error(error))?;
        if status == expected_status {
            return Ok(body);
        }
        let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
        let detail = match (status, problem["detail"].as_str()) {
            (_, None | Some(NO_ROUTE_DETAIL)) => return Err(self.wrong_server_error(status)),
            (StatusCode::UNAUTHORIZED, _) => "the token is missing or incorrect; see --token",
            (StatusCode::BAD_GATEWAY, _) => "the origin failed; the server's log has the cause",
            (_, Some(detail)) => detail,
        };
        Err(ApiError { status, detail: detail.into() }.into())
    }

    fn transport_error(&self, error: reqwest::Error) -> anyhow::Error {
        anyhow!(
            "no response from the admin port at {}: {}; check that the server is running, and \
             set its address with --config or --admin",
            self.address,
            anyhow::Error::new(error).root_cause()
        )
    }

    fn wrong_server_error(&self, status: StatusCode) -> anyhow::Error {
        anyhow!("{} is not a Seawall admin port (response status {status})", self.address)
    }
}

/// Returns `/caches/NAME`. The name is validated, because other characters could change the path.
pub fn format_cache_path(cache_name: &str) -> anyhow::Result<String> {
    let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    ensure!(
        !cache_name.is_empty() && cache_name.bytes().all(is_name_byte),
        "{cache_name:?} is not a cache name; a name has only letters, digits, `_` and `-`"
    );
    Ok(format!("/caches/{cache_name}"))
}

/// Also accepts the URL that the server prints at startup.
fn parse_admin_address(text: &str) -> anyhow::Result<SocketAddr> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
    let address = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    address.context("--admin must be a host and port, such as 127.0.0.1:9090")
}
