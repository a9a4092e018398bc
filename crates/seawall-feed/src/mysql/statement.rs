//! Classifies the SQL statement of a query event.

#[derive(Debug, PartialEq)]
pub(super) enum StatementKind {
    Begin,
    /// A `COMMIT`, or a `ROLLBACK` that could not undo every change.
    End,
    XaStart,
    XaEnd {
        xid: String,
    },
    XaCommit {
        xid: String,
    },
    XaRollback {
        xid: String,
    },
    /// A statement that changes no row.
    NoRowChange,
    /// DDL, which changes only the tables that it names.
    Ddl,
    DropDatabase,
    /// A write in STATEMENT format, which can change any table through triggers and views.
    Dml,
    /// An unrecognized statement, which may be DML or DDL.
    Unknown,
}

impl StatementKind {
    /// Classifies `sql` by its first four words.
    pub fn from_sql(sql: &str) -> Self {
        let sql = strip_leading_comments(sql);
        let words: Vec<String> = sql
            .split(|character: char| !character.is_ascii_alphanumeric() && character != '_')
            .filter(|word| !word.is_empty())
            .take(4)
            .map(str::to_ascii_uppercase)
            .collect();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let parse_xid =
            || sql.splitn(3, ' ').nth(2).unwrap_or_default().trim().to_ascii_lowercase();
        match words[..] {
            ["BEGIN"] => Self::Begin,
            ["COMMIT" | "ROLLBACK"] => Self::End,
            ["XA", "START", ..] => Self::XaStart,
            ["XA", "END", ..] => Self::XaEnd { xid: parse_xid() },
            ["XA", "COMMIT", ..] => Self::XaCommit { xid: parse_xid() },
            ["XA", "ROLLBACK", ..] => Self::XaRollback { xid: parse_xid() },
            ["SAVEPOINT" | "RELEASE" | "ROLLBACK" | "GRANT" | "REVOKE" | "FLUSH", ..]
            | ["ANALYZE" | "OPTIMIZE", "TABLE" | "TABLES", ..]
            | ["SET", "PASSWORD" | "DEFAULT", ..] => Self::NoRowChange,
            // Amazon RDS writes to its internal tables in STATEMENT format.
            ["INSERT" | "DELETE", _, "MYSQL", table] if table.starts_with("RDS_") => {
                Self::NoRowChange
            }
            ["DROP", "DATABASE" | "SCHEMA", ..]
            | ["CREATE", "OR", "REPLACE", "DATABASE" | "SCHEMA"] => Self::DropDatabase,
            ["CREATE" | "ALTER" | "DROP" | "RENAME" | "TRUNCATE" | "REPAIR", ..] => Self::Ddl,
            ["INSERT" | "UPDATE" | "DELETE" | "REPLACE", ..] => Self::Dml,
            _ => Self::Unknown,
        }
    }

    /// Returns whether the statement changes rows, or determines whether changes are committed.
    pub fn may_affect_rows(&self) -> bool {
        !matches!(self, Self::Begin | Self::End | Self::NoRowChange)
    }
}

/// Keeps the content of a versioned comment such as `/*!40000 ALTER ... */`, because the server
/// executes that content.
fn strip_leading_comments(mut sql: &str) -> &str {
    loop {
        sql = sql.trim_start();
        sql = if let Some(remaining) = sql.strip_prefix("/*!").or(sql.strip_prefix("/*M!")) {
            remaining.trim_start_matches(|character: char| character.is_ascii_digit())
        } else if sql.starts_with("/*") {
            sql.split_once("*/").map_or("", |(_, remaining)| remaining)
        } else if sql.starts_with('#') || sql.starts_with("--") {
            sql.split_once('\n').map_or("", |(_, remaining)| remaining)
        } else {
            return sql;
        };
    }
}

/// Formats an XA transaction id in the form that [`StatementKind`] contains.
pub(super) fn format_xid(global_id: &[u8], branch_qualifier: &[u8], format_id: i64) -> String {
    format!("x'{}',x'{}',{format_id}", hex::encode(global_id), hex::encode(branch_qualifier))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_are_classified_by_their_first_words() {
        for (sql, expected) in [
            ("ROLLBACK", StatementKind::End),
            ("ROLLBACK TO `a`", StatementKind::NoRowChange),
            ("XA COMMIT X'6A',X'',1", StatementKind::XaCommit { xid: format_xid(b"j", b"", 1) }),
            ("/* app */ -- comment\n rename /* gh-ost */ table a to b", StatementKind::Ddl),
            ("/*!40000 DROP DATABASE IF EXISTS `shop`*/", StatementKind::DropDatabase),
            ("INSERT INTO mysql.rds_heartbeat2(id) values (1)", StatementKind::NoRowChange),
            ("insert into product values (1)", StatementKind::Dml),
            ("SET STATEMENT a=1 FOR ALTER TABLE product FORCE", StatementKind::Unknown),
            ("SELECT `shop`.`restock`()", StatementKind::Unknown),
        ] {
            assert_eq!(StatementKind::from_sql(sql), expected, "{sql}");
        }
    }
}
