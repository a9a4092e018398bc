//! Tests of stored positions, leader changes, multiple sites, and WAL retention by slots.

use super::*;

fn list_slot_names(postgres: &Postgres) -> String {
    postgres.query_value(
        "SELECT coalesce(string_agg(slot_name, ' ' ORDER BY slot_name), '')
         FROM pg_replication_slots",
    )
}

#[tokio::test]
async fn next_leader_resumes_without_a_clear() {
    let (postgres, redis) = start_servers();
    let first = ProductFixture::new(&postgres, &redis).await;
    let feed = start_feed(first.create_feed_builder()).await;
    postgres.execute("CREATE TABLE other ()");
    wait_until_position_stored(&postgres).await;
    let unrelated_row = first.read_row(&feed, 2).await;
    wait_for_local_value(&[&feed], &first.products, 1, "kettle").await;
    stop_feed(feed, &postgres).await;
    postgres.execute("UPDATE product SET name = 'whisk' WHERE id = 1");

    let second = ProductFixture::new(&postgres, &redis).await;
    let feed = start_feed(second.create_feed_builder()).await;
    assert_eq!(second.read_row(&feed, 2).await, unrelated_row);
    wait_for_local_value(&[&feed], &second.products, 1, "whisk").await;
    assert_eq!(list_slot_names(&postgres), "seawall_shop_1");
}

#[tokio::test]
async fn invalid_position_clears_the_cache_and_the_feed_continues() {
    let (postgres, redis) = start_servers();
    let mut name = "kettle".to_owned();
    for invalidate_position_sql in [
        "SELECT pg_drop_replication_slot('seawall_shop_1')",
        "SELECT pg_replication_slot_advance('seawall_shop_1', pg_current_wal_lsn())",
        "ALTER SYSTEM SET max_slot_wal_keep_size = 0 | SELECT pg_reload_conf() \
         | SELECT pg_switch_wal() | CHECKPOINT | SELECT pg_switch_wal() | CHECKPOINT",
        // The last iteration only verifies the recovery from the previous iteration.
        "",
    ] {
        let fixture = ProductFixture::new(&postgres, &redis).await;
        let feed = start_feed(fixture.create_feed_builder()).await;
        wait_for_local_value(&[&feed], &fixture.products, 1, &name).await;
        assert_eq!(list_slot_names(&postgres), "seawall_shop_1");
        postgres.execute("CREATE TABLE other (); DROP TABLE other");
        wait_until_position_stored(&postgres).await;
        stop_feed(feed, &postgres).await;
        name = fastrand::u64(..).to_string();
        postgres.execute(&format!("UPDATE product SET name = '{name}'"));
        invalidate_position_sql.split('|').for_each(|statement| postgres.execute(statement));
    }
}

#[tokio::test]
async fn promoted_standby_resets_the_position() {
    let (primary, redis) = start_servers();
    let fixture = ProductFixture::new(&primary, &redis).await;
    let feed = start_feed(fixture.create_feed_builder()).await;
    let standby = primary.start_standby("");
    wait_for_local_value(&[&feed], &fixture.products, 1, "kettle").await;
    wait_until_position_stored(&primary).await;
    stop_feed(feed, &primary).await;
    standby.execute("SELECT pg_promote()");
    standby.execute("UPDATE product SET name = 'whisk'");
    let fixture = ProductFixture::new(&standby, &redis).await;
    let feed = start_feed(fixture.create_feed_builder()).await;
    wait_for_local_value(&[&feed], &fixture.products, 1, "whisk").await;
    fixture.assert_write_propagates(&standby, &feed).await;
}

#[tokio::test]
async fn each_site_has_a_slot_and_is_independent_of_the_other_redis() {
    let (postgres, east_redis) = start_servers();
    let west_redis = RedisServer::start();
    let east = ProductFixture::new(&postgres, &east_redis).await;
    let west = ProductFixture::new(&postgres, &west_redis).await;
    let (east_feed, west_feed) = tokio::join!(
        start_feed(east.create_feed_builder()),
        start_feed(west.create_feed_builder())
    );
    let sites = [(&east, &east_feed, &east_redis), (&west, &west_feed, &west_redis)];
    for [(failed, failed_feed, redis), (other, other_feed, _)] in [sites, [sites[1], sites[0]]] {
        failed.assert_write_propagates(&postgres, failed_feed).await;
        redis.kill();
        wait_until("the site's feed is stalled", async || failed_feed.is_stalled()).await;
        other.assert_write_propagates(&postgres, other_feed).await;
        redis.restart();
        failed.assert_write_propagates(&postgres, failed_feed).await;
        other.assert_write_propagates(&postgres, other_feed).await;
    }
    assert_eq!(list_slot_names(&postgres), "seawall_shop_1 seawall_shop_2");
}

