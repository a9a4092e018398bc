//! The library as users call it, against real Redis servers.

mod audit;
mod avalanche;
mod batches;
mod checker;
mod cluster;
mod connecting;
mod expiry;
mod failover;
mod feeds;
mod filter;
mod floods;
mod hot;
mod interleavings;
mod invalidation;
mod loads;
mod memory;
mod metrics;
mod origin;
mod outages;
mod processes;
mod setup;
mod stock;
mod tags;
mod tutorial;
mod values;
mod warm;
