//! A local entry is valid only while an invalidation message for it would arrive.
//!
//! So each entry holds the validity token of the Redis connection that tracks it, and heartbeats
//! extend that token. When a node stops replying, all its entries expire at once, with no scan.

use std::sync::Arc;

use crate::time::{AtomicTimestamp, Timestamp};

#[derive(Clone, Debug)]
pub(crate) struct ValidityToken(Arc<ValidityState>);

#[derive(Debug)]
#[repr(C)]
struct ValidityState {
    /// Separates `valid_until`, which every local hit reads, from the reference count's cache line.
    _padding: [usize; 6],
    valid_until: AtomicTimestamp,
    dependencies: Option<Box<TagDependencies>>,
}

/// The tokens that a tagged entry depends on. They have no dependencies themselves.
#[derive(Debug)]
pub(crate) struct TagDependencies {
    /// One for each tag. Invalidating the tag revokes its token permanently.
    pub tag_tokens: Vec<ValidityToken>,
    /// Of the connections that track the entry and its tags.
    pub connection_tokens: Vec<ValidityToken>,
    pub valid_until: Timestamp,
}

impl TagDependencies {
    #[inline(never)]
    fn earliest_expiry(&self) -> Timestamp {
        let tokens = self.tag_tokens.iter().chain(&self.connection_tokens);
        tokens.map(|token| token.0.valid_until.get()).fold(self.valid_until, Timestamp::min)
    }
}

impl ValidityToken {
    /// The heap size of a token without dependencies.
    pub const BYTES: usize = 2 * size_of::<usize>() + size_of::<ValidityState>();

    pub fn new(valid_until: Timestamp) -> Self {
        let valid_until = AtomicTimestamp::new(valid_until);
        Self(Arc::new(ValidityState { _padding: [0; 6], valid_until, dependencies: None }))
    }

    pub fn expired() -> Self {
        Self::new(Timestamp::MIN)
    }

    /// A token that is valid while this token and all `dependencies` are.
    pub fn with_dependencies(self, dependencies: Option<TagDependencies>) -> Self {
        let Some(mut dependencies) = dependencies else { return self };
        dependencies.connection_tokens.push(self);
        let dependencies = Some(Box::new(dependencies));
        let valid_until = AtomicTimestamp::default();
        Self(Arc::new(ValidityState { _padding: [0; 6], valid_until, dependencies }))
    }

    #[inline]
    pub fn valid_until(&self) -> Timestamp {
        self.0.dependencies.as_ref().map_or(self.0.valid_until.get(), |tags| tags.earliest_expiry())
    }

    /// As [`ValidityToken::valid_until`], but unlimited for an entry without tags.
    pub fn tags_valid_until(&self) -> Timestamp {
        self.0.dependencies.as_ref().map_or(Timestamp::MAX, |tags| tags.earliest_expiry())
    }

    /// Whether a tag may have been invalidated, so that the entry cannot even be served stale.
    pub fn has_revoked_tag(&self) -> bool {
        let mut tokens = self.0.dependencies.iter().flat_map(|tags| &tags.tag_tokens);
        tokens.any(|token| token.valid_until() == Timestamp::MIN)
    }

    pub fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn strong_count(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    pub fn extend(&self, valid_until: Timestamp) {
        self.0.valid_until.set(valid_until);
    }

    pub fn revoke(&self) {
        self.extend(Timestamp::MIN);
    }
}
