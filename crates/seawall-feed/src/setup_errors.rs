//! Collects all configuration errors of a source, so that the user can fix them in one pass.

use crate::error::Error;

/// A list of one-line error messages. If SQL can fix an error, the message ends with `run: ` and
/// that SQL.
#[derive(Default)]
pub(crate) struct SetupErrors {
    messages: Vec<String>,
}

impl SetupErrors {
    /// Appends each of `messages` that is not in the list yet.
    pub fn add_messages(&mut self, messages: impl IntoIterator<Item = impl Into<String>>) {
        for message in messages.into_iter().map(Into::into) {
            if !self.messages.contains(&message) {
                self.messages.push(message);
            }
        }
    }

    /// Returns the value of `result`, or records its [`Error::Setup`] and returns `None`.
    ///
    /// Any other error is propagated only while the list is empty. Otherwise the error is
    /// discarded, because it is probably a consequence of a recorded error.
    pub fn record_result<T>(&mut self, result: Result<T, Error>) -> Result<Option<T>, Error> {
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(Error::Setup(message)) => self.add_messages([message]),
            Err(error) if self.messages.is_empty() => return Err(error),
            Err(_) => {}
        }
        Ok(None)
    }

    /// Combines the recorded messages into one [`Error::Setup`], if there are any.
    pub fn into_result(self) -> Result<(), Error> {
        match self.messages.as_slice() {
            [] => Ok(()),
            [message] => Err(Error::Setup(message.clone())),
            messages => Err(Error::Setup(format!(
                "fix these errors in order:\n- {}",
                messages.join("\n- ")
            ))),
        }
    }
}
