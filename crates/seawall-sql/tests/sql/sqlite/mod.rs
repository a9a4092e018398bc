//! Queries against real SQLite files.

mod file;
mod json;
mod keys;
mod scans;
mod timeouts;
mod validation;
