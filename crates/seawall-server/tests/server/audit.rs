//! The metrics and the log of the cache audit.

use testkit::wait_until_blocking;

use crate::monitoring::get_metric;
use crate::process::{ConfigDirectory, PRODUCT_CONFIG};

#[test]
fn write_without_invalidation_is_counted_logged_and_repaired() {
    let directory = ConfigDirectory::with_shop_database();
    let server =
        directory.start_server(&format!("{PRODUCT_CONFIG}ttl = '1h'\naudit_per_second = 10"));
    let get_name = |id| server.public.get(&format!("/product/{id}")).json()["name"].take();
    let get_counter = |name| get_metric(&server, &format!("{name}_total{{cache=\"product\"}}"));
    wait_until_blocking("the audit runs", || {
        get_name(1) == "Kettle" && get_name(7) != "" && get_counter("audits") >= 2.0
    });
    assert_eq!(get_counter("audit_mismatches"), 0.0);

    directory.execute_sql("UPDATE product SET name = 'Invalidated' WHERE id = 7");
    assert_eq!(server.admin.delete("/caches/product/keys/7").status, 204);
    directory.execute_sql("UPDATE product SET name = 'Not invalidated' WHERE id = 1");
    wait_until_blocking("the audit repairs the entry", || {
        get_name(7) == "Invalidated" && get_name(1) == "Not invalidated"
    });
    assert_eq!(get_counter("audit_mismatches"), 1.0);
    let log = server.process.read_stderr();
    assert!(log.contains(r#"event="mismatch" cache="product" key="1""#), "{log}");
}
