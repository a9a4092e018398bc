//! Tests of statements that change rows, or hide row changes, without a replication message.

use super::*;

#[tokio::test]
async fn schema_change_clears_the_cache_and_the_feed_continues() {
    let (postgres, redis) = start_servers();
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let feed = start_feed(fixture.create_feed_builder()).await;
    fixture.assert_write_propagates(&postgres, &feed).await;
    for (sql, expected) in [
        ("ALTER TABLE product ADD colour text DEFAULT 'teal'", "teal"),
        ("ALTER TABLE product ALTER colour TYPE text USING upper(colour)", "TEAL"),
        (
            "CREATE TABLE next (name text, id int PRIMARY KEY); INSERT INTO next VALUES ('swap', 1);
             ALTER TABLE product RENAME TO last; ALTER TABLE next RENAME TO product",
            "swap",
        ),
        (&format!("DROP TABLE product; {SCHEMA_SQL}"), "kettle"),
        ("ALTER PUBLICATION seawall_shop DROP TABLE product; UPDATE product SET name = 'out'", "out"),
        (
            "ALTER PUBLICATION seawall_shop SET (publish = 'insert');
             UPDATE product SET name = 'mute'",
            "mute",
        ),
        ("DROP PUBLICATION seawall_shop; UPDATE product SET name = 'gone'", "gone"),
    ] {
        postgres.execute(sql);
        wait_until_caught_up(&feed).await;
        wait_for_local_value(&[&feed], &fixture.products, 1, expected).await;
        fixture.assert_write_propagates(&postgres, &feed).await;
    }
}

#[tokio::test]
async fn offline_schema_change_clears_the_cache_but_maintenance_does_not() {
    let (postgres, redis) = start_servers();
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let feed = start_feed(fixture.create_feed_builder()).await;
    let row = fixture.read_row(&feed, 1).await;
    for maintenance_sql in [
        "VACUUM FULL product",
        "GRANT SELECT ON product TO PUBLIC",
        "CREATE INDEX ON product (name)",
    ] {
        postgres.execute(maintenance_sql);
    }
    wait_until_position_stored(&postgres).await;
    wait_until_caught_up(&feed).await;
    assert_eq!(fixture.read_row(&feed, 1).await, row);

    stop_feed(feed, &postgres).await;
    postgres.execute("ALTER TABLE product ADD colour text DEFAULT 'teal'");
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let feed = start_feed(fixture.create_feed_builder()).await;
    wait_for_local_value(&[&feed], &fixture.products, 1, "teal").await;
}

#[tokio::test]
async fn write_that_began_before_its_table_was_published_is_not_missed() {
    let (postgres, redis) = start_servers();
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let feed = start_feed(fixture.create_feed_builder()).await;
    let writer = postgres.connect();
    postgres.execute("ALTER PUBLICATION seawall_shop DROP TABLE product");
    writer.execute("BEGIN; UPDATE product SET name = 'whisk' WHERE id = 1");
    wait_until_query_is_true(&postgres, "SELECT count(*) = 1 FROM pg_publication_tables").await;
    tokio::time::sleep(MAX_STALENESS / 2).await;
    populate_local_value(&fixture.products, 1, "kettle").await;
    writer.execute("COMMIT");
    wait_until_caught_up(&feed).await;
    wait_for_local_value(&[&feed], &fixture.products, 1, "whisk").await;
}

#[tokio::test]
async fn table_without_a_replica_identity_is_unpublished_so_that_updates_succeed() {
    let (postgres, redis) = start_servers();
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let feed = start_feed(fixture.create_feed_builder()).await;
    postgres.execute("ALTER TABLE product DROP CONSTRAINT product_pkey");
    let suggests_fix =
        |error: seawall_feed::Error| error.to_string().contains("REPLICA IDENTITY FULL");
    wait_until("the error suggests a fix", async || feed.last_error().is_some_and(suggests_fix))
        .await;
    postgres.execute("UPDATE product SET name = 'whisk'");
    wait_until("the feed is stalled", async || feed.is_stalled()).await;
    postgres.execute("ALTER TABLE product REPLICA IDENTITY FULL");
    fixture.assert_write_propagates(&postgres, &feed).await;
}

#[tokio::test]
async fn attached_and_dropped_partitions_are_tracked() {
    let postgres = Postgres::start();
    let redis = RedisServer::start();
    postgres.execute(
        "CREATE TABLE product (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF product FOR VALUES FROM (0) TO (10);
         CREATE TABLE high (name text, id int PRIMARY KEY);
         INSERT INTO low VALUES (1, 'kettle'); INSERT INTO high VALUES ('toaster', 11)",
    );
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let feed = start_feed(fixture.create_feed_builder()).await;
    fixture.assert_write_propagates(&postgres, &feed).await;
    wait_for_local_value(&[&feed], &fixture.products, 11, "").await;
    for (sql, expected) in [
        ("ALTER TABLE product ATTACH PARTITION high FOR VALUES FROM (10) TO (20)", "toaster"),
        ("UPDATE product SET name = 'whisk'", "whisk"),
        ("TRUNCATE high", ""),
        ("UPDATE product SET id = 11", "whisk"),
        ("DROP TABLE high", ""),
    ] {
        postgres.execute(sql);
        wait_until_caught_up(&feed).await;
        wait_for_local_value(&[&feed], &fixture.products, 11, expected).await;
    }
}
