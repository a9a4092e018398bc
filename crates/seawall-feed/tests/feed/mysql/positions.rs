//! Tests of resuming at a stored position, and of detecting an invalid position.

use seawall_feed::Error;

use super::*;

const UPDATE_SQL: &str = "UPDATE product SET name = UUID() WHERE id = 1";

#[tokio::test]
async fn next_leader_resumes_across_a_rotation_and_a_server_restart() {
    let mysql = start_mysql("");
    let mut fixture = FeedFixture::start(open_source(&mysql).await, "product:id").await;
    mysql.execute("DELETE FROM product WHERE id = 2");
    let change = || {
        mysql.execute("FLUSH LOGS");
        mysql.restart();
        mysql.execute(UPDATE_SQL);
    };
    assert_eq!(fixture.collect_invalidated_keys_after_restart("1,2", change).await, "1");
}

#[tokio::test]
async fn purged_binlog_clears_the_cache_and_the_feed_continues() {
    let mysql = start_mysql("");
    let mut fixture = FeedFixture::start(open_source(&mysql).await, "product:id").await;
    let purge = || {
        mysql.execute(&format!("{UPDATE_SQL}; FLUSH LOGS"));
        testkit::wait_until_blocking("the old binlog files are purged", || {
            let last_file = mysql.query("SHOW BINARY LOGS").pop().unwrap().remove(0).unwrap();
            mysql.execute(&format!("PURGE BINARY LOGS TO '{last_file}'"));
            mysql.query("SHOW BINARY LOGS").len() == 1
        });
    };
    assert_eq!(fixture.collect_invalidated_keys_after_restart("1,2", purge).await, ALL_KEYS);
    assert_invalidated_keys(&fixture, &mysql, "1,2", &[(UPDATE_SQL, "1")]).await;
}

#[tokio::test]
async fn reset_binlog_with_the_same_file_and_offset_clears_the_cache() {
    let mysql = start_mysql("");
    let reset = if mysql.is_mariadb() { "RESET MASTER" } else { "RESET BINARY LOGS AND GTIDS" };
    let reset_and_update = || mysql.execute(&format!("{reset}; {UPDATE_SQL}"));
    reset_and_update();
    let mut fixture = FeedFixture::start(open_source(&mysql).await, "product:id").await;
    assert_eq!(
        fixture.collect_invalidated_keys_after_restart("1,2", reset_and_update).await,
        ALL_KEYS
    );
    assert_eq!(fixture.collect_invalidated_keys("1,2", reset_and_update).await, ALL_KEYS);
}

#[tokio::test]
async fn different_server_clears_the_cache() {
    let first = start_mysql("");
    let second = start_mysql("server_id = 2");
    let mut fixture = FeedFixture::start(open_source(&first).await, "product:id").await;
    fixture.set_source(open_source(&second).await);
    assert_eq!(fixture.collect_invalidated_keys_after_restart("1,2", || {}).await, ALL_KEYS);
}

#[tokio::test]
async fn old_events_with_a_newer_schema_leave_no_stale_entry() {
    let mysql = start_mysql("");
    let mut fixture = FeedFixture::start(open_source(&mysql).await, "product:id").await;
    let change =
        || mysql.execute(&format!("{UPDATE_SQL}; ALTER TABLE product ADD code TEXT FIRST"));
    assert_eq!(fixture.collect_invalidated_keys_after_restart("1,2", change).await, ALL_KEYS);
    assert_invalidated_keys(&fixture, &mysql, "1,2", &[(UPDATE_SQL, "1")]).await;
}

#[tokio::test]
async fn feed_detects_a_suspended_server_and_recovers() {
    let mysql = start_mysql("");
    let fixture = FeedFixture::start(open_source(&mysql).await, "product:id").await;
    mysql.suspend();
    let has_failed = async || matches!(fixture.feed().last_error(), Some(Error::Unavailable(_)));
    wait_until("the feed reports an error", has_failed).await;
    assert!(fixture.feed().is_stalled());
    mysql.resume();
    wait_until_caught_up(fixture.feed()).await;
    assert_invalidated_keys(&fixture, &mysql, "1,2", &[(UPDATE_SQL, "1")]).await;
}

#[tokio::test]
async fn dropped_feed_closes_its_dump_connection() {
    let mysql = start_mysql("");
    let count_dump_threads = || {
        mysql.query_value(
            "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE COMMAND = 'Binlog Dump'",
        )
    };
    let first = FeedFixture::start(open_source(&mysql).await, "product:id").await;
    let second = FeedFixture::start(open_source(&mysql).await, "product:id").await;
    wait_until("both sites have a dump thread", async || count_dump_threads() == "2").await;
    drop((first, second));
    wait_until("no dump thread remains", async || count_dump_threads() == "0").await;
}

/// Two servers usually also differ in the creation time of the binlog file. This test changes only
/// the server's identity.
#[tokio::test]
async fn different_server_identity_with_the_same_binlog_clears_the_cache() {
    let mysql = start_mysql("");
    // MySQL's identity is `server_uuid`, which cannot change at run time.
    if !mysql.is_mariadb() {
        return;
    }
    let mut fixture = FeedFixture::start(open_source(&mysql).await, "product:id").await;
    let change_identity = || mysql.execute("SET GLOBAL server_id = 2");
    let invalidated = fixture.collect_invalidated_keys_after_restart("1,2", change_identity).await;
    assert_eq!(invalidated, ALL_KEYS);
}
