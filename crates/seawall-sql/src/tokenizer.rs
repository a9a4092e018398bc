//! Splits SQL into tokens with `sqlparser`'s tokenizer.
//!
//! Each token is a slice of the input, and the tokens concatenate to the input. So the statement
//! that the database receives is built from the user's text, never from `sqlparser`'s output.
//! Tokenizing cannot fail, because only the database decides whether a statement is valid.

use std::any::TypeId;

use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Location, Token as ParserToken, TokenWithSpan, Tokenizer};

use crate::dialect::Dialect;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TokenKind {
    /// Whitespace or a comment, including MySQL's `/*! */` and `/*+ */` comments.
    Trivia,
    /// A keyword or an unquoted identifier.
    Word,
    /// Includes MySQL's double-quoted strings, which are identifiers under `ANSI_QUOTES`.
    QuotedIdentifier,
    String,
    /// `{keys}`, or `{name}` for a part of a composite key.
    Placeholder,
    /// A number, an operator, punctuation, or an unterminated quote with the rest of the input.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
}

pub(crate) fn tokenize(sql: &str, dialect: Dialect) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut remaining = sql;
    while !remaining.is_empty() {
        let mut parser_tokens = run_tokenizer(remaining, dialect).into_iter();
        loop {
            let parser_token = parser_tokens.next();
            let token = correct_token(remaining, parser_token, dialect);
            tokens.push(token);
            remaining = &remaining[token.text.len()..];
            // A correction invalidates the following tokens, so the tokenizer restarts here.
            if remaining.is_empty() || parser_token != Some(token) {
                break;
            }
        }
    }
    tokens
}

/// Returns the token at the start of `sql`, which is never empty. `parser_token` is the token
/// that `sqlparser` read there, or `None` if `sqlparser` reported an error.
fn correct_token<'a>(sql: &'a str, parser_token: Option<Token<'a>>, dialect: Dialect) -> Token<'a> {
    let take_prefix = |kind, length: usize| Token { kind, text: &sql[..length] };
    if let Some(name) = seawall::Template::name_at(sql) {
        return take_prefix(TokenKind::Placeholder, name.len() + "{}".len());
    }
    // `sqlparser` rejects valid `E''` strings such as `E'\xC3\xA9'` while decoding them. They end
    // by the same rule as MySQL's strings, which `sqlparser` can read without decoding.
    if dialect == Dialect::Postgres && matches!(sql.as_bytes(), [b'E' | b'e', b'\'', ..]) {
        return match run_tokenizer(&sql[1..], Dialect::MySql).first() {
            Some(string) => take_prefix(TokenKind::String, 1 + string.text.len()),
            None => take_prefix(TokenKind::Other, sql.len()),
        };
    }
    match parser_token {
        // `sqlparser` reads operators greedily, but `||/*` is `||` and a comment, not `||/`.
        Some(Token { kind: TokenKind::Other, text })
            if text.len() > 1
                && let [b'/', b'*', ..] | [b'-', b'-', ..] = sql.as_bytes()[text.len() - 1..] =>
        {
            take_prefix(TokenKind::Other, text.len() - 1)
        }
        Some(token) => token,
        // `sqlparser` rejects `._` after a parenthesis, as in `(address)._zip`.
        None if sql.starts_with('.') => take_prefix(TokenKind::Other, 1),
        // Every other error is an unterminated quote.
        None => take_prefix(TokenKind::Other, sql.len()),
    }
}

/// Returns `sqlparser`'s tokens as slices of `sql`, up to the first error.
fn run_tokenizer(sql: &str, dialect: Dialect) -> Vec<Token<'_>> {
    // The databases treat every non-ASCII character as a letter, but `sqlparser` does not in a
    // dollar-quote tag or after `--`. Substitution preserves locations, which count characters.
    // The final newline makes a trailing `--` a comment in MySQL.
    let to_letter = |c: char| if c.is_ascii() || c.is_alphanumeric() { c } else { 'ø' };
    let input: String = sql.chars().map(to_letter).chain(['\n']).collect();
    let mut parser_tokens = Vec::new();
    Tokenizer::new(&LexicalRules(dialect), &input)
        .with_unescape(false)
        .tokenize_with_location_into_buf(&mut parser_tokens)
        .ok();

    let mut location = Location::new(1, 1);
    let mut chars = sql.chars();
    let slice_token = |TokenWithSpan { token, span }| {
        let start = chars.as_str();
        while location < span.end
            && let Some(c) = chars.next()
        {
            location = if c == '\n' {
                Location::new(location.line + 1, 1)
            } else {
                Location::new(location.line, location.column + 1)
            };
        }
        let text = &start[..start.len() - chars.as_str().len()];
        Token { kind: classify_token(&token), text }
    };
    parser_tokens.into_iter().map(slice_token).collect()
}

