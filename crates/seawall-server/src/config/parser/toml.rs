//! Parses TOML text into a tree of nodes and a source map.

use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::confusables::find_confusable_hint;
use super::node::{ConfigNode, NodeValue};
use super::variables::{VariableLookup, substitute_variables};
use crate::config::error::{ConfigError, SettingError, SettingPath};
use crate::config::source_map::SourceMap;

/// The text of a configuration file, and the name of the file in error messages.
pub struct SourceFile {
    pub name: String,
    pub text: String,
}

impl SourceFile {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let name = path.display().to_string();
        match std::fs::read_to_string(path) {
            Ok(text) => Ok(Self { name, text }),
            Err(error) => Err(ConfigError {
                location: name,
                setting: None,
                message: format!("{error}; --config must name a TOML file saved as UTF-8"),
            }),
        }
    }
}

/// Parses `text` and substitutes each `${NAME}`. A setting is skipped unless `is_needed` returns
/// true for its dotted name, so the variables of a skipped setting need not be set.
pub fn parse_toml(
    file_name: &str,
    text: &str,
    variables: VariableLookup,
    is_needed: &dyn Fn(&str) -> bool,
) -> Result<(ConfigNode, SourceMap), ConfigError> {
    // A multi-line query must have the same fingerprint with either line ending.
    let text = text.replace("\r\n", "\n");
    let mut builder = TreeBuilder {
        newline_offsets: text.match_indices('\n').map(|(offset, _)| offset).collect(),
        variables,
        is_needed,
        source_map: SourceMap::new(file_name),
    };
    let table = DeTable::parse(&text).map_err(|error| {
        let line = builder.find_line(error.span().map_or(0, |span| span.start));
        let message = describe_syntax_error(&error, &text, line);
        ConfigError { location: format!("{file_name}:{line}"), setting: None, message }
    })?;
    match builder.build_node(SettingPath::default(), 1, &DeValue::Table(table.into_inner())) {
        Ok(root) => Ok((root, builder.source_map)),
        Err(error) => Err(builder.source_map.locate_error(error)),
    }
}

/// Describes `error` without quoting the value on `line`, which may be a secret.
fn describe_syntax_error(error: &toml::de::Error, text: &str, line: usize) -> String {
    let line_text = text.lines().nth(line - 1).unwrap_or_default();
    let subject =
        find_setting_name(line_text).map_or("this line".into(), |name| format!("`{name}`"));
    let (reason, hint) = match error.span().and_then(|span| text.get(span)) {
        Some("null") => ("TOML has no null", Some("omit the field")),
        _ => (error.message(), find_confusable_hint(line_text)),
    };
    let hint = hint.map(|hint| format!("; {hint}")).unwrap_or_default();
    format!("{subject} is not valid TOML: {reason}{hint}")
}

/// Returns `ttl` for the line `ttl = 5m`. The space before `=` is required, so that a pasted
/// secret that ends in `=` is not mistaken for a name.
fn find_setting_name(line_text: &str) -> Option<&str> {
    let name = line_text.split_once(" =")?.0.trim();
    name.bytes().all(|byte| byte.is_ascii_lowercase() || b"_.".contains(&byte)).then_some(name)
}

struct TreeBuilder<'a> {
    newline_offsets: Vec<usize>,
    variables: VariableLookup<'a>,
    is_needed: &'a dyn Fn(&str) -> bool,
    source_map: SourceMap,
}

impl TreeBuilder<'_> {
    fn find_line(&self, offset: usize) -> usize {
        self.newline_offsets.partition_point(|&newline_offset| newline_offset < offset) + 1
    }

    fn build_node(
        &mut self,
        path: SettingPath,
        line: usize,
        value: &DeValue,
    ) -> Result<ConfigNode, SettingError> {
        let value = self.convert_value(&path, value);
        let hint = match &value {
            Ok(NodeValue::Text(text)) => find_confusable_hint(text),
            _ => None,
        };
        // Recorded even if the conversion failed, so that the error has this line.
        self.source_map.insert(path.clone(), line, hint);
        Ok(ConfigNode::new(path, value?))
    }

    fn convert_value(
        &mut self,
        path: &SettingPath,
        value: &DeValue,
    ) -> Result<NodeValue, SettingError> {
        match value {
            DeValue::String(text) => substitute_variables(text, self.variables)
                .map(NodeValue::Text)
                .map_err(|message| path.error(message)),
            DeValue::Datetime(datetime) => Ok(NodeValue::Text(datetime.to_string())),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map(NodeValue::Integer)
                .map_err(|_| path.error("has too many digits")),
            DeValue::Float(number) => {
                let number = number.as_str().parse();
                number.map(NodeValue::Float).map_err(|_| path.error("is not a number"))
            }
            DeValue::Boolean(boolean) => Ok(NodeValue::Boolean(*boolean)),
            DeValue::Array(items) => {
                let nodes = items.iter().enumerate().map(|(index, item)| {
                    let line = self.find_line(item.span().start);
                    self.build_node(path.join_index(index), line, item.get_ref())
                });
                nodes.collect::<Result<_, _>>().map(NodeValue::List)
            }
            DeValue::Table(table) => {
                let mut entries = Vec::new();
                for (key, child) in table {
                    let child_path = path.join_key(key.get_ref());
                    if (self.is_needed)(&child_path.to_string()) {
                        let line = self.find_line(key.span().start);
                        let node = self.build_node(child_path, line, child.get_ref())?;
                        entries.push((key.get_ref().to_string(), node));
                    }
                }
                Ok(NodeValue::Table(entries))
            }
        }
    }
}
