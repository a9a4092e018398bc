//! Checks the database server behavior that other tests rely on.

use testkit::{DatabaseServer, MySql, Postgres, wait_until_blocking};

fn assert_crash_keeps_only_committed_rows(server: &DatabaseServer) {
    server.execute("CREATE TABLE t (a int, b text); INSERT INTO t VALUES (1, NULL), (2, '海')");
    assert!(server.connect().try_query("SELECT 1; SELECT * FROM missing").is_err());
    let session = server.connect();
    session.execute("BEGIN; DELETE FROM t");
    server.suspend();
    server.restart();
    let expected = [[Some("1".into()), None], [Some("2".into()), Some("海".into())]];
    assert_eq!(server.query("SELECT * FROM t ORDER BY a"), expected);
}

#[tokio::test]
async fn postgres_keeps_only_committed_rows_and_removes_its_directory() {
    let server = Postgres::start_with_config(Postgres::TLS_CONFIG);
    assert_crash_keeps_only_committed_rows(&server);
    let directory = server.directory().to_owned();
    drop(server);
    assert!(!directory.exists());
}

#[tokio::test]
async fn mysql_keeps_only_committed_rows_and_removes_its_directory() {
    let server = MySql::start_with_config(MySql::TLS_CONFIG);
    assert_crash_keeps_only_committed_rows(&server);
    let directory = server.directory().to_owned();
    drop(server);
    assert!(!directory.exists());
}

#[test]
fn standby_replicates_its_primary() {
    let primary = Postgres::start();
    let standby = primary.start_standby("");
    primary.execute("CREATE TABLE t (a int)");
    wait_until_blocking("the table is replicated", || {
        standby.connect().try_query("TABLE t").is_ok()
    });
}
