//! The text that identifies what a cache's loader returns.
//!
//! The library stores a hash of this text with each entry in Redis, and treats an entry with a
//! different hash as a miss. The encoding must not change, or two releases would stop sharing
//! entries during a rolling deploy.

use seawall_sql::{KeyType, Rows};

use crate::config::{CacheConfig, LoaderConfig, OriginUrl};

/// Encodes every setting that determines the contents of a value, separated by NUL.
///
/// The origin's host and credentials are omitted, because they may differ between instances that
/// share entries.
pub fn encode_loader_fingerprint(cache: &CacheConfig, origin_url: &OriginUrl) -> String {
    let mut fields = match (&cache.loader, origin_url) {
        (LoaderConfig::Sql { query, key_column, rows }, _) => vec![
            "sql".into(),
            query.clone(),
            encode_optional_string(key_column.as_deref()),
            encode_rows(*rows).into(),
            encode_list(cache.key_schema.types(), |&key_type| encode_key_type(key_type).into()),
        ],
        (LoaderConfig::Http(path), OriginUrl::Http(url)) => {
            vec!["http".into(), url.path().into(), path.to_string()]
        }
        (LoaderConfig::Http(_), OriginUrl::Sql(_)) => {
            unreachable!("only a cache with an HTTP origin has a `path`")
        }
    };
    fields.push(encode_list(cache.key_schema.names(), |name| encode_string(name)));
    fields.push(encode_list(&cache.tags, |tag| encode_string(&tag.to_string())));
    fields.join("\0")
}

fn encode_rows(rows: Rows) -> &'static str {
    match rows {
        Rows::One => "One",
        Rows::Many => "Many",
    }
}

fn encode_key_type(key_type: KeyType) -> &'static str {
    match key_type {
        KeyType::Text => "Text",
        KeyType::Integer => "Integer",
        KeyType::Uuid => "Uuid",
    }
}

fn encode_list<T>(items: &[T], encode_item: impl Fn(&T) -> String) -> String {
    let encoded_items: Vec<_> = items.iter().map(encode_item).collect();
    format!("[{}]", encoded_items.join(", "))
}

fn encode_optional_string(text: Option<&str>) -> String {
    match text {
        Some(text) => format!("Some({})", encode_string(text)),
        None => "None".into(),
    }
}

fn encode_string(text: &str) -> String {
    let mut encoded = String::from('"');
    for character in text.chars() {
        match character {
            '"' => encoded.push_str(r#"\""#),
            '\\' => encoded.push_str(r"\\"),
            '\0' => encoded.push_str(r"\0"),
            '\t' => encoded.push_str(r"\t"),
            '\n' => encoded.push_str(r"\n"),
            '\r' => encoded.push_str(r"\r"),
            ' '..='~' => encoded.push(character),
            // Writes `\u{HEX}` for an unprintable or combining character. This classification
            // comes from the Unicode tables of the standard library, as it did in release 0.1.0.
            _ => encoded.extend(character.escape_debug()),
        }
    }
    encoded.push('"');
    encoded
}

/// The expected values are the fingerprints of release 0.1.0.
#[cfg(test)]
mod tests {
    use std::env::VarError;
    use std::path::Path;

    use super::*;
    use crate::config::ConfigFile;

    fn encode_fingerprint(url: &str, settings: &str) -> String {
        let text = format!("origin.a.url = '{url}'\n[cache.a]\norigin = 'a'\n{settings}");
        let file = ConfigFile::parse("test", Path::new(""), &text, &|_| Err(VarError::NotPresent));
        let config = file.unwrap().config;
        encode_loader_fingerprint(&config.caches["a"], &config.origins["a"].url)
    }

    #[test]
    fn single_key_sql_fingerprint_matches_release_0_1_0() {
        let settings = "route = '/{id}'\nkey.type = 'integer'\nkey_column = 'id'
            query = ' SELECT * FROM t WHERE id IN ({keys}) '";
        assert_eq!(
            encode_fingerprint("sqlite://shop.db", settings),
            "sql\0SELECT * FROM t WHERE id IN ({keys})\0Some(\"id\")\0One\0[Integer]\0[\"id\"]\0[]"
        );
    }

    #[test]
    fn composite_key_sql_fingerprint_matches_release_0_1_0() {
        let settings = "route = '/{b}/{a}'\nkey = [{ name = 'a', type = 'uuid' }, { name = 'b' }]
            query = 'SELECT {a}, {b}'\nrows = 'many'\ntags = ['a:{a}', 'all']";
        assert_eq!(
            encode_fingerprint("sqlite://shop.db", settings),
            "sql\0SELECT {a}, {b}\0None\0Many\0[Uuid, Text]\0[\"a\", \"b\"]\0[\"a:{a}\", \"all\"]"
        );
    }

    #[test]
    fn http_fingerprint_matches_release_0_1_0_and_omits_host_and_credentials() {
        let settings = "route = '/{id}'\npath = '/pages/{id}?a=b'";
        assert_eq!(
            encode_fingerprint("http://app:secret@127.0.0.1:1/v2/", settings),
            "http\0/v2/\0/pages/{id}?a=b\0[\"id\"]\0[]"
        );
    }

    #[test]
    fn string_escapes_match_release_0_1_0() {
        assert_eq!(
            encode_string("'\"\\\0\t\n\r\u{1b}\u{7f} é页🌊e\u{301}\u{a0}\u{200b}"),
            r#""'\"\\\0\t\n\r\u{1b}\u{7f} é页🌊e\u{301}\u{a0}\u{200b}""#
        );
    }
}
