//! A filter's keys in Redis: a snapshot, and a log of later keys. docs/filter.md has the layout.

use std::time::Duration;

use redis::{FromRedisValue, ToRedisArgs, pipe};
use xxhash_rust::xxh3::xxh3_64;

use super::bloom::Bloom;
use crate::redis::{LEASE_DURATION, RedisClient, RedisError, build_script, generate_token};
use crate::time::Timestamp;

type Result<T, E = RedisError> = std::result::Result<T, E>;

/// Part of the fingerprint, so that a filter in another format counts as another version.
const FORMAT: u64 = 1;
const HEADER_BYTES: u64 = 56;
/// The limit for one command, so that other commands are not blocked for long.
const CHUNK_BYTES: u64 = 1 << 18;
/// Redis's default limit for a string.
const MAX_SNAPSHOT_BYTES: u64 = 512 << 20;

/// The start of the log, which describes the snapshot.
#[derive(Clone, Copy)]
pub(super) struct LogHeader {
    id: u64,
    fingerprint: u64,
    replication_id: u64,
    built_at: u64,
    checksum: u64,
    size: u64,
    /// The spare capacity of the Bloom filter.
    spare: u64,
}

impl LogHeader {
    fn encode(self) -> Vec<u8> {
        let Self { id, fingerprint, replication_id, built_at, checksum, size, spare } = self;
        pack_words(&[id, fingerprint, replication_id, built_at, checksum, size, spare])
    }

    fn decode(words: &[u64]) -> Option<Self> {
        let &[id, fingerprint, replication_id, built_at, checksum, size, spare] =
            words.first_chunk()?;
        Some(Self { id, fingerprint, replication_id, built_at, checksum, size, spare })
    }
}

fn pack_words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn unpack_words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect()
}

/// `input` covers the settings that determine the filter's bits.
pub(super) fn compute_fingerprint(cache_fingerprint: u64, input: &str) -> u64 {
    xxh3_64(&pack_words(&[FORMAT, cache_fingerprint, xxh3_64(input.as_bytes())]))
}

pub(super) enum HeaderError {
    /// The log is absent or corrupt.
    Missing,
    OtherVersion,
    OtherReplicationId,
}

/// The result of one read of the log.
pub(super) struct LogPage {
    /// The filter's id, or 0 if there is no log.
    pub id: u64,
    pub header: Result<LogHeader, HeaderError>,
    pub age: Duration,
    pub hashes: Vec<u64>,
    pub is_last: bool,
    pub sent_at: Timestamp,
    /// Until this time, a replica that has applied this page may reject keys.
    pub valid_until: Timestamp,
    pub primary_epoch: u64,
    /// A write that this primary acknowledged before this time can no longer be rolled back.
    pub durable_before: Timestamp,
}

pub(super) struct FilterStore {
    redis: RedisClient,
    /// The keys of the log, the build lease, the staged snapshot and the snapshot.
    keys: [String; 4],
    fingerprint: u64,
}

impl FilterStore {
    pub fn new(redis: &RedisClient, cache: &str, fingerprint: u64) -> Self {
        Self { redis: redis.clone(), keys: redis.keyspace().filter_keys(cache), fingerprint }
    }

    pub fn poll_interval(&self) -> Duration {
        self.redis.config().heartbeat_interval()
    }

    pub async fn read_log(&self, start_index: u64) -> Result<LogPage> {
        let start = HEADER_BYTES + 8 * start_index;
        let sent_at = Timestamp::now();
        let arguments = ("read", HEADER_BYTES - 1, start, start + CHUNK_BYTES - 1);
        let ((head, tail), primary_epoch) = self.run_script::<(Vec<_>, Vec<_>)>(arguments).await?;
        let status = self.redis.node_status(&self.keys[0])?;
        let max_staleness = self.redis.config().max_staleness;
        let head = unpack_words(&head);
        let header = LogHeader::decode(&head).filter(|_| tail.len().is_multiple_of(8));
        let built_at = status.clock.to_local(header.map_or(0, |header| header.built_at));
        let is_same_primary = |header: LogHeader| {
            primary_epoch == status.primary_epoch
                && [0, header.replication_id].contains(&status.replication_id)
        };
        Ok(LogPage {
            id: head.first().copied().unwrap_or(0),
            header: match header {
                None => Err(HeaderError::Missing),
                Some(header) if header.fingerprint != self.fingerprint => {
                    Err(HeaderError::OtherVersion)
                }
                Some(header) if !is_same_primary(header) => Err(HeaderError::OtherReplicationId),
                Some(header) => Ok(header),
            },
            age: Timestamp::now() - built_at,
            hashes: unpack_words(&tail),
            is_last: (tail.len() as u64) < CHUNK_BYTES,
            sent_at,
            valid_until: status.trusted_until.min(sent_at + max_staleness),
            primary_epoch,
            durable_before: sent_at.saturating_sub(max_staleness),
        })
    }

