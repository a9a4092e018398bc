//! Client identification, authentication, rate limits and the security log, for any protocol.

mod client_address;
mod client_table;
mod rate_limiter;
mod security_log;
mod token;

pub use client_address::ClientAddress;
pub use rate_limiter::ClientRateLimiter;
pub use security_log::{SecurityEvent, SecurityLog};
pub use token::Token;
