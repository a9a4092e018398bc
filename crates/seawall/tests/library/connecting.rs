//! Authentication, database selection, TLS, and servers that lack a feature.

use seawall::{Error, Filter, Keys, Seawall, Source};
use testkit::{Deployment, MockOrigin, RedisServer, Topology, allocate_port, wait_until};

use crate::fixtures::*;

async fn get_url_error(url: String) -> String {
    match Seawall::connect(url).await {
        Err(error @ Error::Config { setting: "url", .. }) => error.to_string(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn wrong_password_or_database_fails_without_revealing_the_password() {
    for config in ["", "rename-command HELLO \"\""] {
        let redis = RedisServer::start_with_config(&format!("requirepass p@ss/word\n{config}"));
        let url = |credentials: &str, path: &str| {
            format!("redis://{credentials}127.0.0.1:{}{path}", redis.port())
        };
        for (url, cause) in [
            (url("", ""), "password"),
            (url(":hunter2@", ""), "password"),
            (url(":p%40ss%2Fword@", "/99"), "database"),
        ] {
            let error = get_url_error(url).await;
            assert!(error.contains(cause), "{error}");
            assert!(!error.contains("hunter2") && !error.contains("ss/"), "{error}");
        }
        wait_until_redis_used(
            &build_cache(
                &connect_with_long_timeout(url(":p%40ss%2Fword@", "")).await,
                &MockOrigin::default(),
            ),
            7,
        )
        .await;
    }
}

#[tokio::test]
async fn entries_are_isolated_by_database() {
    let redis = RedisServer::start();
    let origin = MockOrigin::default();
    for (path, source) in [("/3", Source::Origin), ("", Source::Origin), ("/3", Source::Redis)] {
        assert_eq!(
            get_fresh(
                &build_cache(&connect_with_long_timeout(redis.url() + path).await, &origin),
                7
            )
            .await
            .1,
            source
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn documented_acl_is_sufficient() {
    let page = include_str!("../../../../docs/redis.md");
    let rule = page
        .lines()
        .find(|line| line.starts_with("ACL SETUSER"))
        .expect("docs/redis.md has no ACL rule");
    for topology in [Topology::Standalone, Topology::Cluster] {
        let redis = Deployment::start(topology);
        let origin = MockOrigin::default();
        redis.nodes().iter().for_each(|node| node.execute(&rule.split(' ').collect::<Vec<_>>()));
        let url = redis.url(0).replace(":instance-0@", "seawall:PASSWORD@");
        let url = if topology == Topology::Standalone { url + "/1" } else { url };
        let seawall = Seawall::redis(url)
            .prefix("shop:")
            .read_from(seawall::ReadFrom::Replicas)
            .connect()
            .await
            .unwrap();
        let origin_limits =
            seawall.origin("db").rate_limit(1000, 100).replica_lag(millis(1)).build().unwrap();
        let filter = Filter::new(Keys::list(async || std::io::Result::Ok(vec![1])));
        let cache = create_cache_builder(&seawall, &origin)
            .origin(&origin_limits)
            .ttl(millis(50))
            .filter(filter)
            .build()
            .unwrap();
        wait_until("a key is hot", async || cache.get(&1).await.is_ok() && !cache.hot().is_empty())
            .await;
        assert!(cache.stats().filter_bytes > 0);
        for key in 0..10 {
            wait_until_redis_used(&cache, key).await;
            tokio::time::sleep(millis(50)).await;
            get_fresh(&cache, key).await;
        }
        cache.clear().await.unwrap();
        wait_until_redis_used(&cache, 7).await;
        for node in redis.nodes() {
            assert_eq!(node.query::<redis::Value>(&["ACL", "LOG"]), redis::Value::Array(vec![]));
        }
    }
}

#[tokio::test]
async fn tls_verifies_the_server_and_presents_a_client_certificate() {
    let directory = tempfile::tempdir().unwrap();
    let certified_key = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let certificate = certified_key.cert.pem();
    let key = certified_key.signing_key.serialize_pem();
    std::fs::write(directory.path().join("certificate"), &certificate).unwrap();
    std::fs::write(directory.path().join("key"), &key).unwrap();
    let port = allocate_port();
    let directory = directory.path().display();
    let redis = RedisServer::start_with_config(&format!(
        "tls-port {port}\ntls-cert-file {directory}/certificate\ntls-key-file {directory}/key\n\
         tls-ca-cert-file {directory}/certificate"
    ));
    let builder = || Seawall::redis(format!("rediss://127.0.0.1:{port}"));
    let builder = || builder().client_certificate(&*certificate, &*key);

    let unrelated_authority =
        rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap().cert.pem();
    let with_wrong_ca = builder().ca_certificate(unrelated_authority).connect().await.unwrap();
    assert!(build_cache(&with_wrong_ca, &MockOrigin::default()).invalidate(&7).await.is_err());

    let with_correct_ca = builder().ca_certificate(&*certificate).connect().await.unwrap();
    wait_until_redis_used(&build_cache(&with_correct_ca, &MockOrigin::default()), 7).await;
    assert!(redis.query::<bool>(&["EXISTS", "row:7"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn without_tracking_local_entries_expire_after_max_staleness_and_loads_are_shared() {
    for (feature, replacement) in
        [("HELLO", "HOLLA"), ("TRACKING\r\n$2\r\nON", "TRACKING\r\n$3\r\nOFF")]
    {
        let redis = Deployment::start(Topology::Standalone);
        let origin = MockOrigin::default();
        // A server without a password rejects AUTH unless the command names a user.
        redis.node(0).execute(&["ACL", "SETUSER", "plain", "on", "nopass", "~*", "+@all", "-info"]);
        redis.proxy().add_rewrite(feature, replacement);
        let url = |instance| redis.url(instance).replace("//:", "//plain:");
        let [cache_a, cache_b] = [
            connect_with_short_staleness(url(0)).await,
            connect_with_short_staleness(url(1)).await,
        ]
        .map(|seawall| build_cache(&seawall, &origin));
        origin.set_latency(millis(50));
        let (first, second) = tokio::join!(get_fresh(&cache_a, 7), get_fresh(&cache_b, 7));
        assert_eq!((first.0, second.0, origin.call_count()), (1, 1, 1));
        assert_eq!(get_fresh(&cache_b, 7).await.1, Source::Local);
        assert_eq!(redis.node(0).get_info_field("tracking_clients"), Some(0));

        for version in [2, 3] {
            origin.write_row(7, version);
            if version == 2 { cache_a.invalidate(&7).await } else { cache_a.clear().await }
                .unwrap();
            assert_eq!(get_fresh(&cache_a, 7).await.0, version);
            tokio::time::sleep(millis(1000)).await;
            assert_eq!(get_fresh(&cache_b, 7).await, (version, Source::Redis));
        }
    }
}

#[tokio::test]
async fn error_explains_a_mismatch_between_url_scheme_and_server_type() {
    let server = RedisServer::start();
    let sentinel = RedisServer::start_sentinel("");
    let protected_sentinel = RedisServer::start_sentinel("requirepass secret");
    let format_sentinel_url =
        |node: &RedisServer| format!("redis+sentinel://127.0.0.1:{}/main", node.port());
    assert!(get_url_error(sentinel.url()).await.contains("redis+sentinel://"));
    assert!(get_url_error(format_sentinel_url(&server)).await.contains("is not a Sentinel"));
    assert!(get_url_error(format_sentinel_url(&sentinel)).await.contains("does not monitor"));
    assert!(
        get_url_error(format_sentinel_url(&protected_sentinel)).await.contains("sentinel_password")
    );
}
