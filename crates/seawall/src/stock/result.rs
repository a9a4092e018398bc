use serde::Serialize;

use crate::error::Error;

/// The state of an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OrderState {
    /// The order has its units until its hold expires.
    Held,
    /// The order has its units.
    Sold,
    /// The order was cancelled, possibly before it arrived.
    Cancelled,
    /// The order's hold expired.
    Expired,
}

/// An order, as stored in the ledger.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Order {
    /// The order's state.
    pub state: OrderState,
    /// The number of units, which is zero if the order was cancelled before it arrived.
    pub units: u64,
    /// The buyer's id, if the caller gave one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buyer: Option<String>,
    /// For a held order, when the hold expires, in Unix milliseconds on the ledger's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<u64>,
}

/// An order that [`Stock::take`](crate::Stock::take) accepted and the ledger has committed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Taken {
    /// The order, which is held if the sale has a `hold`, and otherwise sold.
    pub order: Order,
    /// Whether an earlier call took the order, such as a call whose response was lost.
    pub is_repeat: bool,
}

/// The unit counts of an item. `sold`, `held` and `remaining` add up to `total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Count {
    /// All units, including restocks.
    pub total: u64,
    /// Units in sold orders.
    pub sold: u64,
    /// Units in orders that await confirmation.
    pub held: u64,
    /// Units in no order.
    pub remaining: u64,
    /// Whether the sale rejects new orders.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub closed: bool,
}

/// The reason why a request was rejected. A rejected request changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Refusal {
    /// Fewer units remain than the order requests.
    #[error("not enough units remain")]
    SoldOut,
    /// The sale accepts no new orders.
    #[error("the sale is closed")]
    Closed,
    /// The buyer would have more than `per_buyer` units.
    #[error("the buyer would be over the limit")]
    BuyerLimit,
    /// The order or the sale already exists with different parameters.
    #[error("the order or sale already exists with different parameters")]
    #[serde(rename = "other_terms")]
    OtherTerms,
    /// The order was cancelled.
    #[error("the order was cancelled")]
    Cancelled,
    /// The order's hold expired.
    #[error("the order's hold expired")]
    Expired,
    /// A restock would lower the total.
    #[error("`total` is below the current total")]
    LowerTotal,
}

/// The error of a call to a [`Stock`](crate::Stock).
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StockError {
    /// The request was rejected.
    #[error("rejected: {0}")]
    Refused(Refusal),
    /// No sale was opened for the item.
    #[error("no sale was opened for this item")]
    NoSuchItem,
    /// The sale has no order with this id.
    #[error("the sale has no such order")]
    NoSuchOrder,
    /// An argument is out of range.
    #[error("{0}")]
    Invalid(String),
    /// The ledger failed or timed out, so the call may or may not have taken effect. Repeat it.
    #[error("the outcome is unknown, and the call is safe to repeat: {}", format_cause(.0))]
    Unknown(Error),
}

/// The origin reports every failed call as a failed load.
fn format_cause(error: &Error) -> String {
    let Error::Loader(cause) = error else { return error.to_string() };
    format!("the ledger failed: {cause}")
}

impl From<Refusal> for StockError {
    fn from(rejection: Refusal) -> Self {
        Self::Refused(rejection)
    }
}

/// The counters of one stock on this instance, since the stock was built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StockStats {
    /// Accepted orders, excluding repeats.
    pub taken: u64,
    /// Rejected orders.
    pub refused: u64,
    /// Orders whose outcome was unknown.
    pub unknown: u64,
    /// Ledger calls, each for any number of orders.
    pub ledger_calls: u64,
}

#[test]
fn json_names_match_release_0_1_0() {
    use Refusal::*;
    let reasons = [SoldOut, Closed, BuyerLimit, OtherTerms, Cancelled, Expired, LowerTotal];
    let expected = "sold_out closed buyer_limit other_terms cancelled expired lower_total";
    assert_eq!(serde_json::json!(reasons), expected.split(' ').collect::<serde_json::Value>());
    let states = [OrderState::Held, OrderState::Sold, OrderState::Cancelled, OrderState::Expired];
    assert_eq!(serde_json::json!(states).to_string(), r#"["held","sold","cancelled","expired"]"#);
}
