//! One `redis-server` process.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{FromRedisValue, InfoDict, RedisResult};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::ports::allocate_port;
use crate::wait::wait_until_blocking;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum ServerMode {
    Data,
    Sentinel,
}

/// Runs `$REDIS_SERVER`, by default `redis-server`, on a free loopback port and in a temporary
/// directory. The process is killed on drop.
pub struct RedisServer {
    port: u16,
    directory: TempDir,
    mode: ServerMode,
    process: Mutex<Child>,
}

impl RedisServer {
    /// Starts a server with the default configuration and no persistence.
    pub fn start() -> Self {
        Self::start_with_config("")
    }

    /// Starts a server with `config` appended to its `redis.conf`.
    pub fn start_with_config(config: &str) -> Self {
        let config = format!("save \"\"\nrepl-diskless-sync-delay 0\n{config}");
        Self::start_in_mode(ServerMode::Data, &config)
    }

    /// Starts a Sentinel with `config` appended to its `sentinel.conf`.
    pub fn start_sentinel(config: &str) -> Self {
        Self::start_in_mode(ServerMode::Sentinel, config)
    }

    fn start_in_mode(mode: ServerMode, config: &str) -> Self {
        let port = allocate_port();
        let directory = TempDir::new().expect("failed to create a temporary directory");
        let config = format!("bind 127.0.0.1\nport {port}\nlogfile log\n{config}\n");
        std::fs::write(directory.path().join("conf"), config).expect("failed to write the config");
        let process = Mutex::new(spawn_process(directory.path(), mode));
        let server = Self { port, directory, mode, process };
        server.wait_until_ready();
        server
    }

    fn wait_until_ready(&self) {
        wait_until_blocking("Redis responds to PING", || {
            if let Some(status) = self.process.lock().try_wait().expect("failed to poll Redis") {
                panic!("Redis exited with {status}:\n{}", self.read_log());
            }
            match self.try_query::<()>(&["PING"]) {
                Ok(()) => true,
                Err(error) => error.code() == Some("NOAUTH"),
            }
        });
    }

    /// The listening port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// `redis://127.0.0.1:<port>`.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The working directory, which contains the snapshots.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Reads the server's log file.
    pub fn read_log(&self) -> String {
        std::fs::read_to_string(self.directory().join("log")).unwrap_or_default()
    }

    /// Sends `command` on a new connection and returns the reply.
    ///
    /// # Errors
    ///
    /// Fails on a connection error, an error reply, or a reply that does not convert to `T`.
    pub fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        let client = redis::Client::open(self.url())?;
        let mut connection = client.get_connection_with_timeout(COMMAND_TIMEOUT)?;
        connection.set_read_timeout(Some(COMMAND_TIMEOUT))?;
        redis::cmd(command[0]).arg(&command[1..]).query(&mut connection)
    }

    /// Sends `command`, which must succeed, and returns the reply.
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        self.try_query(command).unwrap_or_else(|error| panic!("{command:?} failed: {error}"))
    }

    /// Sends `command`, which must succeed, and discards the reply.
    pub fn execute(&self, command: &[&str]) {
        self.query(command)
    }

    /// Returns one field of `INFO`, or `None` if the field is missing or the server is down.
    pub fn get_info_field<T: FromRedisValue>(&self, field: &str) -> Option<T> {
        self.try_query::<InfoDict>(&["INFO", "everything"]).ok()?.get(field)
    }

    /// Returns how many times the server has executed `command`, a lowercase name such as `get`.
    ///
    /// # Panics
    ///
    /// Panics if the server is down, so that an assertion of zero calls cannot pass vacuously.
    pub fn get_command_count(&self, command: &str) -> u64 {
        let info: InfoDict = self.query(&["INFO", "commandstats"]);
        let stats: String = info.get(&format!("cmdstat_{command}")).unwrap_or_default();
        stats.split(['=', ',']).nth(1).map_or(0, |count| count.parse().expect("invalid call count"))
    }

    /// Sets `maxmemory` to the current usage plus `headroom_bytes`, with the `allkeys-lru` policy.
    pub fn enable_lru_eviction(&self, headroom_bytes: u64) {
        let used_bytes: u64 = self.get_info_field("used_memory").expect("Redis is down");
        let limit = (used_bytes + headroom_bytes).to_string();
        self.execute(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", &limit]);
    }

    /// Sends SIGSTOP. Connections stay open and receive no data.
    pub fn suspend(&self) {
        self.send_signal(Signal::STOP);
    }

    /// Sends SIGCONT.
    pub fn resume(&self) {
        self.send_signal(Signal::CONT);
    }

    fn send_signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.process.lock());
        kill_process(pid, signal).expect("failed to signal Redis");
    }

    /// Sends SIGKILL and waits for the process to exit. No snapshot is saved.
    pub fn kill(&self) {
        let mut process = self.process.lock();
        process.kill().expect("failed to kill Redis");
        process.wait().expect("failed to wait for Redis");
    }

    /// Kills the process if it is running, and starts a new one with the same port and directory.
    pub fn restart(&self) {
        self.kill();
        *self.process.lock() = spawn_process(self.directory(), self.mode);
        self.wait_until_ready();
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn_process(directory: &Path, mode: ServerMode) -> Child {
    let program = std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
    Command::new(&program)
        .current_dir(directory)
        .arg("conf")
        .args((mode == ServerMode::Sentinel).then_some("--sentinel"))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .spawn()
        .unwrap_or_else(|error| panic!("cannot run {program} ({error}); scripts/test installs it"))
}
