//! The history checker. Several instances read, write and invalidate keys during fault injection.
//! Every operation is recorded, and the history is then checked against each [`Invariant`].
//!
//! A seed determines the faults and the operations of each task. Timing is not simulated, so a
//! replay has the same faults but a different interleaving.

mod config;
mod database;
mod fault;
mod history;
mod injector;
mod instance;
mod invariants;
mod origin;
mod recorder;
mod run;
mod stock;
mod workload;

pub use database::DatabaseEngine;
pub use fault::Fault;
pub use invariants::{CheckerReport, Invariant, Violation};
pub use run::{CheckerRun, Mutation};
pub use stock::{StockCheckerRun, StockFault, StockInvariant, StockReport};
