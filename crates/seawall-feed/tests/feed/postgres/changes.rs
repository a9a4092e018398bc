//! Tests which keys each kind of write invalidates, and when.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use seawall::{Filter, Keys};
use seawall_sql::KeyType;
use tokio::time::sleep;

use super::*;

#[tokio::test]
async fn each_kind_of_write_invalidates_only_its_keys_on_every_instance() {
    let (postgres, redis) = start_servers();
    let first = ProductFixture::new(&postgres, &redis).await;
    let second = ProductFixture::new(&postgres, &redis).await;
    let leader = start_feed(first.create_feed_builder()).await;
    let follower = start_feed(second.create_feed_builder()).await;
    let unrelated_row = second.read_row(&follower, 2).await;
    let wait_for_names = async |[name_1, name_3]: [&str; 2]| {
        for (fixture, feed) in [(&first, &leader), (&second, &follower)] {
            wait_for_local_value(&[feed], &fixture.products, 1, name_1).await;
            wait_for_local_value(&[feed], &fixture.products, 3, name_3).await;
        }
    };
    wait_for_names(["kettle", ""]).await;
    for (write, expected_names) in [
        ("UPDATE product SET name = 'théière' WHERE id = 1", ["théière", ""]),
        ("UPDATE product SET id = 3 WHERE id = 1", ["", "théière"]),
        ("INSERT INTO product VALUES (1, 'whisk')", ["whisk", "théière"]),
        ("DELETE FROM product WHERE id <> 2", ["", ""]),
    ] {
        postgres.execute(write);
        wait_for_names(expected_names).await;
    }
    wait_until_caught_up(&follower).await;
    assert_eq!(second.read_row(&follower, 2).await, unrelated_row);
    postgres.execute("TRUNCATE product");
    wait_for_local_value(&[&follower], &second.products, 2, "").await;
}

#[tokio::test]
async fn insert_adds_its_key_to_the_filter() {
    let (postgres, redis) = start_servers();
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let filter = Filter::new(Keys::list(async || std::io::Result::Ok(vec![1, 2])));
    let cache = fixture.seawall.cache::<i64, i64>("filtered").filter(filter.verify_per_second(0));
    let cache = cache.loader(async |id| std::io::Result::Ok(Some(id))).build().unwrap();
    let feed = start_feed(
        fixture.create_empty_feed_builder().invalidate(&cache, Rule::new("product", "id")),
    )
    .await;
    // The filter of a stalled feed passes every key, which would hide a missed insert.
    let is_filtered = async |id| {
        wait_until_fresh(&[&feed]).await;
        cache.lookup(&id).await.unwrap().source() == seawall::Source::Filter
    };
    wait_until("the filter is active", async || is_filtered(fastrand::i64(9..)).await).await;
    assert!(is_filtered(3).await);
    postgres.execute("INSERT INTO product VALUES (3, 'whisk')");
    wait_until("the filter passes the new key", async || !is_filtered(3).await).await;
    assert!(cache.get(&3).await.unwrap().is_some());
    // The filter must have added key 3, and not stopped rejecting keys altogether.
    wait_until("the filter is still active", async || is_filtered(fastrand::i64(9..)).await).await;
}

#[tokio::test]
async fn updated_column_invalidates_the_old_and_new_keys_in_a_second_cache() {
    let (postgres, redis) = start_servers();
    postgres.execute("ALTER TABLE product REPLICA IDENTITY FULL");
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let sql = "SELECT brand_id AS id, string_agg(name, '+' ORDER BY name) AS names FROM product \
               WHERE brand_id IN ({keys}) GROUP BY 1";
    let lists = build_row_cache(&fixture.seawall, "list", &fixture.database, sql).await;
    let feed = start_feed(
        fixture.create_feed_builder().invalidate(&lists, Rule::new("product", "brand_id")),
    )
    .await;
    wait_for_local_value(&[&feed], &lists, 10, "kettle").await;
    wait_for_local_value(&[&feed], &lists, 20, "toaster").await;
    wait_for_local_value(&[&feed], &fixture.products, 1, ":10,").await;
    postgres.execute("INSERT INTO product VALUES (3, 'nameless', NULL)");
    postgres.execute("UPDATE product SET brand_id = 20 WHERE id = 1");
    wait_for_local_value(&[&feed], &lists, 10, "").await;
    wait_for_local_value(&[&feed], &lists, 20, "kettle+toaster").await;
    wait_for_local_value(&[&feed], &fixture.products, 1, ":20,").await;
}

