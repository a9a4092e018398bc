//! Configuration errors.
//!
//! An error consists of a location, the name of a setting and a message. No error quotes the file
//! or a value that could be a password.

use std::fmt::{self, Display};

/// Identifies a setting, such as `cache.product.ttl`, independently of its line in the file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SettingPath(Vec<PathSegment>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum PathSegment {
    Key(String),
    Index(usize),
}

impl SettingPath {
    /// Creates the path of a setting from its dotted name, such as `admin.listen`.
    pub fn new(dotted_name: &str) -> Self {
        Self::default().join(dotted_name)
    }

    /// Appends each key of `dotted_name`.
    pub fn join(&self, dotted_name: &str) -> Self {
        dotted_name.split('.').fold(self.clone(), |path, key| path.join_key(key))
    }

    /// Appends one key, which may contain dots.
    pub fn join_key(&self, key: &str) -> Self {
        self.join_segment(PathSegment::Key(key.into()))
    }

    pub fn join_index(&self, index: usize) -> Self {
        self.join_segment(PathSegment::Index(index))
    }

    fn join_segment(&self, segment: PathSegment) -> Self {
        Self(self.0.iter().cloned().chain([segment]).collect())
    }

    /// Returns this path, and then the path of each enclosing table or list up to the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        (0..=self.0.len()).rev().map(|length| Self(self.0[..length].into()))
    }

    /// `message` is the predicate of a sentence whose subject is the name of the setting.
    pub fn error(&self, message: impl Display) -> SettingError {
        SettingError { path: self.clone(), message: message.to_string() }
    }

    /// Attributes a library error to the setting in this section that caused the error.
    pub fn attribute_error(&self, error: seawall::Error) -> SettingError {
        match error {
            seawall::Error::Config { setting: "name", problem } => {
                self.error(format!("has an invalid name: the name {problem}"))
            }
            seawall::Error::Config { setting, problem } => self.join(setting).error(problem),
            error => self.error(format!("cannot be used: {error}")),
        }
    }
}

/// Writes the dotted name. List indexes are omitted, because the line number identifies the item.
impl Display for SettingPath {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let keys = self.0.iter().filter_map(|segment| match segment {
            PathSegment::Key(key) => Some(key.as_str()),
            PathSegment::Index(_) => None,
        });
        formatter.write_str(&keys.collect::<Vec<_>>().join("."))
    }
}

/// An error or a warning about one setting, without a line number.
///
/// This type does not implement `Display`, so it cannot reach the user before
/// `SourceMap::locate_error` has converted it to a [`ConfigError`].
#[derive(Debug)]
pub struct SettingError {
    pub path: SettingPath,
    pub message: String,
}

/// An error or a warning with its location in the configuration file.
#[derive(Debug)]
pub struct ConfigError {
    /// The file name, followed by `:LINE` if the error has a line.
    pub location: String,
    /// The dotted name of the setting. `None` if the error is about the whole file.
    pub setting: Option<String>,
    pub message: String,
}

impl Display for ConfigError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { location, setting, message } = self;
        match setting {
            Some(setting) => write!(formatter, "{location}: `{setting}` {message}"),
            None => write!(formatter, "{location}: {message}"),
        }
    }
}

impl std::error::Error for ConfigError {}
