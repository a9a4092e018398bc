//! SQL databases as origins for [`seawall`] caches.
//!
//! - A [`Query`] loads many keys in one statement and returns each key's rows as JSON or as
//!   your own type. Use it as a cache's `try_batch_loader`.
//! - A [`KeyQuery`] streams keys, for a cache's filter or warm-up.
//! - A [`SqlLedger`] stores a stock's sales and orders.
//!
//! ```no_run
//! use seawall::Seawall;
//! use seawall_sql::{Database, KeyType};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Product {
//!     id: i64,
//!     name: String,
//! }
//!
//! # async fn example() -> Result<(), seawall::BoxError> {
//! let database = Database::at("postgres://app:password@localhost/shop").open().await?;
//! let query = database.query("SELECT id, name FROM product WHERE id IN ({keys})", "id");
//! let query = query.key_type(KeyType::Integer).prepare().await?;
//! let products = Seawall::local()
//!     .cache::<i64, Product>("product")
//!     .try_batch_loader(move |ids| query.load_as(ids))
//!     .build()?;
//! let product = products.get(&42).await?;
//! # Ok(())
//! # }
//! ```
//!
//! Each driver is a cargo feature: `postgres`, `mysql` and `sqlite`. All are enabled by default.

// With no driver enabled, every URL is rejected and the remaining code has no caller.
#![cfg_attr(
    not(any(feature = "mysql", feature = "postgres", feature = "sqlite")),
    allow(dead_code, unreachable_code, unused_imports, unused_variables)
)]

// Each group imports only from itself and from the groups after it.

// The public entry points.
mod database;
mod key_query;
mod query;

// The drivers.
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "_network")]
mod network;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

// The driver interface, and the logic that every driver uses.
mod driver;
mod key_scan;
mod ledger;
mod query_config;
mod row_grouper;

// SQL text.
mod dialect;
mod table_names;
mod template;
mod tokenizer;

// Basic types.
mod deadline;
mod error;
mod key;
mod task;
mod value;

pub use database::{Database, DatabaseBuilder};
pub use error::Error;
pub use key::KeyType;
pub use key_query::KeyQuery;
pub use ledger::SqlLedger;
pub use query::{Found, Query, QueryBuilder};
pub use query_config::Rows;

// seawall-feed uses these types to open its own connections. They are not stable.
#[doc(hidden)]
#[cfg(feature = "mysql")]
pub use mysql::MySqlServer;
#[doc(hidden)]
#[cfg(feature = "_network")]
pub use network::{address::Address, tls::Tls, tls::TlsMode};
#[doc(hidden)]
#[cfg(feature = "postgres")]
pub use postgres::PostgresServer;
