//! Checks the clients' responses against the ledger's tables.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

use super::injector::{StockFault, StockFaultRecord};
use super::order::{OrderRecord, UNKNOWN_STATUS};
use crate::checker::invariants::Violation;
use crate::database::AnyDatabase;

/// A property that must hold at the end of a sale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StockInvariant {
    /// The units of all accepted, uncancelled orders equal the stock.
    SoldExactlyOnce,
    /// The ledger has every accepted order and every cancellation, and no other sold order.
    LedgerMatchesResponses,
    /// An order is created at most once, and is not rejected after its acceptance unless it was
    /// cancelled.
    StableResponses,
    /// The sale's row, its order rows and every instance report the same counts.
    ConsistentCounts,
    /// Each kind of fault occurred before the sale sold out. Otherwise the run proves little.
    FaultCoverage,
}

/// The observations of one run.
pub(super) struct SaleHistory {
    pub total_units: u64,
    pub orders: Vec<OrderRecord>,
    /// The final JSON description of the sale from each instance.
    pub count_responses: Vec<String>,
    pub faults: Vec<StockFaultRecord>,
    pub request_count: u64,
    pub unknown_count: u64,
    pub elapsed: Duration,
}

/// The result of a [`StockCheckerRun`](crate::checker::StockCheckerRun).
#[derive(Debug, Default)]
pub struct StockReport {
    /// The violated invariants.
    pub violations: BTreeMap<StockInvariant, Violation>,
    summary: String,
}

impl StockReport {
    fn record_violation(&mut self, invariant: StockInvariant, example: String) {
        let violation = Violation { count: 0, first_example: example };
        self.violations.entry(invariant).or_insert(violation).count += 1;
    }
}

impl fmt::Display for StockReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, {} invariants violated", self.summary, self.violations.len())?;
        for (invariant, Violation { count, first_example }) in &self.violations {
            write!(f, "\n  {invariant:?}, {count} times; first: {first_example}")?;
        }
        Ok(())
    }
}

/// The units and the state of each row in `seawall_order`, by order id.
type LedgerOrders<'a> = HashMap<u64, (u64, &'a str)>;

pub(super) fn check_sale(history: &SaleHistory, database: &AnyDatabase) -> StockReport {
    let rows = database.query("SELECT id, units, state FROM seawall_order");
    let ledger_orders: LedgerOrders =
        rows.iter().map(|row| (parse_u64(&row[0]), (parse_u64(&row[1]), &*row[2]))).collect();
    let mut report = StockReport::default();
    check_counts(&mut report, history, &ledger_orders, database);
    check_ledger_orders(&mut report, &history.orders, ledger_orders);
    for order in &history.orders {
        check_responses(&mut report, order);
    }

    let sold_orders: Vec<_> = history
        .orders
        .iter()
        .filter(|order| order.was_accepted() && order.cancelled_at.is_none())
        .collect();
    let sold_units: u64 = sold_orders.iter().map(|order| order.units).sum();
    if sold_units != history.total_units {
        let example = format!("clients bought {sold_units} of {} units", history.total_units);
        report.record_violation(StockInvariant::SoldExactlyOnce, example);
    }

    let faults_before_sellout: Vec<_> = history
        .faults
        .iter()
        .filter_map(|record| record.is_before_sellout.then_some(record.fault))
        .collect();
    for fault in StockFault::list_for_database(database) {
        if !faults_before_sellout.contains(&fault) {
            report.record_violation(StockInvariant::FaultCoverage, format!("{fault:?}"));
        }
    }

    report.summary = format!(
        "{} requests ({} unknown) in {:.0?}: {sold_units} units in {} orders, {} cancelled, \
         {} faults ({} before the sellout)",
        history.request_count,
        history.unknown_count,
        history.elapsed,
        sold_orders.len(),
        history.orders.iter().filter(|order| order.cancelled_at.is_some()).count(),
        history.faults.len(),
        faults_before_sellout.len(),
    );
    report
}

fn parse_u64(text: &str) -> u64 {
    text.parse().unwrap_or_else(|_| panic!("expected an integer in the ledger, got {text:?}"))
}

fn check_counts(
    report: &mut StockReport,
    history: &SaleHistory,
    ledger_orders: &LedgerOrders,
    database: &AnyDatabase,
) {
    let total = history.total_units;
    let sold =
        ledger_orders.values().filter(|(_, state)| *state == "sold").map(|(units, _)| units).sum();
    let expected_row = [total, sold, 0, ledger_orders.len() as u64];
    let sale_row = &database.query("SELECT total, sold, held, orders FROM seawall_sale")[0];
    if !sale_row.iter().map(|text| parse_u64(text)).eq(expected_row) {
        let example = format!("the sale's row is {sale_row:?}, its orders sum to {expected_row:?}");
        report.record_violation(StockInvariant::ConsistentCounts, example);
    }
    let expected_fields = [("total", total), ("sold", total), ("held", 0), ("remaining", 0)];
    for response in &history.count_responses {
        let fields = response.replace('}', ",");
        let has_field = |(name, units)| fields.contains(&format!("\"{name}\":{units},"));
        if !expected_fields.into_iter().all(has_field) {
            report.record_violation(StockInvariant::ConsistentCounts, response.clone());
        }
    }
}

fn check_ledger_orders(
    report: &mut StockReport,
    orders: &[OrderRecord],
    mut ledger_orders: LedgerOrders,
) {
    for order in orders {
        let row = ledger_orders.remove(&order.id);
        let is_expected = match (order.cancelled_at, order.was_accepted()) {
            (None, false) => row.is_none(),
            (None, true) => row == Some((order.units, "sold")),
            // A cancellation that arrives before its order leaves a tombstone with zero units.
            (Some(_), was_accepted) => {
                row == Some((order.units, "cancelled"))
                    || (!was_accepted && row == Some((0, "cancelled")))
            }
        };
        if !is_expected {
            let example = format!("order {} has the row {row:?}", order.id);
            report.record_violation(StockInvariant::LedgerMatchesResponses, example);
        }
    }
    for (id, row) in ledger_orders {
        let example = format!("rejected order {id} has the row {row:?}");
        report.record_violation(StockInvariant::LedgerMatchesResponses, example);
    }
}

fn check_responses(report: &mut StockReport, order: &OrderRecord) {
    let accepted_at = order
        .responses
        .iter()
        .filter(|response| response.is_accepted())
        .map(|response| response.received_at)
        .min();
    let is_rejected_after_acceptance = order.responses.iter().any(|response| {
        response.is_rejected()
            && accepted_at.is_some_and(|accepted_at| accepted_at < response.sent_at)
            && order.cancelled_at.is_none_or(|cancelled_at| response.received_at < cancelled_at)
    });
    let statuses: Vec<_> = order.responses.iter().map(|response| response.status).collect();
    let is_stable = !is_rejected_after_acceptance
        && statuses.iter().filter(|&&status| status == 201).count() <= 1
        && statuses.iter().all(|status| [UNKNOWN_STATUS, 200, 201, 409].contains(status));
    if !is_stable {
        let example = format!("order {} received the statuses {statuses:?}", order.id);
        report.record_violation(StockInvariant::StableResponses, example);
    }
}
