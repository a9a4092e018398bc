//! Key types, and the text representations of a key.

use uuid::Uuid;

/// The type of a query's keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyType {
    /// Bound as text. A row matches a key only if the stored value equals the key byte for
    /// byte, regardless of the column's collation.
    #[default]
    Text,
    /// A signed or unsigned 64-bit integer. A key outside the column's range is not found.
    Integer,
    /// A UUID, stored in lower or upper case, with or without hyphens, or as 16 bytes.
    Uuid,
}

/// Allows a single `KeyType` as the argument for a list of key part types.
impl AsRef<[Self]> for KeyType {
    fn as_ref(&self) -> &[Self] {
        std::slice::from_ref(self)
    }
}

impl KeyType {
    /// Returns the canonical form of `text`, or `None` if `text` is not a valid key of this type.
    pub(crate) fn canonicalize(self, text: &str) -> Option<String> {
        match self {
            Self::Text => Some(text.into()),
            Self::Integer => {
                let number: i128 = text.parse().ok()?;
                (i64::MIN.into()..=u64::MAX.into()).contains(&number).then(|| number.to_string())
            }
            Self::Uuid => Uuid::try_parse(text).ok().map(|uuid| uuid.to_string()),
        }
    }
}

/// Lists the representations of `key` that a text column may store. For a UUID, the first four
/// are upper and lower case with hyphens, then upper and lower case without hyphens.
pub(crate) fn list_representations(key: &str, key_type: Option<KeyType>) -> Vec<String> {
    let mut representations = Vec::new();
    if let Some(uuid) = parse_uuid(key, key_type) {
        let hyphenated = uuid.to_string();
        let simple = uuid.simple().to_string();
        representations =
            vec![hyphenated.to_uppercase(), hyphenated, simple.to_uppercase(), simple];
    }
    if !representations.iter().any(|representation| representation == key) {
        representations.push(key.into());
    }
    representations
}

/// Parses `key` as a UUID, if `key_type` is [`KeyType::Uuid`] or unknown (`None`).
pub(crate) fn parse_uuid(key: &str, key_type: Option<KeyType>) -> Option<Uuid> {
    match key_type {
        None | Some(KeyType::Uuid) => Uuid::try_parse(key).ok(),
        Some(KeyType::Text | KeyType::Integer) => None,
    }
}
