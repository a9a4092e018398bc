//! Finds the tables that a query reads, with `sqlparser`'s parser.
//!
//! The result is used only for diagnostics. Loading never depends on the parser, which rejects
//! some valid queries.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use sqlparser::ast::{Ident, Query, SetExpr, TableFactor, Visit, Visitor};
use sqlparser::dialect::{MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token as ParserToken;

use crate::dialect::Dialect;
use crate::tokenizer::{Token, TokenKind, tokenize};

/// Bounds the depth of the syntax tree. The parser limits nesting, but not a chain of operators
/// such as `a OR b OR ...`, which is visited and dropped recursively.
const MAX_TOKEN_COUNT: usize = 10_000;

/// Enough for `MAX_TOKEN_COUNT` in a debug build. Only the pages that are used become resident.
const PARSER_STACK_SIZE: usize = 128 << 20;

/// Returns the sorted, lower-case, unqualified names of the tables and views that `sql` reads, or
/// `None` if `sql` cannot be parsed.
pub(crate) fn find_table_names(sql: &str, dialect: Dialect) -> Option<Vec<String>> {
    let tokens = tokenize(sql, dialect);
    if tokens.iter().filter(|token| token.kind != TokenKind::Trivia).count() > MAX_TOKEN_COUNT {
        return None;
    }
    let sql: String = tokens.iter().map(simplify_token).collect();
    // A dedicated thread makes the stack size independent of the caller. The alternative,
    // `sqlparser`'s `recursive-protection` feature, adds native code and crates to every build.
    let thread = std::thread::Builder::new().stack_size(PARSER_STACK_SIZE);
    thread.spawn(move || parse_table_names(&sql, dialect)).ok()?.join().ok()?
}

/// Replaces the tokens that name no table but that the parser may reject.
fn simplify_token<'a>(token: &Token<'a>) -> &'a str {
    match token.kind {
        TokenKind::Trivia => " ",
        TokenKind::String => "''",
        TokenKind::Placeholder => " 0 ",
        TokenKind::Word | TokenKind::QuotedIdentifier | TokenKind::Other => token.text,
    }
}

fn parse_table_names(sql: &str, dialect: Dialect) -> Option<Vec<String>> {
    let parser_dialect: &dyn sqlparser::dialect::Dialect = match dialect {
        Dialect::MySql => &MySqlDialect {},
        Dialect::Postgres => &PostgreSqlDialect {},
        Dialect::Sqlite => &SQLiteDialect {},
    };
    let mut parser = Parser::new(parser_dialect).try_with_sql(sql).ok()?;
    let query = parser.parse_query().ok()?;
    // The parser stops at syntax that it does not know, and the rest may name more tables.
    if !matches!(parser.next_token().token, ParserToken::EOF | ParserToken::SemiColon) {
        return None;
    }
    let mut collector = TableCollector::default();
    let ControlFlow::Continue(()) = query.visit(&mut collector);
    Some(collector.tables.into_iter().collect())
}

/// `sqlparser::ast::visit_relations` also reports table functions and common table expressions,
/// so this visitor is used instead. Each `Visitor` type instantiates the traversal of the whole
/// syntax tree, which is slow to compile: extend this visitor rather than adding a second one.
#[derive(Default)]
struct TableCollector {
    tables: BTreeSet<String>,
    /// The names that `WITH` defines, for each enclosing query.
    cte_scopes: Vec<Vec<String>>,
}

impl TableCollector {
    fn record_table(&mut self, name: &Ident, is_qualified: bool) {
        let name = name.value.to_lowercase();
        if is_qualified || !self.cte_scopes.iter().any(|scope| scope.contains(&name)) {
            self.tables.insert(name);
        }
    }

    /// Records PostgreSQL's and MySQL's `TABLE name`, which is not a table factor.
    fn record_table_commands(&mut self, body: &SetExpr) {
        match body {
            SetExpr::Table(table) if let Some(name) = &table.table_name => {
                self.record_table(name, table.schema_name.is_some());
            }
            SetExpr::SetOperation { left, right, .. } => {
                self.record_table_commands(left);
                self.record_table_commands(right);
            }
            _ => {}
        }
    }
}

