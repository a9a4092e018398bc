//! Two warmed-up instances of either design.

use std::sync::Arc;

use futures_util::future::try_join_all;
use redis::cluster_async::ClusterConnection;
use seawall::{Cache, Filter, Keys, Seawall};
use seawall_feed::{Feed, Rule, Source};
use seawall_sql::{Database, KeyType};
use testkit::{allocate_port, wait_until};

use super::config::{POOL_SIZE, TTL, get_local_capacity};
use super::reference::{self, ReferenceCache};
use super::table::{ProductRow, ProductTable, SELECT, SELECT_IDS, get_product_count};
use crate::http::HttpClient;
use crate::process::{Process, THREADS_VARIABLE, build_role_command, capture_output};
use crate::server::Server;
use crate::shards::{Shards, connect_to_cluster};

#[derive(Clone, Copy, Debug)]
pub enum Design {
    Seawall,
    Reference,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AccessMode {
    Library,
    Http,
}

enum Instance {
    Seawall { cache: Cache<i64, ProductRow>, _feed: Feed },
    Reference(Box<ReferenceCache<Arc<ProductRow>>>),
    Http { client: HttpClient, _process: Box<dyn Send + Sync> },
}

impl Instance {
    fn from_http(port: u16, process: impl Send + Sync + 'static) -> Self {
        Self::Http { client: HttpClient::new(port, 1024), _process: Box::new(process) }
    }
}

pub struct InstancePair {
    instances: [Instance; 2],
    /// The writer's Redis connection, if the design requires the writer to invalidate its own
    /// writes.
    invalidation_connection: Option<ClusterConnection>,
}

impl InstancePair {
    pub async fn start(
        design: Design,
        access_mode: AccessMode,
        table: &ProductTable,
        redis: &Shards,
    ) -> Self {
        let count_feeds_sql = "SELECT count(*) FROM pg_stat_replication";
        wait_until("the previous feed has stopped", async || {
            table.postgres().query_value(count_feeds_sql) == "0"
        })
        .await;
        let redis = &redis.url();
        let postgres = &table.postgres().url();
        let instances = match (design, access_mode) {
            (Design::Seawall, AccessMode::Library) => start_seawall_library(redis, postgres).await,
            (Design::Seawall, AccessMode::Http) => start_seawall_servers(redis, postgres).await,
            (Design::Reference, AccessMode::Library) => {
                start_reference_library(redis, postgres).await
            }
            (Design::Reference, AccessMode::Http) => start_reference_servers(redis, postgres).await,
        };
        let mut invalidation_connection = None;
        if let Design::Reference = design {
            reference::warm_redis(
                invalidation_connection.insert(connect_to_cluster(redis).await),
                postgres,
            )
            .await;
        }
        Self { instances, invalidation_connection }
    }

    /// Returns the version that `instance` serves for `id`, or `None` if the product does not
    /// exist.
    pub async fn read_version(
        &self,
        instance: usize,
        id: i64,
    ) -> Result<Option<i32>, seawall::BoxError> {
        let found = match &self.instances[instance] {
            Instance::Seawall { cache, .. } => {
                cache.get(&id).await?.map(|page| (page.id, page.version))
            }
            Instance::Reference(reference) => {
                reference.get(id).await.map(|page| (page.id, page.version))
            }
            Instance::Http { client, .. } => match client.get(&format!("/product/{id}")).await? {
                (200, body) => Some(parse_id_and_version(&body).expect("invalid product JSON")),
                (404, _) => None,
                (status, _) => return Err(format!("status {status}").into()),
            },
        };
        assert!(found.is_none_or(|(found, _)| found == id));
        Ok(found.map(|(_, version)| version))
    }

