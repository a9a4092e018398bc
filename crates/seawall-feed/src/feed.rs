//! The public handle of a feed, and its builder.

use std::sync::Arc;
use std::time::Duration;

use seawall::{Cache, FeedBuilder as FeedCoordinatorBuilder, FeedCoordinator, Key, Seawall};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::connector::Connector;
use crate::consumer::FeedConsumer;
use crate::error::Error;
use crate::event::CapturedTable;
use crate::last_error::LastError;
use crate::mapper::EventMapper;
use crate::rule::Rule;
use crate::source::Source;

const VALIDATION_TIMEOUT: Duration = Duration::from_secs(5);

const READY_TIMEOUT: Duration = Duration::from_secs(5);
const READY_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Subscribes one cache to the coordinator, given the fingerprint input of the cache's rules. The
/// closure erases the cache's key and value types.
type SubscribeFn =
    Box<dyn FnOnce(FeedCoordinatorBuilder, &str) -> FeedCoordinatorBuilder + Send + Sync>;

/// Configures a [`Feed`]. Created by [`Feed::builder`].
#[must_use]
pub struct FeedBuilder {
    seawall: Seawall,
    name: String,
    source: Source,
    /// The name and the subscribe function of each cache.
    caches: Vec<(String, SubscribeFn)>,
    /// Each rule, with the index of its cache in `caches`.
    rules: Vec<(usize, Rule)>,
}

impl FeedBuilder {
    /// Adds `rule` for `cache`. A cache may have many rules, from this feed and from other feeds.
    pub fn invalidate<K: Key, V: Send + Sync + 'static>(
        mut self,
        cache: &Cache<K, V>,
        rule: Rule,
    ) -> Self {
        let existing_index = self.caches.iter().position(|(name, _)| name == cache.name());
        self.rules.push((existing_index.unwrap_or(self.caches.len()), rule));
        if existing_index.is_none() {
            let cache_name = cache.name().into();
            let cache = cache.clone();
            let subscribe: SubscribeFn = Box::new(move |coordinator, fingerprint_input| {
                coordinator.subscribe_cache(&cache, fingerprint_input)
            });
            self.caches.push((cache_name, subscribe));
        }
        self
    }

    /// Checks that the source can capture the changes that the rules need. Does not modify the
    /// source.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Setup`] if the feed's name, a rule or the source's configuration is
    /// invalid. Returns [`Error::Unavailable`] if the source is unreachable or does not respond
    /// within 5 s.
    pub async fn check(&self) -> Result<(), Error> {
        validate_source(&*self.create_connector()?, EventMapper::new(&self.rules).tables()).await
    }

    /// Checks the source and starts the feed, which runs until its last clone is dropped.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Setup`] if the feed's name, a rule or the source's configuration is
    /// invalid. An unreachable source is not an error: the feed retries indefinitely, and is
    /// stalled until a retry succeeds.
    pub async fn start(self) -> Result<Feed, Error> {
        let connector = self.create_connector()?;
        let mapper = EventMapper::new(&self.rules);
        let last_error = Arc::new(LastError::new(&self.name));
        match validate_source(&*connector, mapper.tables()).await {
            Err(error @ Error::Setup(_)) => return Err(error),
            Err(error) => last_error.record_error(error),
            Ok(()) => {}
        }
        let mut coordinator = self.seawall.feed(&self.name);
        for (cache_index, (_, subscribe)) in self.caches.into_iter().enumerate() {
            coordinator = subscribe(coordinator, &encode_cache_rules(&self.rules, cache_index));
        }
        let coordinator = coordinator.build()?;
        let consumer = FeedConsumer::new(
            &self.name,
            coordinator.clone(),
            connector,
            mapper,
            last_error.clone(),
        );
        let consumer_task = AbortOnDropHandle::new(tokio::spawn(consumer.run()));
        Ok(Feed { coordinator, last_error, _consumer_task: Arc::new(consumer_task) })
    }

    /// Validates the rules and the feed's name, and creates the connector.
    fn create_connector(&self) -> Result<Box<dyn Connector>, Error> {
        if self.rules.is_empty() {
            return Err(Error::Setup("no cache has a rule for this feed; add a rule".into()));
        }
        self.rules.iter().try_for_each(|(_, rule)| rule.validate())?;
        self.source.create_connector(&self.seawall, &self.name)
    }
}

/// Returns the fingerprint input for the rules of the cache at `cache_index`. The result does not
/// depend on the order of `rules`, and must stay the same in every release.
fn encode_cache_rules(rules: &[(usize, Rule)], cache_index: usize) -> String {
    let mut encoded_rules: Vec<String> = rules
        .iter()
        .filter(|(index, _)| *index == cache_index)
        .map(|(_, rule)| rule.encode_fingerprint_input())
        .collect();
    encoded_rules.sort();
    encoded_rules.concat()
}

async fn validate_source(connector: &dyn Connector, tables: &[CapturedTable]) -> Result<(), Error> {
    timeout(VALIDATION_TIMEOUT, connector.validate_source(tables)).await.map_err(|_| {
        let seconds = VALIDATION_TIMEOUT.as_secs();
        Error::Unavailable(format!("the feed's source did not respond within {seconds} s"))
    })?
}

/// A running change feed. Start the feed on every instance: the instances elect one leader, which
/// reads the source.
#[derive(Clone)]
#[must_use = "the feed stops when it is dropped"]
pub struct Feed {
    coordinator: FeedCoordinator,
    last_error: Arc<LastError>,
    _consumer_task: Arc<AbortOnDropHandle<()>>,
}

impl Feed {
    /// Creates a builder for a feed. Instances that use the same `name` share one leader.
    pub fn builder(seawall: &Seawall, name: impl Into<String>, source: Source) -> FeedBuilder {
        FeedBuilder {
            seawall: seawall.clone(),
            name: name.into(),
            source,
            caches: Vec::new(),
            rules: Vec::new(),
        }
    }

    /// Waits until the feed has caught up or an attempt to read the source has failed. Waits at
    /// most 5 s.
    pub async fn ready(&self) {
        let first_attempt = async {
            while self.is_stalled() && self.last_error().is_none() {
                sleep(READY_POLL_INTERVAL).await;
            }
        };
        timeout(READY_TIMEOUT, first_attempt).await.ok();
    }

    /// Returns the age of the oldest write whose keys may not be invalidated yet. Returns `None`
    /// until the feed has caught up for the first time.
    pub fn lag(&self) -> Option<Duration> {
        self.coordinator.lag()
    }

    /// Returns whether the lag is unknown or exceeds `max_staleness`. While the feed is stalled,
    /// a cached value is fresh for at most `max_staleness`.
    pub fn is_stalled(&self) -> bool {
        self.coordinator.is_stalled()
    }

    /// Returns the error of this instance's last failed attempt to read the source. Returns `None`
    /// if the feed has caught up since that attempt.
    pub fn last_error(&self) -> Option<Error> {
        self.last_error.get_if_recent(self.lag().unwrap_or(Duration::MAX))
    }
}

impl std::fmt::Debug for Feed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Feed").field("lag", &self.lag()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fingerprint_input_of_a_cache_matches_release_0_1_0() {
        let rules = [(0, "product"), (1, "review"), (0, "brand")];
        let rules = rules.map(|(cache_index, table)| (cache_index, Rule::new(table, "id")));
        assert_eq!(
            encode_cache_rules(&rules, 0),
            r#"("brand", ["id"], None, None)("product", ["id"], None, None)"#
        );
    }
}
