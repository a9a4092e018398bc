//! The random reads and writes of one instance.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use seawall::{Answer, Cache, Source};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::config::{HOT_KEY_COUNT, KEY_COUNT};
use super::history::{Micros, ReadOutcome, ReadRecord, WriteRecord, get_last_deleted_version};
use super::recorder::Recorder;

const KEYS_PER_TAG: u16 = 4;

#[derive(Serialize, Deserialize)]
pub(super) struct CachedRow {
    pub key: u16,
    pub version: u32,
    pub loaded_at: Micros,
}

pub(super) fn format_tag(key: u16) -> String {
    (key / KEYS_PER_TAG).to_string()
}

/// Chooses among the hot keys half of the time, and otherwise among all keys.
pub(super) fn choose_key(rng: &mut Rng) -> u16 {
    let key_count = if rng.bool() { HOT_KEY_COUNT } else { KEY_COUNT };
    rng.u16(..key_count)
}

pub(super) struct WorkloadClient {
    cache: Cache<u16, CachedRow>,
    instance_id: u16,
    uses_tags: bool,
    recorder: Arc<Recorder>,
    rng: Rng,
}

impl WorkloadClient {
    pub fn new(
        cache: Cache<u16, CachedRow>,
        instance_id: u16,
        uses_tags: bool,
        recorder: Arc<Recorder>,
        rng: Rng,
    ) -> Self {
        Self { cache, instance_id, uses_tags, recorder, rng }
    }

    pub async fn run_read_loop(mut self) {
        loop {
            for _ in 0..4 {
                let key = choose_key(&mut self.rng);
                // One read in 16 is cancelled unless it completes immediately.
                let read_timeout =
                    if self.rng.u8(..16) == 0 { Duration::ZERO } else { Duration::MAX };
                timeout(read_timeout, self.read_key(key)).await.ok();
            }
            sleep(Duration::from_millis(2)).await;
        }
    }

    async fn read_key(&self, key: u16) {
        let started_at = self.recorder.now();
        let result = self.cache.lookup(&key).await;
        let is_filtered = result.as_ref().is_ok_and(|lookup| lookup.source() == Source::Filter);
        let interval = started_at..self.recorder.now();
        let latest_version = self.recorder.get_version(key);
        let deleted_version = get_last_deleted_version(latest_version);
        let (outcome, version, loaded_at) = match result.map(Answer::found) {
            Ok(Some(row)) if row.key != key || row.version > latest_version => {
                (ReadOutcome::Invalid, 0, started_at)
            }
            Ok(Some(row)) if row.is_stale() => (ReadOutcome::Stale, row.version, row.loaded_at),
            Ok(Some(row)) => (ReadOutcome::Fresh, row.version, row.loaded_at),
            Ok(None) if deleted_version == 0 => (ReadOutcome::Invalid, 0, started_at),
            Ok(None) => (ReadOutcome::Fresh, deleted_version, started_at),
            Err(_) => (ReadOutcome::Error, 0, started_at),
        };
        self.recorder.record_read(ReadRecord {
            instance_id: self.instance_id,
            key,
            interval,
            outcome,
            is_filtered,
            version,
            loaded_at,
        });
    }

    pub async fn run_write_loop(mut self) {
        loop {
            let key = choose_key(&mut self.rng);
            self.write_key(key).await;
            // A second write shortly after the first is likely to race with the reload.
            if self.rng.u8(..4) == 0 {
                timeout(Duration::from_millis(self.rng.u64(..4)), self.read_key(key)).await.ok();
                self.write_key(key).await;
            }
            if self.rng.bool() {
                timeout(Duration::from_millis(20), self.read_key(key)).await.ok();
            }
            sleep(Duration::from_millis(self.rng.u64(..40))).await;
        }
    }

    async fn write_key(&mut self, key: u16) {
        let started_at = self.recorder.now();
        let version = self.recorder.increment_version(key);
        let (key_group_size, is_acknowledged) = match self.rng.u16(..1000) {
            0 => (KEY_COUNT, self.cache.clear().await.is_ok()),
            1..50 => (1, self.cache.refresh(&key).await.is_ok()),
            500.. if self.uses_tags => {
                (KEYS_PER_TAG, self.cache.invalidate_tag(&format_tag(key)).await.is_ok())
            }
            _ => (1, self.cache.invalidate(&key).await.is_ok()),
        };
        self.recorder.record_write(WriteRecord {
            instance_id: self.instance_id,
            key,
            version,
            interval: started_at..self.recorder.now(),
            is_acknowledged,
            key_group_size,
        });
    }
}
