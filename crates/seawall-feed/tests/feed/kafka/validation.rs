//! Tests of the setup errors for an invalid Kafka configuration.

use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART as UNKNOWN_TOPIC_ERROR;

use super::*;

#[tokio::test]
async fn setup_error_names_the_setting_and_contains_no_property_value() {
    let broker = MockBroker::start(1);
    broker.cluster.topic_error("missing", UNKNOWN_TOPIC_ERROR).unwrap();
    let build_config =
        || broker.build_source_config(Format::Canal).property("sasl.password", "swordfish");
    let build_for_topic =
        |topic| Kafka::new([broker.cluster.bootstrap_servers()], [topic], Format::Canal);
    let build_tls_config = || build_config().property("security.protocol", "ssl");
    let sasl = [("security.protocol", "sasl_plaintext"), ("sasl.mechanism", "PLAIN")];
    let sasl =
        sasl.into_iter().fold(build_config(), |kafka, (name, value)| kafka.property(name, value));
    for (kafka, expected) in [
        // The mock cluster does not support SASL.
        (sasl.property("sasl.username", "shop"), "authentication failed"),
        (build_for_topic("missing"), "topic `missing` does not exist"),
        (build_for_topic("^shop.*"), "list each topic by its full name"),
        (Kafka::new([" "], [TOPIC], Format::Canal), "`brokers` is empty"),
        (build_config().property("sasl.pasword", "swordfish"), "no property `sasl.pasword`"),
        (build_config().property("security.protocol", "swordfish"), "`security.protocol`"),
        (
            build_config().property("auto.offset.reset", "latest"),
            "`auto.offset.reset` is set by Seawall",
        ),
        (build_tls_config().property("ssl.ca.pem", "swordfish"), "invalid Kafka properties"),
    ] {
        assert!(!format!("{kafka:?}").contains("swordfish"));
        let message =
            FeedFixture::new(Source::kafka(kafka), "product:id").await.get_setup_error().await;
        assert!(message.contains(expected) && !message.contains("swordfish"), "{message}");
    }
}

#[test]
fn librdkafka_is_built_with_tls_scram_and_every_codec() {
    let features =
        ClientConfig::new().create_native_config().unwrap().get("builtin.features").unwrap();
    for feature in ["ssl", "sasl_plain", "sasl_scram", "gzip", "snappy", "lz4", "zstd"] {
        assert!(features.split(',').any(|built| built == feature), "{features}");
    }
}