#[tokio::test]
async fn value_read_during_a_transaction_is_invalidated_at_the_commit() {
    let (postgres, redis) = start_servers();
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let feed = start_feed(fixture.create_feed_builder()).await;
    let writer = postgres.connect();
    writer.execute("BEGIN; UPDATE product SET name = 'whisk' WHERE id = 1");
    // The unflushed WAL of the open transaction must not stall the feed.
    for _ in 0..2 {
        wait_until_caught_up(&feed).await;
    }
    wait_for_local_value(&[&feed], &fixture.products, 1, "kettle").await;
    writer.execute("COMMIT");
    wait_for_local_value(&[&feed], &fixture.products, 1, "whisk").await;
}

#[tokio::test]
async fn commit_that_waits_for_a_standby_is_invalidated_when_visible() {
    let postgres = Postgres::start_with_config(
        "synchronous_standby_names = 'missing'\nsynchronous_commit = local",
    );
    postgres.execute(SCHEMA_SQL);
    let redis = RedisServer::start();
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let feed = start_feed(fixture.create_feed_builder()).await;
    wait_for_local_value(&[&feed], &fixture.products, 1, "kettle").await;
    let writer = postgres.connect();
    writer.execute("SET synchronous_commit = on");
    let write_thread = std::thread::spawn(move || {
        writer.execute("UPDATE product SET name = 'whisk' WHERE id = 1")
    });
    let from_waiting_sessions = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    wait_until_query_is_true(&postgres, &format!("SELECT count(*) = 1 {from_waiting_sessions}"))
        .await;
    let is_wal_sent_sql =
        "SELECT min(sent_lsn) >= pg_current_wal_flush_lsn() FROM pg_stat_replication";
    wait_until_query_is_true(&postgres, is_wal_sent_sql).await;
    // After a premature invalidation, the next read would cache the old row until its TTL.
    sleep(Duration::from_millis(300)).await;
    populate_local_value(&fixture.products, 1, "kettle").await;
    postgres.execute(&format!("SELECT pg_cancel_backend(pid) {from_waiting_sessions}"));
    write_thread.join().unwrap();
    wait_until_caught_up(&feed).await;
    wait_for_local_value(&[&feed], &fixture.products, 1, "whisk").await;
}

#[tokio::test]
async fn large_transaction_invalidates_its_first_and_last_rows() {
    let (postgres, redis) = start_servers();
    postgres.execute("INSERT INTO product SELECT n, 'old' FROM generate_series(3, 100000) AS n");
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let feed = start_feed(fixture.create_feed_builder()).await;
    for id in [3, 100_000] {
        wait_for_local_value(&[&feed], &fixture.products, id, "old").await;
    }
    postgres.execute("UPDATE product SET name = 'new'");
    wait_until_caught_up(&feed).await;
    assert_eq!(fixture.products.stats().invalidations, 100_000);
    for id in [3, 100_000] {
        wait_for_local_value(&[&feed], &fixture.products, id, "new").await;
    }
}

