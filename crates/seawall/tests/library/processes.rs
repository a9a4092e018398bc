//! Instances in separate processes. Each test spawns this executable with its own test name, and
//! acts as the child process when the variable `SEAWALL_TEST_REDIS` is set.

use std::io;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use redis::AsyncTypedCommands;
use seawall::Source;
use testkit::{MockOrigin, RedisServer, wait_until};

use crate::fixtures::*;

const REDIS_URL_VARIABLE: &str = "SEAWALL_TEST_REDIS";

struct ChildProcess(Child);

impl ChildProcess {
    fn start(wrapper: &[&str], redis: &RedisServer) -> Self {
        let test_name =
            std::thread::current().name().expect("the test thread has no name").to_owned();
        let mut command = Command::new("env");
        command.args(wrapper).arg(std::env::current_exe().unwrap()).args([&test_name, "--exact"]);
        Self(command.env(REDIS_URL_VARIABLE, redis.url()).stdout(Stdio::null()).spawn().unwrap())
    }

    fn wait_for_success(mut self) -> bool {
        self.0.wait().unwrap().success()
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Returns a cache whose loader counts its calls in Redis, and a connection to that Redis.
async fn build_counting_cache(
    url: String,
    latency: Duration,
) -> (TestCache, redis::aio::MultiplexedConnection) {
    let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
    let client = redis::Client::open(&*url).unwrap();
    let connection = client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
    let counter = connection.clone();
    let cache = connect_with_long_timeout(url).await.cache("row").loader(move |_| {
        let mut counter = counter.clone();
        async move {
            let call_number = counter.incr("loads", 1).await.unwrap();
            tokio::time::sleep(latency).await;
            io::Result::Ok(Some(call_number as u64))
        }
    });
    (cache.build().unwrap(), connection)
}

#[tokio::test]
async fn four_processes_with_250_callers_each_cause_one_load() {
    if let Ok(url) = std::env::var(REDIS_URL_VARIABLE) {
        let (cache, mut redis) = build_counting_cache(url, millis(20)).await;
        redis.blpop("go", 30.0).await.unwrap().expect("timed out waiting for the start signal");
        for caller in join_all((0..250).map(|_| spawn_get(&cache, 7))).await {
            assert_eq!(caller.unwrap().unwrap(), Some(1));
        }
        return;
    }
    let redis = RedisServer::start();
    let processes: Vec<_> = (0..4).map(|_| ChildProcess::start(&[], &redis)).collect();
    wait_until("all processes wait for the start signal", async || {
        redis.get_info_field("blocked_clients") == Some(4)
    })
    .await;
    redis.execute(&["RPUSH", "go", "", "", "", ""]);
    assert!(processes.into_iter().all(ChildProcess::wait_for_success));
    assert_eq!(redis.query::<u64>(&["GET", "loads"]), 1);
}

#[tokio::test]
async fn waiter_takes_over_within_the_lease_duration_when_the_holder_is_killed() {
    if let Ok(url) = std::env::var(REDIS_URL_VARIABLE) {
        build_counting_cache(url, Duration::MAX).await.0.get(&7).await.unwrap();
        unreachable!("the load never completes");
    }
    let redis = RedisServer::start();
    let (cache, _) = build_counting_cache(redis.url(), millis(0)).await;
    let lease_holder = ChildProcess::start(&[], &redis);
    wait_until("the child process has started its load", async || {
        redis.query(&["EXISTS", "loads"])
    })
    .await;
    let waiter = spawn_get(&cache, 7);
    drop(lease_holder);
    let killed_at = Instant::now();
    assert_eq!(waiter.await.unwrap().unwrap(), Some(2));
    assert!(killed_at.elapsed() < millis(2000 + 500), "{:?}", killed_at.elapsed());
}

#[tokio::test]
async fn hosts_with_hours_of_clock_skew_share_entries() {
    let connect_cache =
        async |url| build_cache(&connect_with_long_timeout(url).await, &MockOrigin::default());
    if let Ok(url) = std::env::var(REDIS_URL_VARIABLE) {
        let mut redis = redis::Client::open(&*url).unwrap();
        let (seconds, _): (u64, u64) = redis::cmd("TIME").query(&mut redis).unwrap();
        assert!(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs().abs_diff(seconds) > 7000);
        let cache = connect_cache(url).await;
        assert_eq!(get_fresh(&cache, 1).await.1, Source::Redis);
        assert_eq!(get_fresh(&cache, 2).await.1, Source::Origin);
        return;
    }
    for skew in ["+2h", "-2h"] {
        let redis = RedisServer::start();
        let cache = connect_cache(redis.url()).await;
        get_fresh(&cache, 1).await;
        let skewed = ChildProcess::start(&["faketime", "--exclude-monotonic", "-f", skew], &redis);
        assert!(
            skewed.wait_for_success(),
            "the child process failed, or faketime is not installed"
        );
        let found = cache.get(&2).await.unwrap().unwrap();
        assert!(found.source() == Source::Redis && !found.is_stale());
        assert!((millis(1)..millis(30_000)).contains(&found.age()), "{:?}", found.age());
    }
}
