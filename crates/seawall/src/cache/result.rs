//! The results of a read.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use crate::entry::{Entry, EntryRef, Expiry, Source, ValidityToken};
use crate::time::Timestamp;

/// The result of [`Cache::lookup`](crate::Cache::lookup): a value or "not found", with its source.
pub struct Answer<V>(Arc<EntryRef<V>>);

impl<V> Answer<V> {
    #[inline]
    pub(super) fn new(entry: Arc<EntryRef<V>>) -> Self {
        Self(entry)
    }

    pub(super) fn uncached(value: Option<V>, source: Source) -> Self {
        let entry =
            Entry::new(value, 0, Expiry::unlimited(Timestamp::now()), ValidityToken::expired());
        Self(EntryRef::new(entry, source, false))
    }

    /// `None` if the origin has no such key.
    #[inline]
    pub fn value(&self) -> Option<&V> {
        self.0.entry.value()
    }

    /// Where the result came from.
    pub fn source(&self) -> Source {
        self.0.source
    }

    /// The time since any instance loaded the result.
    pub fn age(&self) -> Duration {
        Timestamp::now() - self.0.entry.loaded_at()
    }

    /// Whether the result has expired, or Redis could not confirm that it is current.
    pub fn is_stale(&self) -> bool {
        self.0.is_stale
    }

    /// The value, or `None` if the origin has no such key.
    #[inline]
    pub fn found(self) -> Option<Found<V>> {
        self.value().is_some().then_some(Found(self))
    }
}

/// A cached value, which this dereferences to. The value is shared with the cache, not copied, and
/// does not change while you hold it.
pub struct Found<V>(Answer<V>);

impl<V> Found<V> {
    /// Where the result came from.
    pub fn source(&self) -> Source {
        self.0.source()
    }

    /// The time since any instance loaded the result.
    pub fn age(&self) -> Duration {
        self.0.age()
    }

    /// Whether the result has expired, or Redis could not confirm that it is current.
    pub fn is_stale(&self) -> bool {
        self.0.is_stale()
    }
}

impl<V> Deref for Found<V> {
    type Target = V;

    #[inline]
    fn deref(&self) -> &V {
        self.0.value().expect("a `Found` always has a value")
    }
}

impl<V> AsRef<V> for Found<V> {
    fn as_ref(&self) -> &V {
        self
    }
}

impl<V> Clone for Found<V> {
    fn clone(&self) -> Self {
        Self(Answer(self.0.0.clone()))
    }
}

impl<V: serde::Serialize> serde::Serialize for Found<V> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        V::serialize(self, serializer)
    }
}

impl<V: fmt::Display> fmt::Display for Found<V> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        V::fmt(self, f)
    }
}

impl<V: fmt::Debug> fmt::Debug for Answer<V> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut debug = f.debug_struct("Answer");
        debug.field("value", &self.value()).field("source", &self.0.source);
        debug.field("stale", &self.0.is_stale).finish()
    }
}

impl<V: fmt::Debug> fmt::Debug for Found<V> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
