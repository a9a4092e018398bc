//! The stable encoding of a rule, which is an input to a cache's fingerprint in the checkpoint.
//!
//! Instances of different releases compare the fingerprint. If the encoding changed, an upgrade
//! would clear every cache and stall the feed for the duration of a rolling deploy. The encoding
//! therefore keeps the bytes of release 0.1.0.

/// Encodes a rule as `("table", ["column", ...], key_query_sql, tag_literals)`. Each of the last
/// two fields is `None` or `Some(...)`.
pub(crate) fn encode_rule(
    table: &str,
    columns: &[String],
    key_query_sql: Option<&str>,
    tag_literals: Option<&[String]>,
) -> String {
    format!(
        "({}, {}, {}, {})",
        encode_string(table),
        encode_list(columns),
        encode_option(key_query_sql.map(encode_string)),
        encode_option(tag_literals.map(encode_list)),
    )
}

fn encode_option(encoded: Option<String>) -> String {
    encoded.map_or_else(|| "None".to_owned(), |encoded| format!("Some({encoded})"))
}

fn encode_list(items: &[String]) -> String {
    let items: Vec<String> = items.iter().map(|item| encode_string(item)).collect();
    format!("[{}]", items.join(", "))
}

fn encode_string(text: &str) -> String {
    let mut encoded = String::from('"');
    for character in text.chars() {
        match character {
            '\0' => encoded.push_str(r"\0"),
            '\t' => encoded.push_str(r"\t"),
            '\n' => encoded.push_str(r"\n"),
            '\r' => encoded.push_str(r"\r"),
            '"' | '\\' => encoded.extend(['\\', character]),
            ' '..='~' => encoded.push(character),
            _ if character.is_ascii() => encoded.extend(character.escape_unicode()),
            // Non-printable and combining characters become `\u{...}`. The standard library's
            // Unicode tables classify them, as in release 0.1.0.
            _ => encoded.extend(character.escape_debug()),
        }
    }
    encoded.push('"');
    encoded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rule_encoding_matches_release_0_1_0() {
        let columns = ["a".to_owned(), "b".to_owned()];
        let tag_literals = ["user:".to_owned(), String::new()];
        assert_eq!(encode_rule("t", &[], None, None), r#"("t", [], None, None)"#);
        assert_eq!(
            encode_rule("shop.t", &columns, Some("SELECT {keys}"), Some(&tag_literals)),
            r#"("shop.t", ["a", "b"], Some("SELECT {keys}"), Some(["user:", ""]))"#
        );
    }

    #[test]
    fn string_escapes_match_release_0_1_0() {
        assert_eq!(encode_string("'\"\\\0\t\n\r"), r#""'\"\\\0\t\n\r""#);
        assert_eq!(encode_string("\x01\x7f"), r#""\u{1}\u{7f}""#);
        assert_eq!(encode_string("é商品🫖"), r#""é商品🫖""#);
        assert_eq!(encode_string("e\u{301}\u{a0}\u{200b}"), r#""e\u{301}\u{a0}\u{200b}""#);
    }
}
