//! One Seawall instance under load. Each instance has its own thread and runtime, so that it can be
//! paused.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use fastrand::Rng;
use seawall::{BoxError, Breaker, Cache, Filter, Keys, Seawall};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::sleep;

use super::config::{KEY_COUNT, MAX_CONCURRENCY, ORIGIN_TIMEOUT};
use super::history::LoadRecord;
use super::origin::VersionedOrigin;
use super::recorder::Recorder;
use super::workload::{CachedRow, WorkloadClient, format_tag};

const READER_COUNT: usize = 8;

pub(super) struct InstanceConfig {
    pub redis_url: String,
    /// If set, the instance runs a change feed on this database and performs no writes.
    pub database_url: Option<String>,
    pub max_staleness: Duration,
    pub uses_tags: bool,
    pub seed: u64,
}

/// Dropping an instance stops it like a crash: operations in progress are not completed.
pub(super) struct Instance {
    id: u16,
    /// The sender of pause durations, and the instance's thread. `None` only during `drop`.
    handles: Option<(UnboundedSender<Duration>, JoinHandle<()>)>,
}

impl Instance {
    pub fn start(config: InstanceConfig, recorder: Arc<Recorder>) -> Self {
        let id = recorder.record_instance_start();
        let (pause_sender, pause_receiver) = unbounded_channel();
        let thread = std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .expect("failed to build the instance's runtime")
                .block_on(run_instance(id, config, recorder, pause_receiver));
        });
        Self { id, handles: Some((pause_sender, thread)) }
    }

    pub fn id(&self) -> u16 {
        self.id
    }

    /// Blocks the instance's thread for `duration`. Returns immediately.
    pub fn pause(&self, duration: Duration) {
        let (pause_sender, _) = self.handles.as_ref().expect("the handles exist until drop");
        pause_sender.send(duration).expect("the instance has stopped");
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Some((pause_sender, thread)) = self.handles.take() {
            drop(pause_sender);
            thread.join().expect("the instance panicked");
        }
    }
}

/// Runs the workload until the sender of `pauses` is dropped.
async fn run_instance(
    id: u16,
    config: InstanceConfig,
    recorder: Arc<Recorder>,
    mut pauses: UnboundedReceiver<Duration>,
) {
    let seawall = Seawall::redis(config.redis_url)
        .max_staleness(config.max_staleness)
        .connect()
        .await
        .expect("invalid Redis URL");
    let origin = VersionedOrigin::open(config.database_url, recorder.clone()).await;
    let cache = build_cache(&seawall, id, config.uses_tags, origin.clone(), recorder.clone());
    let feed = origin.start_feed(&seawall, &cache).await;
    let mut rng = Rng::with_seed(config.seed);
    let mut create_client =
        || WorkloadClient::new(cache.clone(), id, config.uses_tags, recorder.clone(), rng.fork());
    for _ in 0..READER_COUNT {
        tokio::spawn(create_client().run_read_loop());
    }
    if feed.is_none() {
        tokio::spawn(create_client().run_write_loop());
    }
    while let Some(duration) = pauses.recv().await {
        std::thread::sleep(duration);
    }
    recorder.record_instance_stop(id);
}

fn build_cache(
    seawall: &Seawall,
    instance_id: u16,
    uses_tags: bool,
    origin: VersionedOrigin,
    recorder: Arc<Recorder>,
) -> Cache<u16, CachedRow> {
    let origin_limits = seawall
        .origin("versions")
        .timeout(ORIGIN_TIMEOUT)
        .breaker(Breaker { open_for: Duration::from_millis(300), ..Breaker::ORIGIN })
        .max_concurrency(MAX_CONCURRENCY)
        .build()
        .expect("invalid origin configuration");
    let builder = seawall
        .cache("row")
        .origin(&origin_limits)
        .max_entries(u64::from(KEY_COUNT) * 3 / 4)
        .ttl(origin.ttl())
        .absent_ttl(origin.ttl());
    let builder = if uses_tags {
        builder.tags(|&key| [format_tag(key)])
    } else {
        let origin = origin.clone();
        // Verification is disabled, because it would hide a false negative of the filter.
        let filter = Filter::new(Keys::list(move || scan_keys(origin.clone())))
            .verify_per_second(0)
            .rebuild_every(Duration::from_secs(1));
        builder.filter(filter)
    };
    builder
        .loader(move |key| load_row(origin.clone(), recorder.clone(), instance_id, key))
        .build()
        .expect("invalid cache configuration")
}

/// Sleeps after reading the row, so that a write can commit before the load completes.
async fn load_row(
    origin: VersionedOrigin,
    recorder: Arc<Recorder>,
    instance_id: u16,
    key: u16,
) -> Result<Option<CachedRow>, BoxError> {
    let loaded_at = recorder.now();
    let version = origin.load_version(key).await;
    let latency_millis = if recorder.is_origin_slow() { 100..600 } else { 0..8 };
    sleep(Duration::from_millis(fastrand::u64(latency_millis))).await;
    recorder.record_load(LoadRecord { instance_id, key, interval: loaded_at..recorder.now() });
    if recorder.is_origin_failing() {
        return Err("injected origin failure".into());
    }
    Ok(version?.map(|version| CachedRow { key, version, loaded_at }))
}

/// Sleeps after reading the keys, so that an insert can commit before the scan completes.
async fn scan_keys(origin: VersionedOrigin) -> Result<Vec<u16>, BoxError> {
    let keys = origin.list_keys().await?;
    sleep(Duration::from_millis(fastrand::u64(..400))).await;
    Ok(keys)
}
