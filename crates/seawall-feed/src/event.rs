//! The change events that every connector produces.

use std::time::Instant;

/// A table that at least one rule names, with every column that the table's rules read.
#[derive(Clone, Debug)]
pub(crate) struct CapturedTable {
    /// The name as the user wrote it: `product` or `shop.product`.
    pub name: String,
    pub columns: Vec<String>,
}

/// The value of a captured column in one row image.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ColumnValue {
    Null,
    /// Decimal digits, plain text, a UUID, or another representation that `key_format` supports.
    Text(String),
    /// The log does not contain the value, so every cache that depends on the column is cleared.
    Unknown,
}

impl ColumnValue {
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// The reason that a feed cannot determine which keys changed, and clears caches instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(not(all(feature = "mysql", feature = "postgres")), allow(dead_code))]
pub(crate) enum ClearReason {
    OffsetReset,
    SchemaChange,
    Truncate,
    StatementFormat,
    DecodeError,
    MissingColumn,
    TooManyRows,
}

/// An event in a change stream. `table_index` is an index into the list of [`CapturedTable`]s.
#[derive(Debug, PartialEq)]
pub(crate) enum ChangeEvent {
    /// One row image, with a value for each captured column. An update produces the old image and
    /// the new image. **The row's commit is already visible to new queries.**
    Row { table_index: usize, values: Vec<ColumnValue> },
    /// Any row of the table may have changed, for example after a `TRUNCATE`, a schema change or
    /// an undecodable message.
    TableChanged { table_index: usize, reason: ClearReason },
    /// The connector's serialized position. A stream that resumes at this offset produces every
    /// change that follows this event.
    Offset(String),
    /// The stream has produced every commit that was visible at this time.
    Watermark(Instant),
}

impl ChangeEvent {
    /// Returns a [`TableChanged`](Self::TableChanged) event for each of `table_indexes`.
    #[cfg(any(feature = "kafka", feature = "mysql", feature = "postgres"))]
    pub fn for_changed_tables(
        table_indexes: impl IntoIterator<Item = usize>,
        reason: ClearReason,
    ) -> impl Iterator<Item = Self> {
        table_indexes.into_iter().map(move |table_index| Self::TableChanged { table_index, reason })
    }
}
