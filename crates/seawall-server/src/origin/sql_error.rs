//! Converts errors of the SQL crate to errors about settings.

use std::sync::Arc;

use crate::config::{SettingError, SettingPath};

/// Attributes `error` to the setting in `section` that caused the error.
pub fn attribute_sql_error(section: &SettingPath, error: seawall_sql::Error) -> SettingError {
    section.attribute_error(match error {
        seawall_sql::Error::Config { setting, problem } => {
            seawall::Error::Config { setting, problem }
        }
        error => seawall::Error::Loader(Arc::new(error)),
    })
}

/// Returns a predicate, which the caller appends to the name of the setting or flag at fault.
pub fn describe_sql_error(error: seawall_sql::Error) -> String {
    match error {
        seawall_sql::Error::Config { problem, .. } => problem,
        error => format!("cannot be used: {error}"),
    }
}
