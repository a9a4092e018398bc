//! The working directory of a database server: the `data` subdirectory and TLS certificates.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// The user and group id of `nobody`.
const NOBODY_ID: u32 = 65534;

/// Returns the user and group id for servers when the tests run as root, because PostgreSQL does
/// not start as root.
fn get_unprivileged_id() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(NOBODY_ID)
}

/// A temporary directory that belongs to the server's user. It is removed on drop.
pub(super) struct DataDirectory(TempDir);

impl DataDirectory {
    pub fn new() -> Self {
        let directory = Self(TempDir::new().expect("failed to create a temporary directory"));
        set_server_owner(directory.path());
        directory.write_certificates().expect("failed to generate TLS certificates");
        directory
    }

    fn write_certificates(&self) -> Result<(), rcgen::Error> {
        let mut authority_params = CertificateParams::default();
        authority_params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority_params.distinguished_name.push(DnType::CommonName, "test authority");
        let authority = CertifiedIssuer::self_signed(authority_params, KeyPair::generate()?)?;
        self.write_file("ca.pem", &authority.pem());
        for name in ["server", "client"] {
            let mut params = CertificateParams::new(["127.0.0.1".into()])?;
            params.distinguished_name.push(DnType::CommonName, name);
            let key = KeyPair::generate()?;
            self.write_file(&format!("{name}.pem"), &params.signed_by(&key, &authority)?.pem());
            self.write_file(&format!("{name}.key"), &key.serialize_pem());
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Writes a file that only the server's user can read.
    pub fn write_file(&self, name: &str, contents: &str) {
        let path = self.path().join(name);
        fs::write(&path, contents)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o600)))
            .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        set_server_owner(&path);
    }

    /// Builds a command that runs `program` in this directory as the server's user.
    pub fn build_command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path()).stdin(Stdio::null()).env("TMPDIR", self.path());
        if let Some(id) = get_unprivileged_id() {
            command.uid(id).gid(id);
        }
        command
    }

    /// Creates the `data` subdirectory. `initialize` takes seconds, so it runs once for each build
    /// of `server_program`, and its output is cached as a template beside the test executable.
    pub fn initialize_data(&self, server_program: &Path, initialize: impl FnOnce()) {
        let metadata = server_program.metadata().unwrap_or_else(|error| {
            panic!("cannot run {} ({error}); scripts/test installs it", server_program.display())
        });
        let user_id = get_unprivileged_id().unwrap_or(0);
        let template = std::env::current_exe()
            .expect("failed to locate the test executable")
            .with_file_name(format!("database-{}-{}-{user_id}", metadata.ino(), metadata.mtime()));
        let lock = File::create(template.with_extension("lock")).expect("failed to create a lock");
        lock.lock().expect("failed to lock the template");
        let data = self.path().join("data");
        if template.exists() {
            lock.unlock().expect("failed to unlock the template");
            copy_directory(&template, &data);
            return;
        }
        initialize();
        // The rename is atomic, so an interrupted test does not leave a partial template.
        let staging = template.with_extension("staging");
        fs::remove_dir_all(&staging).ok();
        copy_directory(&data, &staging);
        fs::rename(staging, template).expect("failed to publish the template");
        lock.unlock().expect("failed to unlock the template");
    }
}

fn set_server_owner(path: &Path) {
    let id = get_unprivileged_id();
    chown(path, id, id).unwrap_or_else(|error| panic!("cannot chown {}: {error}", path.display()));
}

fn copy_directory(source: &Path, destination: &Path) {
    run_command(Command::new("cp").arg("-a").args([source, destination]));
}

/// Runs `command`, which must succeed.
pub(super) fn run_command(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?} failed:\n{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}
