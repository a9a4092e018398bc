//! Converts a composite key to the arguments of its statement.

use seawall::Parts;
use uuid::Uuid;

use crate::error::Error;
use crate::key::{KeyType, list_representations};

/// Maps the parts of a composite key to the parameters of a statement.
#[derive(Debug)]
pub(crate) struct ParameterBindings {
    part_types: Vec<KeyType>,
    /// One binding per parameter, in statement order.
    bindings: Vec<Binding>,
    inexact_parts: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Binding {
    pub part_index: usize,
    pub kind: BindingKind,
}

/// How a parameter's value is derived from its key part.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum BindingKind {
    /// The part's canonical value.
    Value,
    /// `multiplier * (part - first_page)`, for `LIMIT` or `OFFSET`.
    RowCount { multiplier: i64, first_page: i64 },
    /// The UUID representation at this index of [`list_representations`].
    UuidText(usize),
    /// A UUID's 16 bytes.
    UuidBytes,
    /// A UUID as text in the first statement, and as bytes in a second statement.
    UuidTextOrBytes,
}

/// A parameter's value.
pub(crate) enum Argument {
    Null,
    Integer(i64),
    /// Above `i64::MAX`, so outside the integer types of PostgreSQL and SQLite.
    #[cfg_attr(not(feature = "_network"), allow(dead_code))]
    Unsigned(u64),
    Text(String),
    UuidBytes(Uuid),
}

impl ParameterBindings {
    pub(super) fn new(
        part_types: Vec<KeyType>,
        bindings: Vec<Binding>,
        inexact_parts: Vec<String>,
    ) -> Self {
        Self { part_types, bindings, inexact_parts }
    }

    /// The text parts that the statement uses, but never as `column = {part}`.
    pub fn inexact_parts(&self) -> &[String] {
        &self.inexact_parts
    }

    /// Returns the SQL literal that replaces the parameter at `index` during validation.
    pub(super) fn get_validation_literal(&self, index: usize) -> &'static str {
        if matches!(self.bindings[index].kind, BindingKind::RowCount { .. }) { "0" } else { "NULL" }
    }

    /// Whether a key that has no rows needs a second statement, with its UUIDs bound as bytes.
    #[cfg(feature = "_network")]
    pub fn needs_uuid_bytes_retry(&self) -> bool {
        self.bindings.iter().any(|binding| binding.kind == BindingKind::UuidTextOrBytes)
    }

    /// Returns the arguments for `key`, or for validation if `key` is `None`. Returns `None` if
    /// the key cannot match any row.
    pub fn build_arguments(&self, key: Option<&str>, uuid_as_bytes: bool) -> Option<Vec<Argument>> {
        let Some(Parts(parts)) = key.map(Parts::of) else {
            let arguments = self.bindings.iter().map(|binding| match binding.kind {
                BindingKind::RowCount { .. } => Argument::Integer(0),
                _ => Argument::Null,
            });
            return Some(arguments.collect());
        };
        let build_argument = |&Binding { part_index, kind }: &Binding| {
            let key_type = self.part_types[part_index];
            let text = key_type.canonicalize(&parts[part_index])?;
            Some(match kind {
                BindingKind::RowCount { multiplier, first_page } => {
                    let page: i64 = text.parse().ok()?;
                    let row_count = page.checked_sub(first_page)?.checked_mul(multiplier)?;
                    (row_count >= 0).then_some(Argument::Integer(row_count))?
                }
                BindingKind::Value if key_type == KeyType::Integer => match text.parse() {
                    Ok(number) => Argument::Integer(number),
                    Err(_) => Argument::Unsigned(text.parse().ok()?),
                },
                BindingKind::UuidText(index) => {
                    Argument::Text(list_representations(&text, None).swap_remove(index))
                }
                BindingKind::UuidBytes => Argument::UuidBytes(text.parse().ok()?),
                BindingKind::UuidTextOrBytes if uuid_as_bytes => {
                    Argument::UuidBytes(text.parse().ok()?)
                }
                BindingKind::Value | BindingKind::UuidTextOrBytes => Argument::Text(text),
            })
        };
        self.bindings.iter().map(build_argument).collect()
    }

    /// A key with the wrong number of parts is a programming error, and must not be reported as
    /// not found.
    pub fn validate_part_count(&self, key: &str) -> Result<(), Error> {
        let actual = Parts::of(key).0.len();
        let expected = self.part_types.len();
        if actual == expected {
            return Ok(());
        }
        let message = format!("expects keys with {expected} parts, but a key has {actual}");
        Err(Error::config("query", message))
    }
}
