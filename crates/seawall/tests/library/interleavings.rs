//! Seeded random interleavings of reads, writes, refreshes and cancellations on two instances.
//!
//! The test controls when each load completes, so a seed replays the same steps.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use testkit::{Deployment, Topology};
use tokio::sync::oneshot;

use crate::fixtures::*;

const SEED_COUNT: u64 = 150;
const STEP_COUNT: usize = 40;
const KEY_COUNT: usize = 2;

#[derive(Default)]
struct SteppedOrigin {
    versions: [u64; KEY_COUNT],
    /// One sender for each load that has read its row. Dropping the sender lets the load return.
    blocked_loads: Vec<oneshot::Sender<()>>,
    is_unblocked: bool,
}

/// Performs enough round trips for both instances to process the previous step.
async fn wait_until_idle(caches: &[TestCache; 2]) {
    for cache in caches.iter().cycle().take(6) {
        wait_for_pushes(cache).await;
    }
}

/// Returns whether any read returned a version that was invalidated before the read started.
async fn has_stale_read(instances: &[seawall::Seawall; 2], redis: &Deployment, seed: u64) -> bool {
    let mut rng = fastrand::Rng::with_seed(seed);
    let origin = Arc::new(Mutex::new(SteppedOrigin::default()));
    let name = format!("seed{seed}");
    // For half of the seeds, every hit also starts a background refresh.
    let refresh_ahead = if rng.bool() { 1e-9 } else { 1.0 };
    let caches = instances.each_ref().map(|seawall| {
        let origin = origin.clone();
        let cache = seawall.cache(&name).refresh_ahead(refresh_ahead).loader(move |key: u64| {
            let mut origin = origin.lock();
            let (release, released) = oneshot::channel();
            let version = origin.versions[key as usize];
            if !origin.is_unblocked {
                origin.blocked_loads.push(release);
            }
            async move {
                released.await.ok();
                io::Result::Ok(Some(version))
            }
        });
        cache.build().unwrap()
    });

    let mut reads = Vec::new();
    for _ in 0..STEP_COUNT {
        let cache = &caches[rng.usize(..2)];
        let key = rng.usize(..KEY_COUNT);
        let id = key as u64;
        let min_version = origin.lock().versions[key];
        match rng.u8(..10) {
            0..4 => reads.push((min_version, spawn_get(cache, id))),
            4..7 => {
                let blocked_loads = &mut origin.lock().blocked_loads;
                if let Some(index) = rng.choice(0..blocked_loads.len()) {
                    blocked_loads.remove(index);
                }
            }
            7 => rng.choice(&reads).into_iter().for_each(|(_, read)| read.abort()),
            _ => {
                origin.lock().versions[key] += 1;
                match rng.u8(..6) {
                    0 => cache.clear().await.unwrap(),
                    1 => redis.node(0).execute(&["DEL", &format!("{name}:{key}")]),
                    _ => cache.invalidate(&id).await.unwrap(),
                }
            }
        }
        wait_until_idle(&caches).await;
    }

    origin.lock().is_unblocked = true;
    origin.lock().blocked_loads.clear();
    wait_until_idle(&caches).await;
    for (key, min_version) in (0..).zip(origin.lock().versions) {
        reads.extend(caches.iter().map(|cache| (min_version, spawn_get(cache, key))));
    }
    let mut is_any_stale = false;
    for (min_version, read) in reads {
        is_any_stale |= read.await.is_ok_and(|version| version.unwrap().unwrap() < min_version);
    }
    is_any_stale
}

async fn find_seed_with_stale_read(is_fencing_enabled: bool) -> Option<u64> {
    let redis = Deployment::start(Topology::Standalone);
    if !is_fencing_enabled {
        redis.proxy().disable_fencing();
    }
    let instances = [
        connect_with_long_timeout(redis.url(0)).await,
        connect_with_long_timeout(redis.url(1)).await,
    ];
    for seed in 0..SEED_COUNT {
        if has_stale_read(&instances, &redis, seed).await {
            return Some(seed);
        }
    }
    None
}

#[tokio::test]
async fn no_interleaving_causes_a_stale_read() {
    assert_eq!(find_seed_with_stale_read(true).await, None);
}

#[tokio::test]
async fn some_interleaving_causes_a_stale_read_without_fencing() {
    assert!(find_seed_with_stale_read(false).await.is_some());
}
