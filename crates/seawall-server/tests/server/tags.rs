//! Invalidation of tags through the admin API and by feeds.

use testkit::{MySql, Postgres, RedisServer, wait_until_blocking};

use crate::commands::run_command;
use crate::composite::{SQLITE_ORIGIN, TIMELINE_CONFIG, build_posts_sql, get_row_ids};
use crate::feeds::wait_for_feed;
use crate::fleet::add_redis_section;
use crate::mock_origin::MockHttpOrigin;
use crate::process::{ConfigDirectory, EPHEMERAL_PORTS, Server};

#[test]
fn old_and_new_instances_both_reload_after_a_tag_invalidation() {
    let redis = RedisServer::start();
    let directory = ConfigDirectory::empty();
    directory.execute_sql(&build_posts_sql());
    let start_server = || {
        directory
            .start_server(&add_redis_section(&redis, &format!("{SQLITE_ORIGIN}{TIMELINE_CONFIG}")))
    };
    let writer = start_server();
    let old_server = start_server();
    for path in ["/timeline/7/0", "/timeline/7/1", "/timeline/8/0"] {
        wait_until_blocking("the value is in the local tier", || {
            old_server.public.get(path).source() == "local"
        });
    }
    directory.execute_sql("INSERT INTO post VALUES (99, 7)");
    assert_eq!(writer.admin.delete("/caches/timeline/tags/user:007").status, 204);
    let new_server = start_server();
    assert_eq!(get_row_ids(&new_server.public.get("/timeline/7/0"))[0], 99);
    wait_until_blocking("the old server reloads", || {
        get_row_ids(&old_server.public.get("/timeline/7/1"))[0] == 11
    });
    assert_ne!(new_server.public.get("/timeline/8/0").source(), "miss");
}

#[test]
fn tag_is_canonicalized_and_a_tag_that_matches_no_template_is_rejected() {
    const ID: &str = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    let origin = MockHttpOrigin::start();
    let server =
        Server::start(&origin.build_config("", "key.type = 'uuid'\ntags = ['页/{id}', 'all']"));
    let get_source = || server.public.get(&format!("/page/{ID}")).source().to_owned();
    get_source();
    let other_id = ID.replace('6', "7");
    for (tag, expected_source) in [
        (format!("页/{}", ID.to_uppercase()), "miss"),
        (format!("页/{}", ID.replace('-', "")), "miss"),
        (format!("页/{other_id}"), "local"),
        ("all".into(), "miss"),
    ] {
        let output = run_command(&server, &["invalidate", "page", "--tag", &tag]).expect_success();
        assert_eq!(
            (&*output, &*get_source()),
            ("invalidated 1 tag of page\n", expected_source),
            "{tag}"
        );
    }
    let response = server.admin.delete("/caches/page/tags/%E9%A1%B5%2F7");
    response.assert_problem(400);
    assert!(response.text().contains("页/{id}, all"), "{}", response.text());
    server.admin.get("/caches/page/tags/all").assert_problem(405);
    let message = run_command(&server, &["invalidate", "page", "--tag", "al", "--tag", "all"])
        .expect_failure();
    assert!(message.contains("tag \"al\": no key can have this tag"), "{message}");
    assert_eq!(get_source(), "miss");

    let untagged = Server::start(&origin.build_config("", ""));
    untagged.admin.delete("/caches/page/tags/all").assert_problem(400);
}

const CART_TABLES_SQL: &str =
    "CREATE TABLE cart (owner varchar(20), item int, units int, PRIMARY KEY (owner, item));
    CREATE TABLE sale (id int PRIMARY KEY);
    CREATE TABLE topic (id int PRIMARY KEY);
    CREATE TABLE fan (topic int, fan int);
    INSERT INTO fan VALUES (7, 8), (7, 9), (8, 7);
    INSERT INTO cart VALUES ('张:5%/''x', 1, 1), ('张:5%/''x', 2, 1)";

