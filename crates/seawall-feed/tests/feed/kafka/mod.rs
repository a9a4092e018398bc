//! Tests of the Kafka connector, on librdkafka's mock cluster.

mod formats;
mod offsets;
mod validation;

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use seawall_feed::{Format, Kafka, Source};
use testkit::wait_until;

use crate::fixture::{ALL_KEYS, FeedFixture};
use crate::setup::wait_until_caught_up;

const TOPIC: &str = "shop.public.product";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

struct MockBroker {
    cluster: MockCluster<'static, DefaultProducerContext>,
    producer: BaseProducer,
}

impl MockBroker {
    fn start(partition_count: i32) -> Self {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic(TOPIC, partition_count, 1).unwrap();
        let producer =
            ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create();
        Self { cluster, producer: producer.unwrap() }
    }

    fn build_client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.cluster.bootstrap_servers());
        config
    }

    fn build_source_config(&self, format: Format) -> Kafka {
        Kafka::new([self.cluster.bootstrap_servers()], [TOPIC], format)
    }

    async fn start_fixture(&self, format: Format, rules: &str) -> FeedFixture {
        FeedFixture::start(Source::kafka(self.build_source_config(format)), rules).await
    }

    fn send_message(&self, partition: i32, key: &str, value: &str) {
        produce_message(&self.producer, partition, key, value);
    }
}

/// Sends a tombstone if `value` is empty.
fn produce_message(producer: &BaseProducer, partition: i32, key: &str, value: &str) {
    let mut record = BaseRecord::to(TOPIC).partition(partition).key(key);
    record.payload = Some(value).filter(|value| !value.is_empty());
    producer.send(record).unwrap();
    producer.flush(REQUEST_TIMEOUT).unwrap();
}

/// Builds a Debezium message without a schema for the table `public.product`.
fn build_change(operation: &str, before: &str, after: &str) -> String {
    let source = r#"{"connector":"postgresql","db":"shop","schema":"public","table":"product"}"#;
    format!(
        r#"{{"before":{before},"after":{after},"source":{source},"op":"{operation}","ts_ms":1}}"#
    )
}

fn build_insert(id: i64) -> String {
    build_change("c", "null", &format!(r#"{{"id":{id}}}"#))
}
