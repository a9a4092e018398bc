//! Tests of partitions, stored positions and the consumer group.

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use seawall_feed::Error;

use super::*;

#[tokio::test]
async fn two_sites_in_one_group_each_read_every_partition_and_codec() {
    let broker = MockBroker::start(4);
    let sites = [
        broker.start_fixture(Format::Debezium, "product:id").await,
        broker.start_fixture(Format::Debezium, "product:id").await,
    ];
    let old_values =
        [sites[0].read_values("0,1,2,3,4").await, sites[1].read_values("0,1,2,3,4").await];
    for (codec, partition) in ["gzip", "snappy", "lz4", "zstd"].into_iter().zip(0..) {
        let producer =
            broker.build_client_config().set("compression.type", codec).create().unwrap();
        produce_message(
            &producer,
            partition,
            "",
            &(build_insert(partition.into()) + &" ".repeat(900)),
        );
    }
    for (site, old_values) in sites.iter().zip(old_values) {
        assert_eq!(site.find_changed_keys("0,1,2,3,4", &old_values).await, "0,1,2,3");
    }
}

#[tokio::test]
async fn next_leader_resumes_and_commits_offsets_to_the_group() {
    let broker = MockBroker::start(2);
    broker.send_message(1, "", &build_insert(9));
    let mut fixture = broker.start_fixture(Format::Debezium, "product:id").await;
    broker.send_message(0, "", &build_insert(1));
    let invalidated = fixture
        .collect_invalidated_keys_after_restart("1,2,9", || {
            broker.send_message(0, "", &build_insert(2))
        })
        .await;
    assert_eq!(invalidated, "2");
    let monitor: BaseConsumer =
        broker.build_client_config().set("group.id", "seawall-shop").create().unwrap();
    wait_until("the offset is committed", async || {
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition(TOPIC, 0);
        monitor.committed_offsets(partitions, REQUEST_TIMEOUT).unwrap().elements()[0].offset()
            == Offset::Offset(2)
    })
    .await;
}

#[tokio::test]
async fn expired_unread_messages_clear_the_cache() {
    let broker = MockBroker::start(1);
    let mut fixture = broker.start_fixture(Format::Debezium, "product:id").await;
    // The mock cluster retains 5 MB in each partition.
    let exceed_retention = || {
        (0..8).for_each(|_| broker.send_message(0, "", &(build_insert(1) + &" ".repeat(900_000))))
    };
    assert_eq!(
        fixture.collect_invalidated_keys_after_restart("1,2", exceed_retention).await,
        ALL_KEYS
    );
    assert_eq!(
        fixture
            .collect_invalidated_keys("1,2", || broker.send_message(0, "", &build_insert(2)))
            .await,
        "2"
    );
}

#[tokio::test]
async fn recreated_topic_with_the_same_offsets_clears_the_cache() {
    let old = MockBroker::start(1);
    let new = MockBroker::start(1);
    old.send_message(0, "", &build_insert(1));
    let mut fixture = old.start_fixture(Format::Debezium, "product:id").await;
    fixture.set_source(Source::kafka(new.build_source_config(Format::Debezium)));
    assert_eq!(
        fixture
            .collect_invalidated_keys_after_restart("1,2", || new.send_message(
                0,
                "",
                &build_insert(2)
            ))
            .await,
        ALL_KEYS
    );
}

#[tokio::test]
async fn new_partition_is_read_from_its_first_offset() {
    let old = MockBroker::start(1);
    let new = MockBroker::start(2);
    let mut fixture = old.start_fixture(Format::Debezium, "product:id").await;
    fixture.set_source(Source::kafka(new.build_source_config(Format::Debezium)));
    assert_eq!(
        fixture
            .collect_invalidated_keys_after_restart("1,2", || new.send_message(
                1,
                "",
                &build_insert(2)
            ))
            .await,
        "2"
    );
}

#[tokio::test]
async fn transaction_marker_does_not_stall_the_feed() {
    let broker = MockBroker::start(1);
    let fixture = broker.start_fixture(Format::Debezium, "product:id").await;
    let producer: BaseProducer =
        broker.build_client_config().set("transactional.id", "a").create().unwrap();
    producer.init_transactions(REQUEST_TIMEOUT).unwrap();
    let write = || {
        producer.begin_transaction().unwrap();
        produce_message(&producer, 0, "", &build_insert(1));
        producer.commit_transaction(REQUEST_TIMEOUT).unwrap();
    };
    assert_eq!(fixture.collect_invalidated_keys("1,2", write).await, "1");
}

#[tokio::test]
async fn feed_is_stalled_until_an_unavailable_broker_recovers() {
    let broker = MockBroker::start(1);
    let fixture = broker.start_fixture(Format::Debezium, "product:id").await;
    broker.cluster.broker_down(1).unwrap();
    let has_failed = async || matches!(fixture.feed().last_error(), Some(Error::Unavailable(_)));
    wait_until("the feed reports an error", has_failed).await;
    assert!(fixture.feed().is_stalled());
    broker.cluster.broker_up(1).unwrap();
    wait_until_caught_up(fixture.feed()).await;
    assert_eq!(
        fixture
            .collect_invalidated_keys("1,2", || broker.send_message(0, "", &build_insert(1)))
            .await,
        "1"
    );
}
