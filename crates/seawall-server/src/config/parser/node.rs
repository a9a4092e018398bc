//! The configuration as a tree in which every node has its setting path.

use std::fmt::Display;

use crate::config::error::{SettingError, SettingPath};

/// A scalar, a list or a table.
#[derive(Clone)]
pub struct ConfigNode {
    path: SettingPath,
    value: NodeValue,
}

#[derive(Clone)]
pub enum NodeValue {
    Text(String),
    Integer(i128),
    Float(f64),
    Boolean(bool),
    List(Vec<ConfigNode>),
    Table(Vec<(String, ConfigNode)>),
}

/// A type that a setting can be converted to.
pub trait FromNode: Sized {
    fn from_node(node: &ConfigNode) -> Result<Self, SettingError>;
}

impl ConfigNode {
    pub(super) fn new(path: SettingPath, value: NodeValue) -> Self {
        Self { path, value }
    }

    pub fn path(&self) -> &SettingPath {
        &self.path
    }

    pub fn value(&self) -> &NodeValue {
        &self.value
    }

    /// `message` is the predicate of a sentence whose subject is the name of the setting.
    pub fn error(&self, message: impl Display) -> SettingError {
        self.path.error(message)
    }

    /// Creates an error for the setting `key` of this table, which need not be in the file.
    pub fn error_at(&self, key: &str, message: impl Display) -> SettingError {
        self.path.join(key).error(message)
    }

    pub fn entries(&self) -> Result<&[(String, Self)], SettingError> {
        match &self.value {
            NodeValue::Table(entries) => Ok(entries),
            _ => Err(self.error("must be a table: a [section], or { name = value }")),
        }
    }

    /// Returns the items of a list. Any other node is treated as a list of one item.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            NodeValue::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn child(&self, key: &str) -> Option<&Self> {
        let NodeValue::Table(entries) = &self.value else { return None };
        entries.iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    /// Returns the [`Self::items`] of the child `key`, or no items if the child is missing.
    pub fn child_items(&self, key: &str) -> &[Self] {
        self.child(key).map_or(&[], Self::items)
    }

    /// Fails unless this node is a table and all of its keys are in `known_keys`.
    pub fn reject_unknown_keys(&self, known_keys: &[&str]) -> Result<(), SettingError> {
        let unknown = self.entries()?.iter().find(|(key, _)| !known_keys.contains(&key.as_str()));
        let Some((key, node)) = unknown else { return Ok(()) };
        let edit_distance = |name: &str| strsim::damerau_levenshtein(&key.to_lowercase(), name);
        let suggestion = known_keys
            .iter()
            .min_by_key(|name| edit_distance(name))
            .filter(|name| edit_distance(name) <= name.len().div_ceil(3));
        Err(node.error(match suggestion {
            Some(name) => format!("is not a setting; did you mean `{name}`?"),
            None => {
                format!("is not a setting; remove it, or use one of: {}", known_keys.join(", "))
            }
        }))
    }

    pub fn get<T: FromNode>(&self, key: &str) -> Result<Option<T>, SettingError> {
        self.child(key).map(T::from_node).transpose()
    }

    /// Like [`Self::get`], but fails if `key` is missing. The error shows `example`, a TOML value.
    pub fn require<T: FromNode>(&self, key: &str, example: &str) -> Result<T, SettingError> {
        self.get(key)?
            .ok_or_else(|| self.error_at(key, format!("is missing; add {key} = {example}")))
    }
}
