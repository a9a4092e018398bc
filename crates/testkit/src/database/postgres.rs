//! One PostgreSQL server.

use std::fs::File;
use std::ops::Deref;
use std::path::PathBuf;

use rustix::process::Signal;

use super::data_directory::{DataDirectory, run_command};
use super::server::{DatabaseServer, EngineProfile};
use super::session::Session;
use crate::ports::allocate_port;

const ENGINE: EngineProfile = EngineProfile {
    url_scheme: "postgres",
    // SIGKILL would leak the child processes and the shared memory.
    kill_signal: Signal::QUIT,
    connect: Session::connect_postgres,
};

const DEFAULT_CONFIG: &str = "\
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
dynamic_shared_memory_type = mmap
shared_buffers = 32MB
fsync = off
wal_level = logical
timezone = 'UTC'
ssl_cert_file = '../server.pem'
ssl_key_file = '../server.key'";

/// Runs the PostgreSQL in `$POSTGRES_BIN`, by default the newest installed version, on a free
/// loopback port. The server is killed on drop.
pub struct Postgres(DatabaseServer);

impl Postgres {
    /// The configuration that enables TLS.
    pub const TLS_CONFIG: &str = "ssl = on";

    /// Starts a server with the default configuration, which supports a change feed.
    pub fn start() -> Self {
        Self::start_with_config("")
    }

    /// Starts a server with `config` appended to its `postgresql.conf`, overriding the defaults.
    pub fn start_with_config(config: &str) -> Self {
        let directory = DataDirectory::new();
        let server_program = find_program("postgres");
        directory.initialize_data(&server_program, || {
            directory.write_file("password", "swordfish");
            let options =
                "-D data -U shop --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N";
            run_command(directory.build_command(&find_program("initdb")).args(options.split(' ')));
            directory.write_file("setup", "CREATE DATABASE shop\n");
            let script = File::open(directory.path().join("setup")).expect("failed to open setup");
            let options = ["--single", "-F", "-D", "data", "postgres"];
            run_command(directory.build_command(&server_program).args(options).stdin(script));
        });
        Self::start_in_directory(directory, config)
    }

    /// Starts a streaming standby of this server, with the `application_name` `standby`.
    pub fn start_standby(&self, config: &str) -> Self {
        let directory = DataDirectory::new();
        let primary_url = self.url() + "?application_name=standby";
        let options = ["-D", "data", "-R", "-N", "-c", "fast", "-d", &primary_url];
        run_command(directory.build_command(&find_program("pg_basebackup")).args(options));
        Self::start_in_directory(directory, config)
    }

    fn start_in_directory(directory: DataDirectory, config: &str) -> Self {
        let port = allocate_port();
        let config = format!("{DEFAULT_CONFIG}\nport = {port}\n{config}\n");
        directory.write_file("data/postgresql.conf", &config);
        let mut command = directory.build_command(&find_program("postgres"));
        command.args(["-D", "data"]);
        Self(DatabaseServer::start(ENGINE, port, directory, command))
    }
}

impl Deref for Postgres {
    type Target = DatabaseServer;

    fn deref(&self) -> &DatabaseServer {
        &self.0
    }
}

/// Debian installs the programs of each version in a separate directory that is not on the `PATH`.
fn find_program(name: &str) -> PathBuf {
    if let Some(directory) = std::env::var_os("POSTGRES_BIN") {
        return PathBuf::from(directory).join(name);
    }
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    (10..100)
        .rev()
        .map(|version| PathBuf::from(format!("/usr/lib/postgresql/{version}/bin")))
        .chain(std::env::split_paths(&search_path))
        .find(|directory| directory.join("initdb").exists())
        .expect("PostgreSQL is missing; scripts/test installs it")
        .join(name)
}
