//! The feed's publication, which selects the tables in the stream, and the server settings that
//! logical replication requires.

use itertools::Itertools;
use tokio_postgres::types::Type;

use super::catalog::{Relation, TableHierarchy};
use super::control::ControlConnection;
use crate::error::Error;
use crate::event::CapturedTable;
use crate::removal::Removal;
use crate::setup_errors::SetupErrors;

/// Values of `server_version_num`.
const POSTGRES_14: i32 = 140_000;
const POSTGRES_18: i32 = 180_000;

/// Always returns one row. `oid` is NULL if the publication `$1` does not exist.
const PUBLICATION_SQL: &str = "\
    SELECT current_setting('server_version_num')::int AS server_version,
        pg_is_in_recovery() AS is_standby,
        current_setting('wal_level') AS wal_level,
        current_setting('synchronous_standby_names') AS standby_names,
        oid,
        coalesce(pg_has_role(pubowner, 'USAGE'),
            has_database_privilege(current_database(), 'CREATE')) AS can_modify,
        coalesce(pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot, true)
            AS has_required_options
    FROM (SELECT) AS server LEFT JOIN pg_publication ON pubname = $1";

const REQUIRED_OPTIONS: &str =
    "publish = 'insert, update, delete, truncate', publish_via_partition_root = false";

pub(super) struct Publication<'a> {
    name: &'a str,
    oid: Option<u32>,
    /// Whether the current user may alter the publication, or create it if it does not exist.
    can_modify: bool,
    has_required_options: bool,
    server_version: i32,
    setting_errors: Vec<&'static str>,
}

impl<'a> Publication<'a> {
    /// Fails if the server cannot support a feed with any settings.
    pub async fn load(control: &ControlConnection, name: &'a str) -> Result<Self, Error> {
        let row = control.query_one(PUBLICATION_SQL, &[(&name, Type::TEXT)]).await?;
        let server_version = row.get("server_version");
        if server_version < POSTGRES_14 {
            return Err(Error::Setup("a feed requires PostgreSQL 14 or later".into()));
        }
        if row.get("is_standby") {
            let message = "the server is a standby; set the feed's origin to the primary";
            return Err(Error::Setup(message.into()));
        }
        let mut setting_errors = Vec::new();
        if row.get::<_, &str>("wal_level") != "logical" {
            setting_errors.push(
                "wal_level must be logical, which requires a restart of PostgreSQL; before the \
                 restart, run: ALTER SYSTEM SET wal_level = logical;",
            );
        }
        if row.get::<_, &str>("standby_names").contains('*') {
            setting_errors.push(
                "synchronous_standby_names contains *, so the feed could become a synchronous \
                 standby and delay commits; list the standbys by name",
            );
        }
        Ok(Self {
            name,
            oid: row.get("oid"),
            can_modify: row.get("can_modify"),
            has_required_options: row.get("has_required_options"),
            server_version,
            setting_errors,
        })
    }

    /// Returns `None` if the publication does not exist.
    pub fn oid(&self) -> Option<u32> {
        self.oid
    }

    /// Collects the errors in the server's settings and in the tables.
    pub fn find_setup_errors(
        &self,
        hierarchies: &[TableHierarchy],
        tables: &[CapturedTable],
    ) -> SetupErrors {
        let mut errors = SetupErrors::default();
        errors.add_messages(self.setting_errors.iter().copied());
        for (hierarchy, table) in hierarchies.iter().zip(tables) {
            errors.add_messages(hierarchy.find_setup_errors(table));
        }
        errors
    }

    /// Builds the SQL that publishes all changes of `hierarchies`. Returns `None` if no SQL is
    /// needed, and fails if the current user may not run the SQL.
    pub fn build_publish_sql(
        &self,
        hierarchies: &[TableHierarchy],
    ) -> Result<Option<String>, Error> {
        let name = self.name;
        let mut statements = Vec::new();
        if self.oid.is_none() {
            let options = if self.server_version >= POSTGRES_18 {
                " WITH (publish_generated_columns = stored)"
            } else {
                ""
            };
            statements.push(format!("CREATE PUBLICATION {name}{options};"));
        } else if !self.has_required_options {
            statements.push(format!("ALTER PUBLICATION {name} SET ({REQUIRED_OPTIONS});"));
        }
        let unpublished = select_relations(hierarchies, |relation| {
            !relation.is_published() && relation.is_publishable()
        });
        if !unpublished.is_empty() {
            let table_list = format_table_list(&unpublished);
            statements.push(format!("ALTER PUBLICATION {name} ADD TABLE {table_list};"));
        }
        if statements.is_empty() {
            return Ok(None);
        }
        let sql = statements.join(" ");
        if !self.can_modify || unpublished.iter().any(|relation| !relation.is_owned()) {
            return Err(Error::Setup(format!(
                "the feed's user may not publish the tables; as a superuser, run: {sql}"
            )));
        }
        Ok(Some(sql))
    }

    /// Builds the SQL that removes each table whose updates the publication blocks, for example
    /// because the table's primary key was dropped.
    pub fn build_unpublish_sql(&self, hierarchies: &[TableHierarchy]) -> Option<String> {
        let blocked = select_relations(hierarchies, |relation| {
            relation.is_published() && relation.has_invalid_identity()
        });
        (self.can_modify && !blocked.is_empty()).then(|| {
            format!("ALTER PUBLICATION {} DROP TABLE {}", self.name, format_table_list(&blocked))
        })
    }
}

/// Drops the publication `name` if it exists, and records the result in `removal`. If the current
/// user does not own the publication, records the SQL for the owner instead.
pub(super) async fn drop_publication(
    control: &ControlConnection,
    name: &str,
    removal: &mut Removal,
) -> Result<(), Error> {
    let row = control.query_one(PUBLICATION_SQL, &[(&name, Type::TEXT)]).await?;
    if row.get::<_, Option<u32>>("oid").is_none() {
        return Ok(());
    }
    let sql = format!("DROP PUBLICATION {name};");
    if row.get("can_modify") {
        control.execute(&sql).await?;
        removal.dropped.push(format!("publication {name}"));
    } else {
        removal.for_owner = Some(sql);
    }
    Ok(())
}

/// Returns each relation that matches `predicate` once, even if several rules name the relation.
fn select_relations(
    hierarchies: &[TableHierarchy],
    predicate: impl Fn(&Relation) -> bool,
) -> Vec<&Relation> {
    let mut relations: Vec<&Relation> = hierarchies
        .iter()
        .flat_map(TableHierarchy::list_data_relations)
        .filter(|relation| predicate(relation))
        .collect();
    relations.sort_by_key(|relation| relation.oid());
    relations.dedup_by_key(|relation| relation.oid());
    relations
}

fn format_table_list(relations: &[&Relation]) -> String {
    relations.iter().map(|relation| format!("ONLY {}", relation.name())).join(", ")
}
