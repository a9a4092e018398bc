use std::borrow::Cow;

use regex_lite::Regex;
use uuid::Uuid;

use super::composite::Parts;
use crate::error::{Error, ensure};

const MAX_LENGTH_LIMIT: usize = 8192;

/// Defines the valid keys of a cache and their canonical form. An invalid key causes no I/O.
///
/// ```
/// # use seawall::KeyRule;
/// let ids = KeyRule::integer().min(1).max(10_000_000);
/// let codes = KeyRule::text().max_length(12).pattern("[A-Z]{2}-[0-9]+");
/// let pages = KeyRule::parts([("user", ids), ("page", KeyRule::integer().max(50))]);
/// assert_eq!(pages.canonical("007:1").unwrap(), "7:1");
/// ```
#[derive(Clone, Debug)]
pub struct KeyRule {
    kind: KeyKind,
    min: Option<i128>,
    max: Option<i128>,
    max_length: usize,
    /// The pattern's source, and the compiled pattern with anchors.
    pattern: Option<(String, Result<Regex, regex_lite::Error>)>,
}

#[derive(Clone, Debug)]
enum KeyKind {
    Text,
    Integer,
    Uuid,
    Composite(Vec<(String, KeyRule)>),
}

impl KeyRule {
    /// Accepts any text of up to 256 characters, compared exactly. This is the default rule.
    pub fn text() -> Self {
        Self { kind: KeyKind::Text, min: None, max: None, max_length: 256, pattern: None }
    }

    /// Accepts an integer. `007` and `7` are the same key.
    pub fn integer() -> Self {
        Self { kind: KeyKind::Integer, ..Self::text() }
    }

    /// Accepts a UUID. The canonical form is lowercase with hyphens.
    pub fn uuid() -> Self {
        Self { kind: KeyKind::Uuid, ..Self::text() }
    }

    /// Accepts a tuple, or text in a tuple's [form](Parts), with one rule for each part. The names
    /// appear in errors. The complete key may have up to 8,192 characters.
    pub fn parts(parts: impl IntoIterator<Item = (impl Into<String>, Self)>) -> Self {
        let parts = parts.into_iter().map(|(name, rule)| (name.into(), rule)).collect();
        Self { kind: KeyKind::Composite(parts), max_length: MAX_LENGTH_LIMIT, ..Self::text() }
    }

    /// Sets the smallest valid integer key.
    pub fn min(self, min: i128) -> Self {
        Self { min: Some(min), ..self }
    }

    /// Sets the largest valid integer key.
    pub fn max(self, max: i128) -> Self {
        Self { max: Some(max), ..self }
    }

    /// Sets the maximum number of characters in a key, up to 8,192.
    pub fn max_length(self, max_length: usize) -> Self {
        Self { max_length, ..self }
    }

    /// Sets a regular expression that the complete key must match.
    pub fn pattern(self, source: &str) -> Self {
        // Compiled without anchors first, so that `a)|(b` cannot escape the anchors.
        let anchored = Regex::new(source).and_then(|_| Regex::new(&format!(r"\A(?:{source})\z")));
        Self { pattern: Some((source.into(), anchored)), ..self }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        if let KeyKind::Composite(parts) = &self.kind {
            ensure(parts.len() > 1, "key", "must have at least two parts")?;
            for (name, rule) in parts {
                if let Err(Error::Config { setting, problem: message }) = rule.validate() {
                    return Err(Error::config(setting, format!("of part `{name}` {message}")));
                }
            }
        }
        if let Some((_, Err(error))) = &self.pattern {
            Err(Error::config("key.pattern", format!("is not a regular expression: {error}")))?;
        }
        for (setting, bound) in [("key.min", self.min), ("key.max", self.max)] {
            let is_valid = bound.is_none() || matches!(self.kind, KeyKind::Integer);
            ensure(is_valid, setting, "is only for integer keys; set the key's type or remove it")?;
        }
        let is_ordered = self.min.zip(self.max).is_none_or(|(min, max)| min <= max);
        ensure(is_ordered, "key.min", "is above `max`, so no key would be valid")?;
        let is_valid = (1..=MAX_LENGTH_LIMIT).contains(&self.max_length);
        ensure(is_valid, "key.max_length", "must be from 1 to 8,192")
    }

