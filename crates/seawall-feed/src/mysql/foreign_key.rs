//! Parses the foreign keys in the output of `SHOW CREATE TABLE`.

/// A referential action that changes rows of the child table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ReferentialAction {
    Cascade,
    SetNull,
}

#[derive(Debug, PartialEq)]
pub(super) struct ForeignKey {
    /// `None` if the parent table is in the database of the child table.
    pub parent_database: Option<String>,
    pub parent_table: String,
    /// Each child column, with the parent column that the child column references.
    pub column_pairs: Vec<(String, String)>,
    pub on_delete: Option<ReferentialAction>,
    pub on_update: Option<ReferentialAction>,
}

impl ForeignKey {
    /// Returns `None` unless `line` defines a foreign key that has a [`ReferentialAction`].
    pub fn parse_cascading(line: &str) -> Option<Self> {
        let (_, remaining) =
            parse_identifiers(line.trim_start().strip_prefix("CONSTRAINT ")?, ".")?;
        let (child_columns, remaining) =
            parse_identifiers(remaining.strip_prefix(" FOREIGN KEY (")?, ", ")?;
        let (mut parent_name, remaining) =
            parse_identifiers(remaining.strip_prefix(") REFERENCES ")?, ".")?;
        let (parent_columns, clauses) = parse_identifiers(remaining.strip_prefix(" (")?, ", ")?;
        let on_delete = parse_action(clauses, "ON DELETE ");
        let on_update = parse_action(clauses, "ON UPDATE ");
        if on_delete.is_none() && on_update.is_none() {
            return None;
        }
        Some(Self {
            parent_table: parent_name.pop()?,
            parent_database: parent_name.pop(),
            column_pairs: child_columns.into_iter().zip(parent_columns).collect(),
            on_delete,
            on_update,
        })
    }
}

/// Parses the action that follows `keyword` in `clauses`.
fn parse_action(clauses: &str, keyword: &str) -> Option<ReferentialAction> {
    let (_, action) = clauses.split_once(keyword)?;
    if action.starts_with("CASCADE") {
        Some(ReferentialAction::Cascade)
    } else {
        action.starts_with("SET NULL").then_some(ReferentialAction::SetNull)
    }
}

/// Parses backtick-quoted identifiers that `separator` separates. Also returns the remaining text.
fn parse_identifiers<'a>(mut text: &'a str, separator: &str) -> Option<(Vec<String>, &'a str)> {
    let mut identifiers = Vec::new();
    loop {
        // A doubled backtick splits one identifier into adjacent quoted segments.
        let mut segments = Vec::new();
        while let Some(quoted) = text.strip_prefix('`') {
            let (segment, remaining) = quoted.split_once('`')?;
            segments.push(segment);
            text = remaining;
        }
        identifiers.push(segments.join("`"));
        match text.strip_prefix(separator) {
            Some(remaining) => text = remaining,
            None => return Some((identifiers, text)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identifiers_may_contain_keywords_and_separators() {
        let line = "  CONSTRAINT `ON DELETE CASCADE` FOREIGN KEY (`a``b`, `c, d`) \
                    REFERENCES `x.y`.`p` (`e`, `f`) ON UPDATE SET NULL,";
        let expected = ForeignKey {
            parent_database: Some("x.y".into()),
            parent_table: "p".into(),
            column_pairs: vec![("a`b".into(), "e".into()), ("c, d".into(), "f".into())],
            on_delete: None,
            on_update: Some(ReferentialAction::SetNull),
        };
        assert_eq!(ForeignKey::parse_cascading(line), Some(expected));
        assert_eq!(ForeignKey::parse_cascading(&line.replace("SET NULL", "NO ACTION")), None);
    }
}
