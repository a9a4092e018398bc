//! A database file for one test.

use std::collections::BTreeMap;

use rusqlite::Connection;
use seawall_sql::{Database, DatabaseBuilder, KeyType, Query, QueryBuilder};
use tempfile::TempDir;

pub const SELECT_ALL: &str = "SELECT * FROM t WHERE id IN ({keys})";

pub struct SqliteFile {
    pub writer: Connection,
    pub directory: TempDir,
}

impl SqliteFile {
    pub fn create(sql: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let writer = Connection::open(directory.path().join("test.db")).unwrap();
        writer.execute_batch(sql).unwrap();
        Self { writer, directory }
    }

    pub fn create_database_builder(&self) -> DatabaseBuilder {
        Database::at("sqlite://test.db").relative_to(self.directory.path())
    }

    pub async fn create_query_builder(&self, sql: &str) -> QueryBuilder {
        self.create_database_builder().open().await.unwrap().query(sql, "id")
    }

    pub async fn prepare_select_all(&self, key_type: KeyType) -> Query {
        self.create_query_builder(SELECT_ALL).await.key_type(key_type).prepare().await.unwrap()
    }
}

/// Returns the JSON of each key that is found. Panics if a key fails.
pub async fn load_json(query: &Query, keys: &[&str]) -> BTreeMap<String, String> {
    let batch = query.load(keys.iter().map(|&key| key.to_owned()).collect()).await.unwrap();
    batch.into_iter().map(|(key, json)| (key, String::from_utf8(json.unwrap()).unwrap())).collect()
}
