//! The product table in PostgreSQL, and the history of its writes.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use testkit::{Postgres, Session};

use crate::process::apply_scale;

pub const SELECT: &str = "SELECT id, version, name, brand, price_cents, in_stock, description \
    FROM product WHERE id";
pub const SELECT_IDS: &str = "SELECT id FROM product";

/// Product ids are 1 to this number. Row 0 also exists, but no caller requests it.
pub fn get_product_count() -> i64 {
    apply_scale(1_000_000) as i64
}

#[derive(Serialize, Deserialize)]
pub struct ProductRow {
    pub id: i64,
    pub version: i32,
    pub name: String,
    pub brand: String,
    pub price_cents: i32,
    pub in_stock: bool,
    pub description: String,
}

pub struct ProductTable {
    postgres: Postgres,
    history: Arc<WriteHistory>,
    session: Session,
}

impl ProductTable {
    pub fn create() -> Self {
        // Neither a vacuum nor a checkpoint may run during one variant's round.
        let postgres = Postgres::start_with_config(
            "shared_preload_libraries = pg_stat_statements\nshared_buffers = 1GB\n\
             autovacuum = off\nmax_wal_size = 8GB\ncheckpoint_timeout = 1h",
        );
        postgres.execute(&format!(
            "CREATE EXTENSION pg_stat_statements;
             CREATE TABLE product WITH (fillfactor = 90) AS SELECT id::bigint, 0 AS version,
                 'Stainless steel kettle, model ' || id AS name, 'Harbour Home' AS brand,
                 3499 AS price_cents, true AS in_stock,
                 repeat('Boils a litre of water in three minutes. ', 8) AS description
             FROM generate_series(0, {}) id;
             ALTER TABLE product ADD PRIMARY KEY (id)",
            get_product_count()
        ));
        postgres.execute("VACUUM ANALYZE product");
        let latest_versions = (0..=get_product_count()).map(|_| AtomicI32::new(0)).collect();
        let history = Arc::new(WriteHistory { latest_versions, commit_times: Mutex::default() });
        Self { session: postgres.connect(), postgres, history }
    }

    pub fn postgres(&self) -> &Postgres {
        &self.postgres
    }

    pub fn history(&self) -> &Arc<WriteHistory> {
        &self.history
    }

    /// Returns the number of product queries and of their rows since the last call, as counted by
    /// PostgreSQL.
    pub fn take_counts(&self) -> [f64; 2] {
        let counts = self.session.query(
            "SELECT sum(calls), sum(rows) FROM pg_stat_statements
             WHERE query LIKE '%SELECT id, version%';
             SELECT pg_stat_statements_reset()",
        );
        [0, 1].map(|column| counts[0][column].as_ref().map_or(0.0, |count| count.parse().unwrap()))
    }
}

/// The version of a row is the number of its updates.
pub struct WriteHistory {
    latest_versions: Vec<AtomicI32>,
    commit_times: Mutex<HashMap<i64, Vec<Instant>>>,
}

impl WriteHistory {
    pub fn record_commit(&self, ids: &[i64]) {
        let now = Instant::now();
        let mut commit_times = self.commit_times.lock().unwrap();
        for &id in ids {
            commit_times.entry(id).or_default().push(now);
            self.latest_versions[id as usize].fetch_add(1, Ordering::Release);
        }
    }

    /// Returns `None` if the product does not exist.
    pub fn get_latest_version(&self, id: i64) -> Option<i32> {
        Some(self.latest_versions.get(id as usize)?.load(Ordering::Acquire))
    }

    /// Returns the commit time of the update that replaced `version`.
    pub fn get_replacement_time(&self, id: i64, version: i32) -> Instant {
        self.commit_times.lock().unwrap()[&id][version as usize]
    }
}
