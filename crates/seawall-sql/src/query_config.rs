//! The configuration of a query, as drivers use it.

use crate::error::Error;
use crate::key::KeyType;
use crate::template::Template;

/// The number of rows per key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rows {
    /// The value is a JSON object. A key with no row is not found, and a key with more than one
    /// row fails.
    #[default]
    One,
    /// The value is a JSON array in the query's row order, or `[]` if the key has no rows.
    Many,
}

#[derive(Debug)]
pub(crate) struct QueryConfig {
    pub template: Template,
    /// Empty for a composite key.
    pub key_column: String,
    pub key_type: KeyType,
    pub rows: Rows,
    pub max_bytes: usize,
}

impl QueryConfig {
    /// An aggregate without `GROUP BY` would assign the data of a whole batch to one key, and
    /// report the other keys as not found. Drivers detect such a query by running it with no
    /// keys, when it still returns a row, with a NULL key.
    pub fn missing_group_by_error(&self) -> Error {
        self.template.config_error(format!(
            "would aggregate the rows of different keys; add GROUP BY {}",
            self.key_column
        ))
    }

    /// Returns the index of the key column in `columns`, and fails on a duplicate column name.
    /// A composite key has no key column, because each of its statements loads a single key.
    pub fn find_key_index(&self, columns: &[impl AsRef<str>]) -> Result<Option<usize>, Error> {
        let columns: Vec<&str> = columns.iter().map(AsRef::as_ref).collect();
        for (index, name) in columns.iter().enumerate() {
            if columns[..index].contains(name) {
                let message = format!("has two columns named `{name}`; rename one with AS");
                return Err(Error::config("query", message));
            }
        }
        if self.template.is_composite() {
            return Ok(None);
        }
        let key_index = columns.iter().position(|name| *name == self.key_column).or_else(|| {
            columns.iter().position(|name| name.eq_ignore_ascii_case(&self.key_column))
        });
        key_index.map(Some).ok_or_else(|| {
            let message = format!("must be one of the query's columns: {}", columns.join(", "));
            Error::config("key_column", message)
        })
    }
}
