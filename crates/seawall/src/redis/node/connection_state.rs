//! What heartbeats and invalidation messages have established about one connection. No I/O.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use crate::entry::ValidityToken;
use crate::redis::clock_offset::ClockOffset;
use crate::time::Timestamp;

/// Replication offsets that are kept to measure the lag of replicas.
const MAX_OFFSETS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::redis) enum Tracking {
    /// Enabled, but no invalidation message has arrived yet.
    Unverified,
    Verified,
    /// The server has no tracking, or a proxy drops its messages.
    Unavailable,
}

/// A cache's generation on one shard. `clear` deletes it, and the next heartbeat creates another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Generation {
    pub id: u64,
    /// On Redis's clock.
    pub created_at: u64,
}

enum GenerationState {
    /// A heartbeat is reading it. An invalidation message removes this state, so that the
    /// heartbeat's older result is discarded.
    Requested,
    Unavailable,
    Known(Generation, ValidityToken),
}

/// The state of a node, as of its last heartbeat.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NodeStatus {
    /// A hash of `master_replid`, or zero if that is unknown.
    pub replication_id: u64,
    /// The period in which an acknowledged write cannot be rolled back: the replication id, or
    /// else the id of the connection.
    pub primary_epoch: u64,
    pub clock: ClockOffset,
    pub checked_at: Timestamp,
    pub trusted_until: Timestamp,
}

/// What a reply is validated against. Take it before sending; it holds while `token` is valid.
#[derive(Clone, Debug)]
pub(crate) struct ReadContext {
    pub node: NodeStatus,
    pub generation: Generation,
    pub is_tracked: bool,
    pub token: ValidityToken,
}

pub(super) enum ContextLookup {
    Ready(ReadContext),
    NeedsHeartbeat,
    NoGeneration,
}

/// Each cache's generation, or `None` if the node cannot store it.
pub(super) type Generations = Vec<(Arc<str>, Option<Generation>)>;

pub(super) struct ConnectionState {
    tracking: Tracking,
    is_closed: bool,
    status: NodeStatus,
    generations: HashMap<Arc<str>, GenerationState>,
    /// Newest first, each with the time until which a replica that has reached it is trusted.
    offsets: VecDeque<(u64, Timestamp)>,
}

impl ConnectionState {
    pub fn new(connection_id: u64) -> Self {
        let status = NodeStatus {
            replication_id: 0,
            primary_epoch: connection_id,
            clock: ClockOffset::default(),
            checked_at: Timestamp::MIN,
            trusted_until: Timestamp::MIN,
        };
        let (generations, offsets) = Default::default();
        Self { tracking: Tracking::Unverified, is_closed: false, status, generations, offsets }
    }

    pub fn status(&self) -> NodeStatus {
        self.status
    }

    pub fn tracking(&self) -> Tracking {
        self.tracking
    }

    pub fn set_tracking(&mut self, tracking: Tracking) {
        self.tracking = tracking;
    }

    pub fn get_context(&self, cache: &str) -> ContextLookup {
        match self.generations.get(cache) {
            None | Some(GenerationState::Requested) => ContextLookup::NeedsHeartbeat,
            Some(GenerationState::Unavailable) => ContextLookup::NoGeneration,
            Some(GenerationState::Known(generation, token)) => ContextLookup::Ready(ReadContext {
                node: self.status,
                generation: *generation,
                is_tracked: self.tracking == Tracking::Verified,
                token: token.clone(),
            }),
        }
    }

    pub fn request_generations(&mut self, caches: &[Arc<str>]) {
        for cache in caches {
            self.generations.entry(cache.clone()).or_insert(GenerationState::Requested);
        }
    }

    /// Makes readers fail at once, instead of waiting for a heartbeat that the node rejects.
    pub fn fail_requests(&mut self) {
        let states = self.generations.values_mut();
        let requested = states.filter(|state| matches!(state, GenerationState::Requested));
        requested.for_each(|state| *state = GenerationState::Unavailable);
    }

