//! Hits on one product over 64 connections, with the server on one core and wrk on the other.
//!
//! Seawall, nginx and Varnish share an origin, which each must call exactly once. Seawall is
//! connected to Redis and otherwise has its default configuration. The baselines log nothing and
//! keep connections alive. nginx has its cache directory in memory and keeps the file open. Bare
//! hyper responds with a constant and shows the upper bound. The utilization of each core shows
//! whether wrk is the bottleneck.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use testkit::{RedisServer, allocate_port};

use crate::http::{self, HttpClient};
use crate::http_origin::{PRODUCT_JSON, get_origin_call_count, start_origin};
use crate::process::{Process, build_program_command, build_role_command, pin_to_core};
use crate::report::{measure_medians_over, print_heading, print_rate_row};
use crate::server::{Server, format_http_config};

const CONNECTION_COUNT: u64 = 64;
const SERVER_CORE: usize = 0;
const WRK_CORE: usize = 1;

/// Disables the log records that Varnish would write for each hit.
const VARNISH_LOG_MASK: &str = "-Begin,-End,-Link,-Timestamp,-ReqStart,-ReqMethod,-ReqURL,\
    -ReqProtocol,-ReqHeader,-ReqUnset,-ReqAcct,-RespProtocol,-RespStatus,-RespReason,-RespHeader,\
    -RespUnset,-VCL_call,-VCL_return,-VCL_use,-Hit,-Filters";

fn build_nginx_command(directory: &Path, port: u16, origin_port: u16) -> Command {
    let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|module| format!("{module}_temp_path {module};"))
        .concat();
    let config = format!(
        "daemon off; worker_processes 1; pid nginx.pid; error_log stderr error;
        events {{ worker_connections 1024; multi_accept on; }}
        http {{
            {temp_paths}
            access_log off; server_tokens off; keepalive_requests 1000000000;
            # A small body is read together with the cache file's header, and is sent in one write.
            sendfile off; tcp_nodelay on;
            open_file_cache max=1000 inactive=1h; open_file_cache_valid 1h;
            proxy_cache_path cache keys_zone=products:1m inactive=1h use_temp_path=off;
            server {{
                listen 127.0.0.1:{port};
                location / {{
                    proxy_pass http://127.0.0.1:{origin_port};
                    proxy_cache products; proxy_cache_key $uri; proxy_cache_valid 200 1h;
                }}
            }}
        }}"
    );
    std::fs::write(directory.join("nginx.conf"), config).unwrap();
    let mut nginx = build_program_command("nginx", "nginx-light");
    nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory);
    nginx
}

fn build_varnish_command(directory: &Path, port: u16, origin_port: u16) -> Command {
    let config = format!(
        r#"vcl 4.1;
        backend origin {{ .host = "127.0.0.1"; .port = "{origin_port}"; }}
        sub vcl_recv {{ return (hash); }}
        sub vcl_hash {{ hash_data(req.url); return (lookup); }}
        sub vcl_backend_response {{ set beresp.ttl = 1h; }}"#
    );
    std::fs::write(directory.join("varnish.vcl"), config).unwrap();
    let mut varnish = build_program_command("varnishd", "varnish");
    varnish.args(["-F", "-T", "none", "-s", "malloc,64m", "-a", &format!("127.0.0.1:{port}")]);
    varnish.args(["-p", "thread_pools=1", "-p", &format!("vsl_mask={VARNISH_LOG_MASK}")]);
    varnish.arg("-f").arg(directory.join("varnish.vcl")).arg("-n").arg(directory.join("varnish"));
    varnish
}

/// Returns the idle ticks and the total ticks of `core` since boot.
fn read_cpu_ticks(core: usize) -> [f64; 2] {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let line = stat.lines().find_map(|line| line.strip_prefix(&format!("cpu{core} "))).unwrap();
    let ticks: Vec<_> =
        line.split(' ').take(8).map(|field| field.parse::<f64>().unwrap()).collect();
    [ticks[3] + ticks[4], ticks.iter().sum()]
}

/// Returns thousands of requests per second, and the utilization of both cores in percent.
async fn measure_round(port: u16) -> [f64; 3] {
    assert_eq!(HttpClient::new(port, 1).wait_for_body("/product/7").await, *PRODUCT_JSON);
    let wrk = http::build_wrk_command(port, "/product/7", CONNECTION_COUNT, 1);
    let initial_ticks = [SERVER_CORE, WRK_CORE].map(|core| (core, read_cpu_ticks(core)));
    let rate = http::run_wrk(&mut pin_to_core(WRK_CORE, &wrk)).requests_per_second;
    let [server, wrk] = initial_ticks.map(|(core, [idle, total])| {
        let now = read_cpu_ticks(core);
        100.0 * (1.0 - (now[0] - idle) / (now[1] - total))
    });
    [rate / 1e3, server, wrk]
}

pub async fn run(redis: &RedisServer) {
    let directory = TempDir::new_in("/dev/shm").unwrap();
    // When started as root, nginx and Varnish switch to other users.
    std::fs::set_permissions(directory.path(), PermissionsExt::from_mode(0o755)).unwrap();
    let origin_port = start_origin().await;
    let config = format_http_config(&redis.url(), origin_port, 1);
    let seawall = Server::start(&config, |serve| pin_to_core(SERVER_CORE, &serve)).await;
    let ports = [seawall.port(), allocate_port(), allocate_port(), allocate_port()];
    let start_pinned =
        |command, log| Process::start(pin_to_core(SERVER_CORE, &command).stderr(log));
    let _baselines = [
        start_pinned(
            build_nginx_command(directory.path(), ports[1], origin_port),
            Stdio::inherit(),
        ),
        // Varnish logs every start and stop to standard error.
        start_pinned(build_varnish_command(directory.path(), ports[2], origin_port), Stdio::null()),
        start_pinned(build_role_command(&["bare-hyper", &ports[3].to_string()]), Stdio::inherit()),
    ];

    let measurements = measure_medians_over(7, async || {
        let mut measurements = Vec::new();
        for port in ports {
            measurements.extend(measure_round(port).await);
        }
        measurements
    })
    .await;
    assert_eq!(get_origin_call_count(), 3, "each cache must call the origin once");
    print_heading("HTTP hit, one core", "thousand requests per second");
    let measurements = measurements.as_chunks().0;
    for (name, [rate, server, wrk]) in
        ["Seawall", "nginx", "Varnish", "bare hyper"].iter().zip(measurements)
    {
        println!(
            "  {name:<20}{rate:>8.1} (server core {server:.0}% busy, wrk core {wrk:.0}% busy)"
        );
    }
    print_rate_row("64 connections", [measurements[0][0], measurements[1][0]], "nginx", 1.5);
    print_rate_row("64 connections", [measurements[0][0], measurements[2][0]], "Varnish", 4.0);
}
