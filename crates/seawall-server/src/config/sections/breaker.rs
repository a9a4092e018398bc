//! The `breaker` table of `[redis]` and of an origin.

use seawall::Breaker;

use crate::config::error::SettingError;
use crate::config::parser::ConfigNode;

/// Returns the circuit breaker settings of `section`. Missing settings come from `defaults`.
pub fn parse_breaker(section: &ConfigNode, defaults: Breaker) -> Result<Breaker, SettingError> {
    let Some(table) = section.child("breaker") else { return Ok(defaults) };
    table.reject_unknown_keys(&["min_calls", "failure_rate", "open_for"])?;
    Ok(Breaker {
        min_calls: table.get("min_calls")?.unwrap_or(defaults.min_calls),
        failure_rate: table.get("failure_rate")?.unwrap_or(defaults.failure_rate),
        open_for: table.get("open_for")?.unwrap_or(defaults.open_for),
    })
}
