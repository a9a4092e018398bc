//! Requests under `/stock/{stock}`.

use std::time::Duration;

use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use seawall::{Error, StockError, Terms};
use serde_json::json;

use super::request_body::RequestBody;
use crate::http::message::{Response, build_json_response, build_no_content_response};
use crate::http::problem::Problem;
use crate::service::StockService;

const UNKNOWN_OUTCOME_DETAIL: &str = "the ledger failed or timed out, so the outcome is unknown; \
                                      retry the request, and see the server's log if the error \
                                      persists";

/// `subpath` has the percent-encoded segments after the stock's name. Returns `None` for an unknown
/// path.
pub async fn handle_request(
    stock: &StockService,
    method: &Method,
    subpath: &[&str],
    body: RequestBody,
) -> Result<Option<Response>, Problem> {
    let decoded_segments: Vec<_> = subpath
        .iter()
        .map(|segment| percent_decode_str(segment).decode_utf8())
        .collect::<Result<_, _>>()
        .map_err(|_| Problem::bad_request("the item and the order id must be UTF-8"))?;
    let segments: Vec<&str> = decoded_segments.iter().map(AsRef::as_ref).collect();
    Ok(Some(match (method.as_str(), &segments[..]) {
        ("PUT", [item]) => open_sale(stock, item, body).await?,
        ("GET" | "HEAD", [item]) => build_json_response(&json!(stock.get_count(item).await?)),
        ("PATCH", [item]) => {
            let total = body.read_json_fields(&["total"]).await?.require_units("total")?;
            build_json_response(&json!(stock.restock_sale(item, total).await?))
        }
        ("DELETE", [item]) => {
            stock.close_sale(item).await?;
            build_no_content_response()
        }
        (_, [_]) => return Err(Problem::method_not_allowed("GET, HEAD, PUT, PATCH, DELETE")),

        ("PUT", [item, "orders", order_id]) => create_order(stock, item, order_id, body).await?,
        ("GET" | "HEAD", [item, "orders", order_id]) => {
            build_json_response(&json!(stock.get_order(item, order_id).await?))
        }
        ("DELETE", [item, "orders", order_id]) => {
            stock.cancel_order(item, order_id).await?;
            build_no_content_response()
        }
        (_, [_, "orders", _]) => return Err(Problem::method_not_allowed("GET, HEAD, PUT, DELETE")),

        ("POST", [item, "orders", order_id, "confirm"]) => {
            build_json_response(&json!(stock.confirm_order(item, order_id).await?))
        }
        (_, [_, "orders", _, "confirm"]) => return Err(Problem::method_not_allowed("POST")),
        _ => return Ok(None),
    }))
}

async fn open_sale(
    stock: &StockService,
    item: &str,
    body: RequestBody,
) -> Result<Response, Problem> {
    let fields = body.read_json_fields(&["units", "per_buyer", "hold"]).await?;
    let mut terms = Terms::units(fields.require_units("units")?);
    if let Some(units) = fields.get_units("per_buyer")? {
        terms = terms.per_buyer(units);
    }
    if let Some(hold) = fields.get_duration("hold")? {
        terms = terms.hold(hold);
    }
    let is_created = stock.open_sale(item, terms).await?;
    Ok(build_put_response(is_created, &json!(stock.get_count(item).await?)))
}

async fn create_order(
    stock: &StockService,
    item: &str,
    order_id: &str,
    body: RequestBody,
) -> Result<Response, Problem> {
    let fields = body.read_json_fields(&["units", "buyer"]).await?;
    let units = fields.require_units("units")?;
    let buyer = fields.get_id("buyer")?;
    let reservation = stock.create_order(item, order_id, units, buyer.as_deref()).await?;
    Ok(build_put_response(!reservation.is_repeat, &json!(reservation.order)))
}

fn build_put_response(is_created: bool, body: &serde_json::Value) -> Response {
    let mut response = build_json_response(body);
    *response.status_mut() = if is_created { StatusCode::CREATED } else { StatusCode::OK };
    response
}

impl From<StockError> for Problem {
    fn from(error: StockError) -> Self {
        match error {
            StockError::Refused(reason) => {
                Self::new(StatusCode::CONFLICT, reason.to_string()).with_reason(json!(reason))
            }
            StockError::NoSuchItem => {
                Self::not_found(error.to_string()).with_reason("no_such_item")
            }
            StockError::NoSuchOrder => {
                Self::not_found(error.to_string()).with_reason("no_such_order")
            }
            StockError::Invalid(detail) => Self::bad_request(detail),
            StockError::Unknown(Error::BreakerOpen { retry_after, .. }) => {
                Self::unavailable(UNKNOWN_OUTCOME_DETAIL, retry_after)
            }
            _ => Self::unavailable(UNKNOWN_OUTCOME_DETAIL, Duration::ZERO),
        }
    }
}

#[cfg(test)]
mod tests {
    use seawall::{OrderState, Refusal};

    use super::*;

    /// The library derives these names from Rust identifiers, and clients depend on the names.
    #[test]
    fn json_names_of_reasons_and_states_match_release_0_1_0() {
        use Refusal::*;

        let reasons = [SoldOut, Closed, BuyerLimit, OtherTerms, Cancelled, Expired, LowerTotal];
        assert_eq!(
            json!(reasons).to_string(),
            r#"["sold_out","closed","buyer_limit","other_terms","cancelled","expired","lower_total"]"#
        );
        let states =
            [OrderState::Held, OrderState::Sold, OrderState::Cancelled, OrderState::Expired];
        assert_eq!(json!(states).to_string(), r#"["held","sold","cancelled","expired"]"#);
    }
}
