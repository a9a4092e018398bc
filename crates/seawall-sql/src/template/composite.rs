//! Rewrites a statement for a composite key, which has a `{name}` for each part that it uses.
//!
//! Two patterns are rewritten. Any other placeholder becomes a plain parameter.
//!
//! - `column = {part}`. A collation could match the key `ALICE` to the rows of `alice`, and an
//!   invalidation derived from those rows would never reach that key. So text is compared twice:
//!   as written, which can use an index, and byte for byte. Filtering the result would be too
//!   late, because the rows have already been counted, summed or paginated.
//! - `OFFSET 20 * {page}`. MySQL accepts no expression there, and a negative offset is an error
//!   in some databases and zero in others. So the client computes the product.

use super::bindings::{Binding, BindingKind, ParameterBindings};
use crate::dialect::Dialect;
use crate::error::Error;
use crate::key::KeyType;
use crate::tokenizer::{Token, TokenKind};

/// The `LIMIT` and `OFFSET` expressions that the client computes. `n` is an integer literal, and
/// `p` is a key part.
const ROW_COUNT_PATTERNS: [&str; 5] = ["n * ( p - 1 )", "( p - 1 ) * n", "n * p", "p * n", "p"];

/// The tokens that can precede a complete condition.
const CONDITION_PREFIXES: &str = "where and or not on having when (";

/// The tokens that cannot continue an expression.
const EXPRESSION_TERMINATORS: &str = ") , and or then else end as where group having window \
    order limit offset fetch row rows union intersect except join inner left right full cross for";

pub(super) const MYSQL_LIMIT_HINT: &str = "in LIMIT and OFFSET, MySQL supports only these \
    expressions of an integer part: {page}, 20 * {page} and 20 * ({page} - 1)";

/// The replacement for a sequence of tokens.
struct Rewrite {
    token_count: usize,
    part_index: usize,
    /// Contains a NUL character in place of each parameter.
    sql: String,
    /// One binding kind per parameter.
    kinds: Vec<BindingKind>,
}

/// Returns the text around the statement's parameters, and the binding of each parameter.
pub(super) fn rewrite_statement(
    tokens: &[Token],
    parts: &[(String, KeyType)],
    dialect: Dialect,
) -> Result<(Vec<String>, ParameterBindings), Error> {
    let fail = |message: String| Err(Error::config("query", message));
    let contains_text = |text: &str| tokens.iter().any(|token| token.text.contains(text));
    if contains_text("\0") {
        return fail("contains a NUL character".into());
    }
    let matcher = PatternMatcher::new(tokens, parts, dialect);
    let all_placeholders = matcher.placeholders.join(", ");
    let mut sql = String::new();
    let mut bindings = Vec::new();
    let mut is_compared_exactly = vec![false; parts.len()];
    let mut index = 0;
    while let Some(token) = matcher.tokens.get(index) {
        let equality = matcher.match_equality(index);
        if let Some(equality) = &equality {
            is_compared_exactly[equality.part_index] = true;
        }
        let rewrite = equality
            .or_else(|| matcher.match_row_count(index))
            .or_else(|| matcher.match_placeholder(index));
        if let Some(Rewrite { token_count, part_index, sql: replacement, kinds }) = rewrite {
            // With a text part, `01` and `x` would be distinct keys with the rows of page 1.
            if matches!(kinds[..], [BindingKind::RowCount { .. }])
                && parts[part_index].1 != KeyType::Integer
            {
                let placeholder = &matcher.placeholders[part_index];
                return fail(format!(
                    r#"uses {placeholder} in LIMIT or OFFSET; set type = "integer" on that part"#
                ));
            }
            sql += &replacement;
            bindings.extend(kinds.into_iter().map(|kind| Binding { part_index, kind }));
            index += token_count;
        } else if token.kind == TokenKind::Placeholder {
            return fail(format!("has {}, but the key's parts are {all_placeholders}", token.text));
        } else {
            sql += token.text;
            index += 1;
        }
        sql += &matcher.trailing_trivia[index - 1];
    }

    let mut inexact_parts = Vec::new();
    for (part_index, (name, key_type)) in parts.iter().enumerate() {
        let placeholder = &matcher.placeholders[part_index];
        let is_bound = bindings.iter().any(|binding| binding.part_index == part_index);
        if !is_bound && contains_text(placeholder) {
            return fail(format!(
                "has {placeholder} only in quotes or a comment; a bound parameter needs no quotes"
            ));
        }
        if is_bound && *key_type == KeyType::Text && !is_compared_exactly[part_index] {
            inexact_parts.push(name.clone());
        }
    }
    if bindings.is_empty() {
        return fail(format!("must use at least one of the key's parts: {all_placeholders}"));
    }
    let fragments = sql.split('\0').map(Into::into).collect();
    let part_types = parts.iter().map(|(_, key_type)| *key_type).collect();
    Ok((fragments, ParameterBindings::new(part_types, bindings, inexact_parts)))
}

