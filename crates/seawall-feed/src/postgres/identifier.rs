//! Converts the names of feeds, tables and columns to PostgreSQL identifiers.

use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

/// A longer feed name is truncated, so that a slot name fits in 63 bytes.
const MAX_FEED_NAME_LENGTH: usize = 40;

/// Returns the name of the feed's publication, which is also the prefix of the feed's slot names.
/// The objects outlive an upgrade, so the name must be the same in every release.
pub(super) fn build_publication_name(feed_name: &str) -> String {
    // A slot name may contain only lowercase letters, digits and `_`.
    let normalized: String =
        feed_name.to_lowercase().replace('-', "_").chars().take(MAX_FEED_NAME_LENGTH).collect();
    if normalized == feed_name {
        format!("seawall_{normalized}")
    } else {
        format!("seawall_{normalized}_x{:08x}", xxh3_64(feed_name.as_bytes()) as u32)
    }
}

/// The treatment of unquoted characters in a name. A lookup tries `Exact` before `Folded`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NameCase {
    Exact,
    /// Converted to lowercase, as in SQL.
    Folded,
}

/// Quotes each part of the table name `name`, for `to_regclass`.
pub(super) fn quote_table_name(name: &str, case: NameCase) -> String {
    let parts = parse_name(name, Some('.'), case);
    parts.iter().map(|part| format!("\"{}\"", part.replace('"', "\"\""))).join(".")
}

/// Returns the index in `columns` of the column that a rule calls `name`.
pub(super) fn find_column(name: &str, columns: &[String]) -> Option<usize> {
    [NameCase::Exact, NameCase::Folded].into_iter().find_map(|case| {
        let parts = parse_name(name, None, case);
        columns.iter().position(|column| *column == parts[0])
    })
}

/// Splits `name` at each unquoted `separator`, and removes the quotes. Returns at least one part.
fn parse_name(name: &str, separator: Option<char>, case: NameCase) -> Vec<String> {
    let mut parts = Vec::new();
    let mut part = String::new();
    let mut is_quoted = false;
    let mut characters = name.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' if is_quoted && characters.next_if_eq(&'"').is_some() => part.push('"'),
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => part.push(character),
            _ if Some(character) == separator => parts.push(std::mem::take(&mut part)),
            _ if case == NameCase::Folded => part.push(character.to_ascii_lowercase()),
            _ => part.push(character),
        }
    }
    parts.push(part);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn publication_name_matches_release_0_1_0() {
        assert_eq!(build_publication_name("my_shop"), "seawall_my_shop");
        assert_eq!(build_publication_name("My-Shop"), "seawall_my_shop_x441fe8ba");
        let longest = "x".repeat(40);
        assert_eq!(build_publication_name(&longest), format!("seawall_{longest}"));
        assert!(
            build_publication_name(&"x".repeat(41)).starts_with(&format!("seawall_{longest}_x"))
        );
    }

    #[test]
    fn publication_name_is_unique_and_leaves_space_for_a_slot_number() {
        assert_ne!(build_publication_name("my-shop"), build_publication_name("My-Shop"));
        assert!(build_publication_name(&"x".repeat(128)).len() + "_9999".len() <= 63);
    }

    #[test]
    fn quotes_preserve_case_and_dots() {
        assert_eq!(quote_table_name("Shop.Item", NameCase::Exact), r#""Shop"."Item""#);
        assert_eq!(quote_table_name("Shop.Item", NameCase::Folded), r#""shop"."item""#);
        assert_eq!(quote_table_name(r#"Shop."A.""b""#, NameCase::Folded), r#""shop"."A.""b""#);
        let columns = ["id".into(), "ID".into(), "a.b".into()];
        assert_eq!(["ID", "Id", "a.b"].map(|name| find_column(name, &columns).unwrap()), [1, 0, 2]);
        assert_eq!(find_column(r#""Id""#, &columns), None);
    }
}
