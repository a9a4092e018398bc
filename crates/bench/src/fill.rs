//! Cold fill: 256 callers load 100,000 keys from PostgreSQL. Then 4 callers load 4,000 keys, which
//! allows little batching.
//!
//! The baseline is well-tuned cache-aside: GET, a prepared statement on a pool of the same size,
//! then SET with an expiry. It uses one multiplexed connection with `TCP_NODELAY` to the same
//! Redis.

use std::sync::Arc;
use std::time::Instant;

use deadpool_postgres::{Manager, Pool};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncCommands, IntoConnectionInfo};
use seawall::Seawall;
use seawall_sql::{Database, KeyType};
use serde::{Deserialize, Serialize};
use testkit::{Postgres, RedisServer};
use tokio_postgres::NoTls;

use crate::report::{measure_medians, print_heading, print_plain_row, print_rate_row, print_row};

const KEY_COUNT: i64 = 100_000;
const POOL_SIZE: usize = 16;
const BASELINE: &str = "cache-aside";
const SELECT: &str = "SELECT id, name, price_cents, in_stock, description FROM product WHERE id";

#[derive(Clone, Copy)]
struct Workload {
    caller_count: i64,
    key_count: i64,
}

#[derive(Serialize, Deserialize)]
struct Product {
    id: i64,
    name: String,
    price_cents: i32,
    in_stock: bool,
    description: String,
}

/// Returns thousands of keys per second, and thousands of queries as counted by PostgreSQL.
async fn measure_fill<F>(
    Workload { caller_count, key_count }: Workload,
    postgres: &Postgres,
    read: impl Fn(i64) -> F + Clone + Send + 'static,
) -> (f64, f64)
where
    F: Future<Output = i64> + Send,
{
    postgres.execute("SELECT pg_stat_statements_reset()");
    let started_at = Instant::now();
    let spawn_caller = |first_id| {
        let read = read.clone();
        tokio::spawn(async move {
            for id in (first_id..key_count).step_by(caller_count as usize) {
                assert_eq!(read(id).await, id);
            }
        })
    };
    futures_util::future::try_join_all((0..caller_count).map(spawn_caller)).await.unwrap();
    let rate = key_count as f64 / started_at.elapsed().as_secs_f64();
    let count_sql = "SELECT sum(calls) FROM pg_stat_statements WHERE query LIKE 'SELECT id,%'";
    (rate / 1e3, postgres.query_value(count_sql).parse::<f64>().unwrap() / 1e3)
}

async fn measure_seawall(
    workload: Workload,
    postgres: &Postgres,
    redis: &RedisServer,
) -> (f64, f64) {
    let database = Database::at(postgres.url()).max_connections(POOL_SIZE).open().await.unwrap();
    let query = database
        .query(format!("{SELECT} IN ({{keys}})"), "id")
        .key_type(KeyType::Integer)
        .prepare()
        .await
        .unwrap();
    let seawall = Seawall::connect(&redis.url()).await.unwrap();
    let origin = seawall.origin("shop").max_concurrency(POOL_SIZE).build().unwrap();
    let cache = seawall
        .cache::<i64, Product>("product")
        .origin(&origin)
        .try_batch_loader(move |ids| query.load_as(ids))
        .build()
        .unwrap();
    measure_fill(workload, postgres, move |id| {
        let cache = cache.clone();
        async move { cache.get(&id).await.unwrap().unwrap().id }
    })
    .await
}

struct CacheAside {
    pool: Pool,
    redis: MultiplexedConnection,
    sql: String,
}

impl CacheAside {
    async fn get(&self, id: i64) -> Product {
        let mut redis = self.redis.clone();
        let key = format!("peer:{id}");
        if let Some(json) = redis.get::<_, Option<Vec<u8>>>(&key).await.unwrap() {
            return serde_json::from_slice(&json).unwrap();
        }
        let client = self.pool.get().await.unwrap();
        let statement = client.prepare_cached(&self.sql).await.unwrap();
        let row = client.query_one(&statement, &[&id]).await.unwrap();
        drop(client);
        let product = Product {
            id: row.get(0),
            name: row.get(1),
            price_cents: row.get(2),
            in_stock: row.get(3),
            description: row.get(4),
        };
        let () = redis.set_ex(key, serde_json::to_vec(&product).unwrap(), 300).await.unwrap();
        product
    }
}