    /// `offset` is the node's replication offset. Returns the caches whose generation has changed.
    pub fn apply_heartbeat(
        &mut self,
        status: NodeStatus,
        offset: u64,
        generations: Generations,
    ) -> Vec<Arc<str>> {
        if self.is_closed {
            return Vec::new();
        }
        let is_same_id = self.status.replication_id == status.replication_id;
        self.status = status;
        self.offsets.truncate(if is_same_id { MAX_OFFSETS } else { 0 });
        self.offsets.push_front((offset, status.trusted_until));

        let mut cleared_caches = Vec::new();
        let mut previous = std::mem::take(&mut self.generations);
        for (cache, current) in generations {
            let is_unchanged = |old| is_same_id && Some(old) == current;
            let token = match previous.remove(&cache) {
                None => continue,
                Some(GenerationState::Known(old, token)) if is_unchanged(old) => token,
                Some(GenerationState::Known(old, token)) => {
                    token.revoke();
                    cleared_caches.extend(current.filter(|new| *new != old).map(|_| cache.clone()));
                    ValidityToken::expired()
                }
                Some(_) => ValidityToken::expired(),
            };
            token.extend(status.trusted_until);
            let known = current.map(|generation| GenerationState::Known(generation, token));
            self.generations.insert(cache, known.unwrap_or(GenerationState::Unavailable));
        }
        previous.into_values().for_each(|state| _ = revoke_generation(state));
        cleared_caches
    }

    /// Until when a replica of this node is trusted, given the replica's position.
    pub fn replica_trusted_until(&self, replication_id: u64, offset: u64) -> Timestamp {
        let is_same_id = replication_id != 0 && replication_id == self.status.replication_id;
        let reached = self.offsets.iter().find(|sample| is_same_id && sample.0 <= offset);
        reached.map_or(Timestamp::MIN, |sample| sample.1)
    }

    /// Returns whether the generation of `cache` was known.
    pub fn remove_generation(&mut self, cache: &str) -> bool {
        self.generations.remove(cache).is_some_and(revoke_generation)
    }

    pub fn remove_all_generations(&mut self) {
        self.generations.drain().for_each(|(_, state)| _ = revoke_generation(state));
    }

    /// Expires all local entries of this connection, and ignores later heartbeats.
    pub fn close(&mut self) {
        self.is_closed = true;
        self.status.trusted_until = Timestamp::MIN;
        self.remove_all_generations();
    }
}

fn revoke_generation(state: GenerationState) -> bool {
    let GenerationState::Known(_, token) = state else { return false };
    token.revoke();
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Applies a heartbeat that is trusted until `second`, and returns whether it found a `clear`.
    fn apply(state: &mut ConnectionState, second: i64, replication_id: u64, id: u64) -> bool {
        let checked_at = Timestamp::from_secs(second - 5);
        let trusted_until = Timestamp::from_secs(second);
        let status = NodeStatus { replication_id, checked_at, trusted_until, ..state.status() };
        let generations = vec![("row".into(), Some(Generation { id, created_at: 0 }))];
        !state.apply_heartbeat(status, second as u64, generations).is_empty()
    }

    fn get_token(state: &ConnectionState) -> Option<ValidityToken> {
        let ContextLookup::Ready(context) = state.get_context("row") else { return None };
        Some(context.token)
    }

    fn connect() -> (ConnectionState, ValidityToken) {
        let mut state = ConnectionState::new(99);
        state.request_generations(&["row".into()]);
        assert!(get_token(&state).is_none() && !apply(&mut state, 5, 1, 7));
        let token = get_token(&state).unwrap();
        (state, token)
    }

    #[test]
    fn heartbeat_extends_the_token_unless_the_generation_or_history_changed() {
        let extended = Timestamp::from_secs(6);
        for (replication_id, generation, expected) in [
            (1, 7, (false, extended)),
            (1, 8, (true, Timestamp::MIN)),
            (2, 7, (false, Timestamp::MIN)),
        ] {
            let (mut state, token) = connect();
            let was_cleared = apply(&mut state, 6, replication_id, generation);
            assert_eq!((was_cleared, token.valid_until()), expected);
            assert_eq!(get_token(&state).unwrap().valid_until(), extended);
        }
    }

    #[test]
    fn heartbeat_sent_before_an_invalidation_or_disconnect_is_discarded() {
        let invalidate = |state: &mut ConnectionState| _ = state.remove_generation("row");
        for interrupt in [invalidate, ConnectionState::close] {
            let (mut state, token) = connect();
            interrupt(&mut state);
            apply(&mut state, 6, 1, 7);
            assert!(get_token(&state).is_none() && token.valid_until() == Timestamp::MIN);
        }
    }

    #[test]
    fn replica_is_trusted_as_long_as_the_last_offset_that_it_reached() {
        let (mut state, _) = connect();
        apply(&mut state, 8, 1, 7);
        let actual =
            [(1, 9), (1, 7), (1, 4), (2, 9)].map(|(id, n)| state.replica_trusted_until(id, n));
        let [first, second] = [5, 8].map(Timestamp::from_secs);
        assert_eq!(actual, [second, first, Timestamp::MIN, Timestamp::MIN]);
    }
}
