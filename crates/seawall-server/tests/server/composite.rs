//! Composite keys on each kind of origin.

use testkit::{MySql, Postgres};

use crate::client::Response;
use crate::commands::run_command;
use crate::config::assert_config_rejected;
use crate::mock_origin::MockHttpOrigin;
use crate::process::{ConfigDirectory, EPHEMERAL_PORTS, Server};

pub const TIMELINE_CONFIG: &str = "[cache.timeline]
origin = 'shop'
route = '/timeline/{user}/{page}'
key = [{ name = 'user', type = 'integer' }, { name = 'page', type = 'integer', max = 50 }]
query = 'SELECT * FROM post WHERE author = {user} ORDER BY id DESC LIMIT 20 OFFSET 20 * {page}'
rows = 'many'
tags = ['user:{user}']
";

pub const SQLITE_ORIGIN: &str = "origin.shop.url = 'sqlite://shop.db'\n";

/// The route and the key have their parts in different orders.
const NOTE_CONFIG: &str = "[cache.note]
origin = 'shop'
route = '/note/{title}/by/{owner}'
key = [{ name = 'owner' }, { name = 'title' }]
query = 'SELECT id FROM note n WHERE n.owner = {owner} AND {title} = title'
";

/// Creates 25 posts for user 7, with odd ids, and 25 posts for user 8, with even ids.
pub fn build_posts_sql() -> String {
    let rows = (1..=50).map(|id| format!("({id}, {})", 8 - id % 2)).collect::<Vec<_>>().join(",");
    format!("CREATE TABLE post (id int PRIMARY KEY, author int); INSERT INTO post VALUES {rows};")
}

pub fn get_row_ids(response: &Response) -> Vec<i64> {
    let rows = response.json();
    rows.as_array()
        .unwrap_or_else(|| panic!("{rows}"))
        .iter()
        .map(|row| row["id"].as_i64().unwrap())
        .collect()
}

/// `text_type` is the SQL type of the text columns.
fn build_tables_sql(text_type: &str) -> String {
    format!(
        "{} CREATE TABLE note (id int, owner {text_type}, title {text_type});
         INSERT INTO note VALUES (1, 'a:b', 'c'), (2, 'a', 'b:c'), (3, 'a%3Ab', 'c'),
             (4, '张三', 'x/y 100%'), (5, 'o''hara', '\"q\"'), (6, 'Ann', 'c'), (7, 'ann', 'c')",
        build_posts_sql()
    )
}

fn assert_pages_and_notes_are_served(directory: &ConfigDirectory, url: &str) {
    let server = directory
        .start_server(&format!("origin.shop.url = '{url}'\n{TIMELINE_CONFIG}{NOTE_CONFIG}"));
    let get = |path: &str| server.public.get(path);
    assert_eq!(get_row_ids(&get("/timeline/7/0")).len(), 20);
    assert_eq!(get_row_ids(&get("/timeline/7/1")), [9, 7, 5, 3, 1]);
    assert_eq!(get("/timeline/007/+1").source(), "local");
    for empty_page in ["7/2", "7/-1", "9/0", "99999999999/0", "18446744073709551615/0"] {
        assert_eq!(get(&format!("/timeline/{empty_page}")).text(), "[]", "{empty_page}");
    }
    get("/timeline/7/51").assert_problem(400);
    assert_eq!(get("/timeline/7/51").json()["detail"], "invalid key: part `page`: it is above 50");

    let notes = ["c/by/a:b", "b:c/by/a", "c/by/a%253Ab", "x%2Fy%20100%25/by/%E5%BC%A0%E4%B8%89"];
    let notes = notes.into_iter().chain(["%22q%22/by/o'hara", "c/by/Ann", "c/by/ann"]);
    for (note, id) in notes.zip(1..) {
        assert_eq!(get(&format!("/note/{note}")).json()["id"], id, "{note}");
    }
    for missing_note in
        ["c/by/ANN", "c/by/ann%20", "C/by/ann", "c/by/'%20OR%20''='", "c/by/%7Btitle%7D"]
    {
        get(&format!("/note/{missing_note}")).assert_problem(404);
    }
    get("/note/c/by/%FF").assert_problem(400);
}

#[test]
fn sqlite_binds_each_part_and_matches_text_exactly() {
    let directory = ConfigDirectory::empty();
    directory.execute_sql(&build_tables_sql("text COLLATE NOCASE"));
    assert_pages_and_notes_are_served(&directory, "sqlite://shop.db");
}

#[test]
fn postgres_binds_each_part_and_matches_text_exactly() {
    let postgres = Postgres::start();
    postgres.execute("CREATE EXTENSION citext");
    postgres.execute(&build_tables_sql("citext"));
    assert_pages_and_notes_are_served(&ConfigDirectory::empty(), &postgres.url());
}

#[test]
fn mysql_binds_each_part_and_explains_the_supported_offset_syntax() {
    let mysql = MySql::start();
    mysql.execute(&build_tables_sql("varchar(20) COLLATE utf8mb4_general_ci"));
    assert_pages_and_notes_are_served(&ConfigDirectory::empty(), &mysql.url());
    let config = format!("origin.shop.url = '{}'\n{TIMELINE_CONFIG}", mysql.url());
    let config =
        format!("{}{}", EPHEMERAL_PORTS, config.replace("{page}'\nrows", "{page} + 1'\nrows"));
    let message = ConfigDirectory::empty().spawn_server(&config, &[]).expect_failure();
    assert!(message.contains("20 * ({page} - 1)"), "{message}");
}

