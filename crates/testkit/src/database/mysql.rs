//! One MariaDB or MySQL server.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use super::data_directory::{DataDirectory, run_command};
use super::server::{DatabaseServer, EngineProfile};
use super::session::Session;
use crate::ports::allocate_port;

const ENGINE: EngineProfile = EngineProfile {
    url_scheme: "mysql",
    kill_signal: Signal::KILL,
    connect: Session::connect_mysql,
};

/// Keeps the data files small, so that the template is fast to copy. A server ignores each `loose_`
/// option that it does not support.
const STORAGE_CONFIG: &str = "\
innodb_buffer_pool_size = 32M
loose_innodb_log_file_size = 8M
loose_innodb_redo_log_capacity = 8M
innodb_flush_log_at_trx_commit = 2
innodb_doublewrite = 0
innodb_use_native_aio = 0
performance_schema = OFF
character_set_server = utf8mb4
loose_mysqlx = OFF";

const DEFAULT_CONFIG: &str = "\
bind_address = 127.0.0.1
skip_name_resolve
default_time_zone = '+00:00'
server_id = 1
log_bin = binlog
binlog_format = ROW
sync_binlog = 0";

/// Runs at each server start, and must write nothing to the binlog.
const INIT_SQL: &str = "\
SET sql_log_bin = 0;
CREATE DATABASE IF NOT EXISTS shop;
CREATE USER IF NOT EXISTS shop@'%' IDENTIFIED BY 'swordfish';
GRANT ALL ON *.* TO shop@'%' WITH GRANT OPTION;
";

/// Runs `$MYSQL_SERVER`, by default `mariadbd`, on a free loopback port. The server is killed on
/// drop.
pub struct MySql(DatabaseServer);

impl MySql {
    /// The configuration that enables TLS.
    pub const TLS_CONFIG: &str =
        "ssl_cert = {directory}/server.pem\nssl_key = {directory}/server.key";

    /// The configuration that disables TLS, which newer servers enable by default.
    pub const NO_TLS_CONFIG: &str = "loose_skip_ssl\ntls_version = ''";

    /// Starts a server with the default configuration, which supports a change feed.
    pub fn start() -> Self {
        Self::start_with_config("")
    }

    /// Starts a server with `config` appended to its `my.cnf`, overriding the defaults.
    /// `{directory}` in `config` expands to [`DatabaseServer::directory`].
    pub fn start_with_config(config: &str) -> Self {
        let port = allocate_port();
        let directory = DataDirectory::new();
        let program = find_server_program();
        let write_config = |config: &str| {
            let paths = "datadir = {directory}/data\nsocket = {directory}/socket";
            let contents = format!("[mysqld]\n{paths}\n{STORAGE_CONFIG}\n{config}\n")
                .replace("{directory}", &directory.path().to_string_lossy());
            directory.write_file("conf", &contents);
        };
        let build_command = |program: &Path| {
            let mut command = directory.build_command(program);
            command.arg(format!("--defaults-file={}/conf", directory.path().display()));
            command
        };
        directory.initialize_data(&program, || {
            write_config("");
            // MariaDB initializes its data with a script, and MySQL with a server option.
            let script = program.with_file_name("../bin/mariadb-install-db");
            if script.exists() {
                run_command(build_command(&script).args(["--skip-test-db", "--skip-name-resolve"]));
            } else {
                let options = ["--initialize-insecure", "--skip-log-bin"];
                run_command(build_command(&program).args(options));
            }
        });
        directory.write_file("setup", INIT_SQL);
        write_config(&format!(
            "{DEFAULT_CONFIG}\nport = {port}\ninit_file = {{directory}}/setup\n{config}"
        ));
        let command = build_command(&program);
        Self(DatabaseServer::start(ENGINE, port, directory, command))
    }

    /// Whether the server is MariaDB rather than MySQL.
    pub fn is_mariadb(&self) -> bool {
        self.query_value("SELECT VERSION()").contains("MariaDB")
    }
}

impl Deref for MySql {
    type Target = DatabaseServer;

    fn deref(&self) -> &DatabaseServer {
        &self.0
    }
}

/// Debian installs the server in `/usr/sbin`, which is not on a regular user's `PATH`.
fn find_server_program() -> PathBuf {
    let name = std::env::var_os("MYSQL_SERVER").unwrap_or_else(|| "mariadbd".into());
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&search_path)
        .chain(["/usr/sbin".into()])
        .map(|directory| directory.join(&name))
        .find(|program| program.exists())
        .unwrap_or_else(|| panic!("{name:?} is missing; scripts/test installs MariaDB"))
}
