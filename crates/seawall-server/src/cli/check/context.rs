//! The state and the time limits that the checks of caches, feeds and stocks share.

use std::time::Duration;

use seawall::{Finding, Severity};

use super::report::create_finding;
use crate::config::{Config, ConfigFile, SettingError};
use crate::origin::{Connection, Connections};

/// The time limit of one check on an origin, even if the origin's `timeout` is longer.
pub const MAX_CHECK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct CheckContext<'a> {
    file: &'a ConfigFile,
    /// Has only the origins that are reachable.
    connections: Connections,
}

pub enum CheckError {
    Setting(SettingError),
    Database(seawall_sql::Error),
}

impl From<SettingError> for CheckError {
    fn from(error: SettingError) -> Self {
        Self::Setting(error)
    }
}

impl From<seawall_sql::Error> for CheckError {
    fn from(error: seawall_sql::Error) -> Self {
        Self::Database(error)
    }
}

impl<'a> CheckContext<'a> {
    pub fn new(file: &'a ConfigFile, connections: Connections) -> Self {
        Self { file, connections }
    }

    pub fn config(&self) -> &'a Config {
        &self.file.config
    }

    pub fn connections(&self) -> &Connections {
        &self.connections
    }

    /// Runs `check` on the connection of an origin. In the finding, `subject` names the section and
    /// `description` names the checked item.
    ///
    /// The check times out just before the driver would, so that the finding can suggest a lock as
    /// the cause.
    pub async fn check_on_origin(
        &self,
        subject: &str,
        description: &str,
        origin_name: &str,
        check: impl AsyncFnOnce(&Connection) -> Result<(), CheckError>,
    ) -> Finding {
        let Some(connection) = self.connections.get(origin_name) else {
            return describe_skipped_check(subject, description, origin_name);
        };
        let timeout = self.config().origins[origin_name].timeout.min(MAX_CHECK_TIMEOUT);
        match tokio::time::timeout(timeout, check(connection)).await {
            Ok(result) => self.describe_result(subject, description, result),
            Err(_) => {
                let text = format!(
                    "the check of {description} timed out; look for a table lock, or raise the \
                     origin's `timeout`"
                );
                create_finding(Severity::Error, subject, text)
            }
        }
    }

    pub fn describe_result(
        &self,
        subject: &str,
        description: &str,
        result: Result<(), CheckError>,
    ) -> Finding {
        match result {
            Ok(()) => create_finding(Severity::Ok, subject, format!("{description} is valid")),
            Err(CheckError::Setting(error)) => {
                self.describe_setting_error(Severity::Error, subject, error)
            }
            Err(CheckError::Database(error)) => {
                let text = format!("the check of {description} failed: {error}");
                create_finding(Severity::Error, subject, text)
            }
        }
    }

    pub fn describe_setting_error(
        &self,
        severity: Severity,
        subject: &str,
        error: SettingError,
    ) -> Finding {
        create_finding(severity, subject, self.file.source_map.locate_error(error))
    }
}

/// Returns the finding for a check that needs an unreachable origin.
pub fn describe_skipped_check(subject: &str, description: &str, origin_name: &str) -> Finding {
    let text = format!("{description} could not be checked; fix origin `{origin_name}` first");
    create_finding(Severity::Warning, subject, text)
}
