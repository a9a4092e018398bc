//! A connection with client tracking, and the handling of its push messages.

use std::sync::Arc;

use parking_lot::RwLock;
use redis::{PushInfo, PushKind, Value, cmd};
use tokio::sync::Notify;

use super::connection_state::{ConnectionState, Tracking};
use crate::redis::connection::Connection;
use crate::redis::error::RedisResult;
use crate::redis::keyspace::ParsedKey;
use crate::redis::script::generate_token;
use crate::redis::shared::Shared;
use crate::redis::url::Address;

pub(crate) struct TrackingConnection {
    pub connection: Connection,
    pub(super) id: u64,
    pub(super) state: Arc<RwLock<ConnectionState>>,
}

impl TrackingConnection {
    pub(super) async fn open(
        shared: &Arc<Shared>,
        address: &Address,
        disconnected: Arc<Notify>,
    ) -> RedisResult<Self> {
        let id = generate_token();
        let state = Arc::new(RwLock::new(ConnectionState::new(id)));
        let handler = PushHandler { shared: shared.clone(), state: state.clone(), disconnected };
        let credentials = &shared.connector.info().credentials;
        let on_push = move |push| handler.handle_push(push);
        let connection = shared.connector.connect(address, credentials, on_push).await?;
        let enable = cmd("CLIENT").arg("TRACKING").arg("ON").take();
        if !connection.is_resp3() || connection.query_if_allowed::<()>(&enable).await?.is_none() {
            state.write().set_tracking(Tracking::Unavailable);
        }
        Ok(Self { connection, id, state })
    }

    pub(in crate::redis) fn tracking(&self) -> Tracking {
        self.state.read().tracking()
    }

    pub fn remove_generation(&self, cache: &str) {
        self.state.write().remove_generation(cache);
    }
}

struct PushHandler {
    shared: Arc<Shared>,
    state: Arc<RwLock<ConnectionState>>,
    disconnected: Arc<Notify>,
}

impl PushHandler {
    fn handle_push(&self, push: PushInfo) {
        match (push.kind, push.data.first()) {
            (PushKind::Invalidate, Some(Value::Array(keys))) => {
                for key in keys {
                    if let Value::BulkString(key) = key {
                        self.handle_invalidation(&String::from_utf8_lossy(key));
                    }
                }
            }
            // A message without keys reports a flushed database.
            (PushKind::Invalidate, _) => {
                self.state.write().remove_all_generations();
                for cache in self.shared.subscribers.list_caches() {
                    self.shared.subscribers.notify(&cache, |listener| listener.on_cleared());
                }
            }
            (PushKind::Disconnection, _) => {
                self.state.write().close();
                self.disconnected.notify_one();
            }
            _ => {}
        }
    }

    fn handle_invalidation(&self, redis_key: &str) {
        let Shared { subscribers, config, .. } = &*self.shared;
        match config.keyspace.parse_key(redis_key) {
            Some(ParsedKey::Entry { cache, key }) => {
                subscribers.notify(cache, |listener| listener.on_key_changed(key));
            }
            Some(ParsedKey::Generation { cache }) => {
                let was_known = self.state.write().remove_generation(cache);
                if was_known {
                    subscribers.notify(cache, |listener| listener.on_cleared());
                }
            }
            Some(ParsedKey::FilterLog { cache }) => {
                subscribers.notify(cache, |listener| listener.on_filter_changed());
            }
            Some(ParsedKey::Probe) => self.state.write().set_tracking(Tracking::Verified),
            None => {}
        }
    }
}
