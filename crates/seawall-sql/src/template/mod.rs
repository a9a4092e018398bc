//! A user's statement, split at its placeholders. All other text reaches the database unchanged,
//! except for a trailing semicolon and the rewrites in [`composite`].

mod bindings;
mod composite;

pub(crate) use bindings::Argument;
use bindings::ParameterBindings;

use crate::dialect::Dialect;
use crate::error::Error;
use crate::key::KeyType;
use crate::tokenizer::{Token, TokenKind, tokenize};

const KEYS_PLACEHOLDER: &str = "{keys}";

/// Keeps a statement well below every database's parameter limit.
const MAX_KEYS_PER_STATEMENT: usize = 256;

#[derive(Debug)]
pub(crate) struct Template {
    /// The setting that configuration errors name.
    setting: &'static str,
    dialect: Dialect,
    /// The text around the placeholders, so one more than the number of placeholders.
    fragments: Vec<String>,
    /// The keywords and unquoted identifiers, in lower case.
    words: Vec<String>,
    /// Whether `{keys}` occurs anywhere, including in quotes and comments.
    contains_keys_text: bool,
    /// Set for a composite key. Each placeholder is then one parameter instead of a list.
    bindings: Option<ParameterBindings>,
}

/// The metadata of a prepared statement.
pub(crate) struct StatementInfo {
    pub columns: Vec<String>,
    pub parameter_count: usize,
    pub is_write: bool,
}

impl Template {
    pub fn new(setting: &'static str, sql: &str, dialect: Dialect) -> Self {
        let tokens = tokenize_statement(sql, dialect);
        let fragments = tokens
            .split(|token| token.text == KEYS_PLACEHOLDER)
            .map(|tokens| tokens.iter().map(|token| token.text).collect())
            .collect();
        Self {
            setting,
            dialect,
            fragments,
            words: collect_words(&tokens),
            contains_keys_text: sql.contains(KEYS_PLACEHOLDER),
            bindings: None,
        }
    }

    /// Creates the template of a statement that has a `{name}` for some of `parts`.
    pub fn new_composite(
        sql: &str,
        parts: &[(String, KeyType)],
        dialect: Dialect,
    ) -> Result<Self, Error> {
        let tokens = tokenize_statement(sql, dialect);
        let (fragments, bindings) = composite::rewrite_statement(&tokens, parts, dialect)?;
        Ok(Self {
            setting: "query",
            dialect,
            fragments,
            words: collect_words(&tokens),
            contains_keys_text: sql.contains(KEYS_PLACEHOLDER),
            bindings: Some(bindings),
        })
    }

    pub fn bindings(&self) -> Option<&ParameterBindings> {
        self.bindings.as_ref()
    }

    pub fn is_composite(&self) -> bool {
        self.bindings.is_some()
    }

    pub fn placeholder_count(&self) -> usize {
        self.fragments.len() - 1
    }

    pub fn has_placeholders(&self) -> bool {
        self.placeholder_count() > 0
    }

    /// Returns the statement with its `{keys}` placeholders.
    pub fn to_source(&self) -> String {
        self.fragments.join(KEYS_PLACEHOLDER)
    }

    /// Returns the statement with `list_length` parameters in place of each `{keys}`.
    /// `format_parameter` receives the parameter's number in the statement, starting at 1.
    pub fn render_sql(
        &self,
        list_length: usize,
        format_parameter: impl Fn(usize) -> String,
    ) -> String {
        let list_length = if self.is_composite() { 1 } else { list_length };
        let mut sql = self.fragments[0].clone();
        for (list_index, fragment) in self.fragments[1..].iter().enumerate() {
            for position in 1..=list_length {
                if position > 1 {
                    sql.push(',');
                }
                sql += &format_parameter(list_index * list_length + position);
            }
            sql += fragment;
        }
        sql
    }

    /// Returns the statement with a literal that matches no row in place of each placeholder.
    pub fn render_without_keys(&self) -> String {
        self.render_sql(1, |number| match &self.bindings {
            Some(bindings) => bindings.get_validation_literal(number - 1).into(),
            None => "NULL".into(),
        })
    }

