//! The line of each setting. Lines are not part of `Config`, so moving a line is not a change.

use std::collections::HashMap;

use super::error::{ConfigError, SettingError, SettingPath};

pub struct SourceMap {
    file_name: String,
    locations: HashMap<SettingPath, Location>,
}

#[derive(Clone, Copy)]
struct Location {
    line: usize,
    /// Appended to every error about the setting.
    hint: Option<&'static str>,
}

impl SourceMap {
    pub(super) fn new(file_name: &str) -> Self {
        Self { file_name: file_name.into(), locations: HashMap::new() }
    }

    pub(super) fn insert(&mut self, path: SettingPath, line: usize, hint: Option<&'static str>) {
        self.locations.insert(path, Location { line, hint });
    }

    /// Adds the file name and line to `error`. If the setting is not in the file, the line is the
    /// line of the nearest enclosing table.
    pub fn locate_error(&self, error: SettingError) -> ConfigError {
        let nearest = error.path.ancestors().find_map(|path| self.locations.get(&path).copied());
        let Location { line, hint } = nearest.unwrap_or(Location { line: 1, hint: None });
        ConfigError {
            location: format!("{}:{line}", self.file_name),
            setting: Some(error.path.to_string()),
            message: match hint {
                Some(hint) => format!("{}; {hint}", error.message),
                None => error.message,
            },
        }
    }
}
