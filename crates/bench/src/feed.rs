//! The latency and the throughput of invalidation by a change feed, with two instances.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use seawall::{Cache, Seawall};
use seawall_feed::{Feed, Rule, Source};
use seawall_sql::{Database, KeyType};
use testkit::{MySql, Postgres, RedisServer, Session, wait_until};
use tokio::task::spawn_blocking;

use crate::report::{
    compute_quantile, print_maximum_heading, print_maximum_row, print_minimum_heading,
    print_minimum_row,
};

const ROW_COUNT: usize = 200_000;
const SAMPLE_COUNT: usize = 1000;

/// The number of transactions in one round trip, so that the writer is not the bottleneck.
const PIPELINE_DEPTH: usize = 500;

struct Instance {
    cache: Cache<usize, Vec<u8>>,
    _feed: Feed,
}

pub async fn run(redis: &RedisServer) {
    let postgres = Postgres::start();
    measure_feed("PostgreSQL", redis, postgres.url(), postgres.connect()).await;
    drop(postgres);
    let mariadb = MySql::start();
    measure_feed("MariaDB", redis, mariadb.url(), mariadb.connect()).await;
}

async fn measure_feed(name: &str, redis: &RedisServer, url: String, session: Session) {
    redis.execute(&["FLUSHALL"]);
    session.execute("CREATE TABLE product (id int PRIMARY KEY, version int)");
    let rows: Vec<_> = (0..ROW_COUNT).map(|id| format!("({id}, 0)")).collect();
    for rows in rows.chunks(10_000) {
        session.execute(&format!("INSERT INTO product VALUES {}", rows.join(", ")));
    }
    let instances = [Instance::start(redis, &url).await, Instance::start(redis, &url).await];
    let session = std::sync::Arc::new(session);
    let execute_statements = async |statements: Vec<String>| {
        let session = session.clone();
        spawn_blocking(move || statements.iter().for_each(|sql| session.execute(sql)))
            .await
            .unwrap();
    };
    let format_update = |version: usize, first_id: usize, count: usize| {
        let rows = format!("id BETWEEN {first_id} AND {}", first_id + count - 1);
        format!("BEGIN; UPDATE product SET version = {version} WHERE {rows}; COMMIT;")
    };

    let mut latencies_ms = Vec::new();
    for id in 0..SAMPLE_COUNT {
        tokio::time::sleep(Duration::from_micros(fastrand::u64(..10_000))).await;
        join_all(instances.iter().map(|instance| instance.wait_for_version(id, 0))).await;
        // The timer starts before the write is sent, so the latency includes the commit.
        let started_at = Instant::now();
        execute_statements(vec![format_update(1, id, 1)]).await;
        join_all(instances.iter().map(|instance| instance.wait_for_version(id, 1))).await;
        latencies_ms.push(started_at.elapsed().as_secs_f64() * 1000.0);
    }
    print_maximum_heading(&format!("Feed from {name}: write to both instances (ms)"));
    print_maximum_row("median", compute_quantile(&mut latencies_ms, 0.5), 50.0);
    print_maximum_row("99th percentile", compute_quantile(&mut latencies_ms, 0.99), 50.0);

    print_minimum_heading(&format!("Feed from {name}: changed rows per second"));
    for (version, transaction_size) in [(2, 1), (3, 10), (4, 1000), (5, ROW_COUNT)] {
        let transactions: Vec<_> = (0..ROW_COUNT)
            .step_by(transaction_size)
            .map(|first_id| format_update(version, first_id, transaction_size))
            .collect();
        let count_invalidations =
            || instances.iter().map(|instance| instance.cache.stats().invalidations).sum::<u64>();
        let initial_count = count_invalidations();
        let started_at = Instant::now();
        execute_statements(transactions.chunks(PIPELINE_DEPTH).map(<[_]>::concat).collect()).await;
        let write_seconds = started_at.elapsed().as_secs_f64();
        // Reading the last row would not work, because a stalled feed lets the cache reload it.
        wait_until("all rows are invalidated", async || {
            count_invalidations() - initial_count >= ROW_COUNT as u64
        })
        .await;
        let seconds = started_at.elapsed().as_secs_f64();
        print_minimum_row(
            &format!("{transaction_size} rows per transaction"),
            ROW_COUNT as f64 / seconds,
            20_000.0,
        );
        println!(
            "  written at {:.0} rows per second, and invalidated {:.3} s later",
            ROW_COUNT as f64 / write_seconds,
            seconds - write_seconds
        );
    }
}

impl Instance {
    async fn start(redis: &RedisServer, url: &str) -> Self {
        let seawall = Seawall::connect(redis.url()).await.unwrap();
        let database = Database::at(url).open().await.unwrap();
        let query = database
            .query("SELECT * FROM product WHERE id IN ({keys})", "id")
            .key_type(KeyType::Integer)
            .prepare()
            .await
            .unwrap();
        let cache = seawall
            .cache::<usize, Vec<u8>>("product")
            .try_batch_loader(move |ids| query.load(ids))
            .build()
            .unwrap();
        let feed = Feed::builder(&seawall, "shop", Source::database(&database))
            .invalidate(&cache, Rule::new("product", "id"))
            .start()
            .await
            .unwrap();
        wait_until("the feed is current", async || !feed.is_stalled()).await;
        Self { cache, _feed: feed }
    }

    async fn wait_for_version(&self, id: usize, version: usize) {
        let expected_suffix = format!(r#""version":{version}}}"#);
        while !self.cache.get(&id).await.unwrap().unwrap().ends_with(expected_suffix.as_bytes()) {
            tokio::time::sleep(Duration::from_micros(200)).await;
        }
    }
}
