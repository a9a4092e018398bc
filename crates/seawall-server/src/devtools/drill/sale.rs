//! An application that sells a limited stock, implemented once for each variant. Both
//! implementations store their orders in SQLite.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use indicatif::ProgressBar;
use rusqlite::Connection;
use seawall::ledger::{Decide, Ledger, Lookup, Page, Place, Sale};
use seawall::{BoxError, Stock, StockError, Terms};
use seawall_sql::{Database, SqlLedger};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::cache_aside_store::CacheAsideStore;
use super::database::QUERY_TIMEOUT;
use super::deployment::Deployment;
use super::origin_load::LoadCounter;
use super::stats::{RequestOutcome, RunStats};
use super::traffic::send_requests;
use super::variant::Variant;
use super::workload::{BUYER_COUNT, SALE_UNITS};

const ITEM: &str = "kettle";

/// The order table of the cache-aside variant, with the same durability settings as the ledger.
const ORDER_SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    CREATE TABLE purchase (buyer INTEGER PRIMARY KEY)";

enum CheckoutInstance {
    CacheAside(CacheAsideStore),
    Seawall(Stock),
}

struct Checkout {
    instances: Vec<CheckoutInstance>,
    /// The cache-aside instances share one connection, because SQLite allows one writer at a time.
    order_database: Arc<Mutex<Connection>>,
    load_counter: Arc<LoadCounter>,
}

pub async fn run_workload(
    variant: Variant,
    data_directory: &Path,
    deployment: &mut Deployment<'_>,
    progress_bar: &ProgressBar,
) -> anyhow::Result<RunStats> {
    let checkout = Arc::new(Checkout::start(variant, data_directory, deployment).await?);
    let send_request =
        |buyer_id, instance_index| checkout.clone().submit_order(instance_index, buyer_id);
    send_requests(BUYER_COUNT, send_request, &checkout.load_counter, deployment, progress_bar).await
}

impl Checkout {
    async fn start(
        variant: Variant,
        data_directory: &Path,
        deployment: &Deployment<'_>,
    ) -> anyhow::Result<Self> {
        let load_counter = Arc::<LoadCounter>::default();
        let order_database = Connection::open(data_directory.join("shop.db"))?;
        order_database.execute_batch(ORDER_SCHEMA)?;
        let mut instances = Vec::new();
        for instance_index in 0..deployment.instance_count() {
            instances.push(match variant {
                Variant::CacheAside => {
                    let store = CacheAsideStore::open(deployment.redis_urls()).await?;
                    store.set(ITEM, SALE_UNITS as i64, Duration::from_hours(1)).await?;
                    CheckoutInstance::CacheAside(store)
                }
                Variant::Seawall => {
                    let database =
                        Database::at("sqlite://shop.db").relative_to(data_directory).open().await?;
                    let ledger = CountingLedger {
                        inner: database.ledger().await?,
                        load_counter: load_counter.clone(),
                        instance_index,
                    };
                    let (seawall, origin) = deployment.connect_instance().await?;
                    let stock = seawall.stock("sale", ledger).origin(&origin).build()?;
                    stock.open(ITEM, Terms::units(SALE_UNITS)).await?;
                    CheckoutInstance::Seawall(stock)
                }
            });
        }
        Ok(Self { instances, order_database: Arc::new(Mutex::new(order_database)), load_counter })
    }

    async fn submit_order(
        self: Arc<Self>,
        instance_index: usize,
        buyer_id: usize,
    ) -> anyhow::Result<RequestOutcome> {
        match &self.instances[instance_index] {
            CheckoutInstance::Seawall(stock) => {
                match stock.take(ITEM, &buyer_id.to_string(), 1, None).await {
                    Ok(_) => Ok(RequestOutcome::Sold),
                    Err(StockError::Refused(_)) => Ok(RequestOutcome::Completed),
                    Err(error) => Err(error.into()),
                }
            }
            // The textbook design: a Redis counter accepts or rejects each order, so every order
            // fails while Redis is unavailable.
            CheckoutInstance::CacheAside(store) => {
                if store.decrement(ITEM).await? < 0 {
                    return Ok(RequestOutcome::Completed);
                }
                let _query_guard = self.load_counter.start_query(instance_index);
                let connection =
                    timeout(QUERY_TIMEOUT, self.order_database.clone().lock_owned()).await?;
                tokio::task::spawn_blocking(move || {
                    connection.execute("INSERT INTO purchase VALUES (?)", [buyer_id as i64])
                })
                .await??;
                Ok(RequestOutcome::Sold)
            }
        }
    }
}

/// Counts each ledger transaction as one origin query.
struct CountingLedger {
    inner: SqlLedger,
    load_counter: Arc<LoadCounter>,
    instance_index: usize,
}

type LedgerFuture<T> = BoxFuture<'static, Result<T, BoxError>>;

impl CountingLedger {
    fn count_call<T: 'static>(&self, call: LedgerFuture<T>) -> LedgerFuture<T> {
        let query_guard = self.load_counter.start_query(self.instance_index);
        call.inspect(|_| drop(query_guard)).boxed()
    }
}

impl Ledger for CountingLedger {
    fn create(&self, sale_key: Place, sale: Sale) -> LedgerFuture<()> {
        self.count_call(self.inner.create(sale_key, sale))
    }

    fn read(&self, query: Lookup) -> LedgerFuture<Option<Page>> {
        self.count_call(self.inner.read(query))
    }

    fn write(&self, query: Lookup, decide: Decide) -> LedgerFuture<()> {
        self.count_call(self.inner.write(query, decide))
    }
}
