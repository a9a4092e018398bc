/// A composite key whose number of parts is not known at compile time.
///
/// Its text form is that of a tuple: the parts joined by `:`, with `%` escaped as `%25` and `:` as
/// `%3A`. The keys `("a:b", "c")` and `("a", "b:c")` are therefore distinct.
///
/// ```
/// assert_eq!(seawall::Parts(vec!["12:30".into(), "1".into()]).to_string(), "12%3A30:1");
/// assert_eq!(seawall::Parts::of("12%3A30:1").0, ["12:30", "1"]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parts(pub Vec<String>);

impl Parts {
    /// Splits a key's text. A `%` that does not start an escape sequence is literal.
    pub fn of(text: &str) -> Self {
        let decode = |part: &str| part.replace("%3A", ":").replace("%3a", ":").replace("%25", "%");
        Self(text.split(':').map(decode).collect())
    }
}

impl std::fmt::Display for Parts {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let encoded = self.0.iter().map(|part| part.replace('%', "%25").replace(':', "%3A"));
        f.write_str(&encoded.collect::<Vec<_>>().join(":"))
    }
}
