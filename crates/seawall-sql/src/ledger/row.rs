//! The stored form of sales and orders.

use seawall::OrderState;
use seawall::ledger::{Row, Sale};
use serde_json::Value;

use crate::error::Error;

/// The columns that [`RowReader::into_sale`] reads, in order.
pub(super) const SALE_COLUMNS: &str =
    "id, opened_with, per_buyer, hold_ms, closed, total, sold, held, freed, released, orders";

/// The columns that [`RowReader::into_order`] reads, in order.
pub(super) const ORDER_COLUMNS: &str = "id, number, buyer, units, state, expires_at";

/// Returns the value of the `state` column. Existing ledgers contain these values.
pub(super) fn format_order_state(state: OrderState) -> &'static str {
    match state {
        OrderState::Held => "held",
        OrderState::Sold => "sold",
        OrderState::Cancelled => "cancelled",
        OrderState::Expired => "expired",
    }
}

fn parse_order_state(text: &str) -> Result<OrderState, Error> {
    match text {
        "held" => Ok(OrderState::Held),
        "sold" => Ok(OrderState::Sold),
        "cancelled" => Ok(OrderState::Cancelled),
        "expired" => Ok(OrderState::Expired),
        _ => Err(corrupt_row_error()),
    }
}

pub(super) fn corrupt_row_error() -> Error {
    Error::Database(
        "the ledger contains a value that Seawall did not write; restore the ledger's tables"
            .into(),
    )
}

/// Reads the columns of one row from left to right.
#[derive(Debug)]
pub(crate) struct RowReader(std::vec::IntoIter<Value>);

impl FromIterator<Value> for RowReader {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        Self(values.into_iter().collect::<Vec<_>>().into_iter())
    }
}

impl RowReader {
    fn read_value(&mut self) -> Result<Value, Error> {
        self.0.next().ok_or_else(corrupt_row_error)
    }

    fn read_optional_integer(&mut self) -> Result<Option<i64>, Error> {
        let integer = match self.read_value()? {
            Value::Null => return Ok(None),
            // MySQL's text protocol returns integers as strings.
            Value::String(digits) => digits.parse().ok(),
            value => value.as_i64(),
        };
        integer.map(Some).ok_or_else(corrupt_row_error)
    }

    fn read_optional_text(&mut self) -> Result<Option<String>, Error> {
        match self.read_value()? {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text)),
            _ => Err(corrupt_row_error()),
        }
    }

    pub(super) fn read_integer(&mut self) -> Result<i64, Error> {
        self.read_optional_integer()?.ok_or_else(corrupt_row_error)
    }

    pub(super) fn read_text(&mut self) -> Result<String, Error> {
        self.read_optional_text()?.ok_or_else(corrupt_row_error)
    }

    pub(super) fn into_sale(mut self) -> Result<Sale, Error> {
        Ok(Sale {
            id: self.read_integer()?,
            opened_with: self.read_integer()?,
            per_buyer: self.read_optional_integer()?,
            hold: self.read_optional_integer()?,
            closed: self.read_integer()? != 0,
            total: self.read_integer()?,
            sold: self.read_integer()?,
            held: self.read_integer()?,
            freed: self.read_integer()?,
            released: self.read_integer()?,
            orders: self.read_integer()?,
        })
    }

    pub(super) fn into_order(mut self) -> Result<Row, Error> {
        Ok(Row {
            id: self.read_text()?,
            number: self.read_integer()?,
            buyer: self.read_optional_text()?,
            units: self.read_integer()?,
            state: parse_order_state(&self.read_text()?)?,
            expires_at: self.read_optional_integer()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_states_are_stored_as_in_schema_version_1() {
        for (state, stored) in [
            (OrderState::Held, "held"),
            (OrderState::Sold, "sold"),
            (OrderState::Cancelled, "cancelled"),
            (OrderState::Expired, "expired"),
        ] {
            assert_eq!(format_order_state(state), stored);
            assert_eq!(parse_order_state(stored), Ok(state));
        }
        assert_eq!(parse_order_state("Sold"), Err(corrupt_row_error()));
    }
}
