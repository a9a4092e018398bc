//! `[stock.NAME]`.

use indexmap::IndexMap;

use super::origin::{OriginConfig, OriginUrl, resolve_origin};
use super::server::{ServerConfig, parse_token};
use crate::config::error::{SettingError, SettingPath};
use crate::config::parser::ConfigNode;

#[derive(Clone, PartialEq)]
pub struct StockConfig {
    pub name: String,
    pub origin_name: String,
    pub segments: Option<u16>,
    /// The `token` setting, which authorizes only order requests.
    pub order_token: Option<String>,
}

impl StockConfig {
    pub fn parse(
        name: &str,
        table: &ConfigNode,
        origins: &IndexMap<String, OriginConfig>,
        server: &ServerConfig,
    ) -> Result<Self, SettingError> {
        table.reject_unknown_keys(&["origin", "segments", "token"])?;
        let origin = resolve_origin(table, origins)?;
        let order_token = parse_token(table)?;
        if let OriginUrl::Http(_) = origin.url {
            return Err(table.error_at("origin", "is HTTP, but a ledger needs a SQL database"));
        }
        if order_token.is_some() && order_token == server.admin_token {
            let message =
                "is the same as `admin.token`, so it grants admin access; use a different token";
            return Err(table.error_at("token", message));
        }
        Ok(Self {
            name: name.into(),
            origin_name: origin.name.clone(),
            segments: table.get("segments")?,
            order_token,
        })
    }

    pub fn path(&self) -> SettingPath {
        SettingPath::new("stock").join_key(&self.name)
    }
}
