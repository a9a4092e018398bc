//! Converts TOML text to a tree of typed settings.

mod confusables;
mod node;
mod toml;
mod values;
mod variables;

pub use node::{ConfigNode, FromNode, NodeValue};
pub use values::{Trimmed, Ttl, parse_duration};
pub use variables::VariableLookup;

pub use self::toml::{SourceFile, parse_toml};
