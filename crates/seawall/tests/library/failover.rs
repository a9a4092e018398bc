//! Failover, network partitions and reads from replicas.

use seawall::{ReadFrom, Seawall, Source};
use testkit::{Deployment, MockOrigin, Peer, Topology, wait_until};
use tokio::time::sleep;

use crate::fixtures::*;

const REPLICATED_TOPOLOGIES: [Topology; 2] = [Topology::Sentinel, Topology::Cluster];

/// Caches key 7 on two instances. Returns both caches, the key's primary and its replica.
async fn cache_key_on_two_instances(
    redis: &Deployment,
    origin: &MockOrigin,
) -> ([TestCache; 2], usize, usize) {
    let caches = [
        connect_with_short_staleness(redis.url(0)).await,
        connect_with_short_staleness(redis.url(1)).await,
    ]
    .map(|seawall| build_cache(&seawall, origin));
    wait_until_redis_used(&caches[1], 7).await;
    wait_until_redis_used(&caches[0], 7).await;
    get_fresh(&caches[1], 7).await;
    let primary = redis.find_key_owner("row:7");
    (caches, primary, redis.find_replica(primary))
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_during_and_after_a_failover_reach_every_instance() {
    for topology in REPLICATED_TOPOLOGIES {
        let redis = Deployment::start(topology);
        let origin = MockOrigin::default();
        let ([cache_a, cache_b], primary, replica) =
            cache_key_on_two_instances(&redis, &origin).await;
        // The replica does not receive the next commands, so its promotion restores the old value.
        redis.proxy().drop_packets(Peer::Node(replica), primary);
        origin.write_row(7, 2);
        redis.node(primary).execute(&["DEL", "row:7"]);
        redis.node(primary).kill();
        origin.write_row(8, 2);
        cache_a.invalidate(&8).await.ok();
        redis.wait_for_promotion(replica);
        for cache in [&cache_a, &cache_b] {
            wait_until_redis_used(cache, 15).await;
            assert_eq!(get_fresh(cache, 7).await.0, 2);
            wait_for_value(cache, 8, 2).await;
        }
        origin.write_row(7, 3);
        wait_until_redis_used(&cache_a, 7).await;
        wait_for_value(&cache_b, 7, 3).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_move_to_the_promoted_replica_when_the_primary_is_suspended() {
    for topology in REPLICATED_TOPOLOGIES {
        let redis = Deployment::start(topology);
        let origin = MockOrigin::default();
        let ([cache_a, cache_b], primary, replica) =
            cache_key_on_two_instances(&redis, &origin).await;
        redis.node(primary).suspend();
        redis.wait_for_promotion(replica);
        origin.write_row(7, 2);
        wait_until_redis_used(&cache_a, 7).await;
        let get_count = redis.node(replica).get_command_count("get");
        let reads_new_primary = async || {
            get_fresh(&cache_b, 7).await.0 == 2
                && redis.node(replica).get_command_count("get") > get_count
        };
        wait_until("the instance reads from the new primary", reads_new_primary).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn isolated_primary_is_not_used_and_its_invalidations_are_replayed() {
    let redis = Deployment::start(Topology::Sentinel);
    let origin = MockOrigin::default();
    let ([cache_a, cache_b], primary, replica) = cache_key_on_two_instances(&redis, &origin).await;
    // With a long `max_staleness`, this instance keeps sending invalidations to the old primary.
    let isolated = Seawall::redis(redis.url(2)).max_staleness(millis(60_000)).connect().await;
    let isolated = build_cache(&isolated.unwrap(), &origin);
    wait_until_redis_used(&isolated, 1).await;
    redis.isolate_node(primary);
    for node in (0..redis.nodes().len()).filter(|&node| node != primary) {
        redis.proxy().drop_packets(Peer::Instance(1), node);
        redis.proxy().drop_packets(Peer::Instance(2), node);
    }
    redis.wait_for_promotion(replica);
    let writes_to_new_primary = async || {
        cache_a.refresh(&8).await.is_ok() && redis.node(replica).query(&["EXISTS", "row:8"])
    };
    wait_until("the majority partition uses the new primary", writes_to_new_primary).await;

    origin.write_row(7, 2);
    cache_a.invalidate(&7).await.unwrap();
    sleep(millis(1000)).await;
    assert!(redis.is_primary(primary));
    assert_eq!(get_fresh(&cache_b, 7).await, (2, Source::Origin));

    // Key 8 is reloaded here, so that no event since the promotion can cause its next reload.
    wait_until_redis_used(&cache_a, 8).await;
    origin.write_row(8, 2);
    isolated.invalidate(&8).await.unwrap();
    assert_eq!(get_fresh(&cache_a, 8).await.0, 1);
    redis.proxy().clear_faults();
    wait_for_value(&cache_a, 8, 2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn list_of_standalone_nodes_follows_a_manual_promotion() {
    let mut redis = Deployment::start(Topology::Standalone);
    let origin = MockOrigin::default();
    let replica = redis.add_replica(0);
    let ([cache_a, cache_b], ..) = cache_key_on_two_instances(&redis, &origin).await;
    redis.node(0).kill();
    redis.fail_over_to(replica);
    origin.write_row(7, 2);
    wait_until_redis_used(&cache_a, 7).await;
    wait_for_value(&cache_b, 7, 2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn url_of_a_replica_resolves_to_its_primary() {
    let mut redis = Deployment::start(Topology::Standalone);
    let origin = MockOrigin::default();
    let replica = redis.add_replica(0);
    let cache = build_cache(&connect_with_long_timeout(redis.node(replica).url()).await, &origin);
    get_fresh(&cache, 7).await;
    assert!(redis.node(0).query::<bool>(&["EXISTS", "row:7"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_serve_reads_only_while_in_sync() {
    for topology in REPLICATED_TOPOLOGIES {
        let redis = Deployment::start(topology);
        let origin = MockOrigin::default();
        let ([writer, _], primary, replica) = cache_key_on_two_instances(&redis, &origin).await;
        let build_replica_reader = async |instance| {
            let seawall = Seawall::redis(redis.url(instance))
                .max_staleness(millis(1000))
                .read_from(ReadFrom::Replicas)
                .connect()
                .await
                .unwrap();
            let cache =
                create_cache_builder(&seawall, &origin).local_ttl(millis(0)).build().unwrap();
            let get_count = redis.node(replica).get_command_count("get");
            let reads_replica = async || {
                get_fresh(&cache, 7).await.0 == 1
                    && redis.node(replica).get_command_count("get") > get_count
            };
            wait_until("the instance reads from the replica", reads_replica).await;
            cache
        };
        let reader = build_replica_reader(2).await;
        let invalidator = build_replica_reader(3).await;

        redis.proxy().drop_packets(Peer::Node(replica), primary);
        origin.write_row(7, 2);
        invalidator.invalidate(&7).await.unwrap();
        assert_eq!([get_fresh(&invalidator, 7).await.0, get_fresh(&writer, 7).await.0], [2, 2]);
        sleep(millis(1000)).await;
        assert_eq!(get_fresh(&reader, 7).await, (2, Source::Redis));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn lagging_replica_does_not_undo_an_invalidation_from_the_primary() {
    let mut redis = Deployment::start(Topology::Standalone);
    let origin = MockOrigin::default();
    let replica = redis.add_replica(0);
    let seawall =
        Seawall::redis(redis.url(0)).read_from(ReadFrom::Replicas).connect().await.unwrap();
    let cache = build_cache(&seawall, &origin);
    let mut keys = 100..;
    let reads_replica = async || {
        cache.get(&keys.next().unwrap()).await.is_ok()
            && redis.node(replica).get_command_count("get") > 0
    };
    wait_until("the instance reads from the replica", reads_replica).await;
    get_fresh(&cache, 7).await;
    wait_until("the entry is replicated", async || {
        redis.node(replica).query::<u64>(&["STRLEN", "row:7"]) > 80
    })
    .await;
    redis.proxy().drop_packets(Peer::Node(replica), 0);
    origin.write_row(7, 2);
    redis.node(0).execute(&["DEL", "row:7"]);
    wait_for_pushes(&cache).await;
    assert_eq!(get_fresh(&cache, 7).await.0, 2);
}
