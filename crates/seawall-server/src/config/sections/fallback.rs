//! A cache's `fallback`: any TOML value, which is served as JSON.

use crate::config::error::SettingError;
use crate::config::parser::{ConfigNode, NodeValue};
use crate::template::{FallbackTemplate, KeySchema};

pub fn parse_fallback(
    node: &ConfigNode,
    schema: &KeySchema,
) -> Result<FallbackTemplate, SettingError> {
    FallbackTemplate::parse(&format_json(node)?, schema).map_err(|message| node.error(message))
}

/// Preserves the order of fields, which `serde_json::Value` would sort.
fn format_json(node: &ConfigNode) -> Result<String, SettingError> {
    Ok(match node.value() {
        NodeValue::Text(text) => format_json_string(text),
        NodeValue::Integer(number) => number.to_string(),
        NodeValue::Float(number) => serde_json::Number::from_f64(*number)
            .ok_or_else(|| node.error("must be a finite number, as JSON requires"))?
            .to_string(),
        NodeValue::Boolean(boolean) => boolean.to_string(),
        NodeValue::List(items) => {
            let items: Vec<_> = items.iter().map(format_json).collect::<Result<_, _>>()?;
            format!("[{}]", items.join(","))
        }
        NodeValue::Table(entries) => {
            let mut fields = Vec::new();
            for (name, value) in entries {
                fields.push(format!("{}:{}", format_json_string(name), format_json(value)?));
            }
            format!("{{{}}}", fields.join(","))
        }
    })
}

fn format_json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
