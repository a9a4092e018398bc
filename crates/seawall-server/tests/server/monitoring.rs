//! `/metrics`, and the manual, alerts and dashboard that depend on the metrics.

use std::collections::BTreeSet;

use serde_json::Value;
use testkit::{Postgres, RedisServer, wait_until_blocking};

use crate::client::Response;
use crate::mock_origin::MockHttpOrigin;
use crate::process::{ConfigDirectory, PRODUCT_CONFIG, Server};
use crate::prometheus::{Prometheus, get_project_path, run_promtool};

const TOKEN: &str = "hunter2";
const AUTHORIZATION_HEADER: &str = "Authorization: Bearer hunter2";

/// The dependencies of a server that has every feature enabled.
pub struct FullDeployment {
    pub postgres: Postgres,
    pub redis: RedisServer,
    pub web: MockHttpOrigin,
    directory: ConfigDirectory,
}

impl FullDeployment {
    pub fn new() -> Self {
        let postgres = Postgres::start();
        postgres
            .execute("CREATE TABLE product (id int PRIMARY KEY); INSERT INTO product VALUES (1)");
        Self {
            postgres,
            redis: RedisServer::start(),
            web: MockHttpOrigin::start(),
            directory: ConfigDirectory::empty(),
        }
    }

    pub fn start_server(&self) -> Server {
        let redis = self.redis.url();
        let postgres = self.postgres.url();
        let config = format!(
            "admin.token = '{TOKEN}'
            redis = {{ url = '{redis}', timeout = '5s' }}
            feed.shop.origin = 'shop'
            stock.sale.origin = 'shop'
            {}
            filter.keys = 'SELECT id FROM product'
            invalidate_on = [{{ feed = 'shop', table = 'product', column = 'id' }}]
            audit_per_second = 10
            {}",
            PRODUCT_CONFIG.replace("sqlite://shop.db", &postgres),
            self.web.build_config("timeout = '1m'", ""),
        );
        self.directory.start_server(&config).wait_until_ready()
    }
}

fn scrape_metrics(server: &Server) -> String {
    server.admin.send("GET", "/metrics", &[AUTHORIZATION_HEADER]).text().into()
}

pub fn get_metric(server: &Server, series: &str) -> f64 {
    let text = scrape_metrics(server);
    let value = text.lines().find_map(|line| line.strip_prefix(&format!("seawall_{series} ")));
    value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
}

fn read_project_file(path: &str) -> String {
    std::fs::read_to_string(get_project_path(path)).unwrap()
}

fn extract_metric_names(text: &str) -> BTreeSet<&str> {
    let tokens = text.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
    tokens.filter(|token| token.starts_with("seawall_")).collect()
}

/// Formats each metric as the first three cells of its row in the manual.
fn format_manual_rows(scrape: &str) -> BTreeSet<String> {
    let format_row = |family: &str| {
        let (name, kind) = family.lines().next().unwrap().split_once(' ').unwrap();
        let sample = family.lines().nth(1).unwrap();
        let labels = sample.split(['{', ',']).filter_map(|pair| Some(pair.split_once('=')?.0));
        let labels = labels.filter(|&label| label != "le").map(|label| format!("`{label}`"));
        format!("`{name}` | {kind} | {}", labels.collect::<Vec<_>>().join(", "))
    };
    scrape.split("# TYPE ").skip(1).map(format_row).collect()
}

#[test]
fn scrape_is_valid_and_has_every_metric_in_the_manual_and_the_alerts() {
    let deployment = FullDeployment::new();
    let server = deployment.start_server();
    server.admin.get("/metrics").assert_problem(401);
    let scrape = scrape_metrics(&server);
    let manual = read_project_file("docs/metrics.md");
    run_promtool(&["check", "metrics"], &scrape);

    let rows = manual.lines().filter(|line| line.starts_with("| `seawall_"));
    let rows = rows.map(|row| row.split('|').map(str::trim).collect::<Vec<_>>()[1..4].join(" | "));
    let rows = rows.collect::<BTreeSet<_>>();
    let exported = format_manual_rows(&scrape);
    assert_eq!(rows.symmetric_difference(&exported).collect::<Vec<_>>(), [""; 0]);
    for file in ["deploy/alerts.yml", "docs/operating.md"] {
        let text = read_project_file(file);
        let exported = extract_metric_names(&scrape);
        assert_eq!(
            extract_metric_names(&text).difference(&exported).collect::<Vec<_>>(),
            [&""; 0],
            "{file}"
        );
    }
}