#[tokio::test]
async fn quoted_names_and_toasted_keys_are_supported() {
    let (postgres, redis) = start_servers();
    postgres.execute(
        r#"CREATE SCHEMA "My Shop";
        CREATE TABLE "My Shop"."It'em" ("Code" text PRIMARY KEY, name text);
        ALTER TABLE "My Shop"."It'em" ALTER "Code" SET STORAGE EXTERNAL;
        INSERT INTO "My Shop"."It'em" VALUES (repeat('键', 800), 'kettle'), ('a b', 'toaster')"#,
    );
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let sql = r#"SELECT "Code" AS id, name FROM "My Shop"."It'em" WHERE "Code" IN ({keys})"#;
    let items: RowCache<String> = build_row_cache_with_key_type(
        &fixture.seawall,
        "item",
        &fixture.database,
        sql,
        KeyType::Text,
    )
    .await;
    let feed = Feed::builder(&fixture.seawall, "My-Shop", Source::database(&fixture.database))
        .invalidate(&items, Rule::new("My Shop.It'em", "Code"))
        .invalidate(&fixture.products, Rule::new(" PUBLIC.Product", "ID"))
        .invalidate(&fixture.products, Rule::new("product", "id"));
    let feed = start_feed(feed).await;
    fixture.assert_write_propagates(&postgres, &feed).await;

    wait_for_local_value(&[&feed], &items, "a b".into(), "toaster").await;
    postgres.execute(r#"UPDATE "My Shop"."It'em" SET name = 'whisk' WHERE name = 'kettle'"#);
    wait_until_caught_up(&feed).await;
    wait_until_fresh(&[&feed]).await;
    assert_eq!(items.lookup("a b").await.unwrap().source(), seawall::Source::Local);
    postgres.execute(r#"UPDATE "My Shop"."It'em" SET name = 'grill'"#);
    wait_for_local_value(&[&feed], &items, "a b".into(), "grill").await;
}

#[tokio::test]
async fn each_column_type_is_formatted_as_the_key_of_a_read() {
    let (postgres, redis) = start_servers();
    let fixture = ProductFixture::new(&postgres, &redis).await;
    postgres.execute(
        "CREATE DOMAIN code AS char(5); CREATE EXTENSION citext;
         ALTER DATABASE shop SET timezone = 'Asia/Tokyo'",
    );
    let uuid = "00000000-0000-0000-0000-00000000000a";
    let mut builder = fixture.create_empty_feed_builder();
    let mut caches = Vec::new();
    for (column_type, value, key_type, key) in [
        ("char(5)", "ab", KeyType::Text, "ab"),
        ("numeric(9, 2)", "70", KeyType::Integer, "70"),
        ("uuid", uuid, KeyType::Uuid, uuid),
        ("bytea", "é", KeyType::Text, "é"),
        ("bytea", &format!("\\x{}", uuid.replace('-', "")), KeyType::Uuid, uuid),
        ("code", "ab", KeyType::Text, "ab"),
        ("citext", "Ab", KeyType::Text, "Ab"),
        ("timestamp", "2024-02-29 12:00:00.50", KeyType::Text, "2024-02-29T12:00:00.5"),
        ("timestamptz", "2024-02-29 12:00+01", KeyType::Text, "2024-02-29T11:00:00Z"),
    ] {
        let table = format!("t{}", caches.len());
        postgres.execute(&format!(
            "CREATE TABLE {table} (id {column_type} PRIMARY KEY, name text);
             INSERT INTO {table} VALUES ('{value}', 'old')"
        ));
        let sql = format!("SELECT * FROM {table} WHERE id IN ({{keys}})");
        let cache: RowCache<String> = build_row_cache_with_key_type(
            &fixture.seawall,
            &table,
            &fixture.database,
            &sql,
            key_type,
        )
        .await;
        builder = builder.invalidate(&cache, Rule::new(&table, "id"));
        caches.push((table, cache, key));
    }
    let feed = start_feed(builder).await;
    for (table, cache, key) in caches {
        wait_for_local_value(&[&feed], &cache, key.into(), "old").await;
        postgres.execute(&format!("UPDATE {table} SET name = 'new'"));
        wait_for_local_value(&[&feed], &cache, key.into(), "new").await;
    }
}

#[tokio::test]
async fn suspended_wal_sender_stalls_the_feed_and_is_replaced() {
    let (postgres, redis) = start_servers();
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let feed = start_feed(fixture.create_feed_builder()).await;
    wait_for_local_value(&[&feed], &fixture.products, 1, "kettle").await;
    let sender_pid = postgres.query_value("SELECT pid FROM pg_stat_replication").parse().unwrap();
    let send_signal = |signal| kill_process(Pid::from_raw(sender_pid).unwrap(), signal).unwrap();
    send_signal(Signal::STOP);
    postgres.execute("UPDATE product SET name = 'whisk' WHERE id = 1");
    wait_until("the feed reports the timeout", async || feed.last_error().is_some()).await;
    // This read expects the reload of a stale entry, and no invalidation.
    let was_stalled = feed.is_stalled();
    let row = fixture.products.get(&1).await.unwrap().unwrap();
    send_signal(Signal::CONT);
    assert!(was_stalled && row.contains("whisk"), "{row}");
    fixture.assert_write_propagates(&postgres, &feed).await;
    assert_eq!(feed.last_error(), None);
}
