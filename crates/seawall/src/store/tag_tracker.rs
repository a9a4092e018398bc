//! Generation-based invalidation of many keys by one tag, in constant time.
//!
//! Each tag has a random generation in Redis, and invalidating the tag deletes it. A load captures
//! the generations before it calls the origin, and stores their hash, so this fence needs no lease:
//!
//! ```text
//! load:    captures 7 ── reads row v1 ───────────────── fills with hash(7): every read rejects it
//! writer:                             commit v2 ── DEL tag
//! ```
//!
//! On each instance, a tag in use has a validity token, which its local entries depend on.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::entry::{TagDependencies, ValidityToken};
use crate::redis::{InvalidationListener, RedisError, RedisResult};
use crate::remote::{ReadMode, RemoteEntry, RemoteTier, TagGeneration, TagStore};
use crate::time::Timestamp;

/// The memory of a tag in use, besides its key.
pub(super) const TAG_STATE_BYTES: usize =
    size_of::<(String, TagState)>() + size_of::<TagDependencies>() + 2 * ValidityToken::BYTES;

/// Attempts to create a generation, when others keep creating and invalidating it first.
const MAX_CREATE_ATTEMPTS: usize = 4;

struct TagState {
    token: ValidityToken,
    cached: Option<CachedGeneration>,
}

/// The result of a tracked read, which holds until an invalidation message arrives.
#[derive(Clone)]
struct CachedGeneration {
    generation: TagGeneration,
    tag_token: ValidityToken,
    connection_token: ValidityToken,
    valid_until: Timestamp,
}

enum GenerationRead {
    Found(CachedGeneration),
    Missing(Arc<RemoteEntry>),
}

/// Zero only for an entry without tags.
fn hash_generations<'a>(generations: impl Iterator<Item = &'a TagGeneration>) -> u64 {
    generations.fold(0, |hash, tag| xxh3_64_with_seed(&tag.id().to_be_bytes(), hash).max(1))
}

fn to_dependencies(tags: Vec<CachedGeneration>, tags_hash: u64) -> Option<TagDependencies> {
    let is_current = hash_generations(tags.iter().map(|tag| &tag.generation)) == tags_hash;
    let valid_until = tags.iter().map(|tag| tag.valid_until).fold(Timestamp::MAX, Timestamp::min);
    let tokens = tags.into_iter().map(|tag| (tag.tag_token, tag.connection_token));
    let (tag_tokens, connection_tokens) = tokens.unzip();
    is_current.then_some(TagDependencies { tag_tokens, connection_tokens, valid_until })
}

/// The generations that a load captured, in the order of its key's tags.
#[derive(Default)]
pub(crate) struct GenerationSnapshot {
    generations: Vec<TagGeneration>,
    /// The indexes of the generations that this load created.
    created: Vec<usize>,
}

impl GenerationSnapshot {
    pub fn tags_hash(&self) -> u64 {
        hash_generations(self.generations.iter())
    }

    pub fn lag_until(&self) -> Timestamp {
        self.generations.iter().map(TagGeneration::lag_until).fold(Timestamp::MIN, Timestamp::max)
    }
}

/// Every `tag` parameter is the Redis key of a tag.
pub(crate) struct TagTracker {
    prefix: String,
    store: Option<TagStore>,
    states: Mutex<HashMap<String, TagState>>,
}

impl InvalidationListener for TagTracker {
    fn on_key_changed(&self, tag: &str) {
        self.revoke_tag(&[&self.prefix, tag].concat());
    }

    fn on_cleared(&self) {
        self.states.lock().drain().for_each(|(_, state)| state.token.revoke());
    }
}

impl TagTracker {
    pub fn new(store: Option<TagStore>) -> Arc<Self> {
        let prefix = store.as_ref().map(|store| store.tier().key_prefix()).unwrap_or_default();
        let tracker = Arc::new(Self { prefix, store, states: Mutex::default() });
        if let Some(tier) = tracker.tier() {
            tier.set_listener(Arc::<Self>::downgrade(&tracker));
        }
        tracker
    }

    pub fn key_prefix(&self) -> &str {
        &self.prefix
    }

    pub fn tier(&self) -> Option<&RemoteTier> {
        self.store.as_ref().map(TagStore::tier)
    }

    /// Invalidates every local entry that has `tag`.
    pub fn revoke_tag(&self, tag: &str) {
        if let Some(state) = self.states.lock().remove(tag) {
            state.token.revoke();
        }
    }

