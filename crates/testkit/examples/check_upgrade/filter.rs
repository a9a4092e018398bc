//! The second server uses the Bloom filter that the first server built.

use testkit::wait_until_blocking;

use crate::fleet::MixedFleet;

/// What `scan_coupon_ids` in schema.sql logs.
const SCAN_LOG_MESSAGE: &str = "coupon scan started";

pub fn check_snapshot_is_reused(fleet: &MixedFleet) {
    wait_for_filter(fleet);
    // If the releases hashed keys differently, the filter would reject keys that exist.
    for id in (1..=1000).step_by(50) {
        let response = fleet.second.get(&format!("/coupon/{id}"));
        assert_eq!(response.status, 200, "coupon {id}: {response:?}");
    }
    let load_count = fleet.second.get_load_count("coupon");
    for id in 5000..5020 {
        fleet.second.assert_source(&format!("/coupon/{id}"), &["filter"]);
    }
    assert_eq!(fleet.second.get_load_count("coupon"), load_count, "loads of rejected keys");
    assert_one_scan(fleet);
}

pub fn check_added_keys_are_replicated(fleet: &MixedFleet) {
    wait_for_filter(fleet);
    for (id, writer, reader) in
        [(2001, &fleet.first, &fleet.second), (2002, &fleet.second, &fleet.first)]
    {
        let path = format!("/coupon/{id}");
        fleet.postgres.execute(&format!("INSERT INTO coupon VALUES ({id})"));
        reader.assert_source(&path, &["filter"]);
        writer.invalidate(&format!("coupon/keys/{id}"));
        wait_until_blocking(&format!("{path} passes the filter"), || {
            reader.get(&path).status == 200
        });
        // The key passed because it was added, and not because the filter failed open.
        reader.assert_source("/coupon/3000", &["filter"]);
    }
    assert_one_scan(fleet);
}

#[track_caller]
fn wait_for_filter(fleet: &MixedFleet) {
    wait_until_blocking("the second server uses the filter", || {
        fleet.second.get("/coupon/999999").get_source() == "filter"
    });
}

#[track_caller]
fn assert_one_scan(fleet: &MixedFleet) {
    let scan_count = fleet.postgres.read_log().matches(SCAN_LOG_MESSAGE).count();
    assert_eq!(scan_count, 1, "scans of the coupon table");
}
