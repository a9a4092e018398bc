//! The names and types of the parts of a cache's keys.

use seawall::Parts;
use seawall_sql::KeyType;

/// A key that is not composite has one part, named after the placeholder in the route.
#[derive(Clone, Default, PartialEq)]
pub struct KeySchema {
    names: Vec<String>,
    types: Vec<KeyType>,
}

impl KeySchema {
    pub fn add_part(&mut self, name: String, key_type: KeyType) {
        self.names.push(name);
        self.types.push(key_type);
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn types(&self) -> &[KeyType] {
        &self.types
    }

    pub fn is_composite(&self) -> bool {
        self.names.len() > 1
    }

    pub fn find_index(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|part_name| part_name == name)
    }

    pub fn find_type(&self, name: &str) -> Option<KeyType> {
        self.find_index(name).map(|index| self.types[index])
    }

    /// Returns the placeholders joined by `separator`, such as `{user}, {page}`.
    pub fn format_placeholders(&self, separator: &str) -> String {
        let placeholders: Vec<_> = self.names.iter().map(|name| format!("{{{name}}}")).collect();
        placeholders.join(separator)
    }

    pub fn split_key(&self, key: &str) -> Vec<String> {
        if self.is_composite() { Parts::of(key).0 } else { vec![key.into()] }
    }
}
