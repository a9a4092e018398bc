//! Child processes, and their resource usage from `/proc`.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};

use crate::report::parse_number_after;

/// The environment variable that sets the number of worker threads of this program or of `seawall`.
pub const THREADS_VARIABLE: &str = "TOKIO_WORKER_THREADS";

/// The environment variable that passes `--scale` to child processes.
pub const SCALE_VARIABLE: &str = "BENCH_SCALE";

/// Divides `size` by `--scale`.
pub fn apply_scale(size: u64) -> u64 {
    (size / std::env::var(SCALE_VARIABLE).map_or(1, |scale| scale.parse().unwrap())).max(1)
}

/// A child process that is terminated on drop.
pub struct Process(Child);

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        Self(child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // SIGKILL would orphan the worker processes of nginx and Varnish.
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        self.0.wait().unwrap();
    }
}

pub fn build_self_command() -> Command {
    Command::new(std::env::current_exe().unwrap())
}

/// Builds a command that runs this executable in one of the roles that `main` dispatches.
pub fn build_role_command(args: &[&str]) -> Command {
    let mut command = build_self_command();
    command.arg("--role").args(args);
    command
}

/// Builds a command for `program`, or panics with the Debian `package` that provides it.
pub fn build_program_command(program: &str, package: &str) -> Command {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::env::split_paths(&path).chain([PathBuf::from("/usr/sbin")]);
    let found = directories.map(|directory| directory.join(program)).find(|path| path.exists());
    Command::new(found.unwrap_or_else(|| panic!("{program} is missing; apt install {package}")))
}

/// Builds a command that runs the program and arguments of `command` on `core`, with one worker
/// thread.
pub fn pin_to_core(core: usize, command: &Command) -> Command {
    let mut taskset = build_program_command("taskset", "util-linux");
    taskset.args(["-c", &core.to_string()]).arg(command.get_program()).args(command.get_args());
    taskset.env(THREADS_VARIABLE, "1");
    taskset
}

/// Runs `command`, which must succeed, and returns its standard output.
pub fn capture_output(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{command:?} failed: {text}");
    text
}

pub fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}

/// Returns the resident anonymous memory of a process, which excludes its executable.
pub fn get_resident_bytes(pid: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    parse_number_after("RssAnon:", &status) * 1024.0
}

/// Returns the CPU time of the live threads of a process.
pub fn get_cpu_seconds(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let schedstats =
        threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")));
    schedstats.map(|schedstat| parse_number_after("", &schedstat) / 1e9).sum()
}
