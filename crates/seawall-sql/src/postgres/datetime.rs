//! Decodes PostgreSQL's binary dates and times, which count days or microseconds from 2000-01-01.

use crate::network::datetime::{MICROS_PER_HOUR, format_date, format_fraction, format_time};

const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR.cast_signed();

pub(super) fn decode_date(raw: &[u8]) -> Option<String> {
    Some(match i32::from_be_bytes(raw.try_into().ok()?) {
        i32::MAX => "infinity".into(),
        i32::MIN => "-infinity".into(),
        days => format_epoch_day(days.into()),
    })
}

pub(super) fn decode_time(raw: &[u8]) -> Option<String> {
    Some(format_time(u64::from_be_bytes(raw.try_into().ok()?)))
}

pub(super) fn decode_time_with_zone(raw: &[u8]) -> Option<String> {
    let (raw_time, raw_offset) = raw.split_last_chunk()?;
    let seconds_west = i32::from_be_bytes(*raw_offset);
    let offset = format_time(u64::from(seconds_west.unsigned_abs()) * 1_000_000);
    let offset = offset.strip_suffix(":00").unwrap_or(&offset);
    let sign = if seconds_west > 0 { '-' } else { '+' };
    Some(format!("{}{sign}{offset}", decode_time(raw_time)?))
}

pub(super) fn decode_timestamp(raw: &[u8], zone_suffix: &str) -> Option<String> {
    Some(match i64::from_be_bytes(raw.try_into().ok()?) {
        i64::MAX => "infinity".into(),
        i64::MIN => "-infinity".into(),
        micros => {
            let date = format_epoch_day(micros.div_euclid(MICROS_PER_DAY));
            let time = format_time(micros.rem_euclid(MICROS_PER_DAY).cast_unsigned());
            format!("{date}T{time}{zone_suffix}")
        }
    })
}

pub(super) fn decode_interval(raw: &[u8]) -> Option<String> {
    let (raw_micros, remaining) = raw.split_first_chunk()?;
    let (raw_days, raw_months) = remaining.split_first_chunk()?;
    let micros = i64::from_be_bytes(*raw_micros);
    let days = i32::from_be_bytes(*raw_days);
    let months = i32::from_be_bytes(raw_months.try_into().ok()?);
    Some(match (months, days, micros) {
        (0, 0, 0) => "PT0S".into(),
        (i32::MAX, i32::MAX, i64::MAX) => "infinity".into(),
        (i32::MIN, i32::MIN, i64::MIN) => "-infinity".into(),
        _ => format_interval(months.into(), days.into(), micros),
    })
}

/// Months, days and microseconds are not convertible to each other, so each has its own sign.
fn format_interval(months: i64, days: i64, micros: i64) -> String {
    let format_field =
        |count: i64, unit| if count == 0 { String::new() } else { format!("{count}{unit}") };
    let mut text = String::from("P");
    text += &format_field(months / 12, 'Y');
    text += &format_field(months % 12, 'M');
    text += &format_field(days, 'D');
    if micros != 0 {
        let minutes = micros / 60_000_000;
        text.push('T');
        text += &format_field(minutes / 60, 'H');
        text += &format_field(minutes % 60, 'M');
    }
    let remaining_micros = micros.unsigned_abs() % 60_000_000;
    if remaining_micros > 0 {
        let sign = if micros < 0 { "-" } else { "" };
        let seconds = remaining_micros / 1_000_000;
        text += &format!("{sign}{seconds}{}S", format_fraction(remaining_micros));
    }
    text
}

/// Formats the date that is `epoch_day` days after 2000-01-01. The calculation starts each year
/// in March, so that a leap day is the last day of its 4-year, 100-year or 400-year cycle.
fn format_epoch_day(epoch_day: i64) -> String {
    const DAYS_PER_400_YEARS: i64 = 146_097;
    let days_since_march = epoch_day - 60;
    let mut year = 2000 + 400 * days_since_march.div_euclid(DAYS_PER_400_YEARS);
    let mut day = days_since_march.rem_euclid(DAYS_PER_400_YEARS);
    for (cycle_years, cycle_days, max_cycles) in [(100, 36_524, 3), (4, 1461, 24), (1, 365, 3)] {
        let cycle_count = (day / cycle_days).min(max_cycles);
        year += cycle_count * cycle_years;
        day -= cycle_count * cycle_days;
    }
    // Zero-based, so 2 is March and 13 is the following February.
    let mut month = 2;
    for month_days in [31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31] {
        if day < month_days {
            break;
        }
        month += 1;
        day -= month_days;
    }
    format_date(year + i64::from(month / 12), month % 12 + 1, day as u8 + 1)
}