    /// With a row limit or a window function, a key's rows would depend on the other keys in the
    /// statement. Each key then gets its own statement.
    pub fn max_keys_per_statement(&self) -> usize {
        let spans_keys = |word: &String| matches!(&**word, "fetch" | "limit" | "offset" | "over");
        if self.is_composite() || self.words.iter().any(spans_keys) {
            1
        } else {
            MAX_KEYS_PER_STATEMENT
        }
    }

    /// Whether the first keyword is one that starts a query.
    #[cfg(feature = "_network")]
    pub fn starts_with_query_keyword(&self) -> bool {
        let first_word = self.words.first().map(String::as_str);
        matches!(first_word, Some("select" | "table" | "values" | "with"))
    }

    pub fn ensure_placeholders(&self) -> Result<(), Error> {
        if self.has_placeholders() {
            Ok(())
        } else if self.contains_keys_text {
            Err(self.config_error("has {keys} only in quotes or a comment; write IN ({keys})"))
        } else {
            Err(self.config_error("must use the keys, as in WHERE id IN ({keys})"))
        }
    }

    /// Validates the results of preparing two forms of the statement, and returns its columns.
    /// `without_keys` is for [`render_without_keys`](Self::render_without_keys), and
    /// `with_two_keys` is for [`render_sql`](Self::render_sql) with a list length of 2.
    pub fn validate_prepared(
        &self,
        without_keys: Result<StatementInfo, Error>,
        with_two_keys: Result<StatementInfo, Error>,
    ) -> Result<Vec<String>, Error> {
        let info = without_keys.map_err(|error| self.to_validation_error(error))?;
        if info.is_write {
            return Err(self.write_statement_error());
        }
        if info.parameter_count > 0 {
            let bound = if self.is_composite() { "the key's parts are" } else { "{keys} is" };
            return Err(self.config_error(format!("has an unbound parameter; only {bound} bound")));
        }
        match with_two_keys {
            Ok(_) => Ok(info.columns),
            Err(error) if self.is_composite() => Err(self.to_validation_error(error)),
            Err(Error::Database(cause)) => Err(self.config_error(format!(
                "must accept a list of keys; write IN ({{keys}}) instead of = {{keys}} ({cause})"
            ))),
            Err(error) => Err(error),
        }
    }

    /// During validation, a database error means that the statement is invalid. This converts
    /// such an error to a configuration error of this template's setting.
    pub fn to_validation_error(&self, error: Error) -> Error {
        let may_have_limit_expression = self.dialect == Dialect::MySql
            && self.is_composite()
            && self.words.iter().any(|word| word == "limit");
        match error {
            Error::Database(cause) if may_have_limit_expression && cause.contains("syntax") => {
                self.config_error(format!("is rejected: {cause}; {}", composite::MYSQL_LIMIT_HINT))
            }
            Error::Database(cause) => self.config_error(format!("is rejected: {cause}")),
            Error::Config { setting: "query", problem } => self.config_error(problem),
            error => error,
        }
    }

    pub fn write_statement_error(&self) -> Error {
        self.config_error("must only read; use a SELECT statement")
    }

    pub fn config_error(&self, message: impl Into<String>) -> Error {
        Error::config(self.setting, message)
    }
}

/// Tokenizes `sql` up to its trailing semicolon, so that the statement can be used as a subquery.
fn tokenize_statement(sql: &str, dialect: Dialect) -> Vec<Token<'_>> {
    let mut tokens = tokenize(sql, dialect);
    if let Some(last_index) = tokens.iter().rposition(|token| token.kind != TokenKind::Trivia)
        && tokens[last_index].text == ";"
    {
        tokens.truncate(last_index);
    }
    tokens
}

