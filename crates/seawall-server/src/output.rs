//! Standard output, which is for the user of a command. Logs go to standard error.

use std::fmt::Display;
use std::io::Write;

/// Like `println!`, but ignores write errors, so that a closed pipe cannot crash a running server.
pub fn print_line(text: impl Display) {
    writeln!(std::io::stdout().lock(), "{text}").ok();
}

/// Returns text such as `1 key` or `2 keys`.
pub fn format_count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
