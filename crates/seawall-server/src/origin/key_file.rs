//! Parses text that has one key on each line.

use std::io::{self, BufRead};

/// Skips byte order marks, whitespace around each key, and blank lines.
pub fn read_keys(reader: impl BufRead) -> impl Iterator<Item = io::Result<String>> {
    reader
        .lines()
        .zip(1..)
        .map(|(line, line_number)| parse_line(line, line_number))
        .filter(|key| !key.as_ref().is_ok_and(String::is_empty))
}

fn parse_line(line: io::Result<String>, line_number: u64) -> io::Result<String> {
    // Concatenated files have a byte order mark at the start of each file.
    let message = match line.map(|line| line.trim_start_matches('\u{feff}').trim().to_owned()) {
        Ok(key) if key.contains('\r') => "has a CR without LF; end lines with LF or CRLF",
        Ok(key) if key.contains('\0') => "has a NUL; save the keys as UTF-8",
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            "is not UTF-8; save the keys as UTF-8"
        }
        result => return result,
    };
    Err(io::Error::other(format!("line {line_number} {message}")))
}
