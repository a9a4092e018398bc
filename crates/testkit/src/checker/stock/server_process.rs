//! One `seawall serve` process, which keeps its port across restarts.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command};

use tempfile::TempDir;

use crate::ports::allocate_port;
use crate::wait::wait_until_blocking;

/// The process is killed on drop.
pub(super) struct ServerProcess {
    port: u16,
    directory: TempDir,
    command: Command,
    child: Child,
}

impl ServerProcess {
    pub fn start(program: &Path, redis_url: &str, ledger_url: &str) -> Self {
        let port = allocate_port();
        let directory = TempDir::new().expect("failed to create a temporary directory");
        let config = format!(
            "listen = '127.0.0.1:0'\n\
             admin.listen = '127.0.0.1:{port}'\n\
             redis.url = '{redis_url}'\n\
             origin.shop.url = '{ledger_url}'\n\
             stock.sale.origin = 'shop'\n"
        );
        let config_path = directory.path().join("seawall.toml");
        fs::write(&config_path, config).expect("failed to write seawall.toml");
        let log = File::create(directory.path().join("log")).expect("failed to create the log");
        let mut command = Command::new(program);
        command.args(["serve", "--config"]).arg(config_path);
        command.stdout(log.try_clone().expect("failed to duplicate the log file")).stderr(log);
        let child = spawn_server(&mut command);
        Self { port, directory, command, child }
    }

    /// The admin port, which serves the stock API.
    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn wait_until_listening(&mut self) {
        wait_until_blocking("the server accepts connections", || {
            if let Some(status) = self.child.try_wait().expect("failed to poll the server") {
                let log = fs::read_to_string(self.directory.path().join("log"));
                panic!("the server exited with {status}:\n{}", log.unwrap_or_default());
            }
            TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
    }

    /// Kills the process and spawns a new one, without waiting until it listens.
    pub fn restart(&mut self) {
        self.kill();
        self.child = spawn_server(&mut self.command);
    }

    fn kill(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).expect("failed to kill the server");
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn_server(command: &mut Command) -> Child {
    command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"))
}