    pub async fn on_commit(&self, ids: &[i64]) {
        if let Some(redis) = &self.invalidation_connection {
            let writer_instance = match &self.instances[0] {
                Instance::Reference(writer_instance) => Some(&**writer_instance),
                _ => None,
            };
            reference::invalidate_keys(redis, writer_instance, ids).await;
        }
    }
}

/// Parses only the first two fields, because decoding the rest would take CPU time from the
/// servers.
fn parse_id_and_version(page: &[u8]) -> Option<(i64, i32)> {
    let rest = str::from_utf8(page).ok()?.strip_prefix(r#"{"id":"#)?;
    let (id, rest) = rest.split_once(r#","version":"#)?;
    Some((id.parse().ok()?, rest.split_once(',')?.0.parse().ok()?))
}

async fn start_seawall_library(redis: &str, postgres: &str) -> [Instance; 2] {
    let start_instance = async || {
        let database = Database::at(postgres).max_connections(POOL_SIZE).open().await.unwrap();
        let query = database
            .query(format!("{SELECT} IN ({{keys}})"), "id")
            .key_type(KeyType::Integer)
            .prepare()
            .await
            .unwrap();
        let ids = database.keys(SELECT_IDS, KeyType::Integer).await.unwrap();
        let seawall = Seawall::connect(redis).await.unwrap();
        let cache = seawall
            .cache::<i64, ProductRow>("product")
            .ttl(TTL)
            .max_entries(get_local_capacity())
            .filter(Filter::new(Keys::stream(move || ids.stream())))
            .try_batch_loader(move |ids| query.load_as(ids))
            .build()
            .unwrap();
        let feed = Feed::builder(&seawall, "shop", Source::database(&database))
            .invalidate(&cache, Rule::new("product", "id"))
            .start()
            .await
            .unwrap();
        let is_ready = async || !feed.is_stalled() && cache.stats().filter_bytes > 0;
        wait_until("the feed is current and the filter is active", is_ready).await;
        (cache, feed)
    };
    let instances = [start_instance().await, start_instance().await];
    let warm = |half: usize| instances[half].0.warm((half as i64..=get_product_count()).step_by(2));
    try_join_all([0, 1].map(warm)).await.unwrap();
    instances.map(|(cache, _feed)| Instance::Seawall { cache, _feed })
}

async fn start_seawall_servers(redis: &str, postgres: &str) -> [Instance; 2] {
    let config = format!(
        "[redis]\nurl = '{redis}'\n[origin.shop]\nurl = '{postgres}'\n[feed.shop]\norigin = 'shop'
        [cache.product]
        origin = 'shop'
        route = '/product/{{id}}'
        key = {{ type = 'integer' }}
        query = '{SELECT} IN ({{keys}})'
        key_column = 'id'
        ttl = '{}s'
        max_entries = {}
        filter = {{ keys = '{SELECT_IDS}' }}
        invalidate_on = [{{ feed = 'shop', table = 'product', column = 'id' }}]",
        TTL.as_secs(),
        get_local_capacity()
    );
    let start_instance = async || {
        let server = Server::start(&config, |mut serve| {
            serve.env(THREADS_VARIABLE, "1");
            serve
        })
        .await;
        server.wait_for_feed_and_filter().await;
        server
    };
    let servers = [start_instance().await, start_instance().await];
    let warm = |half: usize| {
        let mut warm = servers[half].build_command("warm");
        warm.args(["product", "--query", &format!("{SELECT_IDS} WHERE id % 2 = {half}")]);
        tokio::task::spawn_blocking(move || capture_output(&mut warm))
    };
    try_join_all([0, 1].map(warm)).await.unwrap();
    servers.map(|server| Instance::from_http(server.port(), server))
}

async fn start_reference_library(redis: &str, postgres: &str) -> [Instance; 2] {
    let instances = [
        ReferenceCache::start(redis, postgres).await,
        ReferenceCache::start(redis, postgres).await,
    ];
    instances[1].subscribe_to_invalidations(redis).await;
    instances.map(|reference| Instance::Reference(reference.into()))
}

async fn start_reference_servers(redis: &str, postgres: &str) -> [Instance; 2] {
    let start_instance = async || {
        let port = allocate_port();
        let mut serve = build_role_command(&["reference", &port.to_string(), redis, postgres]);
        let process = Process::start(serve.env(THREADS_VARIABLE, "1"));
        HttpClient::new(port, 1).wait_for_body("/product/0").await;
        Instance::from_http(port, process)
    };
    [start_instance().await, start_instance().await]
}
