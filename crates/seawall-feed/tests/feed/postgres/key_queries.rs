//! Tests of rules with a `keys` query, and of a cache that has two feeds.

use seawall_sql::KeyType;

use super::*;

const BRAND_SCHEMA_SQL: &str = "\
    CREATE TABLE brand (id int PRIMARY KEY, name text);
    INSERT INTO brand VALUES (10, 'Acme'), (20, 'Zenith')";

/// Builds a cache of products joined with their brands, and starts one feed for each table.
async fn start_join_feeds(fixture: &ProductFixture, key_query: &str) -> (RowCache, [Feed; 2]) {
    let sql = "SELECT product.*, brand.name AS brand, clock_timestamp() AS loaded \
               FROM product JOIN brand ON brand.id = brand_id WHERE product.id IN ({keys})";
    let cache = build_row_cache(&fixture.seawall, "branded", &fixture.database, sql).await;
    let key_query = fixture.database.related_keys(key_query, KeyType::Integer).await.unwrap();
    let builder = Feed::builder(&fixture.seawall, "brands", Source::database(&fixture.database));
    let brand_feed =
        start_feed(builder.invalidate(&cache, Rule::new("brand", "id").keys(key_query))).await;
    let product_feed = start_feed(
        fixture.create_empty_feed_builder().invalidate(&cache, Rule::new("product", "id")),
    )
    .await;
    wait_for_local_value(&[&brand_feed, &product_feed], &cache, 1, "Acme").await;
    (cache, [brand_feed, product_feed])
}

#[tokio::test]
async fn key_query_invalidates_its_keys_or_clears_the_cache_above_the_row_limit() {
    let (postgres, redis) = start_servers();
    postgres.execute(BRAND_SCHEMA_SQL);
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let key_query = "SELECT generate_series(id, CASE WHEN name = 'wide' THEN 200000 ELSE id END, 2) \
                FROM product WHERE brand_id IN ({keys}) \
                UNION ALL SELECT -1 FROM product WHERE name = 'wide'";
    let (cache, [brand_feed, product_feed]) = start_join_feeds(&fixture, key_query).await;
    let read_unrelated_row = async || {
        wait_until_fresh(&[&brand_feed, &product_feed]).await;
        cache.get(&2).await.unwrap().unwrap().to_string()
    };
    let original_row = read_unrelated_row().await;
    postgres.execute("UPDATE brand SET name = 'Apex' WHERE id = 10");
    wait_for_local_value(&[&brand_feed, &product_feed], &cache, 1, "Apex").await;
    postgres.execute("UPDATE product SET name = 'wide' WHERE id = 1");
    wait_for_local_value(&[&brand_feed, &product_feed], &cache, 1, "wide").await;
    wait_until_caught_up(&brand_feed).await;
    assert_eq!(read_unrelated_row().await, original_row);

    postgres.execute("UPDATE brand SET name = 'Acorn' WHERE id = 10");
    wait_until("the cache is cleared", async || read_unrelated_row().await != original_row).await;
    wait_until_caught_up(&brand_feed).await;
    assert!(cache.stats().invalidations < 100_000);
}

#[tokio::test]
async fn failed_key_query_clears_the_cache() {
    let (postgres, redis) = start_servers();
    postgres.execute(BRAND_SCHEMA_SQL);
    let fixture = ProductFixture::new(&postgres, &redis).await;
    let key_query = "SELECT id / (id - id) FROM product WHERE brand_id IN ({keys})";
    let (cache, [brand_feed, product_feed]) = start_join_feeds(&fixture, key_query).await;
    postgres.execute("UPDATE brand SET name = 'Apex' WHERE id = 10");
    wait_until_caught_up(&brand_feed).await;
    wait_for_local_value(&[&brand_feed, &product_feed], &cache, 1, "Apex").await;
}
