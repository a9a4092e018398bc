//! A `redis-server` child process.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use redis::{AsyncConnectionConfig, FromRedisValue, RedisResult};

/// The file is a symbolic link into `deploy/`. `cargo package` follows the link.
const PRODUCTION_CONFIG: &str = include_str!("redis-cluster.conf");

/// Overrides for a single machine. With the two `repl-` settings, a replica joins in 1 s instead
/// of 15 s.
const LOCAL_CONFIG: &str = "bind 127.0.0.1\nrepl-diskless-sync-delay 0\nrepl-ping-replica-period 1";

/// The timeout is long because a node syncs each topology change to disk before it replies, and
/// all nodes do so concurrently.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);

/// The timeout of one call of [`wait_for_nodes`].
const STEP_TIMEOUT: Duration = Duration::from_mins(1);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Dropping this value kills the process.
pub struct RedisProcess {
    port: u16,
    log_path: PathBuf,
    child: Child,
}

impl RedisProcess {
    /// Starts `program` in the subdirectory of `parent_directory` that is named after `port`.
    /// `extra_config` is appended to the configuration file.
    pub fn start(
        program: &Path,
        port: u16,
        parent_directory: &Path,
        extra_config: &str,
    ) -> anyhow::Result<Self> {
        let data_directory = parent_directory.join(port.to_string());
        let config_path = data_directory.join("redis.conf");
        let log_path = data_directory.join("redis.log");
        fs::create_dir_all(&data_directory)?;
        let config = format!("{PRODUCTION_CONFIG}\n{LOCAL_CONFIG}\nport {port}\n{extra_config}\n");
        fs::write(&config_path, config)?;
        let log_file = File::create(&log_path)?;
        let child = Command::new(program)
            .arg(config_path)
            .arg("--dir")
            .arg(data_directory)
            .stdin(Stdio::null())
            .stdout(log_file.try_clone()?)
            .stderr(log_file)
            .spawn()
            .with_context(|| {
                format!(
                    "cannot run {}; install Redis 7.0 or later (apt install redis-server, \
                     or brew install redis), or set --redis-server to its path",
                    program.display()
                )
            })?;
        Ok(Self { port, log_path, child })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns `None` while the process is running.
    pub fn poll_exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    fn read_log(&self) -> String {
        fs::read_to_string(&self.log_path).unwrap_or_default()
    }

    /// Sends `command` on a new connection. Its arguments are separated by spaces.
    pub async fn query<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let client = redis::Client::open(format!("redis://{self}"))?;
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(COMMAND_TIMEOUT))
            .set_response_timeout(Some(COMMAND_TIMEOUT));
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        let arguments: Vec<_> = command.split(' ').collect();
        redis::Cmd::new().arg(arguments).query_async(&mut connection).await
    }

    /// Sends `command` and discards the reply. An error names the node and the command.
    pub async fn execute(&self, command: &str) -> anyhow::Result<()> {
        self.query(command).await.with_context(|| format!("`{command}` failed on {self}"))
    }

    /// Returns whether the reply to `command` contains `expected`, or `false` on an error.
    pub async fn reply_contains(&self, command: &str, expected: &str) -> bool {
        self.query::<String>(command).await.is_ok_and(|reply| reply.contains(expected))
    }
}

impl fmt::Display for RedisProcess {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "127.0.0.1:{}", self.port)
    }
}

impl Drop for RedisProcess {
    fn drop(&mut self) {
        // No graceful shutdown is needed, because the data is disposable.
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Waits until `condition` is true for each of `nodes`. `step` is a verb phrase for the timeout
/// error: "127.0.0.1:7001 did not `step`".
pub async fn wait_for_nodes(
    nodes: &mut [RedisProcess],
    step: &str,
    condition: impl AsyncFn(&RedisProcess) -> bool,
) -> anyhow::Result<()> {
    let started_at = Instant::now();
    for node in nodes {
        while !condition(node).await {
            if let Some(status) = node.poll_exit_status() {
                bail!("{node} exited ({status}). Its log:\n{}", node.read_log());
            }
            ensure!(
                started_at.elapsed() < STEP_TIMEOUT,
                "{node} did not {step} within {STEP_TIMEOUT:?}. Its log:\n{}",
                node.read_log()
            );
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
    Ok(())
}