#[test]
fn keys_are_warmed_and_invalidated_by_their_joined_parts() {
    let directory = ConfigDirectory::empty();
    directory.execute_sql(&build_tables_sql("text"));
    std::fs::write(directory.path("keys.txt"), "007:1\r\n8:0\r\n").unwrap();
    let warm_notes = "warm.keys = 'SELECT owner, title FROM note'";
    let server = directory
        .start_server(&format!(
            "{SQLITE_ORIGIN}{TIMELINE_CONFIG}warm.file = 'keys.txt'\n{NOTE_CONFIG}{warm_notes}"
        ))
        .wait_until_ready();
    let get_source = |path: &str| server.public.get(path).source().to_owned();
    assert_eq!([get_source("/timeline/7/1"), get_source("/note/c/by/a:b")], ["local", "local"]);

    for (key, path) in [
        ("timeline/keys/007:1", "/timeline/7/1"),
        ("timeline/keys/7%3A1", "/timeline/7/1"),
        ("note/keys/a%3Ab:c", "/note/c/by/a:b"),
        ("note/keys/a%253Ab%3Ac", "/note/c/by/a:b"),
        ("note/keys/a%253Ab:c", "/note/c/by/a%253Ab"),
    ] {
        assert_eq!(server.admin.delete(&format!("/caches/{key}")).status, 204, "{key}");
        assert_eq!(get_source(path), "miss", "{key}");
    }
    let response = server.admin.delete("/caches/timeline/keys/7");
    assert!(
        response.status == 400 && response.text().contains("must be user:page"),
        "{}",
        response.text()
    );

    run_command(&server, &["invalidate", "timeline", "7:1"]).expect_success();
    run_command(&server, &["warm", "timeline", "7:0"]).expect_success();
    let sources = ["7/1", "7/0", "8/0"].map(|key| get_source(&format!("/timeline/{key}")));
    assert_eq!(sources, ["miss", "local", "local"]);
}

#[test]
fn each_part_is_escaped_in_the_origin_path_and_in_the_fallback() {
    let origin = MockHttpOrigin::start();
    let cache_settings = "key = [{ name = 'b' }, { name = 'a' }]\nfallback = ['{a}', '{b}{ }']";
    let config = origin.build_config("", cache_settings).replace("/page/{id}", "/page/{a}/{b}");
    let server = Server::start(&config.replace("{id}", "{a}/x?b={b}"));
    assert_eq!(server.public.get("/page/a%2Fb:%25/%E9%94%AE&c").text(), "hello");
    assert!(origin.requests()[0].starts_with("GET /pages/a%2Fb%3A%25/x?b=%E9%94%AE%26c "));
    for path in ["/page/../b", "/page/a/%2E", "/page/a%2F../b"] {
        server.public.get(path).assert_problem(400);
    }
    server.admin.post("/caches/page/warm", r#"["b:"]"#).assert_problem(400);
    assert_eq!(server.admin.post("/caches/page/invalidate", "\u{feff}[\"b:a\"]\r\n").status, 204);
    assert_eq!(origin.request_count(), 1);
    origin.set_response(500, &[], b"");
    assert_eq!(server.public.get("/page/%7Bb%7D/%22:").text(), r#"["{b}","\":{ }"]"#);
}

#[test]
fn mismatched_part_names_are_rejected_at_startup() {
    let config = format!("{SQLITE_ORIGIN}feed.shop.origin = 'shop'\n{TIMELINE_CONFIG}")
        .replace("FROM post WHERE author", "FROM product WHERE id");
    let build_rule = |rule_settings| {
        format!("invalidate_on = [{{ feed = 'shop', table = 'post', {rule_settings} }}]\nrows")
    };
    for (old, new, setting, expected) in [
        ("'user', type", "'uid', type", "key", ".name` is `uid`, but the route's placeholders are"),
        ("'page', type", "'user', type", "key", ".name` duplicates the name of an earlier part"),
        ("/{page}'", "/{page}/{size}'", "key", "` has no part for the route's {size}"),
        ("max = 50", "max = 0, min = 1", "key", ".min` of part `page` is above `max`"),
        ("key = [", "key = {} #!\n#", "key", "` must list the route's placeholders"),
        ("= {user}", "= {usr}", "query", "` has {usr}, but the key's parts are {user}, {page}"),
        ("= {user}", "IN ({keys})", "query", "` has {keys}, but the key's parts are"),
        ("= {user}", "= \"{user}\"", "query", "` has {user} only in quotes"),
        ("rows", "key_column = 'id'\nrows", "key_column", "` is not for composite keys"),
        ("user:{user}", "user:{id}", "tags", "` has {id}, but the route's placeholders are"),
        (
            "rows",
            &build_rule("tag = 'users:{author}'"),
            "invalidate_on",
            ".tag` must be one of the",
        ),
        (
            "rows",
            &build_rule("column = 'author'"),
            "invalidate_on",
            ".column` must list a column for",
        ),
    ] {
        let mark_error_line = |line: &str| {
            let is_error_line = line.starts_with(&format!("{setting} ="));
            format!("{line}{}\n", if is_error_line { " #!" } else { "" })
        };
        let config: String = config.replacen(old, new, 1).lines().map(mark_error_line).collect();
        assert_config_rejected(&config, &format!("`cache.timeline.{setting}{expected}"));
    }
    let inexact_config = config
        .replace("'user', type = 'integer'", "'user'")
        .replace("id = {user}", "name LIKE {user}");
    let inexact_config =
        inexact_config.replace("rows", &build_rule("tag = 'user:{name}'").replace('\n', " #!\n"));
    assert_config_rejected(&inexact_config, "`cache.timeline.invalidate_on` would miss keys");
}
