//! Tests of the source check and of its setup errors.

use seawall_feed::Error;

use super::*;

async fn get_setup_error(builder: FeedBuilder) -> String {
    match builder.start().await {
        Err(Error::Setup(message)) => message,
        result => panic!("expected a setup error, got {result:?}"),
    }
}

#[tokio::test]
async fn unsupported_table_is_reported_with_its_fix_and_is_not_published() {
    let (postgres, redis) = start_servers();
    postgres.execute(
        "CREATE VIEW cheap AS SELECT * FROM product; CREATE TABLE keyless (id int);
         CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY);
         CREATE TABLE sum (a int PRIMARY KEY, id int GENERATED ALWAYS AS (a + 1) STORED);
         CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
         CREATE TABLE covered (a int, id int, PRIMARY KEY (a) INCLUDE (id));
         CREATE TABLE parted (id int) PARTITION BY HASH (id);
         CREATE TABLE part PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
    );
    let fixture = ProductFixture::new(&postgres, &redis).await;
    for (table, column, expected) in [
        ("prodcut", "id", "no table `prodcut`"),
        ("product; DROP TABLE product", "id", "no table"),
        ("a.b.c.d", "id", "too many dotted names"),
        ("product", "sku", "no column `sku`; its columns are: id, name, brand_id"),
        ("product", "brand_id", "ALTER TABLE public.product REPLICA IDENTITY FULL;"),
        ("keyless", "id", "ALTER TABLE public.keyless REPLICA IDENTITY FULL;"),
        ("deferred", "id", "REPLICA IDENTITY FULL"),
        ("covered", "id", "REPLICA IDENTITY FULL"),
        ("parted", "id", "ALTER TABLE public.part REPLICA IDENTITY FULL;"),
        ("cheap", "id", "public.cheap is a view"),
        ("scratch", "id", "SET LOGGED"),
        ("sum", "id", "is generated"),
    ] {
        let message = get_setup_error(
            fixture.create_feed_builder().invalidate(&fixture.products, Rule::new(table, column)),
        )
        .await;
        assert!(message.contains(expected), "{message}");
    }
    assert!(
        get_setup_error(fixture.create_empty_feed_builder()).await.contains("no cache has a rule")
    );
    fixture.create_feed_builder().check().await.unwrap();
    let object_count_sql =
        "SELECT (SELECT count(*) FROM pg_publication) + count(*) FROM pg_replication_slots";
    assert_eq!(postgres.query_value(object_count_sql), "0");
}

