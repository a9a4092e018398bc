//! Text with placeholders for the parts of a key: routes, tags, origin paths and fallbacks.
//!
//! This module does no I/O. A parse error is a predicate, such as "must start with /", which the
//! caller appends to the name of the setting.

mod fallback;
mod key_schema;
mod key_template;
mod origin_path;
mod route;
mod tag;

pub use fallback::FallbackTemplate;
pub use key_schema::KeySchema;
pub use origin_path::{OriginPathTemplate, encode_path_segment};
pub use route::{Route, Segment};
pub use tag::{TagTemplate, describe_tags};
