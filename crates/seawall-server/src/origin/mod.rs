//! Access to origins: shared connections, and the loader and key sources of each cache.

mod cache_sources;
mod connections;
mod failure_log;
mod fingerprint;
mod http_loader;
mod key_file;
mod key_sources;
mod sql_error;
mod sql_loader;

pub use cache_sources::{CacheSources, Loader};
pub use connections::{Connection, Connections};
pub use failure_log::FailureLog;
pub use http_loader::redact_http_error;
pub use key_file::read_keys;
pub use key_sources::{FeedsReady, check_warmup_file, prepare_key_query};
pub use sql_error::describe_sql_error;
pub use sql_loader::prepare_cache_query;
