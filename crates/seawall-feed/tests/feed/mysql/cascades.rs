//! Tests of the rows that foreign key actions change, which the binlog does not contain.

use super::*;

/// Makes MySQL 9.6 and later omit cascades from the binlog, as older versions do.
const UNLOGGED_CASCADES_CONFIG: &str = "loose_innodb_native_foreign_keys = ON";

const FOREIGN_KEY_SCHEMA_SQL: &str = "
    CREATE TABLE owner (id INT PRIMARY KEY, name TEXT);
    CREATE TABLE category (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES owner (id)
        ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE item (id INT PRIMARY KEY, category_id INT, part_of INT,
        FOREIGN KEY (category_id) REFERENCES category (id) ON DELETE SET NULL ON UPDATE CASCADE);
    INSERT INTO owner (id) VALUES (1), (2), (3); INSERT INTO category VALUES (1), (2), (3);
    INSERT INTO item VALUES (10, 1, NULL), (20, 2, 10), (30, 3, 20)";

#[tokio::test]
async fn cascade_invalidates_the_keys_in_the_parent_row() {
    for config in [UNLOGGED_CASCADES_CONFIG, ""] {
        let mysql = start_mysql(config);
        mysql.execute(FOREIGN_KEY_SCHEMA_SQL);
        let fixture = FeedFixture::start(open_source(&mysql).await, "item:category_id").await;
        let writes = [
            ("UPDATE owner SET name = 'Ann'; INSERT INTO owner (id) VALUES (5)", ""),
            ("SET binlog_row_image = MINIMAL; UPDATE owner SET name = 'Bo'", ""),
            ("UPDATE owner SET id = 4 WHERE id = 2", "2,4"),
            ("DELETE FROM owner WHERE id = 1", "1"),
        ];
        assert_invalidated_keys(&fixture, &mysql, "1,2,3,4,5", &writes).await;
    }
}

#[tokio::test]
async fn cascaded_delete_is_invalidated_for_a_user_with_only_select() {
    let mysql = start_mysql(UNLOGGED_CASCADES_CONFIG);
    let redis = testkit::RedisServer::start();
    mysql.execute(FOREIGN_KEY_SCHEMA_SQL);
    mysql.execute(
        "ALTER TABLE item ADD FOREIGN KEY (part_of) REFERENCES item (id) ON DELETE CASCADE;
         CREATE USER app IDENTIFIED BY 'secret'; GRANT SELECT ON shop.* TO app;
         GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO app",
    );
    let seawall = connect_instance(&redis).await;
    let database = open_database(mysql.url().replace("shop:swordfish", "app:secret")).await;
    let items =
        build_row_cache(&seawall, "item", &database, "SELECT * FROM item WHERE id IN ({keys})")
            .await;
    let feed = seawall_feed::Feed::builder(&seawall, "shop", Source::database(&database));
    let feed = start_feed(feed.invalidate(&items, seawall_feed::Rule::new("item", "id"))).await;
    wait_for_local_value(&[&feed], &items, 30, r#""category_id":3"#).await;
    mysql.execute("DELETE FROM owner WHERE id = 3");
    wait_for_local_value(&[&feed], &items, 30, r#""category_id":null"#).await;
    mysql.execute("DELETE FROM item WHERE id = 10");
    wait_for_local_value(&[&feed], &items, 30, "").await;
}

#[tokio::test]
async fn cascade_to_a_case_insensitive_key_clears_the_cache() {
    let mysql = start_mysql(UNLOGGED_CASCADES_CONFIG);
    mysql.execute(
        "CREATE TABLE tag (name VARCHAR(9) PRIMARY KEY); CREATE TABLE label (name VARCHAR(9));
               INSERT INTO tag VALUES ('new'); INSERT INTO label VALUES ('NEW')",
    );
    let fixture = FeedFixture::start(open_source(&mysql).await, "label:name").await;
    let writes = [
        (
            "ALTER TABLE label ADD FOREIGN KEY (name) REFERENCES tag (name) ON DELETE CASCADE",
            ALL_KEYS,
        ),
        ("DELETE FROM tag", ALL_KEYS),
    ];
    assert_invalidated_keys(&fixture, &mysql, "NEW", &writes).await;
}
