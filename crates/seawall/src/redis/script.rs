//! What every feature's Lua scripts and leases share.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use redis::{Cmd, Pipeline, pipe};

/// The longest that a dead instance can hold a lease.
pub(crate) const LEASE_DURATION: Duration = Duration::from_secs(2);

/// A number that is unique among all processes, and never zero.
pub(crate) fn generate_token() -> u64 {
    // A counter with a random start, since a system call for each token would slow every miss.
    static NEXT: LazyLock<AtomicU64> =
        LazyLock::new(|| getrandom::u64().expect("the system has a random source").into());
    NEXT.fetch_add(1, Ordering::Relaxed).max(1)
}

/// An EVAL on `keys` of one slot, with `capacity` bytes for keys and arguments. Sending `source`
/// each time costs about a microsecond, and no restart or failover can cause NOSCRIPT.
pub(crate) fn build_eval(source: &str, keys: &[impl AsRef<str>], capacity: usize) -> Cmd {
    let mut eval = Cmd::with_capacity(8, source.len() + capacity + 40);
    eval.arg("EVAL").arg(source).arg(keys.len());
    keys.iter().for_each(|key| _ = eval.arg(key.as_ref()));
    eval
}

/// A pipeline that starts with [`build_eval`].
pub(crate) fn build_script(source: &str, keys: &[impl AsRef<str>]) -> Pipeline {
    let mut script = pipe();
    script.add_command(build_eval(source, keys, 0));
    script
}
