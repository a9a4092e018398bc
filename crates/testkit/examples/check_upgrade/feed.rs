//! The second server follows the feed that the first server leads, and then takes over.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use testkit::wait_until_blocking;

use crate::fleet::{HIT, MAX_STALENESS, MixedFleet};

pub fn check_follower_stays_fresh(fleet: &MixedFleet) {
    let follower = &fleet.second;
    follower.wait_for_feed();
    fleet.cache_on_both_servers("/price/1");
    let load_count = follower.get_load_count("price");
    // A follower that cannot read the leader's watermark treats the feed as stalled, and then an
    // entry is fresh for only `max_staleness`.
    sleep(MAX_STALENESS + Duration::from_secs(1));
    follower.wait_for_feed();
    follower.assert_source("/price/1", HIT);
    assert_eq!(follower.get_load_count("price"), load_count, "follower's loads");

    fleet.postgres.execute("UPDATE price SET cents = 111 WHERE id = 1");
    follower.wait_for_feed();
    follower.wait_for_body("/price/1", r#""cents":111"#);
    assert_first_server_leads(fleet);
    assert!(fleet.first.get_invalidation_count("price") > 0, "the leader invalidated no key");
    assert_eq!(follower.get_invalidation_count("price"), 0, "follower's invalidations");
}

pub fn check_failover(fleet: &MixedFleet) {
    let follower = &fleet.second;
    let unchanged_entries = [("price", "/price/3"), ("price_history", "/price-history/3/1")];
    follower.wait_for_feed();
    fleet.cache_on_both_servers("/price/2");
    for (_, path) in unchanged_entries {
        fleet.cache_on_both_servers(path);
    }
    // The leader stores a position `max_staleness` after reaching it. A position without the cache
    // fingerprints, as stored at startup, would make any successor clear the caches.
    wait_until_blocking("the leader has stored a position for the caches", || {
        fleet.read_feed_position().is_some_and(|position| position.contains("price_history"))
    });
    assert_first_server_leads(fleet);

    // The follower is suspended so that no server reads the feed when the write commits. Only a
    // leader that resumes from the stored position can see that write.
    follower.send_signal(Signal::STOP);
    fleet.first.shut_down();
    fleet.postgres.execute("UPDATE price SET cents = 222 WHERE id = 2");
    follower.send_signal(Signal::CONT);

    // No key is read until the feed has caught up, because a stalled feed causes reloads.
    follower.wait_for_feed();
    let lease_token = fleet.read_feed_lease_token().expect("the feed has no leader");
    assert_ne!(lease_token, fleet.first_lease_token, "the lease did not change its holder");
    assert!(follower.get_invalidation_count("price") > 0, "the new leader invalidated no key");
    let response = follower.assert_source("/price/2", &["miss"]);
    assert_eq!(response.parse_json()["cents"], 222, "the new leader missed a write");
    for (cache, path) in unchanged_entries {
        let load_count = follower.get_load_count(cache);
        follower.assert_source(path, HIT);
        assert_eq!(follower.get_load_count(cache), load_count, "{cache} was cleared");
    }

    fleet.postgres.execute("UPDATE price SET cents = 333 WHERE id = 3");
    follower.wait_for_feed();
    assert_eq!(follower.assert_source("/price/3", &["miss"]).parse_json()["cents"], 333);
}

#[track_caller]
fn assert_first_server_leads(fleet: &MixedFleet) {
    let lease_token = fleet.read_feed_lease_token();
    assert_eq!(lease_token.as_ref(), Some(&fleet.first_lease_token), "the feed's leader changed");
}