async fn measure_cache_aside(
    workload: Workload,
    postgres: &Postgres,
    redis: &RedisServer,
) -> (f64, f64) {
    let manager = Manager::new(postgres.url().parse().unwrap(), NoTls);
    let pool = Pool::builder(manager).max_size(POOL_SIZE).build().unwrap();
    let info = redis.url().into_connection_info().unwrap();
    let client =
        redis::Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)));
    let redis = client.unwrap().get_multiplexed_async_connection().await.unwrap();
    let baseline = Arc::new(CacheAside { pool, redis, sql: format!("{SELECT} = $1") });
    measure_fill(workload, postgres, move |id| {
        let baseline = baseline.clone();
        async move { baseline.get(id).await.id }
    })
    .await
}

pub async fn run(redis: &RedisServer) {
    let postgres = Postgres::start_with_config(
        "shared_preload_libraries = pg_stat_statements\nshared_buffers = 256MB",
    );
    postgres.execute(&format!(
        "CREATE EXTENSION pg_stat_statements;
         CREATE TABLE product AS SELECT id::bigint, 'Stainless steel kettle, model ' || id AS name,
             3499 AS price_cents, true AS in_stock,
             repeat('Boils a litre of water in three minutes. ', 8) AS description
         FROM generate_series(0, {KEY_COUNT} - 1) id;
         ALTER TABLE product ADD PRIMARY KEY (id)"
    ));
    postgres.execute("VACUUM ANALYZE product");
    print_heading("Cold fill from PostgreSQL", "thousands");
    let (rates, queries) = compare_with_baseline(
        Workload { caller_count: 256, key_count: KEY_COUNT },
        &postgres,
        redis,
    )
    .await;
    print_rate_row("256 callers, better thread count", rates, BASELINE, 2.0);
    let ratio = queries[0] / queries[1];
    print_row("queries", queries, BASELINE, &format!("{ratio:.3}x"), "under 0.1", ratio < 0.1);
    let (rates, queries) =
        compare_with_baseline(Workload { caller_count: 4, key_count: 4000 }, &postgres, redis)
            .await;
    print_plain_row("4 callers, better thread count", rates, BASELINE);
    print_plain_row("queries", queries, BASELINE);
}

/// Returns the rates and the query counts of Seawall and of the baseline.
async fn compare_with_baseline(
    workload: Workload,
    postgres: &Postgres,
    redis: &RedisServer,
) -> ([f64; 2], [f64; 2]) {
    // Redis and PostgreSQL compete for the same cores, so two threads may be slower than one.
    let [
        seawall_1_thread,
        baseline_1_thread,
        seawall_2_threads,
        baseline_2_threads,
        seawall_queries,
        baseline_queries,
    ] = measure_medians(async || {
        let seawall_results = [1, 2].map(|threads| {
            run_on_new_runtime(redis, threads, measure_seawall(workload, postgres, redis))
        });
        let baseline_results = [1, 2].map(|threads| {
            run_on_new_runtime(redis, threads, measure_cache_aside(workload, postgres, redis))
        });
        [
            seawall_results[0].0,
            baseline_results[0].0,
            seawall_results[1].0,
            baseline_results[1].0,
            seawall_results[0].1.max(seawall_results[1].1),
            baseline_results[0].1,
        ]
    })
    .await;
    print_plain_row("keys per second, 1 thread", [seawall_1_thread, baseline_1_thread], BASELINE);
    print_plain_row(
        "keys per second, 2 threads",
        [seawall_2_threads, baseline_2_threads],
        BASELINE,
    );
    (
        [seawall_1_thread.max(seawall_2_threads), baseline_1_thread.max(baseline_2_threads)],
        [seawall_queries, baseline_queries],
    )
}

/// Flushes Redis, and runs `fill` on a new runtime with `threads` worker threads.
fn run_on_new_runtime<T: Send>(
    redis: &RedisServer,
    threads: usize,
    fill: impl Future<Output = T> + Send,
) -> T {
    redis.execute(&["FLUSHALL"]);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let run = || runtime.worker_threads(threads).enable_all().build().unwrap().block_on(fill);
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}
