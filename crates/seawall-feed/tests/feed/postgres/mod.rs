//! Tests of the PostgreSQL connector, and of the behavior that all connectors share.

mod changes;
mod key_queries;
mod schema;
mod slots;
mod validation;

use seawall::Seawall;
use seawall_feed::{Feed, FeedBuilder, Rule, Source};
use seawall_sql::Database;
use testkit::{Postgres, RedisServer, wait_until};

use crate::setup::*;

const SCHEMA_SQL: &str = "\
    CREATE TABLE product (id int PRIMARY KEY, name text, brand_id int);
    INSERT INTO product VALUES (1, 'kettle', 10), (2, 'toaster', 20)";

/// The `loaded` column reveals whether a row was reloaded.
const PRODUCT_QUERY: &str =
    "SELECT *, clock_timestamp() AS loaded FROM product WHERE id IN ({keys})";

/// One instance with a cache of products.
struct ProductFixture {
    seawall: Seawall,
    database: Database,
    products: RowCache,
}

fn start_servers() -> (Postgres, RedisServer) {
    let postgres = Postgres::start();
    postgres.execute(SCHEMA_SQL);
    (postgres, RedisServer::start())
}

impl ProductFixture {
    async fn new(postgres: &Postgres, redis: &RedisServer) -> Self {
        Self::from_instance(connect_instance(redis).await, postgres.url()).await
    }

    async fn from_instance(seawall: Seawall, url: String) -> Self {
        let database = open_database(url).await;
        Self {
            products: build_row_cache(&seawall, "product", &database, PRODUCT_QUERY).await,
            seawall,
            database,
        }
    }

    fn create_empty_feed_builder(&self) -> FeedBuilder {
        Feed::builder(&self.seawall, "shop", Source::database(&self.database))
    }

    fn create_feed_builder(&self) -> FeedBuilder {
        self.create_empty_feed_builder().invalidate(&self.products, Rule::new("product", "id"))
    }

    /// Writes product 1 twice. The first write caches a known value, which the second write must
    /// invalidate.
    async fn assert_write_propagates(&self, postgres: &Postgres, feed: &Feed) {
        for _ in 0..2 {
            let name = fastrand::u64(..).to_string();
            postgres.execute(&format!("UPDATE product SET name = '{name}' WHERE id = 1"));
            wait_until_caught_up(feed).await;
            wait_for_local_value(&[feed], &self.products, 1, &name).await;
        }
    }

    /// Reads the row of `id` at a time when its entry cannot be stale.
    async fn read_row(&self, feed: &Feed, id: i64) -> String {
        wait_until_fresh(&[feed]).await;
        self.products.get(&id).await.unwrap().unwrap().to_string()
    }
}

async fn wait_until_query_is_true(postgres: &Postgres, query: &str) {
    wait_until(query, async || postgres.query_value(query) == "t").await;
}

/// Waits until the stored position is past every write before this call.
async fn wait_until_position_stored(postgres: &Postgres) {
    let end_lsn = postgres.query_value("SELECT pg_current_wal_flush_lsn()");
    let query = format!("SELECT min(confirmed_flush_lsn) >= '{end_lsn}' FROM pg_replication_slots");
    wait_until_query_is_true(postgres, &query).await;
}

async fn stop_feed(feed: Feed, postgres: &Postgres) {
    drop(feed);
    wait_until_query_is_true(
        postgres,
        "SELECT count(*) = 0 FROM pg_replication_slots WHERE active",
    )
    .await;
}
