//! Change feeds: cache invalidation by change data capture, with no application code.
//!
//! A [`Feed`] reads row changes from a [`Source`]. Its [`Rule`]s map each changed row to the
//! cache keys or tags to invalidate.
//!
//! ```no_run
//! use seawall::{BoxError, Cache, Seawall};
//! use seawall_feed::{Feed, Rule, Source};
//! use seawall_sql::{Database, KeyType};
//!
//! # async fn example(seawall: Seawall, products: Cache<i64, String>) -> Result<(), BoxError> {
//! let database = Database::at("postgres://app:password@localhost/shop").open().await?;
//! let sql = "SELECT id FROM product WHERE brand_id IN ({keys})";
//! let products_by_brand = database.related_keys(sql, KeyType::Integer).await?;
//! let feed = Feed::builder(&seawall, "shop", Source::database(&database))
//!     .invalidate(&products, Rule::new("product", "id"))
//!     .invalidate(&products, Rule::new("brand", "id").keys(products_by_brand))
//!     .start()
//!     .await?;
//! feed.ready().await;
//! # Ok(())
//! # }
//! ```
//!
//! Each source is a cargo feature. `postgres` and `mysql` are enabled by default; `kafka` is not.

// Data flow: a `connector` (`postgres`, `mysql` or `kafka`) produces `event`s, the `mapper` turns
// the events into invalidations, and the `consumer` applies the invalidations to the caches.
mod clear_log;
mod connector;
mod consumer;
mod error;
mod event;
mod feed;
mod fingerprint;
#[cfg(feature = "kafka")]
mod kafka;
mod key_format;
mod last_error;
mod mapper;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod removal;
mod rule;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod setup_errors;
mod source;
#[cfg(any(feature = "kafka", feature = "mysql"))]
mod table_match;

pub use error::Error;
pub use feed::{Feed, FeedBuilder};
#[cfg(feature = "kafka")]
pub use kafka::{Format, Kafka};
pub use removal::Removal;
pub use rule::Rule;
pub use source::Source;
