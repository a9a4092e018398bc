//! Checks whether an SQL statement may refer to a table, without parsing the statement.

/// Returns whether `statement` contains `identifier` as a whole word, ignoring case.
///
/// False positives are possible, for example for a column with the same name. False negatives are
/// not.
pub(crate) fn may_contain_identifier(statement: &str, identifier: &str) -> bool {
    // A text search would miss the identifier in two cases: the statement doubles each quote in
    // the identifier, or the statement was in another character set and was decoded lossily.
    let is_lossy = !identifier.is_ascii() && statement.contains(char::REPLACEMENT_CHARACTER);
    if identifier.contains(['`', '"']) || is_lossy {
        return true;
    }
    let statement = statement.to_lowercase();
    let identifier = identifier.to_lowercase();
    let is_word_character = |character: char| character.is_ascii_alphanumeric() || character == '_';
    statement.match_indices(&identifier).any(|(start, _)| {
        !statement[..start].ends_with(is_word_character)
            && !statement[start + identifier.len()..].starts_with(is_word_character)
    })
}

#[cfg(test)]
mod tests {
    use super::may_contain_identifier;

    #[test]
    fn identifier_matches_only_as_a_whole_word() {
        assert!(may_contain_identifier("rename table `PRODUCT` to x", "product"));
        assert!(may_contain_identifier("TRUNCATE shop.product", "Product"));
        assert!(!may_contain_identifier("ALTER TABLE _product_gho ADD product_id INT", "product"));
    }

    #[test]
    fn non_ascii_identifier_matches_a_lossily_decoded_statement() {
        let statement = String::from_utf8_lossy(b"TRUNCATE \xc9\xcc\xc6\xb7");
        assert!(may_contain_identifier(&statement, "商品"));
        assert!(!may_contain_identifier(&statement, "product"));
    }
}
