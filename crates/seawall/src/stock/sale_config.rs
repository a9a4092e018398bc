use std::time::Duration;

use super::ledger::Sale;
use super::result::StockError::{self, Invalid};

const MAX_HOLD: Duration = Duration::from_hours(365 * 24);

/// The settings of a sale, for [`Stock::open`](crate::Stock::open).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Terms {
    units: u64,
    per_buyer: Option<u64>,
    hold: Option<Duration>,
}

impl Terms {
    /// Creates the settings for a sale of `units` units, from 1 to 1,000,000,000.
    pub fn units(units: u64) -> Self {
        Self { units, per_buyer: None, hold: None }
    }

    /// Limits the sold and held units of one buyer. Each order must then specify its buyer.
    pub fn per_buyer(self, units: u64) -> Self {
        Self { per_buyer: Some(units), ..self }
    }

    /// Releases an order's units unless the order is confirmed within `hold`.
    pub fn hold(self, hold: Duration) -> Self {
        Self { hold: Some(hold), ..self }
    }

    pub(super) fn to_sale(self, id: i64) -> Result<Sale, StockError> {
        if self.hold.is_some_and(|hold| hold.as_millis() == 0 || hold > MAX_HOLD) {
            return Err(Invalid("`hold` must be from 1 ms to 365 days".into()));
        }
        let total = validate_units("units", self.units)?;
        let per_buyer =
            self.per_buyer.map(|units| validate_units("per_buyer", units)).transpose()?;
        let hold = self.hold.map(|hold| hold.as_millis() as i64);
        Ok(Sale { id, opened_with: total, total, per_buyer, hold, ..Sale::default() })
    }
}

pub(super) fn validate_units(name: &str, units: u64) -> Result<i64, StockError> {
    let error = || Invalid(format!("`{name}` must be from 1 to 1,000,000,000"));
    (1..=1_000_000_000).contains(&units).then_some(units as i64).ok_or_else(error)
}

pub(super) fn validate_id<'a>(name: &str, id: &'a str) -> Result<&'a str, StockError> {
    let is_valid = (1..=128).contains(&id.len()) && !id.bytes().any(|byte| byte.is_ascii_control());
    let error = || Invalid(format!("the {name} must be 1 to 128 bytes, with no control character"));
    is_valid.then_some(id).ok_or_else(error)
}
