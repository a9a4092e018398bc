//! A shared secret that authenticates a client.

use subtle::ConstantTimeEq;

pub struct Token(String);

impl Token {
    pub fn new(secret: &str) -> Self {
        Self(secret.into())
    }

    /// Compares in constant time, so that response times do not reveal a matching prefix.
    pub fn matches(&self, candidate: &str) -> bool {
        candidate.as_bytes().ct_eq(self.0.as_bytes()).into()
    }
}
