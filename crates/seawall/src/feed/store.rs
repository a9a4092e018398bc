//! A feed's keys in Redis: the leader's lease, the checkpoint and the watermark.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::redis::{LEASE_DURATION, RedisClient, RedisError, build_script, generate_token};
use crate::time::Timestamp;

type Result<T, E = RedisError> = std::result::Result<T, E>;

/// Whether the lease is held, and the stored checkpoint.
type ScriptReply = (bool, Option<Vec<u8>>);

const CHECKPOINT_FORMAT: u32 = 1;

/// Every change up to `offset` has been invalidated in these caches. Later releases must read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    format: u32,
    #[serde(rename = "position")]
    pub offset: String,
    #[serde(rename = "caches")]
    pub cache_ids: Vec<String>,
}

impl Checkpoint {
    pub fn new(offset: String, cache_ids: Vec<String>) -> Self {
        Self { format: CHECKPOINT_FORMAT, offset, cache_ids }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let checkpoint: Self = serde_json::from_slice(bytes).ok()?;
        (checkpoint.format == CHECKPOINT_FORMAT).then_some(checkpoint)
    }
}

/// Every write before `redis_time` has been invalidated in these caches.
#[derive(Serialize, Deserialize)]
struct Watermark {
    /// A primary with another replication id has another clock.
    #[serde(rename = "era")]
    replication_id: u64,
    #[serde(rename = "current_to")]
    redis_time: u64,
    #[serde(rename = "caches")]
    cache_ids: Vec<String>,
}

#[derive(Clone)]
pub(super) struct FeedStore {
    redis: RedisClient,
    /// The keys of the lease, the checkpoint and the watermark.
    keys: [String; 3],
}

impl FeedStore {
    pub fn new(redis: &RedisClient, feed: &str) -> Self {
        Self { redis: redis.clone(), keys: redis.keyspace().feed_keys(feed) }
    }

    /// `None` while another instance is the leader.
    pub async fn try_acquire_lease(&self) -> Result<Option<(LeaderLease, Option<Checkpoint>)>> {
        // Created before the command is sent, so that the lease is released if the reply is lost.
        let mut lease = LeaderLease {
            store: self.clone(),
            token: generate_token(),
            expires_at: Timestamp::now() + LEASE_DURATION,
            shard_epochs: self.redis.shard_epochs().by_shard,
        };
        let (is_held, checkpoint) =
            self.run_script(lease.token, LEASE_DURATION, Default::default()).await?;
        if !is_held {
            lease.expires_at = Timestamp::MIN;
        }
        Ok(is_held.then(|| (lease, checkpoint.as_deref().and_then(Checkpoint::decode))))
    }

    /// The leader's last watermark on the local clock, and the ids of the caches that it covers.
    pub async fn read_watermark(&self) -> Result<Option<(Timestamp, Vec<String>)>> {
        let key = &self.keys[2];
        let bytes: Option<Vec<u8>> = self.redis.execute(key, redis::pipe().get(key)).await?.0;
        let status = self.redis.node_status(key)?;
        let stored = bytes.and_then(|bytes| serde_json::from_slice::<Watermark>(&bytes).ok());
        let stored = stored.filter(|stored| stored.replication_id == status.replication_id);
        let Some(Watermark { redis_time, cache_ids, .. }) = stored else { return Ok(None) };
        let watermark = status.clock.to_local(redis_time);
        // A watermark in the future was written before a clock was set back.
        let is_plausible = watermark < Timestamp::now() + self.redis.config().timeout;
        Ok(is_plausible.then_some((watermark, cache_ids)))
    }

    async fn run_script(
        &self,
        token: u64,
        ttl: Duration,
        json: [Vec<u8>; 2],
    ) -> Result<ScriptReply> {
        let mut script = build_script(include_str!("leader_lease.lua"), &self.keys);
        script.arg(token).arg(ttl.as_millis() as u64).arg(&json[0]).arg(&json[1]);
        Ok(self.redis.execute(&self.keys[0], &script).await?.0)
    }
}

/// Released when dropped.
pub(super) struct LeaderLease {
    store: FeedStore,
    token: u64,
    expires_at: Timestamp,
    shard_epochs: Vec<Option<u64>>,
}

impl LeaderLease {
    /// Renews the lease and stores the progress. `false` means that another instance is the leader.
    pub async fn renew(
        &mut self,
        checkpoint: Option<&Checkpoint>,
        watermark: Option<Timestamp>,
        cache_ids: &[String],
    ) -> Result<bool> {
        let expires_at = Timestamp::now() + LEASE_DURATION;
        let status = self.store.redis.node_status(&self.store.keys[0])?;
        let watermark = watermark.map(|watermark| Watermark {
            replication_id: status.replication_id,
            redis_time: status.clock.to_redis(watermark),
            cache_ids: cache_ids.into(),
        });
        let values = [encode_json(checkpoint), encode_json(watermark)];
        let (is_held, _) = self.store.run_script(self.token, LEASE_DURATION, values).await?;
        self.expires_at = if is_held { expires_at } else { Timestamp::MIN };
        Ok(is_held)
    }

    pub fn is_expired(&self) -> bool {
        self.expires_at <= Timestamp::now()
    }

    /// Whether any shard is unavailable, or has a different primary than at the previous call.
    pub fn has_primary_changed(&mut self) -> bool {
        let previous =
            std::mem::replace(&mut self.shard_epochs, self.store.redis.shard_epochs().by_shard);
        previous != self.shard_epochs || !self.are_all_shards_available()
    }

    pub fn are_all_shards_available(&self) -> bool {
        !self.shard_epochs.contains(&None)
    }
}

impl Drop for LeaderLease {
    fn drop(&mut self) {
        if !self.is_expired() {
            let store = self.store.clone();
            let token = self.token;
            let release =
                async move { store.run_script(token, Duration::ZERO, Default::default()).await };
            self.store.redis.spawn(release);
        }
    }
}

/// Empty for `None`.
fn encode_json(value: Option<impl Serialize>) -> Vec<u8> {
    value.map_or(Vec::new(), |value| serde_json::to_vec(&value).expect("plain data serializes"))
}

#[test]
fn stored_json_matches_release_0_1_0() {
    let stored = br#"{"format":1,"position":"0/16B3748","caches":["product:9f"]}"#;
    let checkpoint = Checkpoint::new("0/16B3748".into(), vec!["product:9f".into()]);
    assert_eq!(encode_json(Some(&checkpoint)), stored);
    assert_eq!(Checkpoint::decode(stored), Some(checkpoint));
    assert_eq!(Checkpoint::decode(br#"{"format":2,"position":"","caches":[]}"#), None);
    let watermark = Watermark { replication_id: 7, redis_time: 8, cache_ids: vec!["a:1".into()] };
    assert_eq!(encode_json(Some(watermark)), br#"{"era":7,"current_to":8,"caches":["a:1"]}"#);
}
