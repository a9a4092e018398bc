//! Tests which keys each kind of write invalidates.

use super::*;

#[tokio::test]
async fn each_kind_of_write_invalidates_only_its_keys() {
    let mysql = start_mysql("");
    mysql.execute("CREATE DATABASE other; CREATE TABLE other.product LIKE product");
    mysql.execute("CREATE TABLE note (id INT) ENGINE = MyISAM");
    let fixture = FeedFixture::start(open_source(&mysql).await, "Shop.PRODUCT:ID `note`:id").await;
    let writes = [
        ("UPDATE product SET name = 'whisk' WHERE id = 1", "1"),
        ("UPDATE product SET id = 3 WHERE id = 1", "1,3"),
        (
            "BEGIN; INSERT INTO product (id) VALUES (1); SAVEPOINT a; DELETE FROM product WHERE id = 2; COMMIT",
            "1,2",
        ),
        ("FLUSH LOGS; INSERT INTO note VALUES (2), (NULL)", "2"),
        (
            "INSERT INTO other.product (id) VALUES (1); ANALYZE TABLE product; USE other; TRUNCATE product",
            "",
        ),
        ("SET binlog_format = STATEMENT; UPDATE product SET name = 'pan'", ALL_KEYS),
        ("TRUNCATE product", ALL_KEYS),
    ];
    assert_invalidated_keys(&fixture, &mysql, "1,2,3", &writes).await;
}

#[tokio::test]
async fn schema_change_clears_once_and_later_keys_are_correct() {
    let mysql = start_mysql("");
    let fixture = FeedFixture::start(open_source(&mysql).await, "product:id").await;
    let writes = [
        ("ALTER TABLE product MODIFY brand_id INT FIRST", ALL_KEYS),
        ("UPDATE product SET name = 'whisk' WHERE id = 1", "1"),
        (
            "CREATE TABLE _product_gho (name TEXT, id BIGINT PRIMARY KEY) \
          PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (9))",
            "",
        ),
        ("RENAME TABLE product TO _product_del, _product_gho TO product", ALL_KEYS),
        ("INSERT INTO product VALUES ('pan', 2); DELETE FROM _product_del", "2"),
        ("ALTER TABLE product TRUNCATE PARTITION low", ALL_KEYS),
        ("DROP TABLE product", ALL_KEYS),
        ("CREATE TABLE product (id INT PRIMARY KEY) SELECT 1 AS id", ALL_KEYS),
        (
            "SET sql_log_bin = 0; ALTER TABLE product ADD name TEXT FIRST; SET sql_log_bin = 1; \
          DELETE FROM product",
            ALL_KEYS,
        ),
        ("INSERT INTO product VALUES ('pan', 2)", "2"),
        ("DROP DATABASE shop; CREATE DATABASE shop", ALL_KEYS),
    ];
    for (write, expected) in writes {
        assert_eq!(
            fixture.collect_invalidated_keys("1,2,7", || mysql.execute(write)).await,
            expected,
            "{write}"
        );
    }
}

#[tokio::test]
async fn minimal_row_image_provides_the_primary_key_and_clears_for_other_columns() {
    let mysql = start_mysql("");
    let by_id = FeedFixture::start(open_source(&mysql).await, "product:id").await;
    let by_brand = FeedFixture::start(open_source(&mysql).await, "product:brand_id").await;
    let build_minimal_update =
        |write| format!("SET binlog_row_image = MINIMAL; UPDATE product SET {write}");
    let writes = [
        (&*build_minimal_update("name = 'a' WHERE id = 1"), "1"),
        (&build_minimal_update("id = 3 WHERE id = 2"), "2,3"),
    ];
    assert_invalidated_keys(&by_id, &mysql, "1,2,3", &writes).await;
    wait_until_caught_up(by_brand.feed()).await;
    assert_invalidated_keys(
        &by_brand,
        &mysql,
        "7,8",
        &[(&build_minimal_update("brand_id = 9"), ALL_KEYS)],
    )
    .await;
}

#[tokio::test]
async fn compressed_events_and_partial_json_updates_are_decoded() {
    let mysql = start_mysql(
        "loose_log_bin_compress = ON\nloose_log_bin_compress_min_len = 10\n\
         loose_binlog_transaction_compression = ON\nloose_binlog_row_value_options = PARTIAL_JSON",
    );
    mysql.execute("CREATE TABLE doc (body JSON, id INT PRIMARY KEY)");
    let fixture = FeedFixture::start(open_source(&mysql).await, "doc:id").await;
    let writes = [
        (
            "INSERT INTO doc VALUES (JSON_OBJECT('a', 1, 'b', REPEAT('x', 900)), 1), ('{}', 2)",
            "1,2",
        ),
        ("UPDATE doc SET body = JSON_SET(body, '$.a', 2) WHERE id = 1", "1"),
        ("ALTER TABLE product ADD COLUMN a_name_long_enough_to_compress INT", ""),
        ("DELETE FROM doc WHERE id = 2", "2"),
    ];
    assert_invalidated_keys(&fixture, &mysql, "1,2", &writes).await;
}

#[tokio::test]
async fn transaction_larger_than_the_commit_buffer_invalidates_only_its_keys() {
    let mysql = start_mysql(
        "max_allowed_packet = 16M\nloose_innodb_log_file_size = 96M\nloose_innodb_redo_log_capacity = 96M",
    );
    mysql.execute(
        "CREATE TABLE page (id INT PRIMARY KEY, body LONGBLOB); CREATE TABLE digit (d INT);
               INSERT INTO digit VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)",
    );
    let fixture = FeedFixture::start(open_source(&mysql).await, "page:id").await;
    // The update produces one event that exceeds `max_allowed_packet`.
    let write = "BEGIN; INSERT INTO page VALUES (-1, REPEAT('a', 9000000));
        UPDATE page SET body = REPEAT('b', 9000000);
        INSERT INTO page SELECT a.d * 1000 + b.d * 100 + c.d * 10 + e.d, REPEAT('c', 900)
        FROM digit a, digit b, digit c, digit e; COMMIT";
    assert_invalidated_keys(&fixture, &mysql, "-1,0,9999,10000", &[(write, "-1,0,9999")]).await;
}

#[tokio::test]
async fn xa_transaction_is_invalidated_at_its_commit() {
    let mysql = start_mysql("");
    let early_session = mysql.connect();
    let late_session = mysql.connect();
    let build_xa_delete =
        |xid, id| format!("XA START '{xid}'; DELETE FROM product WHERE id = {id}; XA END '{xid}'");
    early_session.execute(&format!("{}; XA PREPARE 'early'", build_xa_delete("early", 2)));
    let fixture = FeedFixture::start(open_source(&mysql).await, "product:id").await;
    for (write, expected) in [
        (format!("{}; XA PREPARE 'a'; XA ROLLBACK 'a'", build_xa_delete("a", 1)), ""),
        (format!("{}; XA PREPARE 'J j'", build_xa_delete("J j", 1)), ""),
        ("XA COMMIT 'J j'".into(), "1"),
        ("XA START 'b'; INSERT INTO product (id) VALUES (3); XA END 'b'; XA COMMIT 'b' ONE PHASE".into(), "3"),
    ] {
        assert_eq!(fixture.collect_invalidated_keys("1,2,3", || late_session.execute(&write)).await, expected, "{write}");
    }
    assert_eq!(
        fixture
            .collect_invalidated_keys("1,2,3", || early_session.execute("XA COMMIT 'early'"))
            .await,
        ALL_KEYS
    );
}
