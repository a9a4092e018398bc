//! Benchmarks of Seawall and its baselines. The module of each part describes its method.
//!
//! The benchmarks use only the public API of the Seawall crates, so the same source builds against
//! an earlier release for a comparison.

#[cfg(feature = "baselines")]
mod baselines;
mod candidate;
mod feed;
mod fill;
mod flood;
mod hit_ratio;
mod hot_key;
mod http;
mod http_hit;
mod http_origin;
mod local_hit;
mod memory;
mod process;
mod product;
mod product_page;
mod redis_hit;
mod report;
mod routes;
mod scaling;
mod server;
mod shards;
mod soak;
mod stampede;
mod stock;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use testkit::RedisServer;

/// The server's allocator. Every in-process baseline uses it too.
#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Local hits, compared with quick_cache and moka
    LocalHit,
    /// Hit ratios on the access traces
    HitRatio,
    /// Bytes per local entry
    Memory,
    /// Hits in a standalone Redis and in a Cluster
    RedisHit,
    /// HTTP hits under wrk, compared with nginx and Varnish
    HttpHit,
    /// HTTP hits on the last of 1,000 routes, compared with the first route
    Routes,
    /// Many concurrent callers on one cold key
    Stampede,
    /// Mixed reads and writes, compared with a hand-written reference design
    ProductPage,
    /// A flood of missing keys against the filter
    Flood,
    /// One key that repeatedly expires under heavy reads
    HotKey,
    /// Change feeds from PostgreSQL and MariaDB
    Feed,
    /// Concurrent orders for one item
    Stock,
    /// Loading cold keys from PostgreSQL
    Fill,
    /// Cost per unit of work as sizes grow
    Scaling,
    /// Memory use during faults; runs only if --only names it
    Soak,
}

impl Part {
    fn needs_server(self) -> bool {
        matches!(
            self,
            Self::HttpHit | Self::Routes | Self::ProductPage | Self::Scaling | Self::Soak
        )
    }
}

/// Measures Seawall and its baselines against servers that it starts on loopback.
#[derive(Parser)]
struct BenchArgs {
    /// Access traces for the hit ratio: xz-compressed, with one decimal key per line
    traces: Vec<PathBuf>,
    /// Run only these comma-separated parts
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// The `seawall` executable to measure [default: build it with the release profile]
    #[arg(long, value_name = "PATH")]
    server: Option<PathBuf>,
    /// Duration of the soak, at least 3
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(3..))]
    minutes: u32,
    /// Divide the large sizes by this number, for a quick test of a part
    #[arg(long, hide = true, default_value_t = 1)]
    scale: u64,
    /// Run this part in the current process
    #[arg(long, hide = true)]
    part: Option<Part>,
    /// Run as a child process of a part
    #[arg(long, hide = true, num_args = 1..)]
    role: Vec<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = BenchArgs::parse();
    let role: Vec<_> = args.role.iter().map(String::as_str).collect();
    match role[..] {
        ["bare-hyper", port] => http_origin::serve_bare(port).await,
        ["memory", cache_name] => memory::measure_cache(cache_name).await,
        ["stampede", cache_name, redis_url] => stampede::run_instance(cache_name, redis_url).await,
        ["reference", port, redis_url, postgres_url] => {
            product_page::serve(port, redis_url, postgres_url).await;
        }
        ["scaling", case, size] => scaling::measure_case(case, size).await,
        _ => match args.part {
            Some(part) => run_part(part, &args).await,
            None => return run_selected_parts(&args),
        },
    }
    ExitCode::SUCCESS
}

fn validate_args(args: &BenchArgs) -> Result<(), String> {
    for trace in &args.traces {
        hit_ratio::read_trace(trace)?;
    }
    if args.only.contains(&Part::HitRatio) && args.traces.is_empty() {
        return Err("--only hit-ratio requires at least one trace file".into());
    }
    if let Some(path) = &args.server
        && !path.is_file()
    {
        return Err(format!("--server {}: no such file", path.display()));
    }
    Ok(())
}

/// Runs each part in a new process, so that no part inherits the tasks or the heap of another.
fn run_selected_parts(args: &BenchArgs) -> ExitCode {
    if let Err(error) = validate_args(args) {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    let parts = if args.only.is_empty() {
        Part::value_variants().iter().copied().filter(|&part| part != Part::Soak).collect()
    } else {
        args.only.clone()
    };
    let server_path = match &args.server {
        // A bare file name would otherwise be looked up in `PATH`.
        Some(path) => Some(std::path::absolute(path).unwrap()),
        None => parts.iter().any(|part| part.needs_server()).then(server::build_executable),
    };
    process::raise_open_file_limit();
    let mut exit_code = ExitCode::SUCCESS;
    for part in parts {
        let name = part.to_possible_value().unwrap().get_name().to_owned();
        let status = process::build_self_command()
            .args(["--part", &name])
            .args(std::env::args_os().skip(1))
            .env(process::THREADS_VARIABLE, "2")
            .env(process::SCALE_VARIABLE, args.scale.to_string())
            .envs(server_path.iter().map(|path| (server::SERVER_PATH_VARIABLE, path)))
            // Without this variable, oxcache requires TLS even on loopback.
            .env("OXCACHE_ALLOW_INSECURE_REDIS", "development-only")
            .status()
            .unwrap();
        if !status.success() {
            eprintln!("the part {name} failed with {status}");
            exit_code = ExitCode::FAILURE;
        }
    }
    exit_code
}

async fn run_part(part: Part, args: &BenchArgs) {
    match part {
        Part::LocalHit => local_hit::run(&RedisServer::start()).await,
        Part::HitRatio => hit_ratio::run(&args.traces).await,
        Part::Memory => memory::run(),
        Part::RedisHit => redis_hit::run().await,
        Part::HttpHit => http_hit::run(&RedisServer::start()).await,
        Part::Routes => routes::run().await,
        Part::Stampede => stampede::run(&RedisServer::start()),
        Part::ProductPage => product_page::run().await,
        Part::Flood => flood::run(&RedisServer::start()).await,
        Part::HotKey => hot_key::run(&RedisServer::start()).await,
        Part::Feed => feed::run(&RedisServer::start()).await,
        Part::Stock => stock::run(&RedisServer::start()).await,
        Part::Fill => fill::run(&RedisServer::start()).await,
        Part::Scaling => scaling::run(),
        Part::Soak => soak::run(args.minutes).await,
    }
}
