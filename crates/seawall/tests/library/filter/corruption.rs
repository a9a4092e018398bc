//! Arbitrary bytes in the filter's log and snapshot.

use testkit::RedisServer;
use xxhash_rust::xxh3::xxh3_64;

use super::fixtures::*;
use crate::fixtures::*;

/// The offset of the snapshot's checksum in the log header. The snapshot's length follows it.
const CHECKSUM_OFFSET: usize = 32;

/// Randomly replaces all bytes, changes a few bytes, changes the length, or does nothing.
fn corrupt_bytes(rng: &mut fastrand::Rng, bytes: &mut Vec<u8>) {
    let length = bytes.len();
    match rng.u8(..6) {
        0 => rng.fill(bytes),
        1 => (0..rng.u8(1..4)).for_each(|_| bytes[rng.usize(..length)] = rng.u8(..)),
        2 => bytes.resize_with(rng.usize(..2 * length), || rng.u8(..)),
        3 => bytes.resize_with(8 * rng.usize(..20), || rng.u8(..)),
        _ => {}
    }
}

#[tokio::test]
async fn corrupt_filter_causes_no_panic_and_no_excess_allocation() {
    let redis = RedisServer::start();
    let products = FilteredTable::new();
    let seawall = connect_with_long_timeout(redis.url()).await;
    wait_until_filter_active(&products.build_ready_cache(&seawall).await).await;
    let originals = [LOG_KEY, SNAPSHOT_KEY].map(|key| redis.query::<Vec<u8>>(&["GET", key]));
    // A successful scan would replace the corrupt filter with a new one.
    products.scans.set_failing(true);

    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let mut rng = fastrand::Rng::with_seed(8);
    let mut accepted_count = 0;
    for round in 0..100 {
        let [mut log, mut snapshot] = originals.clone();
        corrupt_bytes(&mut rng, &mut snapshot);
        let checksum = xxh3_64(&snapshot).to_be_bytes();
        if rng.bool() {
            // A matching checksum lets the corrupt snapshot reach the decoder.
            let fields = [checksum, (snapshot.len() as u64).to_be_bytes()];
            log[CHECKSUM_OFFSET..][..16].copy_from_slice(fields.as_flattened());
        }
        corrupt_bytes(&mut rng, &mut log);
        let mut pipeline = redis::pipe();
        pipeline
            .del("@seawall:{filter-row}:claim:row")
            .set(LOG_KEY, &log)
            .set(SNAPSHOT_KEY, &snapshot);
        pipeline.exec(&mut connection).unwrap();

        // The task that decodes the filter also marks the cache as ready, so a panic causes a
        // timeout.
        let cache = tokio::time::timeout(millis(30_000), products.build_ready_cache(&seawall))
            .await
            .unwrap_or_else(|_| panic!("the filter task stopped in round {round}"));
        cache.lookup(&rng.u64(..)).await.unwrap();
        let bytes = cache.stats().filter_bytes as usize;
        if bytes > 0 {
            assert!(bytes <= snapshot.len(), "round {round}");
            assert_eq!(log[CHECKSUM_OFFSET..][..8], xxh3_64(&snapshot[..bytes]).to_be_bytes());
            accepted_count += 1;
        }
    }
    assert!((10..90).contains(&accepted_count), "{accepted_count} of 100 filters were accepted");
}
