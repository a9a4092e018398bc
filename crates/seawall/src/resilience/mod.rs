//! Building blocks that limit load and contain failures.

mod circuit_breaker;
mod key_rate_limiter;
mod log_throttle;
mod single_flight;
mod token_bucket;

pub use circuit_breaker::Breaker;
pub(crate) use circuit_breaker::{CallOutcome, CircuitBreaker, StateTransition};
pub(crate) use key_rate_limiter::KeyRateLimiter;
pub use log_throttle::LogThrottle;
pub(crate) use single_flight::{Leader, Role, SingleFlight};
pub use token_bucket::TokenBucket;