impl Visitor for TableCollector {
    type Break = std::convert::Infallible;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Self::Break> {
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        self.cte_scopes.push(ctes.map(|cte| cte.alias.name.value.to_lowercase()).collect());
        self.record_table_commands(&query.body);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _query: &Query) -> ControlFlow<Self::Break> {
        self.cte_scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Self::Break> {
        // A name with arguments is a table function.
        if let TableFactor::Table { name, args: None, .. } = factor
            && let Some(table) = name.0.last().and_then(|part| part.as_ident())
        {
            self.record_table(table, name.0.len() > 1);
        }
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Dialect::{MySql, Postgres, Sqlite};

    fn assert_tables(dialect: Dialect, cases: &[(&str, &str)]) {
        for &(sql, expected) in cases {
            let tables = find_table_names(sql, dialect).map(|tables| tables.join(" "));
            assert_eq!(tables.as_deref(), Some(expected), "{dialect:?}: {sql}");
        }
    }

    #[test]
    fn finds_tables_in_joins_and_subqueries() {
        let cases = [
            ("SELECT * FROM a WHERE id IN ({keys}); -- FROM x", "a"),
            ("SELECT * FROM a WHERE x = {x} LIMIT 20 OFFSET 20 * ({page} - 1)", "a"),
            (
                "SELECT (SELECT 1 FROM a) FROM (b JOIN c USING (x, y)), (SELECT x, y FROM d) e",
                "a b c d",
            ),
            ("SELECT 1 FROM b WHERE EXISTS (SELECT 1 FROM A) UNION SELECT 1 FROM a", "a b"),
            ("SELECT 'FROM x' FROM /* x */ 海\r\n-- JOIN y\r\nJOIN b ON x = y", "b 海"),
            ("WITH RECURSIVE x AS (SELECT 1 FROM a UNION SELECT 1 FROM x) SELECT * FROM x", "a"),
            ("WITH x AS (SELECT 1) SELECT * FROM x, shop.x", "x"),
            ("SELECT * FROM (WITH x AS (SELECT 1) SELECT * FROM x) y, x", "x"),
            ("SELECT 1", ""),
        ];
        for dialect in [MySql, Postgres, Sqlite] {
            assert_tables(dialect, &cases);
        }
    }

    #[test]
    fn parses_postgres_syntax() {
        let cases = [
            (r#"SELECT x, y FROM shop."A" a, b JOIN c ON f(x, y), d ORDER BY x, y"#, "a b c d"),
            (
                "WITH x AS (SELECT * FROM a), y (n) AS MATERIALIZED (SELECT 1) SELECT * FROM x, y",
                "a",
            ),
            ("SELECT trim(y FROM x), x IS DISTINCT FROM y, 'FROM x' FROM /* x */ a -- JOIN y", "a"),
            ("SELECT 1 FROM ONLY a, LATERAL unnest(x, y) UNION SELECT x, y FROM b", "a b"),
            (r"SELECT $$ FROM x $$, E'\xC3\xA9' FROM a, generate_series(1, 2)", "a"),
            ("SELECT x #>> '{a,b}' FROM a WHERE x ?| array['b'] AND y >=/* x */ 1", "a"),
            ("SELECT * FROM a WHERE x > now() - interval '1 day' AND id IN (TABLE b)", "a b"),
            ("SELECT json_agg(s ORDER BY s.id) FILTER (WHERE s.x) FROM a s", "a"),
        ];
        assert_tables(Postgres, &cases);
    }

    #[test]
    fn parses_mysql_syntax() {
        let cases = [
            ("SELECT /*+ BKA(a) */ /*! SQL_NO_CACHE */ * FROM `shop`.`A` # JOIN x", "a"),
            ("SELECT * FROM a FORCE INDEX (i) STRAIGHT_JOIN b ON x = y LIMIT {n}, 1", "a b"),
            (r"SELECT 'it\'s FROM x', x->>'$.y' FROM a WHERE x > NOW() - INTERVAL 1 DAY", "a"),
            ("SELECT JSON_ARRAYAGG(JSON_OBJECT('id', s.id)) FROM a s", "a"),
        ];
        assert_tables(MySql, &cases);
    }

    #[test]
    fn parses_sqlite_syntax() {
        assert_tables(Sqlite, &[(r#"SELECT * FROM [A b], `c`, "d", json_each(x)"#, "a b c d")]);
    }

    #[test]
    fn unparsable_query_returns_none() {
        for sql in ["", "SELECT * FROM", "SELECT 'x FROM a", "SELECT * FROM a b c JOIN d"] {
            assert_eq!(find_table_names(sql, Postgres), None, "{sql}");
        }
    }

    #[test]
    fn deep_syntax_tree_does_not_overflow_the_stack() {
        let build_chain = |length| format!("SELECT 1{} FROM a", "+1".repeat(length));
        assert_tables(Postgres, &[(&build_chain(MAX_TOKEN_COUNT / 2 - 2), "a")]);
        assert_eq!(find_table_names(&build_chain(MAX_TOKEN_COUNT), Postgres), None);
        let nested = format!("SELECT {}1{}", "(SELECT ".repeat(1000), ")".repeat(1000));
        assert_eq!(find_table_names(&nested, Postgres), None);
    }
}
