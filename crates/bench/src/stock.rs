//! Orders for one item, and rejections after it has sold out.
//!
//! The first baseline runs a conditional UPDATE and an INSERT as one prepared statement, and
//! pipelines its callers over the best of several pool sizes. Seawall and the baseline both wait
//! for fsync on the same server. The second baseline is a Lua script that, like Seawall,
//! distinguishes the retry of an accepted order from a new order.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncCommands, IntoConnectionInfo};
use seawall::{Refusal, Seawall, Stock, StockError, Terms};
use seawall_sql::Database;
use testkit::{Postgres, RedisServer};
use tokio_postgres::{Client, NoTls, Statement};

use crate::report::{measure_medians, print_heading, print_rate_row};

const TASK_COUNT: usize = 256;
const ROUND_DURATION: Duration = Duration::from_secs(1);
const POOL_SIZES: [usize; 5] = [1, 2, 4, 16, 64];
const SOLD_OUT_UNITS: u64 = 10_000;

const SCHEMA_SQL: &str = r#"
    CREATE TABLE stock (item int PRIMARY KEY, remaining bigint NOT NULL);
    CREATE TABLE orders (item int, id text COLLATE "C", units int, PRIMARY KEY (item, id));
    INSERT INTO stock VALUES (1, 1000000000)"#;

const TAKE_SQL: &str = "
    WITH taken AS (
        UPDATE stock SET remaining = remaining - 1 WHERE item = 1 AND remaining >= 1 RETURNING item
    ) INSERT INTO orders SELECT item, $1, 1 FROM taken";

const TAKE_SCRIPT: &str = "
    if redis.call('SISMEMBER', KEYS[2], ARGV[1]) == 1 then return 1 end
    if tonumber(redis.call('GET', KEYS[1])) < 1 then return 0 end
    redis.call('DECR', KEYS[1])
    return redis.call('SADD', KEYS[2], ARGV[1])";

/// Returns thousands of orders per second. `place_order` receives the index of its task and a
/// unique order id.
async fn measure_rate<F>(place_order: impl Fn(usize, String) -> F + Copy + Send + 'static) -> f64
where
    F: Future<Output = ()> + Send,
{
    static NEXT_CALLER_ID: AtomicU64 = AtomicU64::new(0);
    let started_at = Instant::now();
    let spawn_task = |task| {
        tokio::spawn(async move {
            let caller_id = NEXT_CALLER_ID.fetch_add(1, Ordering::Relaxed);
            let mut order_count = 0;
            while started_at.elapsed() < ROUND_DURATION {
                place_order(task, format!("{caller_id}-{order_count}")).await;
                order_count += 1;
                // A rejection from memory never yields, and would starve the other tasks.
                tokio::task::consume_budget().await;
            }
            order_count
        })
    };
    let order_count: u32 =
        join_all((0..TASK_COUNT).map(spawn_task)).await.into_iter().map(Result::unwrap).sum();
    f64::from(order_count) / started_at.elapsed().as_secs_f64() / 1e3
}

async fn measure_orders(stock: &'static Stock, postgres: &Postgres) {
    postgres.execute(SCHEMA_SQL);
    let mut clients: Vec<(Client, Statement)> = Vec::new();
    for _ in 0..POOL_SIZES[POOL_SIZES.len() - 1] {
        let (client, connection) = tokio_postgres::connect(&postgres.url(), NoTls).await.unwrap();
        tokio::spawn(connection);
        let take = client.prepare(TAKE_SQL).await.unwrap();
        clients.push((client, take));
    }
    let clients = &*clients.leak();
    stock.open("plenty", Terms::units(1_000_000_000)).await.unwrap();

    let [seawall_rate, baseline_rates @ ..] = measure_medians(async || {
        let mut rates = [0.0; 1 + POOL_SIZES.len()];
        rates[0] = measure_rate(move |_, id| async move {
            assert!(!stock.take("plenty", &id, 1, None).await.unwrap().is_repeat);
        })
        .await;
        for (slot, pool_size) in rates[1..].iter_mut().zip(POOL_SIZES) {
            *slot = measure_rate(move |task, id| async move {
                let (client, take) = &clients[task % pool_size];
                assert_eq!(client.execute(take, &[&id]).await.unwrap(), 1);
            })
            .await;
        }
        rates
    })
    .await;
    let stats = stock.stats();
    assert_eq!(postgres.query_value("SELECT COUNT(*) FROM seawall_order"), stats.taken.to_string());
    let (baseline_rate, pool_size) = baseline_rates
        .into_iter()
        .zip(POOL_SIZES)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .unwrap();
    print_rate_row(
        "accepted orders, 256 tasks",
        [seawall_rate, baseline_rate],
        "UPDATE + INSERT",
        5.0,
    );
    let mean_group_size = stats.taken / stats.ledger_calls;
    println!(
        "{mean_group_size} orders per commit; the baseline was fastest with {pool_size} connections"
    );
}

async fn measure_rejections(stock: &'static Stock, redis: &RedisServer) {
    let nodelay = TcpSettings::default().set_nodelay(true);
    let info = redis.url().into_connection_info().unwrap().set_tcp_settings(nodelay);
    let config = redis::AsyncConnectionConfig::new().set_pipeline_buffer_size(4096);
    let client = redis::Client::open(info).unwrap();
    let mut connection =
        client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
    let () = connection.set("left", SOLD_OUT_UNITS).await.unwrap();
    let connection: &MultiplexedConnection = Box::leak(Box::new(connection));
    let script_hash = &*redis.query::<String>(&["SCRIPT", "LOAD", TAKE_SCRIPT]).leak();
    let take_with_script = move |id: String| async move {
        let mut call = redis::cmd("EVALSHA");
        call.arg(script_hash).arg(2).arg("left").arg("winners").arg(id);
        call.query_async::<bool>(&mut connection.clone()).await.unwrap()
    };

    stock.open("scarce", Terms::units(SOLD_OUT_UNITS)).await.unwrap();
    let ids: Vec<_> = (0..SOLD_OUT_UNITS).map(|id| id.to_string()).collect();
    for ids in ids.chunks(TASK_COUNT) {
        let take_on_both = async |id: &String| {
            stock.take("scarce", id, 1, None).await.unwrap();
            assert!(take_with_script(id.clone()).await);
        };
        join_all(ids.iter().map(take_on_both)).await;
    }
    let rates = measure_medians(async || {
        let seawall_rate = measure_rate(move |_, id| async move {
            let result = stock.take("scarce", &id, 1, None).await;
            assert!(matches!(result, Err(StockError::Refused(Refusal::SoldOut))));
        });
        [
            seawall_rate.await,
            measure_rate(move |_, id| async move { assert!(!take_with_script(id).await) }).await,
        ]
    })
    .await;
    print_rate_row("rejections after a sellout, 256 tasks", rates, "Lua on Redis", 10.0);
}

pub async fn run(redis: &RedisServer) {
    let postgres =
        Postgres::start_with_config("fsync = on\nwal_level = replica\nshared_buffers = 256MB");
    let ledger = Database::at(postgres.url()).open().await.unwrap().ledger().await.unwrap();
    let seawall = Seawall::connect(redis.url()).await.unwrap();
    let stock = Box::leak(Box::new(seawall.stock("sale", ledger).build().unwrap()));
    print_heading("Stock", "thousand orders per second");
    measure_orders(stock, &postgres).await;
    measure_rejections(stock, redis).await;
}