fn classify_token(token: &ParserToken) -> TokenKind {
    match token {
        ParserToken::Whitespace(_) => TokenKind::Trivia,
        ParserToken::Word(word) if word.quote_style.is_none() => TokenKind::Word,
        ParserToken::Word(_) | ParserToken::DoubleQuotedString(_) => TokenKind::QuotedIdentifier,
        ParserToken::SingleQuotedString(_) | ParserToken::DollarQuotedString(_) => {
            TokenKind::String
        }
        _ => TokenKind::Other,
    }
}

/// The rules that determine where words, quotes and comments end.
///
/// `sqlparser`'s own dialects do not preserve the source. Its MySQL dialect expands `/*! */`
/// comments into tokens with wrong locations. Its PostgreSQL dialect reads a comment that follows
/// an operator, as in `>=/* */`, as part of the operator.
#[derive(Debug)]
struct LexicalRules(Dialect);

impl sqlparser::dialect::Dialect for LexicalRules {
    /// `sqlparser` ends a `--` comment at a carriage return only for PostgreSQL's type id.
    fn dialect(&self) -> TypeId {
        match self.0 {
            Dialect::Postgres => TypeId::of::<PostgreSqlDialect>(),
            Dialect::MySql | Dialect::Sqlite => TypeId::of::<Self>(),
        }
    }

    fn is_identifier_start(&self, c: char) -> bool {
        match c {
            // In PostgreSQL, `$` starts a parameter or a dollar-quoted string.
            '$' => self.0 != Dialect::Postgres,
            _ => c.is_ascii_alphabetic() || c == '_' || !c.is_ascii(),
        }
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii()
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        match self.0 {
            Dialect::MySql => c == '`',
            Dialect::Postgres => c == '"',
            Dialect::Sqlite => matches!(c, '"' | '`' | '['),
        }
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        self.0 == Dialect::MySql
    }

    fn supports_numeric_prefix(&self) -> bool {
        self.0 == Dialect::MySql
    }

    fn supports_hash_comment(&self) -> bool {
        self.0 == Dialect::MySql
    }

    fn requires_single_line_comment_whitespace(&self) -> bool {
        self.0 == Dialect::MySql
    }

    fn supports_nested_comments(&self) -> bool {
        self.0 == Dialect::Postgres
    }

