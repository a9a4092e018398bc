//! A PostgreSQL or MySQL server, for the tests that apply to both.

use std::collections::BTreeMap;
use std::time::Duration;

use seawall_sql::{Database, DatabaseBuilder, KeyType, Query};
use testkit::{MySql, Postgres, Session};

pub const SELECT_ALL: &str = "SELECT * FROM t WHERE id IN ({keys})";

pub enum Server {
    Postgres(Postgres),
    MySql(MySql),
}

/// Runs each function as a test on PostgreSQL and on MySQL.
macro_rules! test_on_both_servers {
    ($($test:ident),* $(,)?) => {
        test_on_both_servers!(@ postgres, Postgres, $($test)*);
        test_on_both_servers!(@ mysql, MySql, $($test)*);
    };
    (@ $module:ident, $engine:ident, $($test:ident)*) => {
        mod $module {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $test() {
                super::$test(super::Server::$engine(testkit::$engine::start())).await;
            })*
        }
    };
}

macro_rules! with_server {
    ($server:expr, $binding:ident => $call:expr) => {
        match $server {
            Server::Postgres($binding) => $call,
            Server::MySql($binding) => $call,
        }
    };
}

impl Server {
    pub fn select_by_engine<T>(&self, postgres: T, mysql: T) -> T {
        if matches!(self, Self::Postgres(_)) { postgres } else { mysql }
    }

    pub fn url(&self) -> String {
        with_server!(self, server => server.url())
    }

    pub fn connect(&self) -> Session {
        with_server!(self, server => server.connect())
    }

    pub fn execute(&self, statements: &str) {
        self.connect().execute(statements);
    }

    /// Creates table `t` with ids from 1 to `count`, which is at most 100,000.
    pub fn create_numbers_table(&self, count: usize) {
        self.execute(&format!(
            "CREATE TABLE d (n int); INSERT INTO d VALUES (0),(1),(2),(3),(4),(5),(6),(7),(8),(9);
             CREATE TABLE t (id int PRIMARY KEY);
             INSERT INTO t SELECT id FROM (SELECT 1 + a.n + 10 * b.n + 100 * c.n + 1000 * d.n
                 + 10000 * e.n AS id FROM d a, d b, d c, d, d e) n WHERE id <= {count}"
        ));
    }

    /// Returns the ids of the connections whose running statement contains `fragment`.
    pub fn find_running_queries(&self, fragment: &str) -> Vec<String> {
        let sql = self.select_by_engine(
            "SELECT pid, query FROM pg_stat_activity WHERE state = 'active'",
            "SELECT id, info FROM information_schema.processlist WHERE info IS NOT NULL",
        );
        let mut rows = self.connect().query(sql);
        rows.retain(|row| row[1].as_ref().is_some_and(|sql| sql.contains(fragment)));
        rows.into_iter().map(|row| row[0].clone().unwrap()).collect()
    }

    /// Returns a builder whose timeout is long enough for a loaded machine.
    pub fn create_database_builder(&self) -> DatabaseBuilder {
        Database::at(self.url()).timeout(Duration::from_secs(60))
    }

    pub async fn prepare_query(&self, sql: &str, key_type: KeyType) -> Query {
        let database = self.create_database_builder().open().await.unwrap();
        database.query(sql, "id").key_type(key_type).prepare().await.unwrap()
    }
}

/// Returns the JSON of each key that is found. Panics if a key fails.
pub async fn load_json(query: &Query, keys: &[&str]) -> BTreeMap<String, String> {
    let found = query.load(keys.iter().map(|&key| key.to_owned()).collect()).await.unwrap();
    found.into_iter().map(|(key, json)| (key, String::from_utf8(json.unwrap()).unwrap())).collect()
}

/// Returns the keys that are found, sorted.
pub async fn load_found_keys(query: &Query, keys: &[&str]) -> Vec<String> {
    load_json(query, keys).await.into_keys().collect()
}
