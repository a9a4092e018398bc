//! The caches, stocks and feeds that every protocol serves. No signature here has an HTTP type.

pub mod build;
mod cache_service;
mod error;
mod feeds;
mod rule_validation;
mod services;
mod stock_service;

pub use cache_service::{CacheService, Lookup};
pub use error::ServiceError;
pub use rule_validation::{get_keys_query_origin, prepare_rule_keys_query, validate_rules};
pub use services::Services;
pub use stock_service::StockService;
