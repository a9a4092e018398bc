//! Stock on an in-memory ledger. `seawall-sql` tests the SQL ledgers.

mod concurrency;
mod fixtures;
mod ledger;
mod orders;
mod slow_ledger;