fn assert_feed_invalidates_tags_and_composite_keys(url: &str, execute_sql: impl Fn(&str)) {
    let server = Server::start(&format!(
        "origin.shop.url = '{url}'
        feed.shop.origin = 'shop'
        {TIMELINE_CONFIG}invalidate_on = [
            {{ feed = 'shop', table = 'post', tag = 'user:{{author}}' }},
            {{ feed = 'shop', table = 'topic', tag = 'user:{{id}}', keys = '''
                SELECT fan FROM fan WHERE topic IN ({{keys}})''' }},
        ]
        [cache.cart]
        origin = 'shop'
        route = '/cart/{{owner}}/{{item}}'
        key = [{{ name = 'owner' }}, {{ name = 'item', type = 'integer' }}]
        query = 'SELECT units FROM cart WHERE owner = {{owner}} AND item = {{item}}'
        tags = ['all']
        invalidate_on = [
            {{ feed = 'shop', table = 'cart', column = ['owner', 'item'] }},
            {{ feed = 'shop', table = 'sale', tag = 'all' }},
        ]"
    ));
    let cart_path = |item| format!("/cart/%E5%BC%A0:5%25%2F'x/{item}");
    let page_path = |key| format!("/timeline/{key}");
    let paths = [
        page_path("7/0"),
        page_path("7/1"),
        page_path("8/1"),
        page_path("9/0"),
        cart_path(1),
        cart_path(2),
    ];
    let get_miss_flags =
        || paths.iter().map(|path| server.public.get(path).source() == "miss").collect::<Vec<_>>();
    for (statement, invalidated_indexes) in [
        ("INSERT INTO post VALUES (99, 7)", [0, 1]),
        ("UPDATE post SET author = 9 WHERE id = 2", [2, 3]),
        ("UPDATE cart SET units = 5 WHERE item = 2", [5, 5]),
        ("INSERT INTO sale VALUES (1)", [4, 5]),
        ("UPDATE sale SET id = 2", [4, 5]),
        ("INSERT INTO topic VALUES (7)", [2, 3]),
    ] {
        wait_for_feed(&server);
        wait_until_blocking("all paths are cached", || !get_miss_flags().contains(&true));
        execute_sql(statement);
        wait_for_feed(&server);
        assert_eq!(
            get_miss_flags(),
            (0..6).map(|index| invalidated_indexes.contains(&index)).collect::<Vec<_>>(),
            "{statement}"
        );
    }
    assert_eq!(get_row_ids(&server.public.get(&page_path("7/1"))), [11, 9, 7, 5, 3, 1]);
    assert_eq!(get_row_ids(&server.public.get(&page_path("9/0"))), [2]);
    assert_eq!(server.public.get(&cart_path(2)).text(), r#"{"units":5}"#);
}

#[test]
fn one_postgres_change_invalidates_every_page_of_a_timeline() {
    let postgres = Postgres::start();
    postgres.execute(&format!(
        "{} ALTER TABLE post REPLICA IDENTITY FULL; {CART_TABLES_SQL}",
        build_posts_sql()
    ));
    assert_feed_invalidates_tags_and_composite_keys(&postgres.url(), |sql| postgres.execute(sql));
}

#[test]
fn constant_tag_does_not_publish_a_table_without_a_replica_identity() {
    let postgres = Postgres::start();
    postgres.execute("CREATE TABLE post (id int, author int)");
    let config = format!(
        "{EPHEMERAL_PORTS}origin.shop.url = '{}'\nfeed.shop.origin = 'shop'\n{}\
         invalidate_on = [{{ feed = 'shop', table = 'post', tag = 'all' }}]",
        postgres.url(),
        TIMELINE_CONFIG.replace("user:{user}", "all")
    );
    let message = ConfigDirectory::empty().spawn_server(&config, &[]).expect_failure();
    assert!(message.contains("REPLICA IDENTITY FULL"), "{message}");
}

#[test]
fn one_mysql_change_invalidates_every_page_of_a_timeline() {
    let mysql = MySql::start();
    mysql.execute(&(build_posts_sql() + CART_TABLES_SQL));
    assert_feed_invalidates_tags_and_composite_keys(&mysql.url(), |sql| mysql.execute(sql));
}
