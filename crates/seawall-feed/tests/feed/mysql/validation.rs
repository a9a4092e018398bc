//! Tests of the source check and of its setup errors.

use seawall_feed::Error;

use super::*;

async fn assert_setup_error(source: Source, rules: &str, expected: &str) {
    let message = FeedFixture::new(source, rules).await.get_setup_error().await;
    assert!(message.contains(expected), "{message}");
}

#[tokio::test]
async fn unsupported_table_is_reported_with_its_fix() {
    let mysql = start_mysql("");
    mysql.execute(
        "CREATE VIEW cheap AS SELECT * FROM product; CREATE TABLE unsupported (id DOUBLE, body TEXT)",
    );
    for (setting, rule, expected) in [
        ("", "prodcut:id", "table `shop`.`prodcut` was not found"),
        ("", "a'`;b:id", "was not found"),
        ("", "product:sku", "no column `sku`"),
        ("", "cheap:id", "is a view"),
        ("", "unsupported:id", "has type double"),
        ("binlog_row_image = NOBLOB", "unsupported:body", "NOBLOB, which omits `body`"),
        ("binlog_row_image = MINIMAL", "product:id product:brand_id", "omits `brand_id`"),
        (
            "binlog_format = MIXED",
            "product:id",
            "`binlog_format` is MIXED; set the variable to ROW",
        ),
    ] {
        if !setting.is_empty() {
            mysql.execute(&format!("SET GLOBAL {setting}"));
        }
        assert_setup_error(open_source(&mysql).await, rule, expected).await;
    }
}

#[tokio::test]
async fn server_setting_that_would_miss_writes_is_reported_with_its_fix() {
    for (setting, expected) in [
        ("skip_log_bin", "set `log_bin`"),
        ("binlog_do_db = other", "add `binlog_do_db=shop`"),
        ("binlog_ignore_db = shop", "remove the database from `binlog_ignore_db`"),
    ] {
        let mysql = start_mysql(setting);
        assert_setup_error(open_source(&mysql).await, "product:id", expected).await;
    }
}

#[tokio::test]
async fn replica_must_log_replicated_writes() {
    let mysql = start_mysql("log_slave_updates = OFF");
    FeedFixture::new(open_source(&mysql).await, "product:id").await.check_source().await.unwrap();
    // Configure replication without starting it.
    mysql.execute(if mysql.is_mariadb() {
        "CHANGE MASTER TO MASTER_HOST = '127.0.0.1'"
    } else {
        "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1'"
    });
    assert_setup_error(open_source(&mysql).await, "product:id", "_updates` to ON").await;
}

#[tokio::test]
async fn suggested_grants_are_sufficient() {
    let mysql = start_mysql("");
    mysql.execute("CREATE USER app IDENTIFIED BY 'secret'; GRANT SELECT ON product TO app");
    let source =
        Source::database(&open_database(mysql.url().replace("shop:swordfish", "app:secret")).await);
    let mut fixture = FeedFixture::new(source, "product:id").await;
    extract_suggested_sql(&fixture.get_setup_error().await)
        .into_iter()
        .for_each(|sql| mysql.execute(sql));
    fixture.start_feed().await;
    assert_invalidated_keys(
        &fixture,
        &mysql,
        "1,2",
        &[("FLUSH LOGS; DELETE FROM product WHERE id = 2", "2")],
    )
    .await;
    mysql.kill();
    assert!(matches!(fixture.check_source().await, Err(Error::Unavailable(_))));
}

#[tokio::test]
async fn one_error_lists_every_missing_requirement() {
    let mysql = start_mysql("skip_log_bin\nbinlog_format = MIXED");
    mysql.execute("CREATE USER `a@'b` IDENTIFIED BY 'secret'; GRANT SELECT ON product TO `a@'b`");
    let url = mysql.url().replace("shop:swordfish", "a%40'b:secret");
    let fixture = FeedFixture::new(Source::database(&open_database(url).await), "product:id").await;
    let message = fixture.get_setup_error().await;
    assert!(
        message.contains("set `log_bin`") && extract_suggested_sql(&message).len() == 3,
        "{message}"
    );
    extract_suggested_sql(&message).into_iter().for_each(|sql| mysql.execute(sql));
    let message = fixture.get_setup_error().await;
    assert!(message.starts_with("the binlog is disabled"), "{message}");
}

#[tokio::test]
async fn client_certificate_authenticates_the_pool_and_the_stream() {
    let mysql = start_mysql(&format!("{}\nssl_ca = {{directory}}/ca.pem", MySql::TLS_CONFIG));
    mysql.execute("CREATE USER client REQUIRE X509; GRANT ALL ON *.* TO client");
    let url = mysql.url().replace("shop:swordfish", "client");
    let directory = mysql.directory();
    let error = seawall_sql::Database::at(&url).timeout(REQUEST_TIMEOUT).open().await.unwrap_err();
    assert!(error.to_string().contains("denied"), "{error}");
    let url = format!("{url}?ssl-cert={0}/client.pem&ssl-key={0}/client.key", directory.display());
    let fixture =
        FeedFixture::start(Source::database(&open_database(url).await), "product:id").await;
    assert_invalidated_keys(&fixture, &mysql, "1,2", &[("DELETE FROM product WHERE id = 2", "2")])
        .await;
}
