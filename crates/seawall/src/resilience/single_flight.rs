//! Request coalescing: one call for each key, however many callers need its result.
//!
//! It also delivers invalidations to running calls, which prevents this race:
//!
//! ```text
//! call:        reads the old value . . . . . . . . . . . . stores it locally
//! invalidate:                       removes the local entry
//! ```
//!
//! `invalidate` marks or forgets the call before it removes the entry, and a call stores only
//! inside [`Leader::run_if_clean`]. The shard's lock orders the two.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

const SHARD_COUNT: usize = 16;

/// `T` is the result, and `S` the state that the leader and its followers share meanwhile.
pub(crate) struct InFlightCall<T, S> {
    result: SetOnce<Option<T>>,
    /// The call has left the table, so nobody can join or mark it.
    is_forgotten: AtomicBool,
    /// The key has changed since the last [`Leader::clear_dirty`].
    is_dirty: AtomicBool,
    changed: Notify,
    state: S,
}

impl<T, S> InFlightCall<T, S> {
    pub fn state(&self) -> &S {
        &self.state
    }

    /// `None` if the leader was dropped.
    pub async fn wait_for_result(&self) -> Option<&T> {
        self.result.wait().await.as_ref()
    }

    fn set_flag(&self, flag: &AtomicBool) {
        flag.store(true, Ordering::SeqCst);
        self.changed.notify_one();
    }
}

type Shard<K, T, S> = Arc<Mutex<HashMap<K, Arc<InFlightCall<T, S>>>>>;

pub(crate) struct SingleFlight<K, T, S = ()> {
    shards: [Shard<K, T, S>; SHARD_COUNT],
    hasher: RandomState,
}

pub(crate) enum Role<K: Hash + Eq, T, S> {
    Leader(Leader<K, T, S>),
    Follower(Arc<InFlightCall<T, S>>),
}

impl<K: Hash + Eq + Clone, T, S: Default> SingleFlight<K, T, S> {
    pub fn new() -> Self {
        Self { shards: Default::default(), hasher: RandomState::default() }
    }

    /// Joins the call for `key`, or starts one if there is none or `is_obsolete` returns `true`.
    pub fn join_or_start(&self, key: &K, is_obsolete: impl FnOnce(&S) -> bool) -> Role<K, T, S> {
        let shard = self.find_shard(key);
        let mut calls = shard.lock();
        if let Some(call) = calls.get(key).filter(|call| !is_obsolete(&call.state)) {
            return Role::Follower(call.clone());
        }
        let leader = Self::build_leader(shard, key, false);
        if let Some(obsolete) = calls.insert(key.clone(), leader.call.clone()) {
            obsolete.set_flag(&obsolete.is_forgotten);
        }
        Role::Leader(leader)
    }

    /// Starts a call that nobody can join, and that is never clean.
    pub fn start_private(&self, key: &K) -> Leader<K, T, S> {
        Self::build_leader(self.find_shard(key), key, true)
    }

    pub fn mark_dirty(&self, key: &K) {
        if let Some(call) = self.find_shard(key).lock().get(key) {
            call.set_flag(&call.is_dirty);
        }
    }

    pub fn forget(&self, key: &K) {
        let mut calls = self.find_shard(key).lock();
        if let Some(call) = calls.remove(key) {
            call.set_flag(&call.is_forgotten);
        }
    }

    pub fn forget_all(&self) {
        for shard in &self.shards {
            shard.lock().drain().for_each(|(_, call)| call.set_flag(&call.is_forgotten));
        }
    }

    fn build_leader(shard: &Shard<K, T, S>, key: &K, is_private: bool) -> Leader<K, T, S> {
        let (result, is_dirty, changed, state) = Default::default();
        let call =
            InFlightCall { result, is_forgotten: is_private.into(), is_dirty, changed, state };
        Leader { shard: shard.clone(), key: key.clone(), call: Arc::new(call) }
    }

    fn find_shard(&self, key: &K) -> &Shard<K, T, S> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARD_COUNT]
    }
}

