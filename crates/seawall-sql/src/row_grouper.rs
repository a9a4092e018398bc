//! Groups result rows by key and serializes them as JSON. An invalid row fails only its own key.

use std::collections::HashMap;

use crate::error::Error;
use crate::key::KeyType;
use crate::query_config::{QueryConfig, Rows};
use crate::value::{Row, Value, append_json};

/// Spare bytes added to the capacity hint, because rows differ slightly in length.
const CAPACITY_MARGIN: usize = 16;

/// One key's JSON, `None` if the key was not found, or the key's error.
pub(crate) type KeyResult = Result<Option<Vec<u8>>, Error>;

/// Accumulates the JSON of each key of one load, across the load's statements.
pub(crate) struct RowGrouper<'a> {
    config: &'a QueryConfig,
    keys: &'a [String],
    /// The partial JSON or the error of each key, in the order of `keys`.
    buffers: Vec<Result<Vec<u8>, Error>>,
    failure_count: usize,
    /// The initial capacity of the next buffer, estimated from the previous key's first row.
    capacity_hint: usize,
    /// The keys of the current statement, with their indexes in `keys`. Through a collation, a
    /// statement may also return rows of the load's other keys. Those rows are skipped, because
    /// the statements of the other keys return them again.
    statement_keys: HashMap<&'a str, usize>,
    key_column_index: Option<usize>,
    columns: Vec<JsonField>,
}

struct JsonField {
    name: String,
    /// The JSON before the value: `{"name":` or `,"name":`.
    prefix: Vec<u8>,
}

impl<'a> RowGrouper<'a> {
    /// `keys` must be distinct and canonical.
    pub fn new(config: &'a QueryConfig, keys: &'a [String]) -> Self {
        Self {
            config,
            keys,
            buffers: vec![Ok(Vec::new()); keys.len()],
            failure_count: 0,
            capacity_hint: 0,
            statement_keys: HashMap::new(),
            key_column_index: None,
            columns: Vec::new(),
        }
    }

    /// Starts the result set of a statement that loads the keys at `key_indexes`.
    pub fn begin_result_set(
        &mut self,
        key_indexes: &[usize],
        column_names: &[&str],
    ) -> Result<(), Error> {
        self.statement_keys =
            key_indexes.iter().map(|&index| (self.keys[index].as_str(), index)).collect();
        self.key_column_index = self.config.find_key_index(column_names)?;
        self.columns.clear();
        for &name in column_names {
            let mut prefix = vec![if self.columns.is_empty() { b'{' } else { b',' }];
            append_json(&mut prefix, name);
            prefix.push(b':');
            self.columns.push(JsonField { name: name.into(), prefix });
        }
        Ok(())
    }

    /// Appends `row` to its key's JSON. An `Err` fails the whole load.
    pub fn add_row(&mut self, row: &impl Row) -> Result<(), Error> {
        let Some(index) = self.find_row_key(row)? else { return Ok(()) };
        let Ok(buffer) = &mut self.buffers[index] else { return Ok(()) };
        let is_first_row = buffer.is_empty();
        let json = if is_first_row {
            Vec::with_capacity(self.capacity_hint)
        } else {
            std::mem::take(buffer)
        };
        let result = self.append_row(row, json);
        match &result {
            Ok(json) if is_first_row => self.capacity_hint = json.len() + CAPACITY_MARGIN,
            Ok(_) => {}
            Err(_) => self.failure_count += 1,
        }
        self.buffers[index] = result;
        Ok(())
    }

    /// Returns the index in `keys` of the key that `row` belongs to.
    fn find_row_key(&self, row: &impl Row) -> Result<Option<usize>, Error> {
        let Some(key_column_index) = self.key_column_index else {
            return Ok(self.statement_keys.values().next().copied());
        };
        let key_type = self.config.key_type;
        let stored_key = self.decode_column(row, key_column_index)?;
        let index = stored_key.to_key(key_type).and_then(|key| self.statement_keys.get(&*key));
        // A collation can match other text, but nothing matches other numbers. So `key_column`
        // is wrong, and skipping the row would report an existing key as not found.
        if index.is_none() && key_type == KeyType::Integer && stored_key != Value::Null {
            let message = "contains a key that was not requested; \
                           set it to the column that the query compares with {keys}";
            return Err(Error::config("key_column", message));
        }
        Ok(index.copied())
    }

    fn append_row(&self, row: &impl Row, mut json: Vec<u8>) -> Result<Vec<u8>, Error> {
        let QueryConfig { rows, max_bytes, .. } = *self.config;
        match rows {
            Rows::One if json.is_empty() => {}
            Rows::One => return Err(Error::SeveralRows),
            Rows::Many => json.push(if json.is_empty() { b'[' } else { b',' }),
        }
        for (index, JsonField { name, prefix }) in self.columns.iter().enumerate() {
            json.extend(prefix);
            let value = self.decode_column(row, index)?;
            value.write_json(&mut json).ok_or_else(|| Error::NotUtf8(name.clone()))?;
        }
        json.push(b'}');
        // An array still needs its closing bracket.
        let final_length = json.len() + usize::from(rows == Rows::Many);
        if final_length <= max_bytes { Ok(json) } else { Err(Error::TooLarge(max_bytes)) }
    }

    fn decode_column<'r>(&self, row: &'r impl Row, index: usize) -> Result<Value<'r>, Error> {
        row.get_value(index).ok_or_else(|| Error::Malformed(self.columns[index].name.clone()))
    }

    /// If true, no further row can change the results.
    pub fn all_keys_failed(&self) -> bool {
        self.failure_count == self.keys.len()
    }

    /// Whether the key at `index` has received no row so far.
    #[cfg(feature = "_network")]
    pub fn is_key_missing(&self, index: usize) -> bool {
        self.buffers[index].as_ref().is_ok_and(Vec::is_empty)
    }

    /// Returns one result per key, in the order of `keys`.
    pub fn into_results(self) -> Vec<KeyResult> {
        let finish_json = |mut json: Vec<u8>| {
            match self.config.rows {
                Rows::One if json.is_empty() => return None,
                Rows::One => {}
                Rows::Many if json.is_empty() => json.extend(b"[]"),
                Rows::Many => json.push(b']'),
            }
            // A cache weighs a value by its length, so spare capacity would not be counted.
            json.shrink_to_fit();
            Some(json)
        };
        self.buffers.into_iter().map(|buffer| buffer.map(finish_json)).collect()
    }
}