#[test]
fn each_alert_fires_in_its_test_and_is_in_the_manual() {
    run_promtool(&["test", "rules", "alerts.test.yml"], "");
    let [rules, tests, manual] =
        ["deploy/alerts.yml", "deploy/alerts.test.yml", "docs/operating.md"].map(read_project_file);
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.split_once("- alert: ")).collect();
    assert_eq!(alerts.len(), manual.matches("| `Seawall").count());
    for (_, alert) in alerts {
        assert!(tests.contains(&format!("alertname=\"{alert}\"")), "{alert} has no test");
        assert!(manual.contains(&format!("| `{alert}`")), "{alert} is not in the manual");
    }
}

#[test]
fn prometheus_has_data_for_every_panel_and_detects_a_redis_outage() {
    let deployment = FullDeployment::new();
    let [first, second] = [deployment.start_server(), deployment.start_server()];
    let prometheus = Prometheus::start(&[first.admin, second.admin], TOKEN);
    wait_until_blocking("both servers are scraped", || prometheus.query_values("sum(up)") == [2.0]);

    // Make one instance wait for the lease of the other, so that the lease wait histogram has a
    // sample.
    wait_until_blocking("there has been a lease wait", || {
        let path = format!("/page/{}", fastrand::u64(..));
        let request_count = deployment.web.request_count();
        deployment.web.block_responses();
        let leader_request = first.public.start_request("GET", &path, &[]);
        deployment.web.wait_for_requests(request_count + 1);
        let follower_request = second.public.start_request("GET", &path, &[]);
        let wait_counts = prometheus.query_values("sum(seawall_lease_wait_seconds_count)");
        deployment.web.unblock_responses();
        assert_eq!(
            [leader_request, follower_request].map(|stream| Response::read(stream).status),
            [200; 2]
        );
        wait_counts[0] > 0.0
    });

    let dashboard: Value = serde_json::from_str(&read_project_file("deploy/grafana.json")).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap();
            let query = query.replace("$job", "seawall").replace("$instance", ".*");
            let query = query.replace("$__rate_interval", "5m").replace("$__range", "1h");
            wait_until_blocking(&format!("{query} has data"), || {
                !prometheus.query_values(&query).is_empty()
            });
        }
    }

    deployment.redis.kill();
    let alert = r#"count(ALERTS{alertname="SeawallRedisLinkUntrusted"})"#;
    wait_until_blocking("the alert is pending for both", || {
        prometheus.query_values(alert) == [2.0]
    });
}

#[test]
fn responses_and_connections_are_counted_without_key_or_client_labels() {
    let directory = ConfigDirectory::with_shop_database();
    let limits = "max_connections = 50\nclient_rate_limit = { per_second = 1, burst = 3 }";
    let server = directory.start_server(&format!("{limits}\n{PRODUCT_CONFIG}"));
    assert_eq!(server.public.get("/product/1").status, 200);
    assert_eq!(server.public.send("GET", "/product/1", &["If-None-Match: *"]).status, 304);
    directory.execute_sql("DROP TABLE product");
    assert_eq!(server.public.get("/product/987654").status, 502);
    let statuses: Vec<_> = (0..10).map(|_| server.public.get("/nowhere").status).collect();
    let rate_limited_count = statuses.iter().filter(|&&status| status == 429).count();

    let counts = ["2xx", "3xx", "4xx", "5xx"]
        .map(|class| get_metric(&server, &format!("http_responses_total{{class=\"{class}\"}}")));
    assert_eq!(counts, [1.0, 1.0, 10.0, 1.0]);
    assert!(rate_limited_count > 0);
    assert_eq!(get_metric(&server, "http_rate_limited_total"), rate_limited_count as f64);
    assert_eq!(get_metric(&server, "http_max_connections"), 50.0);
    let connections = [server.public.connect(), server.public.connect()];
    wait_until_blocking("two connections are open", || {
        get_metric(&server, "http_connections") == 2.0
    });
    drop(connections);
    wait_until_blocking("no connection is open", || get_metric(&server, "http_connections") == 0.0);
    assert!(["\"987654", "127.0.0.1"].iter().all(|text| !scrape_metrics(&server).contains(text)));
}