/// Matches the rewritten patterns against a statement's tokens.
struct PatternMatcher<'a> {
    /// The tokens other than trivia, after one empty token that owns the leading trivia.
    tokens: Vec<Token<'a>>,
    /// The whitespace and comments after each of `tokens`.
    trailing_trivia: Vec<String>,
    parts: &'a [(String, KeyType)],
    /// `{name}` for each of `parts`.
    placeholders: Vec<String>,
    dialect: Dialect,
}

impl<'a> PatternMatcher<'a> {
    fn new(all_tokens: &[Token<'a>], parts: &'a [(String, KeyType)], dialect: Dialect) -> Self {
        let mut tokens = vec![Token { kind: TokenKind::Other, text: "" }];
        let mut trailing_trivia = vec![String::new()];
        for &token in all_tokens {
            if token.kind == TokenKind::Trivia {
                trailing_trivia[tokens.len() - 1] += token.text;
            } else {
                tokens.push(token);
                trailing_trivia.push(String::new());
            }
        }
        let placeholders = parts.iter().map(|(name, _)| format!("{{{name}}}")).collect();
        Self { tokens, trailing_trivia, parts, placeholders, dialect }
    }

    /// Returns the text of the token at `index`, or `""` past the end.
    fn get_text(&self, index: usize) -> &str {
        self.tokens.get(index).map_or("", |token| token.text)
    }

    /// Whether the token at `index` is one of the space-separated `candidates`, ignoring case.
    fn is_one_of(&self, index: usize, candidates: &str) -> bool {
        candidates.split(' ').any(|candidate| self.get_text(index).eq_ignore_ascii_case(candidate))
    }

    /// Returns the index of the key part whose placeholder is the token at `index`.
    fn find_part(&self, index: usize) -> Option<usize> {
        self.placeholders.iter().position(|placeholder| placeholder == self.get_text(index))
    }

    fn is_expression_end(&self, index: usize) -> bool {
        index >= self.tokens.len() || self.is_one_of(index, EXPRESSION_TERMINATORS)
    }

    /// Returns the index after the possibly qualified column name that starts at `index`.
    fn find_column_end(&self, index: usize) -> Option<usize> {
        let token = self.tokens.get(index)?;
        let is_identifier = matches!(token.kind, TokenKind::Word | TokenKind::QuotedIdentifier);
        // MySQL's `0b01` is tokenized as a word.
        if !is_identifier || token.text.starts_with(|c: char| c.is_ascii_digit()) {
            None
        } else if self.get_text(index + 1) == "." {
            self.find_column_end(index + 2)
        } else {
            Some(index + 1)
        }
    }

    /// Matches `column = {part}` or `{part} = column` as a complete condition.
    fn match_equality(&self, start: usize) -> Option<Rewrite> {
        if !self.is_one_of(start.checked_sub(1)?, CONDITION_PREFIXES) {
            return None;
        }
        let (part_index, column_range, operator_index, end) =
            if let Some(part_index) = self.find_part(start) {
                let column_end = self.find_column_end(start + 2)?;
                (part_index, start + 2..column_end, start + 1, column_end)
            } else {
                let column_end = self.find_column_end(start)?;
                (self.find_part(column_end + 1)?, start..column_end, column_end, column_end + 2)
            };
        if self.get_text(operator_index) != "=" || !self.is_expression_end(end) {
            return None;
        }
        let column: String = column_range.map(|index| self.get_text(index)).collect();
        let (sql, kinds) = match self.parts[part_index].1 {
            KeyType::Integer => return None,
            KeyType::Text => build_text_equality(&column, self.dialect),
            KeyType::Uuid => build_uuid_equality(&column, self.dialect),
        };
        Some(Rewrite { token_count: end - start, part_index, sql, kinds })
    }

    /// Whether the token at `index` is the comma of `LIMIT a, b`, rather than a comma after a
    /// subquery that ends in a `LIMIT`.
    fn is_limit_comma(&self, index: usize) -> bool {
        if self.get_text(index) != "," {
            return false;
        }
        let clause_start = (0..index).rfind(|&i| self.is_one_of(i, "limit select from by ,"));
        clause_start.is_some_and(|start| {
            let count_tokens = |text| (start..index).filter(|&i| self.get_text(i) == text).count();
            self.is_one_of(start, "limit") && count_tokens("(") == count_tokens(")")
        })
    }

    /// Matches one of [`ROW_COUNT_PATTERNS`] as a complete `LIMIT` or `OFFSET` expression.
    fn match_row_count(&self, start: usize) -> Option<Rewrite> {
        let previous = start.checked_sub(1)?;
        if !self.is_one_of(previous, "limit offset") && !self.is_limit_comma(previous) {
            return None;
        }
        ROW_COUNT_PATTERNS.iter().find_map(|pattern| {
            let mut multiplier = 1;
            let mut part_index = None;
            let mut end = start;
            for expected in pattern.split(' ') {
                match expected {
                    "n" => multiplier = self.get_text(end).parse().ok()?,
                    "p" => part_index = self.find_part(end),
                    _ if self.get_text(end) == expected => {}
                    _ => return None,
                }
                end += 1;
            }
            let part_index = part_index.filter(|_| self.is_expression_end(end))?;
            let first_page = pattern.contains('-').into();
            let kinds = vec![BindingKind::RowCount { multiplier, first_page }];
            Some(Rewrite { token_count: end - start, part_index, sql: " \0 ".into(), kinds })
        })
    }

    /// Matches a part's placeholder in any other position.
    fn match_placeholder(&self, index: usize) -> Option<Rewrite> {
        let part_index = self.find_part(index)?;
        let sql = match (self.parts[part_index].1, self.dialect) {
            // Without the cast the parameter has its column's type, and the value in
            // `id < {before}` may be outside that type's range.
            (KeyType::Integer, Dialect::Postgres) => " CAST(\0 AS bigint)",
            _ => " \0 ",
        };
        let kinds = vec![BindingKind::Value];
        Some(Rewrite { token_count: 1, part_index, sql: sql.into(), kinds })
    }
}

fn build_text_equality(column: &str, dialect: Dialect) -> (String, Vec<BindingKind>) {
    let binary_comparison = match dialect {
        Dialect::MySql => {
            format!("CAST(CONVERT({column} USING utf8mb4) AS BINARY) = CAST(\0 AS BINARY)")
        }
        Dialect::Postgres => format!("CAST({column} AS text) COLLATE \"C\" = \0"),
        Dialect::Sqlite => format!("CAST({column} AS TEXT) COLLATE BINARY = \0"),
    };
    (format!("({column} = \0 AND {binary_comparison})"), vec![BindingKind::Value; 2])
}

fn build_uuid_equality(column: &str, dialect: Dialect) -> (String, Vec<BindingKind>) {
    // MySQL does not use an index if a list has a value that the column cannot store.
    if dialect == Dialect::MySql {
        return (format!("({column} = \0)"), vec![BindingKind::UuidTextOrBytes]);
    }
    let mut kinds: Vec<_> = (0..4).map(BindingKind::UuidText).collect();
    if dialect == Dialect::Sqlite {
        kinds.push(BindingKind::UuidBytes);
    }
    (format!("({column} IN ({}))", vec!["\0"; kinds.len()].join(",")), kinds)
}
