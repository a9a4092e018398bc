use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::store::{Checkpoint, FeedStore};
use crate::cache::FeedSubscription;
use crate::metrics::{MetricSource, SampleWriter};
use crate::redis::{RedisClient, RedisConfig};
use crate::resilience::LogThrottle;
use crate::time::{AtomicTimestamp, Timestamp};

/// The state that a coordinator shares with its leadership.
pub(super) struct CoordinatorInner {
    /// A subscription's id covers the cache's name and rules. A leader with other rules, as in a
    /// rolling deploy, therefore does not advance the cache's watermark.
    pub subscriptions: Vec<FeedSubscription>,
    pub store: Option<FeedStore>,
    pub config: RedisConfig,
    /// Replaces the stored checkpoint if there is no Redis.
    pub local_checkpoint: Mutex<Option<Checkpoint>>,
    /// One for each subscription.
    watermarks: Vec<AtomicTimestamp>,
    created_at: Timestamp,
}

impl CoordinatorInner {
    pub fn new(redis: Option<&RedisClient>, name: &str, caches: Vec<FeedSubscription>) -> Self {
        Self {
            watermarks: caches.iter().map(|_| AtomicTimestamp::default()).collect(),
            subscriptions: caches,
            store: redis.map(|redis| FeedStore::new(redis, name)),
            config: redis.map(|redis| redis.config().clone()).unwrap_or_default(),
            local_checkpoint: Mutex::default(),
            created_at: Timestamp::now(),
        }
    }

    pub fn lag(&self) -> Option<Duration> {
        let watermark = self.watermarks.iter().map(AtomicTimestamp::get).min()?;
        (watermark != Timestamp::MIN).then(|| Timestamp::now() - watermark)
    }

    pub fn is_stalled(&self) -> bool {
        self.lag().is_none_or(|lag| lag > self.config.max_staleness)
    }

    pub fn advance_watermarks(&self, timestamp: Timestamp, cache_ids: &[String]) {
        for (subscription, watermark) in self.subscriptions.iter().zip(&self.watermarks) {
            if cache_ids.contains(&subscription.id) {
                watermark.advance(timestamp);
                subscription.watermark.advance(timestamp);
            }
        }
    }

    pub async fn run_poll_loop(self: Arc<Self>, feed: String) {
        let Some(store) = &self.store else { return };
        let log_throttle = LogThrottle::default();
        loop {
            if let Ok(Some((watermark, cache_ids))) = store.read_watermark().await {
                self.advance_watermarks(watermark, &cache_ids);
                let mut ids = self.subscriptions.iter().map(|subscription| &*subscription.id);
                // An older watermark may be from a leader that has stopped.
                let oldest = Timestamp::now().saturating_sub(self.config.max_staleness);
                if let Some(id) = ids.find(|id| cache_ids.iter().all(|known| known != id))
                    && watermark > oldest.max(self.created_at)
                    && log_throttle.try_acquire()
                {
                    let message = "the feed's leader lacks this cache's rules; unless a deploy is \
                                   in progress, give each service's feed a unique name";
                    tracing::warn!(feed, cache = id.split(':').next(), "{message}");
                }
            }
            tokio::time::sleep(self.config.heartbeat_interval()).await;
        }
    }
}

impl MetricSource for CoordinatorInner {
    fn write_samples(&self, writer: &mut SampleWriter) {
        let lag = self.lag().unwrap_or(Timestamp::now() - self.created_at);
        writer.write_gauge("feed_lag_seconds", "Age of the feed's watermark.", lag.as_secs_f64());
        let help = "1 while the lag is unknown or exceeds max_staleness.";
        writer.write_flag("feed_stalled", help, self.is_stalled());
    }
}
