//! A feed with a cache that reveals which keys the feed has invalidated.

use seawall::{Cache, Seawall};
use seawall_feed::{Error, Feed, FeedBuilder, Rule, Source};
use testkit::RedisServer;

use crate::setup::{
    MAX_STALENESS, TTL, connect_instance, start_feed, wait_until_caught_up, wait_until_fresh,
};

/// The result of a change that clears the cache. Also a key that no row has, so that only a clear
/// invalidates the key.
pub const ALL_KEYS: &str = "*";

pub struct FeedFixture {
    seawall: Seawall,
    /// Every load returns a different random number.
    cache: Cache<String, u64>,
    source: Source,
    rules: Vec<Rule>,
    feed: Option<Feed>,
    redis: RedisServer,
}

impl FeedFixture {
    /// `rules` is a space-separated list of `table:column` pairs.
    pub async fn new(source: Source, rules: &str) -> Self {
        let redis = RedisServer::start();
        let (seawall, cache) = connect_cache(&redis).await;
        let rules = rules.split(' ').map(|rule| rule.split_once(':').unwrap());
        let rules = rules.map(|(table, column)| Rule::new(table, column)).collect();
        Self { seawall, cache, source, rules, feed: None, redis }
    }

    /// Creates a fixture and starts its feed.
    pub async fn start(source: Source, rules: &str) -> Self {
        let mut fixture = Self::new(source, rules).await;
        fixture.start_feed().await;
        fixture
    }

    pub fn feed(&self) -> &Feed {
        self.feed.as_ref().unwrap()
    }

    /// Sets the source for the next start of the feed.
    pub fn set_source(&mut self, source: Source) {
        self.source = source;
    }

    pub async fn start_feed(&mut self) {
        self.feed = Some(start_feed(self.create_feed_builder()).await);
    }

    pub async fn check_source(&self) -> Result<(), Error> {
        self.create_feed_builder().check().await
    }

    /// Returns the message of the setup error that the source check must report.
    pub async fn get_setup_error(&self) -> String {
        match self.check_source().await {
            Err(Error::Setup(message)) => message,
            result => panic!("expected a setup error, got {result:?}"),
        }
    }

    /// Runs `write`, and returns those of the comma-separated `keys` that the feed invalidates.
    /// Returns [`ALL_KEYS`] if the feed clears the cache.
    pub async fn collect_invalidated_keys(&self, keys: &str, write: impl FnOnce()) -> String {
        let old_values = self.read_values(keys).await;
        write();
        self.find_changed_keys(keys, &old_values).await
    }

    /// Like [`Self::collect_invalidated_keys`], but stops the feed before `write` and starts the
    /// feed on a new instance afterwards.
    pub async fn collect_invalidated_keys_after_restart(
        &mut self,
        keys: &str,
        write: impl FnOnce(),
    ) -> String {
        self.wait_until_position_stored().await;
        let old_values = self.read_values(keys).await;
        self.feed = None;
        (self.seawall, self.cache) = connect_cache(&self.redis).await;
        write();
        self.start_feed().await;
        self.find_changed_keys(keys, &old_values).await
    }

    /// Returns the value of [`ALL_KEYS`], followed by the value of each of `keys`.
    pub async fn read_values(&self, keys: &str) -> Vec<u64> {
        let mut values = Vec::new();
        for key in std::iter::once(ALL_KEYS).chain(keys.split(',')) {
            wait_until_fresh(&[self.feed()]).await;
            values.push(*self.cache.get(&key.to_owned()).await.unwrap().unwrap());
        }
        values
    }

    /// Waits for the feed, and compares the values of `keys` with `old_values`, which is a result
    /// of [`Self::read_values`].
    pub async fn find_changed_keys(&self, keys: &str, old_values: &[u64]) -> String {
        wait_until_caught_up(self.feed()).await;
        let new_values = self.read_values(keys).await;
        if old_values[0] != new_values[0] {
            return ALL_KEYS.into();
        }
        let changed_keys: Vec<&str> = std::iter::zip(keys.split(','), 1..)
            .filter(|&(_, index)| old_values[index] != new_values[index])
            .map(|(key, _)| key)
            .collect();
        changed_keys.join(",")
    }

    /// The leader stores a position `MAX_STALENESS` after reaching that position.
    async fn wait_until_position_stored(&self) {
        wait_until_caught_up(self.feed()).await;
        tokio::time::sleep(MAX_STALENESS).await;
        for _ in 0..2 {
            wait_until_caught_up(self.feed()).await;
        }
    }

    fn create_feed_builder(&self) -> FeedBuilder {
        let builder = Feed::builder(&self.seawall, "shop", self.source.clone());
        self.rules
            .iter()
            .fold(builder, |builder, rule| builder.invalidate(&self.cache, rule.clone()))
    }
}

async fn connect_cache(redis: &RedisServer) -> (Seawall, Cache<String, u64>) {
    let seawall = connect_instance(redis).await;
    let loader = async |_: String| std::io::Result::Ok(Some(fastrand::u64(..)));
    let cache = seawall.cache("fixture").ttl(TTL).loader(loader).build().unwrap();
    (seawall, cache)
}