    /// `None` unless the snapshot matches `header`. `rate` is the false-positive rate.
    pub async fn read_snapshot(&self, header: &LogHeader, rate: f64) -> Result<Option<Bloom>> {
        let key = &self.keys[3];
        let mut bytes = Vec::new();
        for start in (0..header.size.min(MAX_SNAPSHOT_BYTES)).step_by(CHUNK_BYTES as usize) {
            let mut command = pipe();
            command.cmd("GETRANGE").arg((key, start, start + CHUNK_BYTES - 1));
            bytes.extend(self.redis.execute::<Vec<u8>>(key, &command).await?.0);
            if (bytes.len() as u64) < start + CHUNK_BYTES {
                break;
            }
        }
        let bytes = (xxh3_64(&bytes) == header.checksum).then_some(bytes);
        Ok(bytes.and_then(|bytes| Bloom::from_bytes(&bytes, rate, header.spare)))
    }

    /// Appends `all`, or only `new` if the filter is still `known_id`. Returns the primary's epoch.
    pub async fn add_keys(&self, all: &[u64], known_id: u64, new: &[u64]) -> Result<u64> {
        let mut script = build_script(include_str!("scripts/add_keys.lua"), &self.keys[..2]);
        script.arg(pack_words(all)).arg(pack_words(&[known_id])).arg(pack_words(new));
        Ok(self.redis.execute::<()>(&self.keys[0], &script).await?.1)
    }

    /// Deletes the filter, and aborts any build in progress. Returns the primary's epoch.
    pub async fn delete_filter(&self) -> Result<u64> {
        Ok(self.redis.execute::<()>(&self.keys[0], pipe().del(&self.keys[..])).await?.1)
    }

    /// `None` if the filter is no longer `current_id`, or another instance holds the lease.
    pub async fn try_acquire_lease(&self, current_id: u64) -> Result<Option<BuildLease<'_>>> {
        let replication_id = self.redis.node_status(&self.keys[0])?.replication_id;
        let lease = BuildLease { store: self, id: generate_token(), replication_id };
        let is_held = lease.run_step("acquire", LEASE_DURATION, &pack_words(&[current_id])).await?;
        Ok(is_held.then_some(lease))
    }

    async fn run_script<T: FromRedisValue>(&self, args: impl ToRedisArgs) -> Result<(T, u64)> {
        let mut script = build_script(include_str!("scripts/filter.lua"), &self.keys);
        script.arg(args);
        self.redis.execute(&self.keys[0], &script).await
    }
}

/// The lease on the build of the next shared filter. It expires unless it is renewed.
pub(super) struct BuildLease<'a> {
    store: &'a FilterStore,
    id: u64,
    /// A failover may lose keys that were appended to the lease, so the filter is tied to this id.
    replication_id: u64,
}

impl BuildLease<'_> {
    pub async fn renew_until_lost(&self) {
        loop {
            tokio::time::sleep(LEASE_DURATION / 4).await;
            if let Ok(false) = self.run_step("extend", LEASE_DURATION, &[]).await {
                return;
            }
        }
    }

    /// Does nothing if the lease has been lost.
    pub async fn publish(&self, bloom: &Bloom, rebuild_interval: Duration) -> Result<()> {
        let Self { store, id, replication_id } = *self;
        let snapshot = bloom.to_bytes();
        for chunk in snapshot.chunks(CHUNK_BYTES as usize) {
            if !self.run_step("extend", LEASE_DURATION, chunk).await? {
                return Ok(());
            }
        }
        let header = LogHeader {
            id,
            fingerprint: store.fingerprint,
            replication_id,
            built_at: store.redis.node_status(&store.keys[0])?.clock.to_redis(Timestamp::now()),
            checksum: xxh3_64(&snapshot),
            size: bloom.size_bytes(),
            spare: bloom.spare_capacity(),
        };
        // A filter that is no longer rebuilt expires.
        let ttl = rebuild_interval.min(Duration::from_hours(365 * 24)) + Duration::from_hours(24);
        self.run_step("publish", ttl, &header.encode()).await.map(drop)
    }

    async fn run_step(&self, step: &str, ttl: Duration, bytes: &[u8]) -> Result<bool> {
        let arguments = (step, pack_words(&[self.id]), ttl.as_millis() as u64, bytes);
        Ok(self.store.run_script(arguments).await?.0)
    }
}

#[test]
fn header_and_fingerprint_match_release_0_1_0() {
    let header = LogHeader::decode(&[1, 2, 3, 4, 5, 6, 7]).unwrap();
    let LogHeader { id, fingerprint, replication_id, built_at, checksum, size, .. } = header;
    assert_eq!([id, fingerprint, replication_id, built_at, checksum, size], [1, 2, 3, 4, 5, 6]);
    assert_eq!(header.encode(), [1, 2, 3, 4, 5, 6, 7].map(|n| [0, 0, 0, 0, 0, 0, 0, n]).concat());
    let keys = crate::key::Keys::<u8>::list(async || std::io::Result::Ok(Vec::new()));
    let config = super::config::Filter::new(keys).fingerprint("SELECT id").config;
    let input = config.fingerprint_input(&crate::key::KeyRule::integer());
    assert_eq!(compute_fingerprint(9, &input), 0x5D01E5BF59A7C511);
}
