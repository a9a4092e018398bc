//! The rules of a sale, as a pure state machine. Its only clock is the ledger's.

use std::task::Poll;

use foldhash::{HashMap, HashSet};

use super::ledger::{Changes, MAX_EXPIRED, Page, Row, Sale};
use super::result::OrderState::{self, Cancelled, Expired, Held, Sold};
use super::result::{Order, Refusal, StockError};

#[derive(Clone)]
pub(super) enum StockRequest {
    Order { id: String, action: OrderAction },
    Restock { total: i64 },
    Close,
    Count,
}

#[derive(Clone)]
pub(super) enum OrderAction {
    Take { units: i64, buyer: Option<String> },
    Find,
    Confirm,
    Cancel,
}

impl StockRequest {
    pub fn is_read_only(&self) -> bool {
        matches!(self, Self::Order { action: OrderAction::Find, .. } | Self::Count)
    }
}

/// The state after a successful request.
pub(super) struct Applied {
    pub sale: Sale,
    pub order: Option<Order>,
    pub is_repeat: bool,
}

pub(super) type RequestResult = Result<Applied, StockError>;

/// A sale while one group of requests is applied to it.
#[derive(Default)]
pub(super) struct SaleTransaction {
    sale: Sale,
    initial_sale: Sale,
    now: i64,
    orders: HashMap<String, Row>,
    changed_ids: HashSet<String>,
    units_by_buyer: HashMap<String, i64>,
    /// The requested units of each order that waits for freed units to be released.
    waiting_orders: HashMap<String, i64>,
    /// More holds have expired than were read, so the counts are not yet accurate.
    has_expiry_backlog: bool,
    /// An accepted write needs a commit even if it changes nothing: it may repeat a commit that
    /// timed out waiting for a standby, and only a later commit waits for the standby again.
    needs_commit: bool,
}

impl SaleTransaction {
    /// Ends expired holds, and raises `Sale::released` to `releasable_units`.
    pub fn begin(page: Page, releasable_units: i64) -> Self {
        let Page { sale, now, bought, orders, expired, .. } = page;
        let mut transaction = Self {
            sale: Sale { released: sale.released.max(releasable_units.min(sale.freed)), ..sale },
            initial_sale: sale,
            now,
            has_expiry_backlog: expired.len() >= MAX_EXPIRED,
            orders: orders.into_iter().chain(expired).map(|row| (row.id.clone(), row)).collect(),
            units_by_buyer: bought.into_iter().collect(),
            ..Self::default()
        };
        let is_expired = |row: &&Row| row.expires_at.is_some_and(|at| at <= now);
        let expired: Vec<_> = transaction.orders.values().filter(is_expired).cloned().collect();
        expired.into_iter().for_each(|row| transaction.set_state(&row.id, Expired));
        transaction
    }

    pub fn has_expiry_backlog(&self) -> bool {
        self.has_expiry_backlog
    }

    /// A pending request must be retried in a later transaction. With `can_wait`, an order may be
    /// left pending for units that are about to be released.
    pub fn apply_request(&mut self, request: &StockRequest, can_wait: bool) -> Poll<RequestResult> {
        if self.has_expiry_backlog || (can_wait && self.try_queue_order(request)) {
            return Poll::Pending;
        }
        let mut is_repeat = false;
        let mut order = None;
        match request {
            StockRequest::Order { id, action } => {
                is_repeat = self.orders.contains_key(id);
                self.apply_action(id, action)?;
                order = self.orders.get(id).map(Order::from);
            }
            StockRequest::Restock { total } => {
                reject_if(*total < self.sale.total, Refusal::LowerTotal)?;
                reject_if(*total > self.sale.total && self.sale.closed, Refusal::Closed)?;
                self.sale.freed += total - self.sale.total;
                self.sale.total = *total;
            }
            StockRequest::Close => self.sale.closed = true,
            StockRequest::Count => {}
        }
        self.needs_commit |= !request.is_read_only();
        Poll::Ready(Ok(Applied { sale: self.sale, order, is_repeat }))
    }

