//! Maps change events to the invalidations of each cache. This module performs no I/O.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Instant;

use crate::event::{CapturedTable, ChangeEvent, ClearReason, ColumnValue};
use crate::rule::Rule;

/// A rule whose cache, table and columns are resolved to indexes.
pub(crate) struct ResolvedRule {
    rule: Rule,
    cache_index: usize,
    table_index: usize,
    /// Indexes into the captured columns of the table.
    column_indexes: Vec<usize>,
}

impl ResolvedRule {
    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    pub fn cache_index(&self) -> usize {
        self.cache_index
    }
}

/// The invalidations for one batch of events. `offset` and `watermark` may be recorded only after
/// the clears and the invalidations have been applied.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct InvalidationBatch {
    /// The indexes of the caches to clear.
    pub caches_to_clear: BTreeSet<usize>,
    /// The index of each table that caused a clear, with the reason.
    pub clear_reasons: BTreeSet<(usize, ClearReason)>,
    /// For each rule, the keys, tags or key query parameters. The set is empty if the rule's cache
    /// is in `caches_to_clear`.
    pub targets_by_rule: Vec<HashSet<String>>,
    pub offset: Option<String>,
    pub watermark: Option<Instant>,
}

pub(crate) struct EventMapper {
    tables: Arc<[CapturedTable]>,
    rules: Vec<ResolvedRule>,
}

impl EventMapper {
    /// Each element of `rules` is a cache index and one of that cache's rules.
    pub fn new(rules: &[(usize, Rule)]) -> Self {
        let mut tables = Vec::new();
        let resolve_rule = |(cache_index, rule): &(usize, Rule)| {
            let table = CapturedTable { name: rule.table().into(), columns: Vec::new() };
            let table_index = find_or_push(&mut tables, table, |a, b| a.name == b.name);
            let columns = &mut tables[table_index].columns;
            let column_indexes = rule
                .columns()
                .iter()
                .map(|name| find_or_push(columns, name.clone(), String::eq))
                .collect();
            ResolvedRule {
                rule: rule.clone(),
                cache_index: *cache_index,
                table_index,
                column_indexes,
            }
        };
        let rules = rules.iter().map(resolve_rule).collect();
        Self { tables: tables.into(), rules }
    }

    pub fn tables(&self) -> &Arc<[CapturedTable]> {
        &self.tables
    }

    pub fn rules(&self) -> &[ResolvedRule] {
        &self.rules
    }

    pub fn map_events(&self, events: Vec<ChangeEvent>) -> InvalidationBatch {
        let mut batch = InvalidationBatch {
            targets_by_rule: vec![HashSet::new(); self.rules.len()],
            ..InvalidationBatch::default()
        };
        for event in events {
            match event {
                ChangeEvent::Row { table_index, values } => {
                    self.map_row(table_index, &values, &mut batch);
                }
                ChangeEvent::TableChanged { table_index, reason } => {
                    let rules = self.find_rules(table_index);
                    batch.caches_to_clear.extend(rules.map(|(_, resolved)| resolved.cache_index));
                    batch.clear_reasons.insert((table_index, reason));
                }
                ChangeEvent::Offset(offset) => batch.offset = Some(offset),
                ChangeEvent::Watermark(time) => batch.watermark = batch.watermark.max(Some(time)),
            }
        }
        for (targets, resolved) in batch.targets_by_rule.iter_mut().zip(&self.rules) {
            if batch.caches_to_clear.contains(&resolved.cache_index) {
                targets.clear();
            }
        }
        batch
    }