fn collect_words(tokens: &[Token]) -> Vec<String> {
    let words = tokens.iter().filter(|token| token.kind == TokenKind::Word);
    words.map(|token| token.text.to_ascii_lowercase()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Dialect::{MySql, Postgres, Sqlite};

    #[test]
    fn placeholders_in_quotes_and_comments_are_not_replaced() {
        for (dialect, prefix) in [
            (Sqlite, "'it''s {keys}\\' [{keys}] `{keys}` /* /* {keys} */ --{keys}\n"),
            (MySql, "'it\\'s {keys}' \"\\\"{keys}\" `{keys}` # '\n -- {keys}\n 1--"),
            (Postgres, "'\\' E'''\\'{keys}' $$'$$ $a$ $$ {keys} $a$ a$b$ /* /* */ {keys} */ # "),
        ] {
            let template = Template::new("query", &format!("{prefix}{{keys}}; -- end"), dialect);
            let sql = template.render_sql(2, |number| format!("${number}"));
            assert_eq!(sql, format!("{prefix}$1,$2"));
        }
    }

    #[test]
    fn parameters_are_numbered_across_lists() {
        let template = Template::new("query", "a IN ({keys})\r\nOR b IN ({keys})", Postgres);
        let sql = template.render_sql(2, |number| format!("${number}"));
        assert_eq!(sql, "a IN ($1,$2)\r\nOR b IN ($3,$4)");
    }

    /// Feeds hash the source into a fingerprint, so these values must stay as in 0.1.0.
    #[test]
    fn source_omits_only_the_trailing_semicolon_and_what_follows() {
        for (sql, expected) in [
            (
                " SELECT  id /* ; */ IN ({keys}) -- a\r\n",
                " SELECT  id /* ; */ IN ({keys}) -- a\r\n",
            ),
            ("SELECT ';', {keys} ; /* a */ -- b\n ", "SELECT ';', {keys} "),
            ("SELECT {keys}; --", "SELECT {keys}"),
            ("SELECT {keys}; /* unterminated", "SELECT {keys}"),
            ("SELECT {keys};;", "SELECT {keys};"),
            ("SELECT {keys}; SELECT {other}", "SELECT {keys}; SELECT {other}"),
        ] {
            for dialect in [MySql, Postgres, Sqlite] {
                assert_eq!(Template::new("keys", sql, dialect).to_source(), expected);
            }
        }
    }

    #[test]
    fn random_input_is_rendered_without_loss() {
        let fragments: Vec<_> = "' \" ` \\ $ e - # /* */ [ ] \n 海 {keys}".split(' ').collect();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let sql: String = (0..10).map(|_| fragments[rng.usize(..fragments.len())]).collect();
            for dialect in [MySql, Postgres, Sqlite] {
                let template = Template::new("query", &sql, dialect);
                assert_eq!(template.render_sql(1, |_| KEYS_PLACEHOLDER.into()), sql);
            }
        }
    }

    #[test]
    fn composite_rewrite_preserves_the_surrounding_text() {
        let parts = [("name".into(), KeyType::Text), ("page".into(), KeyType::Integer)];
        let sql = "/* {name} */ SELECT '海'\r\nFROM t WHERE t.[a b] = {name} -- {page}\r\n\
                   AND n <= {page} LIMIT 20 OFFSET 20*({page}-1) ;";
        let template = Template::new_composite(sql, &parts, Sqlite).unwrap();
        assert_eq!(
            template.render_sql(1, |_| "?".into()),
            "/* {name} */ SELECT '海'\r\nFROM t WHERE \
             (t.[a b] = ? AND CAST(t.[a b] AS TEXT) COLLATE BINARY = ?) -- {page}\r\n\
             AND n <=  ?  LIMIT 20 OFFSET  ?  "
        );
    }

    #[test]
    fn composite_statement_has_one_parameter_per_argument() {
        let fragments = "WHERE a . = = {a} {a} {b} {c} ( ) LIMIT 2 * - 1 , ' /* */ 海 { ; AND";
        let fragments: Vec<_> = fragments.split(' ').chain([" "; 6]).collect();
        let parts = [("a", KeyType::Text), ("b", KeyType::Integer), ("c", KeyType::Uuid)];
        let parts = parts.map(|(name, key_type)| (name.into(), key_type));
        let mut rng = fastrand::Rng::with_seed(1);
        let mut valid_count = 0;
        for _ in 0..3000 {
            let sql: String = (0..10).map(|_| fragments[rng.usize(..fragments.len())]).collect();
            for dialect in [MySql, Postgres, Sqlite] {
                let Ok(template) = Template::new_composite(&sql, &parts, dialect) else { continue };
                let arguments = template.bindings().unwrap().build_arguments(None, false).unwrap();
                assert_eq!(arguments.len(), template.placeholder_count(), "{sql}");
                valid_count += 1;
            }
        }
        assert!(valid_count > 1000, "only {valid_count} statements were valid");
    }
}
