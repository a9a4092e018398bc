//! The log lines and error messages about the setup of a feed.

use testkit::{MySql, Postgres, wait_until_blocking};

use crate::process::{ConfigDirectory, EPHEMERAL_PORTS, Process, Server};

const ALBUM_TABLE_SQL: &str =
    "CREATE TABLE album (id int PRIMARY KEY, title varchar(9), artist_id int, day date);
    INSERT INTO album VALUES (1, 'Blue', 1, NULL)";

const ALBUM_QUERY: &str = "SELECT * FROM album WHERE id IN ({keys})";

/// The cache has one rule for each of `columns` of the table `album`.
fn build_config(url: &str, query: &str, columns: &[&str]) -> String {
    let format_rule = |column| format!("{{ feed = 'shop', table = 'album', column = '{column}' }}");
    format!(
        "origin.shop = {{ url = '{url}', timeout = '20s' }}
        feed.shop.origin = 'shop'
        [cache.album]
        origin = 'shop'
        route = '/album/{{id}}'
        key = {{ type = 'integer' }}
        query = '{query}'
        key_column = 'id'
        invalidate_on = [{}]
        ",
        columns.iter().map(format_rule).collect::<Vec<_>>().join(", ")
    )
}

fn start_server_with_feed(url: &str) -> Server {
    let server = Server::start(&build_config(url, ALBUM_QUERY, &["id"]));
    wait_until_blocking("the feed is current", || {
        server.admin.get("/feeds").json()[0]["stalled"] == false
    });
    server
}

/// Waits for a log line that contains all of `fragments`, and returns the number of such lines.
fn wait_for_log_lines(server: &Server, fragments: &[&str]) -> usize {
    let has_all_fragments = |line: &&str| fragments.iter().all(|fragment| line.contains(fragment));
    let count_lines = || server.process.read_stderr().lines().filter(has_all_fragments).count();
    wait_until_blocking(&format!("the log contains {fragments:?}"), || count_lines() > 0);
    count_lines()
}

#[test]
fn schema_change_is_logged_as_a_clear_and_not_as_an_error() {
    let postgres = Postgres::start();
    postgres.execute(ALBUM_TABLE_SQL);
    let server = start_server_with_feed(&postgres.url());
    postgres.execute("ALTER TABLE album ADD label text");
    wait_for_log_lines(
        &server,
        &["INFO", "caches were cleared", r#"table="album""#, "definition changed"],
    );
    let log = server.process.read_stderr();
    let is_feed_error = |line: &str| line.contains("change feed error");
    assert!(!log.lines().any(|line| is_feed_error(line) && line.contains("album")), "{log}");
    postgres.execute("TRUNCATE album");
    wait_for_log_lines(&server, &["INFO", "caches were cleared", "truncated"]);
}

#[test]
fn binlog_format_reset_by_a_restart_is_logged_with_its_clears() {
    let mysql = MySql::start_with_config("binlog_format = MIXED");
    mysql.execute(&format!("SET GLOBAL binlog_format = ROW; {ALBUM_TABLE_SQL}"));
    let server = start_server_with_feed(&mysql.url());
    mysql.restart();
    wait_for_log_lines(&server, &["WARN", "`binlog_format` is MIXED", "configuration file"]);
    let write_count = 20;
    for write in 0..write_count {
        let title = format!("take {write}");
        mysql.execute(&format!("UPDATE album SET title = '{title}'"));
        wait_until_blocking("the write is visible", || {
            server.public.get("/album/1").text().contains(&title)
        });
    }
    let fragments = ["WARN", "caches were cleared", r#"table="album""#, "as a statement"];
    assert!(wait_for_log_lines(&server, &fragments) < write_count);
}

#[test]
fn unprivileged_user_is_given_the_sql_to_start_and_to_drop_a_feed() {
    let postgres = Postgres::start();
    let directory = ConfigDirectory::empty();
    postgres.execute(&format!(
        "{ALBUM_TABLE_SQL}; CREATE USER app PASSWORD 'x'; GRANT SELECT ON album TO app"
    ));
    let config =
        build_config(&postgres.url().replace("shop:swordfish", "app:x"), ALBUM_QUERY, &["id"]);
    let execute_suggested_sql = |message: &str| {
        let suggestions = message.lines().filter_map(|line| line.split_once("run: "));
        for (_, sql) in suggestions {
            postgres.execute(sql);
        }
    };
    let message =
        directory.spawn_server(&format!("{EPHEMERAL_PORTS}{config}"), &[]).expect_failure();
    assert!(message.starts_with("error: ") && !message.contains("ERROR"), "{message}");
    execute_suggested_sql(&message);
    postgres.execute("SELECT pg_create_logical_replication_slot('seawall_shop_1', 'pgoutput')");

    let path = directory.path("seawall.toml");
    let unrelated_settings = "admin.token = '${UNSET}'\norigin.other.url = '${UNSET}'\n";
    std::fs::write(&path, format!("{unrelated_settings}{config}")).unwrap();
    let drop_feed = || Process::start(&["feed", "drop", "shop", "-c", path.to_str().unwrap()], &[]);
    let mut first = drop_feed();
    assert_eq!(first.wait().code(), Some(1));
    assert_eq!(first.read_stdout(), "dropped slot seawall_shop_1\n", "{}", first.read_stderr());
    execute_suggested_sql(&first.read_stderr());
    assert_eq!(drop_feed().expect_success(), "nothing to drop\n");
}

#[test]
fn jdbc_url_error_explains_the_fix() {
    let config = build_config("jdbc:postgresql://127.0.0.1:1/shop", ALBUM_QUERY, &["id"]);
    let message = ConfigDirectory::empty()
        .spawn_server(&format!("{EPHEMERAL_PORTS}{config}"), &[])
        .expect_failure();
    assert!(message.contains("`origin.shop.url` is a JDBC URL; remove"), "{message}");
}

#[test]
fn table_without_a_rule_and_column_of_the_wrong_type_are_reported() {
    let postgres = Postgres::start();
    let mysql = MySql::start();
    let directory = ConfigDirectory::empty();
    let tables = format!(
        "{ALBUM_TABLE_SQL}; CREATE TABLE artist (id int); CREATE TABLE recent (id int);
         CREATE VIEW charts AS SELECT id FROM album"
    );
    postgres.execute(&format!("{tables}; ALTER TABLE album REPLICA IDENTITY FULL"));
    mysql.execute(&tables);
    let query = "WITH recent AS (SELECT 1 AS id) SELECT album.* FROM album JOIN artist ON \
        artist.id = artist_id, recent, charts WHERE album.id IN ({keys})";
    for url in [postgres.url(), mysql.url()] {
        let server =
            directory.start_server(&build_config(&url, query, &["id", "artist_id", "title"]));
        let path = directory.path("seawall.toml");
        let check_output =
            Process::start(&["check", "-c", path.to_str().unwrap()], &[]).expect_success();
        for text in [server.process.read_stderr(), check_output] {
            assert_eq!(text.matches("`cache.album.invalidate_on").count(), 2, "{text}");
            assert!(text.contains("no rule for table `artist`"), "{text}");
            assert!(text.contains("`album.title` is "), "{text}");
        }
        let date_rule_config = build_config(&url, ALBUM_QUERY, &["day"]);
        let message = directory
            .spawn_server(&format!("{EPHEMERAL_PORTS}{date_rule_config}"), &[])
            .expect_failure();
        assert!(message.contains("`album.day` is date and the keys are integers"), "{message}");
    }
}
