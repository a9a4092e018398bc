//! A database server as the origin. Only its change feed invalidates the writes.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::config::KEY_COUNT;
use super::history::{WriteRecord, get_last_deleted_version, is_deleted};
use super::recorder::Recorder;
use super::workload::choose_key;
use crate::database::{AnyDatabase, DatabaseServer, MySql, Postgres, Session};

/// The instance id of writes that go directly to the database.
const EXTERNAL_WRITER_ID: u16 = u16::MAX;

/// The database engine whose change feed invalidates the writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DatabaseEngine {
    /// PostgreSQL, through logical replication.
    Postgres,
    /// MariaDB or MySQL, through the binlog.
    MySql,
}

pub(super) struct OriginDatabase(AnyDatabase);

impl OriginDatabase {
    /// Starts a server whose table `versioned` has the recorder's current versions.
    pub fn start(engine: DatabaseEngine, recorder: &Recorder) -> Self {
        let database = match engine {
            DatabaseEngine::Postgres => AnyDatabase::Postgres(Postgres::start()),
            DatabaseEngine::MySql => AnyDatabase::MySql(MySql::start()),
        };
        database.execute("CREATE TABLE versioned (id int PRIMARY KEY, version int NOT NULL)");
        let inserts: String =
            (0..KEY_COUNT).map(|key| build_replace_sql(key, recorder.get_version(key))).collect();
        database.execute(&inserts);
        Self(database)
    }

    pub fn server(&self) -> &DatabaseServer {
        self.0.server().expect("the engine is not SQLite")
    }

    pub fn terminate_connections(&self) {
        self.0.terminate_connections();
    }

    /// Writes until `should_stop` returns `true`. Retries each write until its commit is confirmed.
    pub fn run_write_loop(
        &self,
        recorder: &Recorder,
        mut rng: Rng,
        should_stop: impl Fn() -> bool,
    ) {
        let mut session: Option<Session> = None;
        while !should_stop() {
            let key = choose_key(&mut rng);
            let started_at = recorder.now();
            let version = recorder.increment_version(key);
            let sql = match version - get_last_deleted_version(version) {
                0 | 1 => format!("BEGIN; {} COMMIT", build_replace_sql(key, version)),
                _ => format!("UPDATE versioned SET version = {version} WHERE id = {key}"),
            };
            while session.as_ref().is_none_or(|session| session.try_query(&sql).is_err()) {
                if should_stop() {
                    return;
                }
                sleep(Duration::from_millis(20));
                session = self.server().try_connect().ok();
            }
            recorder.record_write(WriteRecord {
                instance_id: EXTERNAL_WRITER_ID,
                key,
                version,
                interval: started_at..recorder.now(),
                is_acknowledged: true,
                key_group_size: 1,
            });
            sleep(Duration::from_millis(rng.u64(..20)));
        }
    }
}

/// Builds idempotent statements that set the row of `key` to `version`.
fn build_replace_sql(key: u16, version: u32) -> String {
    let delete = format!("DELETE FROM versioned WHERE id = {key};");
    if is_deleted(version) {
        delete
    } else {
        format!("{delete} INSERT INTO versioned VALUES ({key}, {version});")
    }
}
