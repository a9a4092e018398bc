//! Validates a key, and derives its canonical form, its Redis key and its tags.

use xxhash_rust::xxh3::xxh3_64;

use super::tag_tracker::TAG_STATE_BYTES;
use crate::error::Error;
use crate::key::{Key, KeyRule};

/// The most tags that one key may have.
pub const MAX_TAGS: usize = 16;
const MAX_TAG_BYTES: usize = 1024;

pub(crate) type TagsFn<K> = Box<dyn Fn(&K) -> Vec<String> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct CacheKey<K> {
    pub key: K,
    pub redis_key: String,
    /// Of `redis_key`, so it is the same on every instance.
    pub hash: u64,
    /// The Redis keys of its tags.
    pub tags: Box<[String]>,
}

impl<K> CacheKey<K> {
    /// Its cost in the local tier. Each tag counts as if no other key had the tag.
    pub fn estimate_size(&self) -> usize {
        self.redis_key.len()
            + self.tags.iter().map(|tag| tag.len() + TAG_STATE_BYTES).sum::<usize>()
    }
}

pub(crate) struct KeyResolver<K> {
    prefix: String,
    rule: KeyRule,
    /// The tag function, and the prefix of the tags' Redis keys.
    tags: Option<(TagsFn<K>, String)>,
}

impl<K: Key> KeyResolver<K> {
    pub fn new(prefix: String, rule: KeyRule, tags: Option<(TagsFn<K>, String)>) -> Self {
        Self { prefix, rule, tags }
    }

    pub fn rule(&self) -> &KeyRule {
        &self.rule
    }

    pub fn resolve(&self, mut key: K) -> Result<CacheKey<K>, Error> {
        let mut redis_key = String::with_capacity(self.prefix.len() + 40);
        redis_key.push_str(&self.prefix);
        key.write(&mut redis_key);
        let text = &redis_key[self.prefix.len()..];
        let canonical = self.rule.canonical(text)?;
        if canonical != text {
            let message = "its canonical form is not a value of the key type";
            key = K::parse(&canonical).ok_or_else(|| Error::InvalidKey(message.into()))?;
            redis_key = [&self.prefix, &*canonical].concat();
        }
        let mut tags = self.tags.as_ref().map(|(get_tags, _)| get_tags(&key)).unwrap_or_default();
        tags.sort();
        tags.dedup();
        if tags.len() > MAX_TAGS {
            return Err(Error::InvalidKey(format!("a key may have at most {MAX_TAGS} tags")));
        }
        let tags = tags.iter().map(|tag| self.resolve_tag(tag)).collect::<Result<_, _>>()?;
        Ok(CacheKey { hash: xxh3_64(redis_key.as_bytes()), key, redis_key, tags })
    }

    /// Returns the Redis key of `tag`.
    pub fn resolve_tag(&self, tag: &str) -> Result<String, Error> {
        let Some((_, prefix)) = &self.tags else {
            return Err(Error::config("tags", "is not set, so no key has a tag"));
        };
        if tag.len() > MAX_TAG_BYTES {
            return Err(Error::InvalidKey(format!("a tag may have at most {MAX_TAG_BYTES} bytes")));
        }
        Ok([prefix, tag].concat())
    }

    /// The canonical text of `key`, without the prefix.
    pub fn get_text<'a>(&self, key: &'a CacheKey<K>) -> &'a str {
        &key.redis_key[self.prefix.len()..]
    }
}
