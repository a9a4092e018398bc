//! The HTTP protocol: the public listener's routes, and the admin API.

mod admin;
mod connection;
mod message;
mod metrics;
mod problem;
mod public;

pub use admin::{AdminHandler, MAX_KEY_LIST_BYTES, Readiness};
pub use connection::HttpConnectionHandler;
pub use public::{NO_ROUTE_DETAIL, PublicHandler};