/// The caller that runs the call. If it is dropped, the followers get `None`.
pub(crate) struct Leader<K: Hash + Eq, T, S> {
    shard: Shard<K, T, S>,
    key: K,
    call: Arc<InFlightCall<T, S>>,
}

impl<K: Hash + Eq, T, S> Leader<K, T, S> {
    pub fn call(&self) -> &Arc<InFlightCall<T, S>> {
        &self.call
    }

    /// Call this just before a read: only a later change can make the read's result old.
    pub fn clear_dirty(&self) {
        self.call.is_dirty.store(false, Ordering::SeqCst);
    }

    pub fn is_forgotten(&self) -> bool {
        self.call.is_forgotten.load(Ordering::SeqCst)
    }

    pub async fn wait_for_change(&self) {
        self.call.changed.notified().await;
    }

    /// Runs `action` if the call is neither dirty nor forgotten, and blocks both meanwhile.
    pub fn run_if_clean<R>(&self, action: impl FnOnce() -> R) -> Option<R> {
        let _lock = self.shard.lock();
        (!self.is_forgotten() && !self.call.is_dirty.load(Ordering::SeqCst)).then(action)
    }

    /// Makes later callers start a new call.
    pub fn forget(&self) {
        let mut calls = self.shard.lock();
        if !self.call.is_forgotten.swap(true, Ordering::SeqCst) {
            calls.remove(&self.key);
        }
    }

    pub fn complete(self, get_result: impl FnOnce() -> T) {
        self.publish(|| Some(get_result()));
    }

    /// Skips `get_result`, and the lock of the result, if there is no follower.
    fn publish(&self, get_result: impl FnOnce() -> Option<T>) {
        if !self.is_forgotten() {
            self.forget();
        }
        if Arc::strong_count(&self.call) > 1 {
            self.call.result.set(get_result()).ok();
        }
    }
}

impl<K: Hash + Eq, T, S> Drop for Leader<K, T, S> {
    fn drop(&mut self) {
        self.publish(|| None);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    type Calls = SingleFlight<u8, u8>;

    fn start_call(calls: &Calls, is_obsolete: bool) -> Leader<u8, u8, ()> {
        let Role::Leader(leader) = calls.join_or_start(&1, |()| is_obsolete) else {
            panic!("joined")
        };
        leader
    }

    #[test]
    fn follower_gets_the_result_or_none_and_the_next_caller_leads() {
        let calls = Calls::new();
        for expected in [Some(7), None] {
            let leader = start_call(&calls, false);
            let Role::Follower(call) = calls.join_or_start(&1, |()| false) else { panic!("led") };
            assert_eq!(call.wait_for_result().now_or_never(), None);
            match expected {
                Some(result) => leader.complete(|| result),
                None => drop(leader),
            }
            assert_eq!(call.wait_for_result().now_or_never(), Some(expected.as_ref()));
        }
    }

    #[test]
    fn only_a_dirty_call_can_become_clean_again() {
        let replace = |calls: &Calls| drop(start_call(calls, true));
        let changes: [fn(&Calls); _] =
            [|c| c.mark_dirty(&1), |c| c.forget(&1), Calls::forget_all, replace];
        for (index, change) in changes.into_iter().enumerate() {
            let calls = Calls::new();
            let leader = start_call(&calls, false);
            assert!(leader.run_if_clean(|| ()).is_some());
            change(&calls);
            assert!(leader.run_if_clean(|| ()).is_none());
            assert!(leader.wait_for_change().now_or_never().is_some());
            leader.clear_dirty();
            assert_eq!(leader.run_if_clean(|| ()).is_some(), index == 0);
        }
    }

    #[test]
    fn obsolete_leader_does_not_remove_its_successor() {
        let calls = Calls::new();
        let (obsolete, _successor) = (start_call(&calls, false), start_call(&calls, true));
        obsolete.complete(|| 0);
        assert!(matches!(calls.join_or_start(&1, |()| false), Role::Follower(_)));
    }
}
