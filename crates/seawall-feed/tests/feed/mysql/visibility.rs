//! Tests that a key is invalidated only after its write is visible to new queries.

use std::time::Duration;

use seawall_feed::{Feed, Rule};
use testkit::RedisServer;

use super::*;

async fn start_product_feed(mysql: &MySql, redis: &RedisServer) -> (RowCache, Feed) {
    let seawall = connect_instance(redis).await;
    let database = open_database(mysql.url()).await;
    let sql = "SELECT id, name FROM product WHERE id IN ({keys})";
    let products = build_row_cache(&seawall, "product", &database, sql).await;
    let feed = Feed::builder(&seawall, "shop", Source::database(&database));
    let feed = start_feed(feed.invalidate(&products, Rule::new("product", "id"))).await;
    (products, feed)
}

#[tokio::test]
async fn value_read_during_a_transaction_is_invalidated_at_the_commit() {
    let mysql = start_mysql("");
    let redis = RedisServer::start();
    let (products, feed) = start_product_feed(&mysql, &redis).await;
    let writer = mysql.connect();
    writer.execute("BEGIN; UPDATE product SET name = 'whisk' WHERE id = 1");
    wait_until_caught_up(&feed).await;
    wait_for_local_value(&[&feed], &products, 1, "kettle").await;
    writer.execute("COMMIT");
    wait_for_local_value(&[&feed], &products, 1, "whisk").await;
}

#[tokio::test]
async fn commit_that_waits_for_a_replica_is_invalidated_after_the_wait() {
    // MariaDB logs a checkpoint when the commits of the previous file are flushed to disk.
    let checkpoint = [
        "UPDATE product SET name = 'grill' WHERE id = 2; FLUSH BINARY LOGS",
        "SET GLOBAL innodb_flush_log_at_trx_commit = 1; SET sql_log_bin = 0;
         INSERT INTO product (id) VALUES (3)",
    ];
    for (config, [setup_sql, concurrent_sql]) in [
        ("", ["DO 0"; 2]),
        // GTIDs are disabled on MySQL, and the write causes a rotation.
        ("loose_gtid_mode = OFF\nmax_binlog_size = 4096", ["DO 0"; 2]),
        ("innodb_flush_log_at_timeout = 2700", checkpoint),
    ] {
        let mysql = start_mysql(config);
        let redis = RedisServer::start();
        mysql.execute("ALTER TABLE product ADD filler TEXT");
        let role = if mysql.is_mariadb() { "master" } else { "source" };
        if role == "source" {
            mysql.execute("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'");
        }
        let (products, feed) = start_product_feed(&mysql, &redis).await;
        wait_for_local_value(&[&feed], &products, 1, "kettle").await;
        mysql.execute(setup_sql);
        let set_variable =
            |suffix| mysql.execute(&format!("SET GLOBAL rpl_semi_sync_{role}_{suffix}"));
        ["wait_point = AFTER_SYNC", "timeout = 3000", "enabled = ON"]
            .into_iter()
            .for_each(set_variable);
        let writer = mysql.connect();
        let write = "UPDATE product SET name = 'whisk', filler = REPEAT('x', 5000) WHERE id = 1";
        let write_task = tokio::task::spawn_blocking(move || writer.execute(write));
        let get_status = |suffix| {
            mysql.query(&format!("SHOW STATUS LIKE 'Rpl_semi_sync_{role}_{suffix}'"))[0][1].clone()
        };
        let is_commit_waiting =
            async || write_task.is_finished() || get_status("wait_sessions").unwrap() == "1";
        wait_until("the commit waits", is_commit_waiting).await;
        mysql.execute(concurrent_sql);
        // After a premature invalidation, these reads would cache the old row until its TTL.
        while !write_task.is_finished() {
            products.get(&1).await.unwrap();
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        assert_eq!(get_status("no_times").unwrap(), "1", "the commit did not wait");
        wait_until_caught_up(&feed).await;
        wait_for_local_value(&[&feed], &products, 1, "whisk").await;
    }
}