    /// The final sale, and the changes that the ledger must commit before any result is valid.
    pub fn finish(mut self) -> (Sale, Option<Changes>) {
        let changed = self.changed_ids.iter().filter_map(|id| self.orders.remove(id));
        let (mut added, ended): (Vec<_>, _) =
            changed.partition(|row| row.number > self.initial_sale.orders);
        added.sort_by_key(|row| row.number);
        let has_changes = self.needs_commit || self.sale != self.initial_sale || !ended.is_empty();
        (self.sale, has_changes.then_some(Changes { sale: self.sale, added, ended }))
    }

    /// A repeat of a waiting order also waits, or it would be rejected before the order is accepted.
    fn try_queue_order(&mut self, request: &StockRequest) -> bool {
        let StockRequest::Order { id, action: OrderAction::Take { units, buyer } } = request else {
            return false;
        };
        let is_new = !self.orders.contains_key(id);
        let unclaimed_units =
            self.sale.remaining_units() - self.waiting_orders.values().sum::<i64>();
        let needs_release = (self.sale.available_units() + 1..=unclaimed_units).contains(units);
        if is_new && needs_release && self.validate_order(*units, buyer).is_ok() {
            self.waiting_orders.insert(id.clone(), *units);
        }
        is_new && self.waiting_orders.contains_key(id)
    }

    fn apply_action(&mut self, id: &str, action: &OrderAction) -> Result<(), StockError> {
        use OrderAction::{Cancel, Confirm, Find, Take};
        match (action, self.orders.get(id).map(|row| row.state)) {
            (Take { units, buyer }, None) => {
                self.validate_order(*units, buyer)?;
                reject_if(*units > self.sale.available_units(), Refusal::SoldOut)?;
                let state = if self.sale.hold.is_some() { Held } else { Sold };
                self.add_order(id, *units, buyer.clone(), state);
            }
            (Take { .. } | Confirm, Some(Cancelled)) => Err(Refusal::Cancelled)?,
            (Take { .. } | Confirm, Some(Expired)) => Err(Refusal::Expired)?,
            (Take { units, buyer }, Some(Held | Sold)) => {
                let row = &self.orders[id];
                reject_if(row.units != *units || row.buyer != *buyer, Refusal::OtherTerms)?;
            }
            (Confirm, None) => Err(StockError::NoSuchOrder)?,
            (Confirm, Some(Held)) => self.set_state(id, Sold),
            (Cancel, Some(Held | Sold)) => self.set_state(id, Cancelled),
            // The tombstone prevents a delayed request from taking the order.
            (Cancel, None) => self.add_order(id, 0, None, Cancelled),
            (Confirm | Cancel, Some(_)) | (Find, _) => {}
        }
        Ok(())
    }

    /// All checks of a new order, except the availability of its units.
    fn validate_order(&self, units: i64, buyer: &Option<String>) -> Result<(), StockError> {
        reject_if(self.sale.closed, Refusal::Closed)?;
        let Some(limit) = self.sale.per_buyer else { return Ok(()) };
        let message = "the order must specify its `buyer`, because the sale has `per_buyer`";
        let buyer = buyer.as_ref().ok_or_else(|| StockError::Invalid(message.into()))?;
        reject_if(self.units_by_buyer.get(buyer).unwrap_or(&0) + units > limit, Refusal::BuyerLimit)
    }

    fn add_order(&mut self, id: &str, units: i64, buyer: Option<String>, state: OrderState) {
        self.sale.orders += 1;
        let expires_at = self.sale.hold.filter(|_| state == Held).map(|hold| self.now + hold);
        let number = self.sale.orders;
        self.store_row(Row { id: id.into(), number, buyer, units, state, expires_at });
    }