    /// The dependencies of a load that starts now without Redis.
    pub fn track_locally(&self, tags: &[String]) -> TagDependencies {
        let tag_tokens = tags.iter().map(|tag| self.get_token(tag)).collect();
        TagDependencies { tag_tokens, connection_tokens: Vec::new(), valid_until: Timestamp::MAX }
    }

    /// The dependencies of an entry, if its `tags_hash` matches the current generations.
    pub async fn verify_tags(
        &self,
        tags: &[String],
        tags_hash: u64,
    ) -> RedisResult<Option<TagDependencies>> {
        let cached: Option<_> = tags.iter().map(|tag| self.get_cached_generation(tag)).collect();
        if let Some(dependencies) = cached.and_then(|cached| to_dependencies(cached, tags_hash)) {
            return Ok(Some(dependencies));
        }
        // The entry may be newer than a cached generation whose invalidation message is in transit.
        let mut current = Vec::new();
        for tag in tags {
            let GenerationRead::Found(found) = self.read_generation(tag).await? else {
                return Ok(None);
            };
            current.push(found);
        }
        Ok(to_dependencies(current, tags_hash))
    }

    /// Captures the generations for a load that ends by `deadline`, and creates the missing ones.
    pub async fn capture_generations(
        &self,
        tags: &[String],
        deadline: Timestamp,
    ) -> RedisResult<GenerationSnapshot> {
        let mut snapshot = GenerationSnapshot::default();
        'tags: for (index, tag) in tags.iter().enumerate() {
            for _ in 0..MAX_CREATE_ATTEMPTS {
                let generation = match self.read_generation(tag).await? {
                    GenerationRead::Found(found) => Some(found.generation),
                    GenerationRead::Missing(entry) => {
                        let created = self.store().create_generation(tag, &entry, deadline).await?;
                        created.inspect(|_| snapshot.created.push(index))
                    }
                };
                if let Some(generation) = generation {
                    snapshot.generations.push(generation);
                    continue 'tags;
                }
            }
            let message = "a tag was invalidated during every attempt";
            return Err(RedisError::Unavailable(message.into()));
        }
        Ok(snapshot)
    }

    /// Makes the generations last as long as the entry that depends on them.
    pub async fn extend_generations(
        &self,
        tags: &[String],
        snapshot: &GenerationSnapshot,
        until: Timestamp,
    ) {
        for (tag, generation) in tags.iter().zip(&snapshot.generations) {
            self.store().extend_generation(tag, generation, until).await;
        }
    }

    /// For a load that stores nothing, so that a flood of absent keys leaves no tags in Redis.
    pub async fn delete_created_generations(&self, tags: &[String], snapshot: &GenerationSnapshot) {
        for &index in &snapshot.created {
            self.store().delete_generation(&tags[index], &snapshot.generations[index]).await;
        }
    }

    fn get_cached_generation(&self, tag: &str) -> Option<CachedGeneration> {
        let cached = self.states.lock().get(tag)?.cached.clone()?;
        (Timestamp::now() < cached.valid_until.min(cached.connection_token.valid_until()))
            .then_some(cached)
    }

    /// Takes the tag's token before sending the read, so that no invalidation message is missed.
    async fn read_generation(&self, tag: &str) -> RedisResult<GenerationRead> {
        let tag_token = self.get_token(tag);
        let (entry, _) = self.store().tier().get(tag, ReadMode::Tracked).await?;
        let generation = TagGeneration::from_entry(&entry);
        let Some((generation, stored)) = generation.zip(entry.stored_value()) else {
            return Ok(GenerationRead::Missing(entry));
        };
        let connection_token = entry.validity_token(&stored);
        let valid_until = stored.expiry.revalidate_at;
        let found = CachedGeneration { generation, tag_token, connection_token, valid_until };
        if let Some(state) = self.states.lock().get_mut(tag)
            && state.token.ptr_eq(&found.tag_token)
        {
            state.cached = Some(found.clone());
        }
        Ok(GenerationRead::Found(found))
    }

    fn get_token(&self, tag: &str) -> ValidityToken {
        let mut states = self.states.lock();
        if let Some(state) = states.get(tag) {
            return state.token.clone();
        }
        // Before the table grows, drop the tags that no entry or load refers to.
        if states.len() == states.capacity() {
            states.retain(|_, state| {
                state.token.strong_count() > 1 + usize::from(state.cached.is_some())
            });
            let used_count = states.len();
            states.shrink_to(2 * used_count);
            states.reserve(used_count);
        }
        let token = ValidityToken::new(Timestamp::MAX);
        states.insert(tag.into(), TagState { token: token.clone(), cached: None });
        token
    }

    fn store(&self) -> &TagStore {
        self.store.as_ref().expect("only a cache with Redis reads generations")
    }
}
