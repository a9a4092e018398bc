//! An invalidation on the first server removes the local entries of the second server. No feed
//! covers these caches, so only the invalidation can make a write visible.

use crate::fleet::{HIT, MixedFleet};

/// The text that each check writes to its rows.
const NEW_TEXT: &str = "updated";

pub fn check_key(fleet: &MixedFleet) {
    let update = format!("UPDATE product SET name = '{NEW_TEXT}' WHERE id IN (2, 3)");
    assert_invalidation_is_shared(fleet, &update, "product/keys/2", &["/product/2"], "/product/3");
}

pub fn check_tag(fleet: &MixedFleet) {
    let update = format!("UPDATE post SET body = '{NEW_TEXT}' WHERE author IN ('bob', 'cyd')");
    let scope = "timeline/tags/author:bob";
    let paths = ["/timeline/bob/1", "/timeline/bob/2"];
    assert_invalidation_is_shared(fleet, &update, scope, &paths, "/timeline/cyd/1");
}

pub fn check_clear(fleet: &MixedFleet) {
    let update = format!(
        "UPDATE category SET name = '{NEW_TEXT}'; UPDATE product SET name = '{NEW_TEXT}' WHERE id = 4"
    );
    let paths = ["/category/1", "/category/2"];
    assert_invalidation_is_shared(fleet, &update, "category", &paths, "/product/4");
}

/// `update` changes the rows of all the paths, but `scope` excludes `unaffected_path`.
#[track_caller]
fn assert_invalidation_is_shared(
    fleet: &MixedFleet,
    update: &str,
    scope: &str,
    invalidated_paths: &[&str],
    unaffected_path: &str,
) {
    let assert_old_value_is_cached = |path: &str| {
        let response = fleet.second.assert_source(path, HIT);
        assert!(!response.body.contains(NEW_TEXT), "{path} was reloaded: {response:?}");
    };
    for path in invalidated_paths.iter().chain([&unaffected_path]) {
        fleet.cache_on_both_servers(path);
    }
    fleet.postgres.execute(update);
    for path in invalidated_paths {
        assert_old_value_is_cached(path);
    }

    fleet.first.invalidate(scope);
    for path in invalidated_paths {
        fleet.second.wait_for_body(path, NEW_TEXT);
        // The first server must accept the entry that the second server stored after the
        // invalidation, under the new generation of the tag or the cache.
        let response = fleet.first.assert_source(path, &["redis"]);
        assert!(response.body.contains(NEW_TEXT), "{path} is stale: {response:?}");
    }
    assert_old_value_is_cached(unaffected_path);
}