    fn map_row(&self, table_index: usize, row: &[ColumnValue], batch: &mut InvalidationBatch) {
        for (rule_index, resolved) in self.find_rules(table_index) {
            let mut values = resolved.column_indexes.iter().map(|&index| &row[index]);
            let texts: Option<Vec<&str>> = values.clone().map(ColumnValue::as_text).collect();
            if let Some(texts) = texts {
                batch.targets_by_rule[rule_index].extend(resolved.rule.compute_targets(&texts));
            } else if !values.any(|value| *value == ColumnValue::Null) {
                // A row with a NULL value has no key. Without a NULL, the row's key is unknown.
                batch.caches_to_clear.insert(resolved.cache_index);
                batch.clear_reasons.insert((table_index, ClearReason::MissingColumn));
            }
        }
    }

    /// Returns the rules of the table at `table_index`, each with its index in `self.rules`.
    fn find_rules(&self, table_index: usize) -> impl Iterator<Item = (usize, &ResolvedRule)> {
        self.rules.iter().enumerate().filter(move |(_, rule)| rule.table_index == table_index)
    }
}

/// Returns the index of `item` in `list`, after appending `item` if no element is equal to it.
fn find_or_push<T>(list: &mut Vec<T>, item: T, is_equal: impl Fn(&T, &T) -> bool) -> usize {
    list.iter().position(|element| is_equal(element, &item)).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::ColumnValue::{Null, Text, Unknown};

    /// Cache 0 depends on `product.id`. Cache 1 depends on `product.brand` and `brand.id`.
    fn build_mapper() -> EventMapper {
        let rules = [(0, "product", "id"), (1, "product", "brand"), (1, "brand", "id")];
        EventMapper::new(&rules.map(|(cache, table, column)| (cache, Rule::new(table, column))))
    }

    fn build_row(first_value: &str, second_value: ColumnValue) -> ChangeEvent {
        ChangeEvent::Row { table_index: 0, values: vec![Text(first_value.into()), second_value] }
    }

    #[test]
    fn duplicate_values_are_merged_and_null_is_ignored() {
        let batch = build_mapper().map_events(vec![build_row("1", Null), build_row("1", Null)]);
        let expected = [HashSet::from(["1".into()]), HashSet::new(), HashSet::new()];
        assert_eq!(batch.targets_by_rule, expected);
        assert!(batch.caches_to_clear.is_empty());
    }

    #[test]
    fn tags_and_composite_keys_use_the_format_of_the_cache() {
        let rules = [Rule::tag("t", "{b}/{a}"), Rule::composite("t", ["a", "b"])];
        let mapper = EventMapper::new(&rules.map(|rule| (0, rule)));

        let uuid = "67E5504410B1426F9247BB680E5FE0C8";
        let batch =
            mapper.map_events(vec![build_row(uuid, Text("007".into())), build_row("x", Null)]);
        assert!(batch.targets_by_rule[0].contains("67e55044-10b1-426f-9247-bb680e5fe0c8/7"));
        assert!(batch.caches_to_clear.is_empty());

        let batch = mapper.map_events(vec![build_row("5%", Text("a:b".into()))]);
        let expected = ["5%/a:b", "a%3Ab:5%25"].map(|target| HashSet::from([target.into()]));
        assert_eq!(batch.targets_by_rule, expected);

        let batch = mapper.map_events(vec![build_row("x", Unknown)]);
        assert_eq!(batch.caches_to_clear, BTreeSet::from([0]));
    }

    #[test]
    fn unknown_change_clears_only_the_dependent_caches() {
        let truncate = ChangeEvent::TableChanged { table_index: 1, reason: ClearReason::Truncate };
        for (event, expected_reason) in [
            (build_row("1", Unknown), (0, ClearReason::MissingColumn)),
            (truncate, (1, ClearReason::Truncate)),
        ] {
            let batch = build_mapper().map_events(vec![build_row("1", Text("7".into())), event]);
            assert_eq!(batch.caches_to_clear, BTreeSet::from([1]));
            assert_eq!(batch.clear_reasons, BTreeSet::from([expected_reason]));
            let expected = [HashSet::from(["1".into()]), HashSet::new(), HashSet::new()];
            assert_eq!(batch.targets_by_rule, expected);
        }
    }
}