#[tokio::test]
async fn slot_releases_wal_when_only_other_tables_and_databases_change() {
    let (postgres, redis) = start_servers();
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let _feed = start_feed(fixture.create_feed_builder()).await;
    postgres.execute("CREATE TABLE other AS SELECT generate_series(1, 50000)");
    postgres.execute("CREATE DATABASE elsewhere");
    let end_lsn = postgres.query_value("SELECT pg_current_wal_insert_lsn()");
    wait_until("the slot has released the WAL", async || {
        // Without a checkpoint, the server logs a restart point for slots only every 15 s.
        postgres.execute("CHECKPOINT");
        tokio::time::sleep(MAX_STALENESS / 4).await;
        postgres
            .query_value(&format!("SELECT restart_lsn >= '{end_lsn}' FROM pg_replication_slots"))
            == "t"
    })
    .await;
}

fn write_one_gib_of_wal(postgres: &Postgres) {
    postgres.execute("ALTER SYSTEM SET wal_init_zero = off");
    postgres.execute("SELECT pg_reload_conf()");
    for _ in 0..65 {
        postgres.execute("SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()");
    }
}

#[tokio::test]
async fn stalled_feed_drops_its_lagging_slot() {
    let (postgres, redis) = start_servers();
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let feed = start_feed(fixture.create_feed_builder()).await;
    postgres.execute("ALTER TABLE product RENAME TO retired");
    wait_until_query_is_true(&postgres, "SELECT NOT active FROM pg_replication_slots").await;
    write_one_gib_of_wal(&postgres);
    wait_until_query_is_true(&postgres, "SELECT count(*) = 0 FROM pg_replication_slots").await;
    postgres.execute("ALTER TABLE retired RENAME TO product");
    fixture.assert_write_propagates(&postgres, &feed).await;
}

#[tokio::test]
async fn only_lagging_idle_slots_of_the_feed_are_dropped() {
    let (postgres, redis) = start_servers();
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let create_slot = |name| {
        postgres
            .execute(&format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"))
    };
    ["seawall_shop_1", "seawall_shop_2", "seawall_shop_2_1"].into_iter().for_each(create_slot);
    write_one_gib_of_wal(&postgres);
    create_slot("seawall_shop_3");
    let _feed = start_feed(fixture.create_feed_builder()).await;
    assert_eq!(list_slot_names(&postgres), "seawall_shop_1 seawall_shop_2_1 seawall_shop_3");
}

#[tokio::test]
async fn without_redis_each_instance_uses_a_temporary_slot() {
    let (postgres, _) = start_servers();
    let first = ProductFixture::from_instance(Seawall::local(), postgres.url()).await;
    let second = ProductFixture::from_instance(Seawall::local(), postgres.url()).await;
    let first_feed = start_feed(first.create_feed_builder()).await;
    let second_feed = start_feed(second.create_feed_builder()).await;
    first.assert_write_propagates(&postgres, &first_feed).await;
    postgres.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_replication");
    second.assert_write_propagates(&postgres, &second_feed).await;
    drop((first_feed, second_feed));
    wait_until_query_is_true(&postgres, "SELECT count(*) = 0 FROM pg_replication_slots").await;
}

#[tokio::test]
async fn concurrent_starts_without_redis_use_different_slot_names() {
    let (postgres, _) = start_servers();
    let start_instance = async |_| {
        let fixture = ProductFixture::from_instance(Seawall::local(), postgres.url()).await;
        let feed = fixture.create_feed_builder().start().await.unwrap();
        feed.ready().await;
        let error = feed.last_error().map(|error| error.to_string()).unwrap_or_default();
        assert!(!error.contains("already") && !error.contains("duplicate"), "{error}");
        wait_until_caught_up(&feed).await;
        (fixture, feed)
    };
    let _instances = futures_util::future::join_all((0..4).map(start_instance)).await;
    assert_eq!(list_slot_names(&postgres).split(' ').count(), 4);
}
