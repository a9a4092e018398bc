//! The ledger's tables, which each new connection validates and creates if necessary.
//! Existing ledgers use these table, column and index names, so the names must not change.
//!
//! The planner's statistics do not include a new sale. The planner therefore estimates that
//! `sale = ?` matches few rows, and would scan any index that starts with `sale`. So each index
//! either starts with another column, or is a partial index that only one query can use.

use super::connection::{LedgerConnection, Statement, query_first_row, query_integer};
use super::statements::StatementBuilder;
use crate::dialect::Dialect::{self, MySql, Postgres, Sqlite};
use crate::error::Error;

const SCHEMA_VERSION: i64 = 1;

/// The name, columns and predicate of each secondary index of `seawall_order`.
const ORDER_INDEXES: [(&str, &str, &str); 3] = [
    ("seawall_order_number", "sale, number", "number > 0"),
    ("seawall_order_buyer", "buyer, sale", "buyer IS NOT NULL"),
    ("seawall_order_expiry", "sale, expires_at", "expires_at IS NOT NULL"),
];

/// Returns one error message per privilege that the PostgreSQL user is missing.
const MISSING_PRIVILEGES_QUERY: &str = "\
    SELECT 'the user may not create the tables; grant CREATE on the schema' \
    WHERE to_regclass('seawall_schema') IS NULL \
    AND has_schema_privilege(current_schema(), 'CREATE') IS NOT TRUE \
    UNION ALL \
    SELECT 'the user lacks a privilege on ' || name || '; grant SELECT, INSERT and UPDATE' \
    FROM unnest(ARRAY['seawall_sale', 'seawall_order']) name, \
    unnest(ARRAY['SELECT', 'INSERT', 'UPDATE']) action \
    WHERE NOT has_table_privilege(to_regclass(name)::oid, action)";

/// Checks that the database can store a ledger, and creates the tables if they are missing.
/// After an error, the caller must close `connection`.
pub(crate) async fn ensure_schema<C: LedgerConnection>(connection: &mut C) -> Result<(), C::Error> {
    let dialect = connection.dialect();
    ensure_primary(connection, StatementBuilder::new(dialect).read_only_expression()).await?;
    run_check_query(connection, get_storage_check_query(dialect)).await?;
    if !has_current_schema(connection).await? {
        create_schema(connection).await?;
    }
    Ok(())
}

/// Performs the checks of [`ensure_schema`] that are possible on a read-only connection.
pub(super) async fn inspect_schema<C: LedgerConnection>(
    connection: &mut C,
) -> Result<(), C::Error> {
    let dialect = connection.dialect();
    let replica_expression = match dialect {
        Postgres => "pg_is_in_recovery()::int",
        MySql | Sqlite => StatementBuilder::new(dialect).read_only_expression(),
    };
    ensure_primary(connection, replica_expression).await?;
    if dialect == Postgres {
        run_check_query(connection, MISSING_PRIVILEGES_QUERY).await?;
    }
    // SQLite's storage check is meaningful only after an attempt to switch to WAL mode.
    if dialect != Sqlite {
        run_check_query(connection, get_storage_check_query(dialect)).await?;
    }
    has_current_schema(connection).await?;
    Ok(())
}

pub(super) fn read_only_error() -> Error {
    Error::invalid_url("refers to a read-only database, but a ledger must be on the primary")
}

async fn ensure_primary<C: LedgerConnection>(
    connection: &mut C,
    read_only_expression: &str,
) -> Result<(), C::Error> {
    let is_read_only =
        query_integer(connection, &format!("SELECT {read_only_expression}")).await? != 0;
    if is_read_only { Err(read_only_error().into()) } else { Ok(()) }
}

/// Runs a query that returns error messages, and fails with the first message.
async fn run_check_query<C: LedgerConnection>(
    connection: &mut C,
    sql: &str,
) -> Result<(), C::Error> {
    let Some(mut row) = query_first_row(connection, vec![Statement::from_sql(sql)]).await? else {
        return Ok(());
    };
    Err(Error::invalid_url(format!("cannot store a ledger: {}", row.read_text()?)).into())
}

/// Returns whether the tables exist. Fails if they have a different schema version.
async fn has_current_schema<C: LedgerConnection>(connection: &mut C) -> Result<bool, C::Error> {
    let table_count_query = get_version_table_count_query(connection.dialect());
    if query_integer(connection, table_count_query).await? == 0 {
        return Ok(false);
    }
    match query_integer(connection, "SELECT COALESCE(MAX(version), 0) FROM seawall_schema").await? {
        0 => Ok(false),
        SCHEMA_VERSION => Ok(true),
        version => Err(Error::invalid_url(format!(
            "has a ledger of version {version} in `seawall_schema`, but this release supports \
             only version {SCHEMA_VERSION}; upgrade Seawall"
        ))
        .into()),
    }
}

