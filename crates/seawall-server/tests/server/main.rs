//! Tests of the `seawall` binary with real databases, real Redis and a mock HTTP origin.

mod browser;
mod client;
mod mock_origin;
mod process;
mod prometheus;

mod admin;
mod audit;
mod check;
mod clients;
mod cluster;
mod commands;
mod composite;
mod config;
mod demo;
mod docs;
mod drill;
mod examples;
mod feed_messages;
mod feeds;
mod filter;
mod fleet;
mod http_origin;
mod limits;
mod monitoring;
mod outages;
mod responses;
mod saved_files;
mod sql_origin;
mod sql_servers;
mod status_page;
mod stock;
mod tags;
