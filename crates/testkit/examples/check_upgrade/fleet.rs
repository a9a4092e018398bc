//! Two servers of different releases, with one configuration, one Redis and one PostgreSQL.

use std::fs;
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;
use testkit::{Postgres, RedisServer, wait_until_blocking};

use crate::server_process::ServerProcess;

pub const MAX_STALENESS: Duration = Duration::from_secs(5);

/// The sources of a fresh hit.
pub const HIT: &[&str] = &["local", "redis"];

const FEED_LEASE_KEY: &str = "@seawall:{feed-shop}:turn:shop";
const FEED_POSITION_KEY: &str = "@seawall:{feed-shop}:position:shop";

/// The fields are dropped in order, so the servers stop before Redis and PostgreSQL.
pub struct MixedFleet {
    /// Started first. It built the filter, and it leads the feed.
    pub first: ServerProcess,
    pub second: ServerProcess,
    /// The token in the feed's lease when `first` was the only server.
    pub first_lease_token: String,
    pub redis: RedisServer,
    pub postgres: Postgres,
    _config_directory: TempDir,
}

impl MixedFleet {
    pub fn start(first_binary: &Path, second_binary: &Path) -> Self {
        let redis = RedisServer::start();
        let postgres = Postgres::start();
        postgres.execute(include_str!("schema.sql"));
        let config_directory = TempDir::new().expect("failed to create a temporary directory");
        let config_path = config_directory.path().join("seawall.toml");
        fs::write(&config_path, include_str!("seawall.toml")).expect("failed to write the config");
        let variables = [
            ("REDIS_URL", redis.url()),
            ("POSTGRES_URL", postgres.url()),
            ("MAX_STALENESS", format!("{}ms", MAX_STALENESS.as_millis())),
        ];
        let start_server = |binary, log_name| {
            let log_path = config_directory.path().join(log_name);
            ServerProcess::start(binary, &config_path, &variables, log_path)
        };

        let first = start_server(first_binary, "first.log");
        first.wait_for_feed();
        wait_until_blocking("the first server has built the filter", || {
            first.get("/coupon/999999").get_source() == "filter"
        });
        let first_lease_token = read_lease_token(&redis).expect("the feed has no leader");
        let second = start_server(second_binary, "second.log");
        Self {
            first,
            second,
            first_lease_token,
            redis,
            postgres,
            _config_directory: config_directory,
        }
    }

    pub fn read_feed_lease_token(&self) -> Option<String> {
        read_lease_token(&self.redis)
    }

    pub fn read_feed_position(&self) -> Option<String> {
        self.redis.query(&["GET", FEED_POSITION_KEY])
    }

    /// Reads `path` on both servers until each has a local entry.
    #[track_caller]
    pub fn cache_on_both_servers(&self, path: &str) {
        self.first.wait_for_local_hit(path);
        self.second.wait_for_local_hit(path);
    }
}

fn read_lease_token(redis: &RedisServer) -> Option<String> {
    redis.query(&["GET", FEED_LEASE_KEY])
}