    /// The text that fingerprints in Redis hash. It must stay the same in every release.
    pub(crate) fn fingerprint_input(&self) -> String {
        let kind = match &self.kind {
            KeyKind::Text => "Text".into(),
            KeyKind::Integer => "Integer".into(),
            KeyKind::Uuid => "Uuid".into(),
            KeyKind::Composite(parts) => {
                let encode =
                    |(name, rule): &(_, Self)| format!("({name:?}, {})", rule.fingerprint_input());
                format!("Parts([{}])", parts.iter().map(encode).collect::<Vec<_>>().join(", "))
            }
        };
        let pattern = self.pattern.as_ref().map_or("None".into(), |(source, _)| {
            let anchored = format!(r"\A(?:{source})\z");
            format!("Some(Ok(Pattern {{ source: {source:?}, anchored: Regex({anchored:?}) }}))")
        });
        let Self { min, max, max_length, .. } = self;
        let limits = format!("min: {min:?}, max: {max:?}, max_length: {max_length}");
        format!("KeyRule {{ kind: {kind}, {limits}, pattern: {pattern} }}")
    }

    /// Returns the canonical form of a key's text.
    ///
    /// # Errors
    /// [`Error::InvalidKey`] if `text` violates the rule. The message omits `text`, which is untrusted.
    pub fn canonical<'a>(&self, text: &'a str) -> Result<Cow<'a, str>, Error> {
        self.canonicalize(text).map_err(Error::InvalidKey)
    }

    fn canonicalize<'a>(&self, text: &'a str) -> Result<Cow<'a, str>, String> {
        if text.len() > self.max_length && text.chars().nth(self.max_length).is_some() {
            return Err(format!("it is longer than {} characters", self.max_length));
        }
        let text: Cow<str> = match &self.kind {
            KeyKind::Text if text.contains('\0') => Err("it has a NUL character")?,
            KeyKind::Text => text.into(),
            KeyKind::Uuid => Uuid::try_parse(text).or(Err("it is not a UUID"))?.to_string().into(),
            KeyKind::Integer => self.parse_integer(text)?.to_string().into(),
            KeyKind::Composite(rules) => canonicalize_parts(rules, text)?.into(),
        };
        match &self.pattern {
            Some((source, Ok(regex))) if !regex.is_match(&text) => {
                Err(format!("it does not match {source}"))
            }
            _ => Ok(text),
        }
    }

    fn parse_integer(&self, text: &str) -> Result<i128, String> {
        let number: i128 = text.parse().or(Err("it is not an integer"))?;
        match (self.min, self.max) {
            (Some(min), _) if number < min => Err(format!("it is below {min}")),
            (_, Some(max)) if number > max => Err(format!("it is above {max}")),
            _ => Ok(number),
        }
    }
}

fn canonicalize_parts(rules: &[(String, KeyRule)], text: &str) -> Result<String, String> {
    let mut parts = Parts::of(text);
    if parts.0.len() != rules.len() {
        let names = rules.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(":");
        return Err(format!("it must be {names}, with any : inside a part as %3A"));
    }
    for (part, (name, rule)) in parts.0.iter_mut().zip(rules) {
        *part = rule.canonicalize(part).map_err(|error| format!("part `{name}`: {error}"))?.into();
    }
    Ok(parts.to_string())
}

#[test]
fn fingerprint_input_matches_release_0_1_0() {
    let id = KeyRule::integer().min(-1).max(9);
    let code = KeyRule::text().pattern(r#""\d"#);
    let rule = KeyRule::parts([("i\"d", id), ("code", code), ("user", KeyRule::uuid())]);
    let expected = [
        r#"KeyRule { kind: Parts([("i\"d", KeyRule { kind: Integer, min: Some(-1), max: Some(9), "#,
        r#"max_length: 256, pattern: None }), ("code", KeyRule { kind: Text, min: None, "#,
        r#"max: None, max_length: 256, pattern: Some(Ok(Pattern { source: "\"\\d", anchored: "#,
        r#"Regex("\\A(?:\"\\d)\\z") })) }), ("user", KeyRule { kind: Uuid, min: None, max: None, "#,
        "max_length: 256, pattern: None })]), min: None, max: None, max_length: 8192, pattern: None }",
    ];
    assert_eq!(rule.fingerprint_input(), expected.concat());
}
