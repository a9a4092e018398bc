//! Golden tests of the checkpoint that a feed stores in Redis.
//!
//! Instances of different releases share a checkpoint during a rolling deploy. Every expected
//! value in this file was produced by release 0.1.0 and must not change.

use std::time::Duration;

use seawall::{Cache, Seawall};
use seawall_feed::{Feed, Rule, Source};
use testkit::{RedisServer, wait_until};

use crate::setup::{TTL, connect_instance, start_feed};

const CHECKPOINT_KEY: &str = "@seawall:{feed-shop}:position:shop";

fn build_cache(seawall: &Seawall, name: &str) -> Cache<String, u64> {
    let loader = async |_: String| std::io::Result::Ok(Some(1));
    seawall.cache(name).ttl(TTL).loader(loader).build().unwrap()
}

/// Starts the feed `shop` with one rule for the column `product.id`.
async fn start_product_feed(redis: &RedisServer, source: Source) -> Feed {
    let seawall = connect_instance(redis).await;
    let builder = Feed::builder(&seawall, "shop", source);
    start_feed(builder.invalidate(&build_cache(&seawall, "product"), Rule::new("product", "id")))
        .await
}

/// Waits for a checkpoint that lists the feed's caches. Returns its position and its JSON text.
async fn read_checkpoint(redis: &RedisServer) -> (String, String) {
    let mut json = String::new();
    wait_until("the checkpoint lists the caches", async || {
        json = redis.query::<Option<String>>(&["GET", CHECKPOINT_KEY]).unwrap_or_default();
        json.contains(r#""caches":[""#)
    })
    .await;
    let remaining = json.strip_prefix(r#"{"format":1,"position":""#).expect(&json);
    (remaining.split_once('"').unwrap().0.to_owned(), json)
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn rule_fingerprints_match_release_0_1_0() {
    let postgres = testkit::Postgres::start();
    postgres.execute(
        r#"CREATE TABLE product (id int PRIMARY KEY, brand_id int, "naïve ""x""" int);
           ALTER TABLE product REPLICA IDENTITY FULL; CREATE TABLE brand (id int PRIMARY KEY)"#,
    );
    let redis = RedisServer::start();
    let seawall = connect_instance(&redis).await;
    let database = crate::setup::open_database(postgres.url()).await;
    let sql = "SELECT \"id\" FROM product\n\tWHERE brand_id IN ({keys}) AND 'a\\b' <> ''";
    let key_query = database.related_keys(sql, seawall_sql::KeyType::Integer).await.unwrap();
    let products = build_cache(&seawall, "product");
    let pages = build_cache(&seawall, "page");
    let builder = Feed::builder(&seawall, "shop", Source::database(&database))
        .invalidate(&products, Rule::new("product", "id"))
        .invalidate(&products, Rule::new("brand", "id").keys(key_query))
        .invalidate(&pages, Rule::tag("product", "brand:{brand_id}/{id}"))
        .invalidate(&pages, Rule::composite("public.product", ["id", r#""naïve ""x""""#]));
    let _feed = start_feed(builder).await;

    let (_, json) = read_checkpoint(&redis).await;
    let expected_suffix = r#"","caches":["product:941560b813f9df93","page:ae3460e17fd63bc5"]}"#;
    assert!(json.ends_with(expected_suffix), "{json}");
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn postgres_position_matches_release_0_1_0() {
    let postgres = testkit::Postgres::start();
    postgres.execute("CREATE TABLE product (id int PRIMARY KEY, name text)");
    let redis = RedisServer::start();
    let database = crate::setup::open_database(postgres.url()).await;
    let _feed = start_product_feed(&redis, Source::database(&database)).await;

    let (position, _) = read_checkpoint(&redis).await;
    let fields: Vec<&str> = position.split(' ').collect();
    let ["pg1", wal_identity, "seawall_shop_1", site_id, lsn, schema_hash] = fields[..] else {
        panic!("unexpected position `{position}`");
    };
    let expected_identity = postgres.query_value(
        "SELECT system_identifier || '/1/' || oid FROM pg_control_system(), pg_publication
         WHERE pubname = 'seawall_shop'",
    );
    assert_eq!(wal_identity, expected_identity);
    let application_name = postgres.query_value("SELECT application_name FROM pg_stat_replication");
    assert_eq!(application_name, format!("seawall {site_id}"));
    assert_eq!(postgres.query_value(&format!("SELECT '{lsn}'::pg_lsn")), lsn);
    let hash_input = postgres.query_value(
        "SELECT concat_ws(' ', class.oid, type.xmin,
             (SELECT string_agg(xmin::text, ',' ORDER BY attnum) FROM pg_attribute
              WHERE attrelid = class.oid AND attnum > 0),
             publication.xmin, membership.oid, ';')
         FROM pg_class AS class, pg_type AS type, pg_publication AS publication,
             pg_publication_rel AS membership
         WHERE relname = 'product' AND type.oid = reltype",
    );
    assert_eq!(schema_hash, format!("{:x}", xxhash_rust::xxh3::xxh3_64(hash_input.as_bytes())));
}

#[cfg(feature = "mysql")]
#[tokio::test]
async fn mysql_position_matches_release_0_1_0() {
    let mysql = testkit::MySql::start();
    mysql.execute("CREATE TABLE product (id INT PRIMARY KEY)");
    let redis = RedisServer::start();
    let database = crate::setup::open_database(mysql.url()).await;
    let _feed = start_product_feed(&redis, Source::database(&database)).await;

    let (position, _) = read_checkpoint(&redis).await;
    let fields: Vec<&str> = position.split(' ').collect();
    let ["binlog1", server_identity, file_created_at, offset, file] = fields[..] else {
        panic!("unexpected position `{position}`");
    };
    let identity_input = if mysql.is_mariadb() {
        "@@server_id, @@hostname, @@port, false"
    } else {
        "@@server_uuid, (SELECT COUNT(*) FROM performance_schema.global_variables
         WHERE VARIABLE_NAME = 'innodb_native_foreign_keys' AND VARIABLE_VALUE = 'OFF')"
    };
    let expected_identity =
        mysql.query_value(&format!("SELECT CRC32(CONCAT_WS(' ', {identity_input}))"));
    assert_eq!(server_identity, expected_identity);
    let age_seconds = mysql.query_value(&format!("SELECT UNIX_TIMESTAMP() - {file_created_at}"));
    assert!((0..600).contains(&age_seconds.parse::<i64>().unwrap()), "{position}");
    let last_file = mysql.query("SHOW BINARY LOGS").pop().unwrap();
    assert_eq!(last_file[0].as_deref(), Some(file));
    let file_size: u64 = last_file[1].as_ref().unwrap().parse().unwrap();
    assert!((4..=file_size).contains(&offset.parse().unwrap()), "{position}");
}

#[cfg(feature = "kafka")]
#[tokio::test]
async fn kafka_position_matches_release_0_1_0() {
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
    use seawall_feed::{Format, Kafka};

    let cluster = rdkafka::mocking::MockCluster::new(1).unwrap();
    cluster.create_topic("shop.product", 2, 1).unwrap();
    let brokers = cluster.bootstrap_servers();
    let producer: BaseProducer =
        rdkafka::ClientConfig::new().set("bootstrap.servers", &brokers).create().unwrap();
    let record = BaseRecord::to("shop.product").partition(0).key("").payload("null");
    producer.send(record.timestamp(1_700_000_000_000)).unwrap();
    producer.flush(Duration::from_secs(30)).unwrap();
    let redis = RedisServer::start();
    let source = Source::kafka(Kafka::new([brokers], ["shop.product"], Format::Debezium));
    let _feed = start_product_feed(&redis, source).await;

    let (position, _) = read_checkpoint(&redis).await;
    assert_eq!(position, "kafka1 shop.product:0:1:0:1700000000000 shop.product:1:0");
}
