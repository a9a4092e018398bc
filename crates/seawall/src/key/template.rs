/// Text with placeholders for key parts, such as `user:{user}`. Other braces are literal text.
#[derive(Clone, Debug)]
pub struct Template {
    texts: Vec<String>,
    names: Vec<String>,
}

impl Template {
    /// Parses `text`. Every text is a valid template.
    pub fn new(text: &str) -> Self {
        let mut template = Self { texts: Vec::new(), names: Vec::new() };
        let mut literal_start = 0;
        for (index, _) in text.match_indices('{') {
            if let Some(name) = Self::name_at(&text[index..]) {
                template.texts.push(text[literal_start..index].into());
                template.names.push(name.into());
                literal_start = index + name.len() + 2;
            }
        }
        template.texts.push(text[literal_start..].into());
        template
    }

    /// The name of the placeholder at the start of `text`: letters, digits, `_` and `-`.
    pub fn name_at(text: &str) -> Option<&str> {
        let suffix = text.strip_prefix('{')?;
        let end = suffix.find(|c: char| !c.is_alphanumeric() && !"_-".contains(c))?;
        (end > 0 && suffix[end..].starts_with('}')).then(|| &suffix[..end])
    }

    /// The literal text around the placeholders: one more item than [`names`](Self::names).
    pub fn texts(&self) -> &[String] {
        &self.texts
    }

    /// The name of each placeholder.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Whether the template has a brace outside a placeholder.
    pub fn has_unmatched_brace(&self) -> bool {
        self.texts.iter().any(|text| text.contains(['{', '}']))
    }

    /// Replaces the placeholders with `values`, in order.
    pub fn fill(&self, values: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        let mut output = self.texts[0].clone();
        for (value, text) in values.into_iter().zip(&self.texts[1..]) {
            output.extend([value.as_ref(), text]);
        }
        output
    }
}

impl std::fmt::Display for Template {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.fill(self.names.iter().map(|name| format!("{{{name}}}"))))
    }
}