#[tokio::test]
async fn unsupported_server_setting_is_reported_with_its_fix() {
    for (setting, expected) in [
        ("wal_level = replica", "ALTER SYSTEM SET wal_level = logical;"),
        ("max_replication_slots = 0", "increase max_replication_slots"),
        (
            "synchronous_standby_names = '*'\nsynchronous_commit = local",
            "list the standbys by name",
        ),
    ] {
        let postgres = Postgres::start_with_config(setting);
        postgres.execute(SCHEMA_SQL);
        let message = get_setup_error(
            ProductFixture::from_instance(Seawall::local(), postgres.url())
                .await
                .create_feed_builder(),
        )
        .await;
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn one_error_suggests_sql_for_every_missing_requirement() {
    let postgres = Postgres::start_with_config("wal_level = replica");
    let redis = RedisServer::start();
    postgres.execute(&format!("{SCHEMA_SQL}; CREATE TABLE review (product_id int)"));
    postgres
        .execute("CREATE USER \"Web app\" PASSWORD 'secret'; GRANT SELECT ON product TO PUBLIC");
    let url = postgres.url().replace("shop:swordfish", "Web%20app:secret");
    let fixture = ProductFixture::from_instance(connect_instance(&redis).await, url).await;
    let create_builder = || {
        let feed = fixture
            .create_feed_builder()
            .invalidate(&fixture.products, Rule::new("product", "brand_id"));
        feed.invalidate(&fixture.products, Rule::new("review", "product_id"))
    };
    let message = get_setup_error(create_builder()).await;
    assert_eq!(extract_suggested_sql(&message).len(), 5, "{message}");
    extract_suggested_sql(&message).into_iter().for_each(|sql| postgres.execute(sql));
    postgres.restart();
    fixture.assert_write_propagates(&postgres, &start_feed(create_builder()).await).await;
}

#[tokio::test]
async fn suggested_sql_for_an_invalid_rule_does_not_block_updates() {
    let (postgres, redis) = start_servers();
    postgres.execute("CREATE TABLE review AS SELECT 1 AS id; CREATE USER app PASSWORD 'secret'");
    postgres.execute("CREATE VIEW cheap AS SELECT 1 AS id; GRANT SELECT ON product TO app");
    let url = postgres.url().replace("shop:swordfish", "app:secret");
    let fixture = ProductFixture::from_instance(connect_instance(&redis).await, url).await;
    let feed =
        fixture.create_feed_builder().invalidate(&fixture.products, Rule::new("review", "sku"));
    let message =
        get_setup_error(feed.invalidate(&fixture.products, Rule::new("cheap", "id"))).await;
    extract_suggested_sql(&message).into_iter().for_each(|sql| postgres.execute(sql));
    assert_eq!(postgres.query_value("SELECT count(*) FROM pg_publication_tables"), "2");
    postgres.execute("UPDATE review SET id = 2");
}

#[tokio::test]
async fn feed_is_stalled_until_an_unavailable_database_recovers() {
    let (postgres, redis) = start_servers();
    let fixture = ProductFixture::new(&postgres, &redis).await;
    postgres.kill();
    let feed = fixture.create_feed_builder().start().await.unwrap();
    feed.ready().await;
    assert!(feed.is_stalled() && matches!(feed.last_error(), Some(Error::Unavailable(_))));
    postgres.restart();
    fixture.assert_write_propagates(&postgres, &feed).await;
}

#[tokio::test]
async fn stream_uses_tls_and_verifies_the_certificate() {
    let postgres = Postgres::start_with_config(Postgres::TLS_CONFIG);
    let redis = RedisServer::start();
    postgres.execute(SCHEMA_SQL);
    let ca_path = postgres.directory().join("ca.pem");
    let url = format!("{}?sslmode=verify-full&sslrootcert={}", postgres.url(), ca_path.display());
    let fixture = ProductFixture::from_instance(connect_instance(&redis).await, url).await;
    let feed = start_feed(fixture.create_feed_builder()).await;
    fixture.assert_write_propagates(&postgres, &feed).await;
    assert_eq!(
        postgres.query_value("SELECT ssl FROM pg_stat_ssl JOIN pg_stat_replication USING (pid)"),
        "t"
    );
}

#[tokio::test]
async fn client_certificate_authenticates_the_pool_and_the_stream() {
    let postgres = Postgres::start_with_config(&format!(
        "{}\nssl_ca_file = '../ca.pem'",
        Postgres::TLS_CONFIG
    ));
    postgres.execute(&format!("{SCHEMA_SQL}; CREATE USER client SUPERUSER"));
    let hba_rules = "hostssl all client all cert\nhost all shop all scram-sha-256";
    std::fs::write(postgres.directory().join("data/pg_hba.conf"), hba_rules).unwrap();
    postgres.restart();
    let url = postgres.url().replace("shop:swordfish", "client");
    let directory = postgres.directory();
    let error = Database::at(&url).timeout(REQUEST_TIMEOUT).open().await.unwrap_err().to_string();
    assert!(error.contains("client certificate"), "{error}");
    let url = format!("{url}?sslcert={0}/client.pem&sslkey={0}/client.key", directory.display());
    let fixture = ProductFixture::from_instance(Seawall::local(), url).await;
    fixture
        .assert_write_propagates(&postgres, &start_feed(fixture.create_feed_builder()).await)
        .await;
}
