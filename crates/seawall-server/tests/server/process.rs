//! Runs the `seawall` binary.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rusqlite::Connection;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use testkit::wait_until_blocking;

use crate::client::HttpClient;

/// Makes the kernel assign both ports. Tests of line numbers depend on the length of two lines.
pub const EPHEMERAL_PORTS: &str = "listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'\n";

/// A cache for [`ConfigDirectory::with_shop_database`]. A test may append settings of the cache.
pub const PRODUCT_CONFIG: &str = "[origin.shop]
url = 'sqlite://shop.db'
[cache.product]
origin = 'shop'
route = '/product/{id}'
key = { type = 'integer' }
query = 'SELECT * FROM product WHERE id IN ({keys})'
key_column = 'id'
";

/// A `seawall` process, which is stopped on drop.
pub struct Process {
    child: Child,
    working_directory: TempDir,
}

impl Process {
    /// The process gets a new working directory and an empty `TMPDIR`.
    pub fn start(arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        let working_directory = TempDir::new().unwrap();
        let create_file = |name| File::create(working_directory.path().join(name)).unwrap();
        let temp_directory = working_directory.path().join("tmp");
        fs::create_dir(&temp_directory).unwrap();
        let child = Command::new(env!("CARGO_BIN_EXE_seawall"))
            .args(arguments)
            .envs(variables.iter().copied())
            .env("TMPDIR", temp_directory)
            .current_dir(&working_directory)
            .stdin(Stdio::piped())
            .stdout(create_file("stdout"))
            .stderr(create_file("stderr"))
            .spawn()
            .unwrap();
        Self { child, working_directory }
    }

    /// Writes `text`, and then closes standard input.
    pub fn write_stdin(&mut self, text: &str) {
        self.child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn read_stdout(&self) -> String {
        fs::read_to_string(self.working_directory.path().join("stdout")).unwrap()
    }

    pub fn read_stderr(&self) -> String {
        fs::read_to_string(self.working_directory.path().join("stderr")).unwrap()
    }

    pub fn temp_directory(&self) -> PathBuf {
        self.working_directory.path().join("tmp")
    }

    pub fn count_temp_files(&self) -> usize {
        fs::read_dir(self.temp_directory()).unwrap().count()
    }

    /// Waits for a line of standard output that contains `marker`, and returns the text after
    /// `marker` on that line.
    pub fn wait_for_output(&mut self, marker: &str) -> String {
        let mut suffix = None;
        wait_until_blocking(&format!("the process prints {marker:?}"), || {
            let stdout = self.read_stdout();
            let line = stdout.split_once(marker).and_then(|(_, after)| after.split_once('\n'));
            suffix = line.map(|(line, _)| line.to_owned());
            assert!(suffix.is_some() || !self.has_exited(), "{}", self.read_stderr());
            suffix.is_some()
        });
        suffix.unwrap()
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_until_blocking("the process exits", || self.has_exited());
        self.child.wait().unwrap()
    }

    /// Waits for exit code 0, and returns standard output. Standard error must be empty, because a
    /// progress bar is drawn only on a terminal.
    pub fn expect_success(&mut self) -> String {
        assert!(self.wait().success(), "{}", self.read_stderr());
        assert_eq!(self.read_stderr(), "");
        self.read_stdout()
    }

    /// Waits for exit code 1, and returns standard error. Standard output must be empty.
    pub fn expect_failure(&mut self) -> String {
        assert_eq!(self.wait().code(), Some(1), "{}", self.read_stderr());
        assert_eq!(self.read_stdout(), "");
        self.read_stderr()
    }

    fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }
}

impl Drop for Process {
    /// Does not use SIGKILL, so that `seawall cluster up` can stop its child processes. The second
    /// signal skips a server's graceful shutdown.
    fn drop(&mut self) {
        if !self.has_exited() {
            self.send_signal(Signal::TERM);
            self.send_signal(Signal::INT);
            self.child.wait().unwrap();
        }
    }
}

pub struct Server {
    pub public: HttpClient,
    pub admin: HttpClient,
    pub process: Process,
}

impl Server {
    /// Serves `config`, which must not refer to any file, on ephemeral ports.
    pub fn start(config: &str) -> Self {
        ConfigDirectory::empty().start_server(config)
    }

    /// Waits until `process` has printed the addresses of both listeners.
    pub fn from_process(mut process: Process) -> Self {
        let public =
            HttpClient::new(process.wait_for_output("listening on http://").parse().unwrap());
        let admin = HttpClient::new(process.wait_for_output("admin on http://").parse().unwrap());
        Self { public, admin, process }
    }

    pub fn wait_until_ready(self) -> Self {
        wait_until_blocking("the server is ready", || self.admin.get("/readyz").status == 200);
        self
    }
}

/// A temporary directory for a configuration file and the files that the configuration refers to.
pub struct ConfigDirectory(TempDir);

impl ConfigDirectory {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Creates `shop.db` with the products 1 and 7.
    pub fn with_shop_database() -> Self {
        let directory = Self::empty();
        directory.execute_sql(
            "CREATE TABLE product (id INTEGER PRIMARY KEY, name TEXT, price REAL);
             INSERT INTO product VALUES (1, 'Kettle', 19.99), (7, 'Théière', NULL)",
        );
        directory
    }

    pub fn path(&self, file_name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(file_name)
    }

    /// Executes `statements` on `shop.db`.
    pub fn execute_sql(&self, statements: &str) {
        Connection::open(self.path("shop.db")).unwrap().execute_batch(statements).unwrap();
    }

    /// Runs `seawall serve` with exactly `config`, and does not wait for startup.
    pub fn spawn_server(&self, config: &str, variables: &[(&str, &str)]) -> Process {
        let path = self.path("seawall.toml");
        fs::write(&path, config).unwrap();
        Process::start(&["serve", "--config", path.to_str().unwrap()], variables)
    }

    /// Serves `config` on ephemeral ports.
    pub fn start_server(&self, config: &str) -> Server {
        Server::from_process(self.spawn_server(&format!("{EPHEMERAL_PORTS}{config}"), &[]))
    }
}
