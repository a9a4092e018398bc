//! Formats dates and times in ISO 8601.

pub const MICROS_PER_HOUR: u64 = 3_600_000_000;

/// A year outside 0 to 9999 has a sign and at least six digits, which JavaScript can parse.
pub fn format_date(year: i64, month: u8, day: u8) -> String {
    match year {
        0..=9999 => format!("{year:04}-{month:02}-{day:02}"),
        _ => format!("{year:+07}-{month:02}-{day:02}"),
    }
}

/// Formats `micros` as `HH:MM:SS` with an optional fraction. The hours may exceed 23.
pub fn format_time(micros: u64) -> String {
    let hours = micros / MICROS_PER_HOUR;
    let seconds = micros % MICROS_PER_HOUR / 1_000_000;
    format!("{hours:02}:{:02}:{:02}{}", seconds / 60, seconds % 60, format_fraction(micros))
}

/// Formats the fractional seconds of `micros` with a decimal point, or returns `""` for zero.
pub fn format_fraction(micros: u64) -> String {
    format!(".{:06}", micros % 1_000_000).trim_end_matches('0').trim_end_matches('.').into()
}
