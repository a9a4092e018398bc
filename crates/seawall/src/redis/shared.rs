//! The state that the nodes of one client share. A node never holds the client itself.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::config::RedisConfig;
use super::connection::Connector;
use super::subscribers::Subscribers;
use crate::entry::ValidityToken;
use crate::time::Timestamp;

pub(super) struct Shared {
    pub config: RedisConfig,
    pub connector: Connector,
    pub subscribers: Arc<Subscribers>,
    /// Makes the topology poller run before its interval ends.
    pub topology_refresh: Notify,
    /// The validity token of values that were loaded without Redis. They expire when a node recovers.
    bypass_token: Mutex<ValidityToken>,
}

impl Shared {
    pub fn new(connector: Connector, config: RedisConfig) -> Self {
        let (subscribers, topology_refresh) = Default::default();
        let bypass_token = Mutex::new(ValidityToken::new(Timestamp::MAX));
        Self { config, connector, subscribers, topology_refresh, bypass_token }
    }

    pub fn bypass_token(&self) -> ValidityToken {
        self.bypass_token.lock().clone()
    }

    pub fn rotate_bypass_token(&self) {
        let mut token = self.bypass_token.lock();
        token.revoke();
        *token = ValidityToken::new(Timestamp::MAX);
    }
}
