//! A read-through cache that protects its database and stays consistent with it.
//!
//! Seawall puts an in-process tier and Redis in front of an *origin*, the data source of your loader.
//! All callers and processes that request a key share one load. After [`Cache::invalidate`] returns,
//! no read gets an older value. The origin's concurrency limit holds even when Redis fails.
//!
//! ```
//! use std::time::Duration;
//! use seawall::Seawall;
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Product {
//!     name: String,
//! }
//!
//! async fn select_product(id: u64) -> std::io::Result<Option<Product>> {
//!     Ok((id == 42).then(|| Product { name: "Kettle".into() }))
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), seawall::Error> {
//! let seawall = Seawall::local(); // or Seawall::connect("redis://127.0.0.1:6379").await?
//! let products = seawall
//!     .cache::<u64, Product>("product")
//!     .ttl(Duration::from_secs(1800))
//!     .loader(select_product)
//!     .build()?;
//!
//! let product = products.get(&42).await?.expect("it exists");
//! assert_eq!(product.name, "Kettle");
//! products.invalidate(&42).await?; // after a write has committed
//! # Ok(())
//! # }
//! ```
//!
//! Reads need a Tokio runtime with its timer enabled, and Redis needs its I/O driver too.

mod cache;
mod codec;
mod config;
mod context;
mod entry;
mod error;
mod feed;
mod filter;
mod hot;
mod key;
mod load;
mod local;
mod metrics;
mod origin;
mod redis;
mod remote;
mod resilience;
mod seawall;
mod spawner;
mod stats;
mod stock;
mod store;
mod time;

pub use cache::{Answer, Cache, CacheBuilder, Found};
pub use codec::Codec;
pub use config::WhenRedisIsDown;
pub use entry::{FOREVER, Source};
pub use error::{BoxError, Declined, Error};
pub use filter::Filter;
pub use hot::HotKey;
pub use key::{Key, KeyRule, Keys, Parts};
pub use metrics::Metrics;
pub use origin::{Origin, OriginBuilder, Priority};
pub use redis::{Finding, ReadFrom, Severity, Usage};
pub use resilience::Breaker;
pub use seawall::{RedisBuilder, Seawall};
pub use stats::Stats;
pub use stock::{
    Count, Order, OrderState, Refusal, Stock, StockBuilder, StockError, StockStats, Taken, Terms,
    ledger,
};
// For the other Seawall crates. These are not stable.
#[doc(hidden)]
pub use {
    feed::{FeedBuilder, FeedCoordinator, Leadership},
    key::Template,
    origin::{DEFAULT_MAX_CONCURRENCY, DEFAULT_ORIGIN_TIMEOUT},
    resilience::{LogThrottle, TokenBucket},
    store::MAX_TAGS,
};
