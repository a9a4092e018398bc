//! The program that docs/tutorial.md explains: `cargo run -p seawall --example tutorial [REDIS_URL]`.

use std::fmt::Display;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use futures_util::future::join_all;
use seawall::{BoxError, CacheBuilder, Filter, KeyRule, Keys, Seawall, Source};

type ProductCacheBuilder = CacheBuilder<u64, String>;

static QUERY_COUNT: AtomicU64 = AtomicU64::new(0);
static DATABASE_IS_DOWN: AtomicBool = AtomicBool::new(false);

/// Simulates one SQL query on a table that holds the products with ids 1 to 1,000.
async fn select_products(ids: impl IntoIterator<Item = u64>) -> io::Result<Vec<(u64, String)>> {
    QUERY_COUNT.fetch_add(1, SeqCst);
    tokio::task::yield_now().await;
    if DATABASE_IS_DOWN.load(SeqCst) {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    let existing_ids = ids.into_iter().filter(|id| (1..=1000).contains(id));
    Ok(existing_ids.map(|id| (id, format!("product {id}"))).collect())
}

async fn select_product(id: u64) -> io::Result<Option<String>> {
    Ok(select_products([id]).await?.pop().map(|(_, name)| name))
}

async fn select_ids(limit: u64) -> io::Result<Vec<u64>> {
    Ok(select_products(1..=limit).await?.into_iter().map(|(id, _)| id).collect())
}

/// Returns the number of queries since the previous call.
fn take_query_count() -> u64 {
    QUERY_COUNT.swap(0, SeqCst)
}

fn configure_cache(seawall: &Seawall) -> ProductCacheBuilder {
    seawall.cache("product").loader(select_product)
}

fn configure_key_rule(seawall: &Seawall) -> ProductCacheBuilder {
    configure_cache(seawall).key(KeyRule::integer().min(1).max(999_999))
}

fn configure_filter(seawall: &Seawall) -> ProductCacheBuilder {
    let all_ids = Keys::list(|| select_ids(1000));
    configure_key_rule(seawall).filter(Filter::new(all_ids).verify_per_second(0))
}

fn configure_batching(seawall: &Seawall) -> ProductCacheBuilder {
    configure_filter(seawall).batch_loader(select_products)
}

fn configure_warm_up(seawall: &Seawall) -> ProductCacheBuilder {
    configure_batching(seawall).warm(Keys::list(|| select_ids(40)))
}

/// Runs each workload and returns a table row of query counts. `read_page` reads the products of
/// one page.
async fn measure_workloads(label: &str, read_page: impl AsyncFn(&[u64])) -> String {
    let mut query_counts = vec![take_query_count()];

    join_all((0..500).map(|_| read_page(&[1]))).await;
    query_counts.push(take_query_count());

    let listing_ids: Vec<u64> = (11..=40).collect();
    read_page(&listing_ids).await;
    query_counts.push(take_query_count());

    let dead_link_ids = vec![1001; 200];
    let invalid_ids = (1_000_000..1_000_300).collect();
    let crawler_ids = (2000..3000).collect();
    for ids in [dead_link_ids, invalid_ids, crawler_ids] {
        for id in ids {
            read_page(&[id]).await;
        }
        query_counts.push(take_query_count());
    }

    query_counts.push(query_counts.iter().sum());
    format_row(label, query_counts)
}

fn format_row(label: &str, cells: impl IntoIterator<Item: Display>) -> String {
    let cells: String = cells.into_iter().map(|cell| format!("{cell:>10}")).collect();
    format!("{label:<20}{cells}\n")
}

/// Builds the cache, runs each workload through it, and returns a table row of query counts.
async fn measure_cache(label: &str, builder: ProductCacheBuilder) -> Result<String, BoxError> {
    let products = builder.build()?;
    products.ready().await;
    // Only the query count matters, so results and `InvalidKey` errors are discarded.
    Ok(measure_workloads(label, async |ids| drop(products.get_many(ids).await)).await)
}

async fn simulate_outage() -> Result<(), BoxError> {
    let products = configure_cache(&Seawall::local()).fallback(|_| "unavailable".into()).build()?;
    DATABASE_IS_DOWN.store(true, SeqCst);
    for id in 1..=500 {
        assert_eq!(products.lookup(&id).await?.source(), Source::Fallback);
    }
    assert_eq!(take_query_count(), 20);
    DATABASE_IS_DOWN.store(false, SeqCst);
    Ok(())
}

async fn simulate_write() -> Result<(), BoxError> {
    let products = configure_cache(&Seawall::local()).build()?;
    products.get(&7).await?;
    // UPDATE product SET name = 'Kettle' WHERE id = 7; COMMIT
    products.invalidate(&7).await?;
    assert_eq!(products.lookup(&7).await?.source(), Source::Origin);
    assert_eq!(products.lookup(&7).await?.source(), Source::Local);
    assert_eq!(take_query_count(), 2);
    Ok(())
}

/// Runs every step and returns the table of query counts. `instances` must share one Redis. If it
/// is `None`, step 6 is skipped.
pub async fn run(instances: Option<[Seawall; 2]>) -> Result<String, BoxError> {
    let columns = ["startup", "stampede", "listing", "dead link", "invalid", "crawler", "total"];
    let mut table = format_row("", columns);
    let read_uncached =
        async |ids: &[u64]| drop(join_all(ids.iter().copied().map(select_product)).await);
    table += &measure_workloads("no cache", read_uncached).await;
    table += &measure_cache("1. cache", configure_cache(&Seawall::local())).await?;
    table += &measure_cache("2. key rule", configure_key_rule(&Seawall::local())).await?;
    table += &measure_cache("3. Bloom filter", configure_filter(&Seawall::local())).await?;
    table += &measure_cache("4. batching", configure_batching(&Seawall::local())).await?;
    table += &measure_cache("5. warm-up", configure_warm_up(&Seawall::local())).await?;
    if let Some([first, second]) = instances {
        // The first instance fills Redis. The table shows only the second instance.
        measure_cache("", configure_warm_up(&first)).await?;
        table += &measure_cache("6. Redis", configure_warm_up(&second)).await?;
    }
    simulate_outage().await?;
    simulate_write().await?;
    Ok(table)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    // A random prefix isolates this run from the Redis keys of earlier runs.
    let prefix = format!("tutorial:{}:", fastrand::u32(..));
    let connect = |url: &str| Seawall::redis(url).prefix(&prefix).connect();
    let instances = match std::env::args().nth(1) {
        Some(url) => Some([connect(&url).await?, connect(&url).await?]),
        None => None,
    };
    print!("{}", run(instances).await?);
    Ok(())
}
