//! The stock checker. Four server processes on a Redis Cluster sell one item to concurrent clients
//! during fault injection. The clients' responses are then checked against the ledger's tables.
//!
//! An unthrottled sale would sell out before the first failover. Orders are therefore released in
//! bursts until every kind of fault has occurred, and without a limit after that.

mod client;
mod client_pool;
mod injector;
mod invariants;
mod order;
mod run;
mod server_process;

pub use injector::StockFault;
pub use invariants::{StockInvariant, StockReport};
pub use run::StockCheckerRun;
