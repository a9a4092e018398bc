//! Tests of the binlog connector, on MariaDB or on the MySQL binary in `MYSQL_SERVER`.

mod cascades;
mod changes;
mod key_formats;
mod positions;
mod validation;
mod visibility;

use seawall_feed::Source;
use testkit::{MySql, wait_until};

use crate::fixture::{ALL_KEYS, FeedFixture};
use crate::setup::*;

const SCHEMA_SQL: &str =
    "CREATE TABLE product (id INT PRIMARY KEY, name VARCHAR(300), brand_id INT);
                      INSERT INTO product VALUES (1, 'kettle', 7), (2, 'toaster', 8)";

fn start_mysql(config: &str) -> MySql {
    let mysql = MySql::start_with_config(config);
    mysql.execute(SCHEMA_SQL);
    mysql
}

async fn open_source(mysql: &MySql) -> Source {
    Source::database(&open_database(mysql.url()).await)
}

/// Each element of `writes` has SQL, and those of `keys` that the SQL must invalidate.
async fn assert_invalidated_keys(
    fixture: &FeedFixture,
    mysql: &MySql,
    keys: &str,
    writes: &[(&str, &str)],
) {
    for (write, expected) in writes {
        assert_eq!(
            fixture.collect_invalidated_keys(keys, || mysql.execute(write)).await,
            *expected,
            "{write}"
        );
        assert_eq!(fixture.feed().last_error(), None);
    }
}
