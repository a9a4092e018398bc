//! Tests which keys each Debezium or Canal message invalidates.

use super::*;

/// Each case has newline-separated messages, and those of `keys` that the messages must invalidate.
async fn assert_invalidated_keys(format: Format, rule: &str, keys: &str, cases: &[(String, &str)]) {
    let broker = MockBroker::start(1);
    let fixture = broker.start_fixture(format, rule).await;
    for (messages, expected) in cases {
        let send_messages =
            || messages.split('\n').for_each(|value| broker.send_message(0, r#"{"id":1}"#, value));
        assert_eq!(
            fixture.collect_invalidated_keys(keys, send_messages).await,
            *expected,
            "{messages}"
        );
    }
}

#[tokio::test]
async fn debezium_messages_invalidate_their_keys() {
    let irrelevant_messages = [
        "",
        r#"{"schema":null,"payload":null}"#,
        r#"{"ts_ms":5}"#,
        r#"{"status":"END","id":"5:6","event_count":2}"#,
        r#"{"op":"m","message":{}}"#,
        r#"{"source":{"table":"brand"},"ddl":"ALTER TABLE brand ADD product_id INT"}"#,
        &build_insert(1).replace("product", "brand"),
        &build_insert(1).replace("public", "archive"),
    ];
    let cases = [
        (build_insert(9007199254740993), "9007199254740993"),
        (build_change("r", "null", r#"{"ID":2}"#), "2"),
        (
            format!(
                r#"{{"schema":{{}},"payload":{}}}"#,
                build_change("u", r#"{"id":1}"#, r#"{"id":2}"#)
            ),
            "1,2",
        ),
        (build_change("u", "null", r#"{"id":1}"#), "1"),
        (build_change("d", r#"{"id":2}"#, "null"), "2"),
        (irrelevant_messages.join("\n"), ""),
        (build_change("t", "null", "null"), ALL_KEYS),
        (r#"{"source":{"table":null},"ddl":"DROP DATABASE shop"}"#.into(), ALL_KEYS),
        ("\u{0}avro".into(), ALL_KEYS),
        (r#"{"id":1,"name":"a flattened row"}"#.into(), ALL_KEYS),
        (build_insert(2), "2"),
    ];
    assert_invalidated_keys(Format::Debezium, "public.product:id", "1,2,9007199254740993", &cases)
        .await;
}

#[tokio::test]
async fn missing_old_value_in_a_debezium_message_clears_the_cache() {
    let build_row = |value: &str| format!(r#"{{"id":1,"brand":{value}}}"#);
    let unavailable = build_row(r#""__debezium_unavailable_value""#);
    let cases = [
        (build_change("u", &build_row("7"), &build_row("null")), "7"),
        (build_change("u", &build_row("8"), &unavailable), "8"),
        (build_change("d", &build_row("7"), "null"), "7"),
        (build_change("u", "null", &build_row("7")), ALL_KEYS),
        (build_change("d", &build_row("null"), "null"), ALL_KEYS),
        (build_change("d", &build_row("0"), "null"), ALL_KEYS),
        (build_change("d", &unavailable, "null"), ALL_KEYS),
    ];
    assert_invalidated_keys(Format::Debezium, "product:brand", "7,8", &cases).await;
}

#[tokio::test]
async fn encoded_debezium_values_are_decoded() {
    let build_without_schema =
        |value: &str| build_change("c", "null", &format!(r#"{{"id":{value}}}"#));
    let build_with_schema = |field: &str, value: &str| {
        let schema =
            format!(r#"{{"fields":[{{"field":"after","fields":[{{"field":"id",{field}}}]}}]}}"#);
        format!(r#"{{"schema":{schema},"payload":{}}}"#, build_without_schema(value))
    };
    let decimal = r#""type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}"#;
    let uuid = "01234567-89ab-4def-8123-456789ab0000";
    let cases = [
        (build_with_schema(decimal, r#""+w==""#), "-0.05"),
        (build_with_schema(r#""type":"bytes""#, r#""ASNFZ4mrTe+BI0VniasAAA==""#), uuid),
        (build_with_schema(r#""type":"string""#, r#""MDk=""#), "MDk="),
        (build_with_schema(decimal, r#""EtZE""#), "12345"),
        (build_with_schema(r#""type":"string""#, r#""MDk=   ""#), "MDk="),
        (build_without_schema(r#""MDk=""#), "12345,MDk="),
        (build_without_schema(r#"{"scale":0,"value":"MDk="}"#), "12345"),
        (build_with_schema(r#""type":"int32","name":"io.debezium.time.Date""#, "19000"), ALL_KEYS),
    ];
    assert_invalidated_keys(
        Format::Debezium,
        "product:id",
        &format!("-0.05,12345,MDk=,{uuid}"),
        &cases,
    )
    .await;
}

#[tokio::test]
async fn canal_messages_invalidate_their_keys() {
    let build_message = |operation: &str, fields: &str| {
        format!(r#"{{"database":"shop","table":"product","type":"{operation}",{fields}}}"#)
    };
    let rows = r#""data":[{"brand":"1","name":"a"},{"brand":"2","name":"b"}]"#;
    let binary = format!(
        r#""mysqlType":{{"brand":"binary(16)"}},"data":[{{"brand":"{}"}}]"#,
        "ÿ".repeat(16)
    );
    let uuid = "ffffffff-ffff-ffff-ffff-ffffffffffff";
    let ddl = r#"{"table":"x","type":"RENAME","isDdl":true,"sql":"RENAME TABLE product TO x"}"#;
    let cases = [
        (build_message("INSERT", rows), "1,2"),
        (
            build_message("UPDATE", &format!(r#"{rows},"old":[{{"name":"c"}},{{"brand":"3"}}]"#)),
            "1,2,3",
        ),
        (build_message("DELETE", &binary), uuid),
        (build_message("INSERT", r#""data":[{"brand":"3.00"}]"#), "3"),
        (
            build_message(
                "INSERT",
                r#""mysqlType":{"brand":"varbinary(9)"},"data":[{"brand":"Ã©"}]"#,
            ),
            "é",
        ),
        (
            format!(
                "{}\n{}",
                build_message("DELETE", rows).replace("shop", "other"),
                ddl.replace("product", "y")
            ),
            "",
        ),
        (build_message("UPDATE", rows), ALL_KEYS),
        (ddl.into(), ALL_KEYS),
        (build_insert(1), ALL_KEYS),
    ];
    assert_invalidated_keys(
        Format::Canal,
        "shop.product:brand",
        &format!("1,2,3,é,{uuid}"),
        &cases,
    )
    .await;
}
