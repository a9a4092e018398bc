//! Process control and queries that are the same for PostgreSQL and MySQL.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::data_directory::DataDirectory;
use super::session::{ResultRows, Session};
use crate::wait::wait_until_blocking;

/// The properties that differ between database engines.
pub(super) struct EngineProfile {
    pub url_scheme: &'static str,
    /// The signal that terminates the server and all of its child processes immediately.
    pub kill_signal: Signal,
    pub connect: fn(url: String) -> Result<Session, String>,
}

/// A running database server, which is killed on drop. [`Postgres`](crate::Postgres) and
/// [`MySql`](crate::MySql) dereference to this type.
pub struct DatabaseServer {
    engine: EngineProfile,
    port: u16,
    directory: DataDirectory,
    command: Mutex<Command>,
    process: Mutex<Option<Child>>,
}

impl DatabaseServer {
    /// Runs `command` and waits until the server accepts connections on `port`.
    pub(super) fn start(
        engine: EngineProfile,
        port: u16,
        directory: DataDirectory,
        mut command: Command,
    ) -> Self {
        let log = File::create(directory.path().join("log")).expect("failed to create the log");
        command.stdout(log.try_clone().expect("failed to duplicate the log file")).stderr(log);
        let server =
            Self { engine, port, directory, command: command.into(), process: Mutex::default() };
        server.restart();
        server
    }

    /// The listening port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// `<scheme>://shop:swordfish@127.0.0.1:<port>/shop`. The user has all privileges.
    pub fn url(&self) -> String {
        format!("{}://shop:swordfish@127.0.0.1:{}/shop", self.engine.url_scheme, self.port)
    }

    /// The working directory. It contains `data`, the certificate authority `ca.pem`, a server
    /// certificate for `127.0.0.1`, and `client.pem` and `client.key` for the common name `client`.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Reads the server's log file.
    pub fn read_log(&self) -> String {
        let log = fs::read(self.directory().join("log")).unwrap_or_default();
        String::from_utf8_lossy(&log).into()
    }

    /// Opens a connection to [`Self::url`].
    ///
    /// # Errors
    ///
    /// Returns the driver's error message if the connection fails.
    pub fn try_connect(&self) -> Result<Session, String> {
        (self.engine.connect)(self.url())
    }

    /// Opens a connection to [`Self::url`], which must succeed.
    pub fn connect(&self) -> Session {
        self.try_connect().unwrap_or_else(|error| panic!("cannot connect to the database: {error}"))
    }

    /// Calls [`Session::execute`] on a new connection.
    pub fn execute(&self, statements: &str) {
        self.connect().execute(statements);
    }

    /// Calls [`Session::query`] on a new connection.
    pub fn query(&self, sql: &str) -> ResultRows {
        self.connect().query(sql)
    }

    /// Calls [`Session::query_value`] on a new connection.
    pub fn query_value(&self, sql: &str) -> String {
        self.connect().query_value(sql)
    }

    /// Sends SIGSTOP. Connections stay open and receive no data.
    pub fn suspend(&self) {
        self.send_signal(Signal::STOP);
    }

    /// Sends SIGCONT.
    pub fn resume(&self) {
        self.send_signal(Signal::CONT);
    }

    /// Terminates the server without a clean shutdown. Committed data survives.
    pub fn kill(&self) {
        self.send_signal(self.engine.kill_signal);
        // A suspended process handles SIGQUIT only after it resumes.
        self.resume();
        if let Some(mut child) = self.process.lock().take() {
            child.wait().expect("failed to wait for the database server");
        }
    }

    /// Kills the server if it is running, starts it from the same directory, and waits until it
    /// accepts connections.
    pub fn restart(&self) {
        self.kill();
        let mut process = self.process.lock();
        let child = self.command.lock().spawn().expect("failed to spawn the database server");
        let child = process.insert(child);
        wait_until_blocking("the database accepts connections", || {
            if let Some(status) = child.try_wait().expect("failed to poll the database server") {
                panic!("the database server exited with {status}:\n{}", self.read_log());
            }
            self.try_connect().is_ok()
        });
    }

    /// Signals the server and then each of its child processes, because PostgreSQL puts every child
    /// in a separate process group.
    fn send_signal(&self, signal: Signal) {
        let Some(server) = &mut *self.process.lock() else { return };
        if server.try_wait().expect("failed to poll the database server").is_some() {
            return;
        }
        kill_process(Pid::from_child(server), signal).expect("failed to signal the server");
        let parent_line = format!("\nPPid:\t{}\n", server.id());
        for entry in fs::read_dir("/proc").expect("failed to list /proc").flatten() {
            let status = fs::read_to_string(entry.path().join("status")).unwrap_or_default();
            let pid = entry.file_name().to_str().and_then(|pid| Pid::from_raw(pid.parse().ok()?));
            if let Some(pid) = pid
                && status.contains(&parent_line)
            {
                // The child may have exited since its status was read.
                kill_process(pid, signal).ok();
            }
        }
    }
}

impl Drop for DatabaseServer {
    fn drop(&mut self) {
        self.kill();
    }
}