async fn create_schema<C: LedgerConnection>(connection: &mut C) -> Result<(), C::Error> {
    let dialect = connection.dialect();
    let ddl = build_ddl(dialect);
    let mut batch = vec![StatementBuilder::new(dialect).begin_transaction()];
    if dialect == Postgres {
        // Concurrent `CREATE TABLE IF NOT EXISTS` statements conflict in the catalog.
        batch.push(Statement::from_sql("SELECT 1 FROM pg_advisory_xact_lock(hashtext('seawall'))"));
    }
    batch.extend(ddl.iter().map(Statement::from_sql));
    batch.push(Statement::from_sql("COMMIT"));
    match connection.execute_batch(batch).await.map_err(Into::into) {
        Ok(_) => Ok(()),
        Err(Error::Database(cause)) => Err(Error::invalid_url(format!(
            "cannot create the ledger's tables: {cause}; run this SQL as a privileged user, and \
             grant SELECT, INSERT and UPDATE on the tables:\n{};",
            ddl.join(";\n")
        ))
        .into()),
        Err(error) => Err(error.into()),
    }
}

/// MySQL commits each DDL statement separately, so every statement is idempotent and the version
/// is inserted last.
fn build_ddl(dialect: Dialect) -> Vec<String> {
    let (id_type, table_options) = match dialect {
        Postgres => (r#"TEXT COLLATE "C""#, ""),
        // Most collations ignore case, and even the `_bin` collations ignore trailing spaces.
        MySql => ("VARBINARY(128)", " ENGINE = InnoDB"),
        Sqlite => ("TEXT", ""),
    };
    let mut inline_indexes = String::new();
    let mut index_statements = Vec::new();
    for (index, columns, predicate) in ORDER_INDEXES {
        match dialect {
            MySql => inline_indexes += &format!(", KEY {index} ({columns})"),
            Postgres | Sqlite => index_statements.push(format!(
                "CREATE INDEX IF NOT EXISTS {index} ON seawall_order ({columns}) WHERE {predicate}"
            )),
        }
    }
    let create_table = |table: &str, columns: &str| {
        format!("CREATE TABLE IF NOT EXISTS {table} ({columns}){table_options}")
    };
    let sale_columns = format!(
        "stock {id_type} NOT NULL, item {id_type} NOT NULL, id BIGINT NOT NULL, \
         opened_with BIGINT NOT NULL, per_buyer BIGINT, hold_ms BIGINT, closed INTEGER NOT NULL, \
         total BIGINT NOT NULL, sold BIGINT NOT NULL, held BIGINT NOT NULL, \
         freed BIGINT NOT NULL, released BIGINT NOT NULL, orders BIGINT NOT NULL, \
         PRIMARY KEY (stock, item)"
    );
    let order_columns = format!(
        "sale BIGINT NOT NULL, id {id_type} NOT NULL, number BIGINT NOT NULL, buyer {id_type}, \
         units INTEGER NOT NULL, state VARCHAR(9) NOT NULL, expires_at BIGINT, \
         PRIMARY KEY (id, sale){inline_indexes}"
    );
    let mut ddl = vec![
        create_table("seawall_sale", &sale_columns),
        create_table("seawall_order", &order_columns),
    ];
    ddl.extend(index_statements);
    ddl.push(create_table("seawall_schema", "version INTEGER NOT NULL PRIMARY KEY"));
    ddl.push(match dialect {
        MySql => format!("INSERT IGNORE INTO seawall_schema VALUES ({SCHEMA_VERSION})"),
        Postgres | Sqlite => {
            format!("INSERT INTO seawall_schema VALUES ({SCHEMA_VERSION}) ON CONFLICT DO NOTHING")
        }
    });
    ddl
}

/// Returns a query for the number of tables named `seawall_schema`.
fn get_version_table_count_query(dialect: Dialect) -> &'static str {
    match dialect {
        Postgres => "SELECT COUNT(to_regclass('seawall_schema'))",
        MySql => {
            "SELECT COUNT(*) FROM information_schema.tables \
             WHERE table_schema = DATABASE() AND table_name = 'seawall_schema'"
        }
        Sqlite => "SELECT COUNT(*) FROM sqlite_schema WHERE name = 'seawall_schema'",
    }
}

/// Returns a query with one error message per storage setting that could lose or fail orders.
fn get_storage_check_query(dialect: Dialect) -> &'static str {
    match dialect {
        Postgres => {
            "SELECT relname || ' is unlogged; alter the table to SET LOGGED' FROM pg_class \
             WHERE oid IN (to_regclass('seawall_sale'), to_regclass('seawall_order')) \
             AND relpersistence <> 'p' \
             UNION ALL SELECT 'server_encoding cannot represent every id; use UTF8' \
             WHERE current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII')"
        }
        MySql => {
            "SELECT CONCAT(table_name, ' does not use InnoDB; alter the table to ENGINE = InnoDB') \
             FROM information_schema.tables WHERE table_schema = DATABASE() \
             AND table_name IN ('seawall_sale', 'seawall_order') AND engine <> 'InnoDB'"
        }
        Sqlite => {
            "SELECT 'the file cannot be switched to WAL mode; move the file to a local disk' \
             FROM pragma_journal_mode WHERE journal_mode <> 'wal'"
        }
    }
}
