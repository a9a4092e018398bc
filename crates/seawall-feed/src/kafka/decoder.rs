//! Decodes a Kafka message in the configured format.

use super::config::Format;
use super::{canal, debezium};
use crate::event::{CapturedTable, ChangeEvent};

/// Returns the message's events for `tables`, or `None` if the message cannot be decoded.
pub(super) fn decode_message(
    format: Format,
    tables: &[CapturedTable],
    key: Option<&[u8]>,
    value: Option<&[u8]>,
) -> Option<Vec<ChangeEvent>> {
    // A tombstone is redundant, because it follows the message of its delete.
    let Some(value) = value else { return Some(Vec::new()) };
    match format {
        Format::Debezium => debezium::decode_message(tables, key, value),
        Format::Canal => canal::decode_message(tables, value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::ColumnValue;

    /// Each sample is a format, a valid message, and the values of `t.id` in the message.
    const SAMPLES: [(Format, &str, &[&str]); 3] = [
        (
            Format::Debezium,
            r#"{"schema":{"fields":[{"field":"after","fields":[{"field":"id","type":"bytes",
            "name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}}]}]},"payload":
            {"op":"u","before":{"id":"MDk="},"after":{"id":"/w=="},"source":{"table":"t"}}}"#,
            &["123.45", "-0.01"],
        ),
        (
            Format::Debezium,
            r#"{"op":"d","before":{"id":{"scale":3,"value":"AQ=="}},"source":{"db":"d","table":"t"}}"#,
            &["0.001"],
        ),
        (
            Format::Canal,
            r#"{"database":"d","table":"t","type":"UPDATE","isDdl":false,
            "data":[{"id":"0123456789abcdef"}],"old":[{"id":"fedcba9876543210"}],
            "mysqlType":{"id":"binary(16)"},"sql":""}"#,
            &["30313233-3435-3637-3839-616263646566", "66656463-6261-3938-3736-353433323130"],
        ),
    ];

    /// Uses `message` as both the key and the value, so that key parsing gets the same input.
    fn decode_sample(format: Format, message: &[u8]) -> Option<Vec<ChangeEvent>> {
        let tables = [CapturedTable { name: "t".into(), columns: vec!["id".into()] }];
        decode_message(format, &tables, Some(message), Some(message))
    }

    fn build_expected_events(ids: &[&str]) -> Vec<ChangeEvent> {
        let build_row = |id: &&str| ChangeEvent::Row {
            table_index: 0,
            values: vec![ColumnValue::Text((*id).into())],
        };
        ids.iter().map(build_row).collect()
    }

    fn corrupt_message(message: &str, rng: &mut fastrand::Rng) -> Vec<u8> {
        let tokens = ["999999999", "-", "null", "[", "{", "\"", "\\ud800", "é", "1e999", "=", ","];
        let mut bytes = message.as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            let index = rng.usize(..bytes.len());
            match rng.u8(..8) {
                0 => bytes = (0..=index).map(|_| rng.u8(..)).collect(),
                1 => bytes.truncate(index + 1),
                2 => bytes[index] = rng.u8(..),
                _ => drop(bytes.splice(index..index, rng.choice(tokens).unwrap().bytes())),
            }
        }
        bytes
    }

    #[test]
    fn valid_messages_decode_to_their_values() {
        for (format, message, ids) in SAMPLES {
            let events = decode_sample(format, message.as_bytes());
            assert_eq!(events, Some(build_expected_events(ids)), "{message}");
        }
    }

    #[test]
    fn corrupt_messages_cause_no_panic_and_produce_bounded_output() {
        let mut rng = fastrand::Rng::with_seed(3);
        for (format, message, ids) in SAMPLES {
            let expected_events = Some(build_expected_events(ids));
            let mut unaffected_count = 0;
            let mut rejected_count = 0;
            for _ in 0..7000 {
                let corrupt = corrupt_message(message, &mut rng);
                for decoder_format in [Format::Debezium, Format::Canal] {
                    let events = decode_sample(decoder_format, &corrupt);
                    assert!(format!("{events:?}").len() < 2000, "{events:?}");
                    if decoder_format == format {
                        unaffected_count += usize::from(events == expected_events);
                        rejected_count += usize::from(events.is_none());
                    }
                }
            }
            // The inputs must exercise the success path as well as the error path.
            assert!(unaffected_count > 20, "{unaffected_count} variants of {message} decoded");
            assert!(rejected_count > 50, "{rejected_count} variants of {message} were rejected");
        }
    }

    #[test]
    fn deep_nesting_does_not_overflow_the_stack() {
        let unclosed = "{\"op\":".repeat(100_000);
        assert_eq!(decode_sample(Format::Debezium, unclosed.as_bytes()), None);

        let nested = format!("{unclosed}1{}", "}".repeat(100_000));
        assert_eq!(decode_sample(Format::Debezium, nested.as_bytes()), None);
        let insert =
            format!(r#"{{"op":"c","after":{{"id":7,"body":{nested}}},"source":{{"table":"t"}}}}"#);
        let events = decode_sample(Format::Debezium, insert.as_bytes());
        assert_eq!(events, Some(build_expected_events(&["7"])));
    }
}