    /// Changes the state of an order that is held or sold.
    fn set_state(&mut self, id: &str, state: OrderState) {
        let row = self.orders.remove(id).expect("the caller found the order");
        self.adjust_counts(&row, -row.units);
        self.sale.freed += if state == Sold { 0 } else { row.units };
        self.store_row(Row { state, expires_at: None, ..row });
    }

    fn store_row(&mut self, row: Row) {
        self.adjust_counts(&row, row.units);
        self.changed_ids.insert(row.id.clone());
        self.orders.insert(row.id.clone(), row);
    }

    fn adjust_counts(&mut self, row: &Row, unit_delta: i64) {
        match row.state {
            Held => self.sale.held += unit_delta,
            Sold => self.sale.sold += unit_delta,
            Cancelled | Expired => return,
        }
        if let Some(buyer) = row.buyer.as_ref().filter(|_| self.sale.per_buyer.is_some()) {
            *self.units_by_buyer.entry(buyer.clone()).or_default() += unit_delta;
        }
    }
}

fn reject_if(condition: bool, rejection: Refusal) -> Result<(), StockError> {
    if condition { Err(rejection.into()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::OrderAction::{Cancel, Confirm};
    use super::*;

    fn take_units(units: i64) -> OrderAction {
        OrderAction::Take { units, buyer: Some("ann".into()) }
    }

    /// Applies each action to its order id and checks the result, then returns the next page.
    fn assert_results(page: &Page, releasable: i64, steps: &[(&str, OrderAction, &str)]) -> Page {
        let mut transaction = SaleTransaction::begin(page.clone(), releasable);
        for (id, action, expected) in steps {
            let request = StockRequest::Order { id: id.to_string(), action: action.clone() };
            let result = transaction.apply_request(&request, true).map_ok(|applied| applied.order);
            assert!(format!("{result:?}").contains(expected), "{id}: {result:?}");
        }
        let Some(Changes { sale, added, ended }) = transaction.finish().1 else {
            return Page::default();
        };
        Page { sale, orders: [added, ended].concat(), ..Page::default() }
    }

    fn build_page(total: i64, per_buyer: Option<i64>, hold: Option<i64>) -> Page {
        Page { sale: Sale { total, per_buyer, hold, ..Sale::default() }, ..Page::default() }
    }

    #[test]
    fn repeat_commits_without_selling_again_and_a_rejection_does_not_commit() {
        let sold = assert_results(&build_page(3, None, None), 0, &[("a", take_units(2), "Sold,")]);
        assert_eq!(assert_results(&sold, 0, &[("a", take_units(2), "Sold,")]).sale, sold.sale);
        let steps = [("a", take_units(1), "OtherTerms"), ("b", take_units(2), "SoldOut")];
        assert_eq!(assert_results(&sold, 0, &steps).sale, Sale::default());
    }

    #[test]
    fn cancellation_leaves_a_tombstone_and_restores_the_buyer_limit() {
        let page = build_page(9, Some(2), None);
        assert_results(&page, 0, &[("a", Cancel, "Ok"), ("a", take_units(1), "Refused(Cancelled")]);
        let first = ("a", take_units(2), "Ok");
        assert_results(&page, 0, &[first.clone(), ("b", take_units(1), "BuyerLimit")]);
        assert_results(&page, 0, &[first, ("a", Cancel, "Ok"), ("b", take_units(1), "Ok")]);
    }

    #[test]
    fn units_of_an_expired_hold_are_sold_only_after_their_release() {
        let held =
            assert_results(&build_page(1, None, Some(5)), 0, &[("a", take_units(1), "Held")]);
        assert_results(&Page { now: 4, ..held.clone() }, 0, &[("a", Confirm, "Sold,")]);
        let waiting = ("b", take_units(1), "Pending");
        let steps =
            [("a", Confirm, "Expired"), waiting.clone(), waiting, ("c", take_units(1), "SoldOut")];
        let expired = assert_results(&Page { now: 5, ..held }, 0, &steps);
        assert_results(&expired, 1, &[("b", take_units(1), "Held")]);
    }
}
