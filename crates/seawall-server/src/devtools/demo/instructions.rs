//! The commands that the demo prints for the user to try.

use std::net::SocketAddr;
use std::path::Path;

use super::sample_data::PRODUCT_COUNT;

/// The properties of a running demo that its instructions depend on.
pub struct DemoInfo<'a> {
    pub public_address: SocketAddr,
    pub admin_address: SocketAddr,
    pub database_path: &'a Path,
    /// False with `--shop`, when another demo created the database.
    pub owns_database: bool,
    pub has_redis: bool,
    pub has_traffic: bool,
}

pub fn format_instructions(demo: &DemoInfo) -> String {
    let DemoInfo { public_address, admin_address, .. } = demo;
    let database_path = quote_for_shell(demo.database_path);
    // Under `cargo run`, `seawall` is not on the PATH.
    let program = std::env::current_exe().map_or("seawall".into(), |path| quote_for_shell(&path));
    let traffic_hint = if demo.has_traffic {
        "The audit is enabled. Update product 7 without invalidating it, and the audit repairs it."
    } else {
        "Add --traffic to generate requests for it."
    };
    let redis_hint = if demo.has_redis {
        format!(
            "A second demo on this database gets Redis hits for the keys that this demo loaded.\n\
             Start it with the same --redis, and with:\n\n    \
             --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0 --shop {database_path}\n"
        )
    } else {
        "Add --redis URL to share entries between instances. `seawall cluster up` starts Redis."
            .into()
    };
    let shutdown_hint = if demo.owns_database {
        "Ctrl-C stops the demo and deletes the database."
    } else {
        "Ctrl-C stops this demo. The database is deleted when the demo that created it stops."
    };
    format!(
        "
The shop has {PRODUCT_COUNT} products. Read one twice: Cache-Status changes from a miss to a hit.

    curl -i http://{public_address}/api/product/42

Update the product. The cache serves the old price until you invalidate the key:

    sqlite3 {database_path} 'UPDATE product SET price_cents = 1 WHERE id = 42'
    curl -X DELETE http://{admin_address}/caches/product/keys/42

\"Not found\" is cached too, and an invalid key never reaches the database:

    curl -i http://{public_address}/api/product/999999
    curl -i http://{public_address}/api/product/kettle

Request many ids that do not exist. A few reach the database, and a Bloom filter rejects the rest:

    curl -si 'http://{public_address}/api/product/[20001-20020]' | grep -i cache-status

Read one product at a high rate, then list the hot keys:

    curl -s 'http://{public_address}/api/product/7?[1-20000]' > /dev/null
    {program} hot --admin {admin_address}

Open the status page, at http://{admin_address}/
{traffic_hint}

{redis_hint}
{shutdown_hint}"
    )
}

/// Quotes `path` if a shell would otherwise split or expand it.
fn quote_for_shell(path: &Path) -> String {
    let text = path.display().to_string();
    if text.chars().all(|character| character.is_alphanumeric() || "/._-".contains(character)) {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
