//! Tests the conversion of column values to keys.

use super::*;

/// One column of every encoding. A wrong length for any of them would corrupt the keys that follow.
const NON_KEY_COLUMNS: &str = "f1 FLOAT DEFAULT 1, f2 DOUBLE DEFAULT 1, f3 BIT(11) DEFAULT 1, \
    f4 YEAR DEFAULT 2001, f5 TIME(3) DEFAULT '1:1:1', f6 DATETIME(5) DEFAULT NOW(5), \
    f7 TIMESTAMP(1) DEFAULT NOW(1), f8 SET('a', 'b') DEFAULT 'b', f9 JSON DEFAULT ('[1]'), \
    f10 POINT DEFAULT (POINT(1, 2)), f11 MEDIUMTEXT DEFAULT ('x'), f12 INT AS (f3 + 1) VIRTUAL";

#[tokio::test]
async fn each_column_type_is_formatted_as_the_key_of_a_read() {
    let mysql = start_mysql("");
    let mut cases = vec![
        ("TINYINT", "-128", "-128"),
        ("TINYINT UNSIGNED", "255", "255"),
        ("SMALLINT", "-300", "-300"),
        ("SMALLINT UNSIGNED", "65535", "65535"),
        ("MEDIUMINT", "-70000", "-70000"),
        ("MEDIUMINT UNSIGNED", "16777215", "16777215"),
        ("INT", "-2147483648", "-2147483648"),
        ("INT UNSIGNED", "4294967295", "4294967295"),
        ("BIGINT", "-9223372036854775808", "-9223372036854775808"),
        ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"),
        ("DECIMAL(20)", "10000000000000000001", "10000000000000000001"),
        ("DECIMAL(22, 11)", "-1234567890.05", "-1234567890.05000000000"),
        ("DECIMAL(2, 2)", "0.5", "0.50"),
        ("DATE", "'2024-02-29'", "2024-02-29"),
        ("CHAR(8)", "'pad  '", "pad"),
        ("CHAR(200)", "'long 🫖'", "long 🫖"),
        ("VARCHAR(9) CHARSET latin1", "'café €'", "café €"),
        ("VARCHAR(300) CHARSET gbk", "'茶壶'", "茶壶"),
        ("CHAR(4) CHARSET utf16", "'ü'", "ü"),
        ("TEXT CHARSET sjis", "'ascii'", "ascii"),
        ("ENUM('small', 'x large')", "'x large'", "x large"),
        ("VARBINARY(9)", "'bytes'", "bytes"),
        (
            "BINARY(16)",
            "X'0123456789ab4def8123456789ab0000'",
            "01234567-89ab-4def-8123-456789ab0000",
        ),
    ];
    let mut extra_definitions = "INDEX ((f3 * 2)), INDEX ((CAST(f9 AS UNSIGNED ARRAY)))";
    if mysql.is_mariadb() {
        extra_definitions =
            "z VARCHAR(300) COMPRESSED DEFAULT 'z', zz BLOB COMPRESSED DEFAULT 'z', UNIQUE (f11)";
        cases.push((
            "UUID",
            "'6ccd780c-baba-1026-9564-5b8c65602400'",
            "6ccd780c-baba-1026-9564-5b8c65602400",
        ));
        cases.push((
            "UUID",
            "'018f4e2a-7b3c-7d4e-8f5a-6b7c8d9e0f1a'",
            "018f4e2a-7b3c-7d4e-8f5a-6b7c8d9e0f1a",
        ));
    }
    let join_cases = |format_case: &dyn Fn(usize) -> String, separator| {
        (0..cases.len()).map(format_case).collect::<Vec<_>>().join(separator)
    };
    let columns = join_cases(&|index| format!("k{index} {}", cases[index].0), ",");
    mysql.execute(&format!("CREATE TABLE t ({NON_KEY_COLUMNS}, {columns}, {extra_definitions})"));
    let fixture = FeedFixture::start(
        open_source(&mysql).await,
        &join_cases(&|index| format!("t:k{index}"), " "),
    )
    .await;
    let keys = join_cases(&|index| cases[index].2.into(), ",");
    let insert = format!(
        "INSERT INTO t SET {}",
        join_cases(&|index| format!("k{index} = {}", cases[index].1), ",")
    );
    let writes =
        [(&*insert, &*keys), ("DELETE FROM t", &keys), ("INSERT INTO t SET k19 = '茶'", ALL_KEYS)];
    assert_invalidated_keys(&fixture, &mysql, &keys, &writes).await;
}

#[tokio::test]
async fn value_invalidates_every_key_that_loads_its_row() {
    let mysql = start_mysql("");
    mysql.execute("CREATE TABLE t (number DECIMAL(6, 2), bytes VARBINARY(20))");
    let fixture = FeedFixture::start(open_source(&mysql).await, "t:number t:bytes").await;
    let writes = [
        ("INSERT INTO t SET number = 70", "70,70.00"),
        ("INSERT INTO t SET bytes = 'éééééééé'", "éééééééé"),
        ("INSERT INTO t SET bytes = 'sixteen letters!'", "sixteen letters!"),
    ];
    assert_invalidated_keys(&fixture, &mysql, "7,70,70.00,éééééééé,sixteen letters!", &writes)
        .await;
}