    /// SQLite accepts an unterminated comment. The other databases report the error themselves.
    fn supports_unterminated_block_comments(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Dialect::{MySql, Postgres, Sqlite};

    fn collect_texts(sql: &str, dialect: Dialect, kind: TokenKind) -> Vec<&str> {
        let tokens = tokenize(sql, dialect);
        assert_eq!(tokens.iter().map(|token| token.text).collect::<String>(), sql);
        tokens.iter().filter(|token| token.kind == kind).map(|token| token.text).collect()
    }

    /// Asserts that each prefix contains no placeholder, and does not hide a following one.
    fn assert_no_placeholders(dialect: Dialect, prefixes: &[&str]) {
        for prefix in prefixes {
            let sql = format!("{prefix}{{real}} '{{no}}'");
            let placeholders = collect_texts(&sql, dialect, TokenKind::Placeholder);
            assert_eq!(placeholders, ["{real}"], "{dialect:?}: {sql:?}");
        }
    }

    #[test]
    fn standard_quotes_and_comments_hide_placeholders() {
        for dialect in [MySql, Postgres, Sqlite] {
            let prefixes = [
                "'{no}' 'it''s {no}' '' N'{no}' x'00'",
                r#""{no}" "a""{no}" "it's""#,
                "/* {no} it's */ /**/ /***/ /*/ {no} */",
                "-- {no} it's\n",
                "-- {no}\r\n'a\r\n{no}'\r\n\r\n",
                "'海 {no} 🌊' é海🌊\u{a0} /* 🌊\n{no} */ e\u{301}",
                "a ||/* it's {no} */ b |/* ' */ c >=/* ' */ d */* ' */ e ||-- ' {no}\n",
                "{ no } {} {no no} {",
                "(a)._b 1._c 1_000 1__0 0x 0b2 1e 1e+",
                "? ?1 :name @name @@name $1 \\ \0 ",
            ];
            assert_no_placeholders(dialect, &prefixes);
        }
    }

    #[test]
    fn postgres_quotes_comments_and_operators() {
        let prefixes = [
            "$$ it's {no} $$",
            "$a$ $$ {no} $b$ ' $a$",
            "$海$ ' {no} $海$ $🌊$ ' {no} $🌊$",
            "$$$$ a$b$ a$$ ",
            "/* /* {no} */ ' {no} */",
            r"'\' '{no}\'",
            r"E'\'{no}' e'''\'{no}' E'\\'",
            r"E'\xC3\xA9 {no}' E'\303\251' E'\uD83C\uDF0A\' {no}'",
            r"type'\' date'\'",
            r"U&'\0041 {no}' U&'\ !0041' UESCAPE '!' B'01'",
            "a ?| b ?& c ? d #> e #>> '{no}' #- f @> g <@ h @? i # ",
            "a #>>/* ' */ b ?|-- ' {no}\n c #-- ' {no}\n d ->>-- '\n",
            "a[1] ` [",
            "--{no}\r",
            "COPY t FROM STDIN; \n",
        ];
        assert_no_placeholders(Postgres, &prefixes);
    }

    #[test]
    fn mysql_quotes_and_comments() {
        let prefixes = [
            r"'it\'s {no}' '\\' N'\'{no}' _utf8mb4'\'{no}'",
            r#""\"{no}" "\\""#,
            r"`{no}` `a``'{no}` `\`",
            "#{no} it's\n",
            "# \r {no}\r\n",
            "--\t{no}\n 1--",
            "1--\u{a0}",
            "/*! STRAIGHT_JOIN {no} */ /*!50110 ' */ /*!*/ /*M!100100 {no} */",
            "/*+ MAX_EXECUTION_TIME(10) {no} ' */",
            "/* /* {no} */",
            "$$ $a$ [ @'{no}' @`{no}` a->>'$.b' ",
        ];
        assert_no_placeholders(MySql, &prefixes);
    }

    #[test]
    fn sqlite_quotes_and_comments() {
        let prefixes = [
            "[{no}] [it's] [a\"b]",
            "`{no}` `it's`",
            r#"'\' "\" E'\'"#,
            "/* /* {no} */",
            "--{no}\r{no}\n",
            "$$ $a$ # ",
        ];
        assert_no_placeholders(Sqlite, &prefixes);
    }

    #[test]
    fn placeholder_names_are_not_tokenized_as_sql() {
        for dialect in [MySql, Postgres, Sqlite] {
            let sql = "{a--b}{1e}{海}{{e}'{no}'{_0-}";
            let placeholders = collect_texts(sql, dialect, TokenKind::Placeholder);
            assert_eq!(placeholders, ["{a--b}", "{1e}", "{海}", "{e}", "{_0-}"]);
        }
    }

    #[test]
    fn unterminated_quote_extends_to_the_end() {
        for (dialect, opener) in [
            (MySql, "'"),
            (MySql, "`"),
            (Postgres, "\""),
            (Postgres, "E'\\'"),
            (Postgres, "$a$"),
            (Postgres, "/* /* */"),
            (Sqlite, "["),
            (Sqlite, "/*"),
        ] {
            let sql = format!("{{real}} {opener} {{no}}");
            assert_eq!(collect_texts(&sql, dialect, TokenKind::Placeholder), ["{real}"], "{sql}");
        }
    }

    #[test]
    fn words_exclude_quotes_and_comments() {
        let sql = "SELECT 'limit', `over`, 1limit, a$b /*! limit */ FROM 海";
        let words = collect_texts(sql, MySql, TokenKind::Word);
        assert_eq!(words, ["SELECT", "1limit", "a$b", "FROM", "海"]);
    }

    #[test]
    fn random_input_is_split_without_loss() {
        let fragments: Vec<_> =
            "' \" ` \\ $ e E x N 1 0 . _ - # | @ ; /* /*! */ [ ] \n \r 海 🌊 { } {keys}"
                .split(' ')
                .chain([" "])
                .collect();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let sql: String = (0..12).map(|_| fragments[rng.usize(..fragments.len())]).collect();
            for dialect in [MySql, Postgres, Sqlite] {
                let texts: Vec<_> =
                    tokenize(&sql, dialect).iter().map(|token| token.text).collect();
                assert_eq!(texts.concat(), sql);
                assert!(!texts.contains(&""), "{dialect:?}: {texts:?}");
            }
        }
    }
}
